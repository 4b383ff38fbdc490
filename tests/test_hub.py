"""Downloads, from a stand-in for the hub on this computer."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

pytest.importorskip("huggingface_hub")


class Hub(BaseHTTPRequestHandler):
    """Every file holds the same two bytes, and every answer ends its connection."""

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"ETag": "a" * 40, "X-Repo-Commit": "b" * 40, "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


def test_a_timeout_of_decades_still_downloads(tmp_path):
    program = "from whatwhere.pretrained.hub import need; print(need('some/model', 'config.json').read_text())"
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
            "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
        }
        done = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True, text=True)
        server.shutdown()
    assert done.stdout == "{}\n", done.stderr
