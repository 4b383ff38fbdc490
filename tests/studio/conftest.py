"""A real server on a free port of this machine."""

import http.client
import json
import shutil
import threading
from contextlib import closing, contextmanager
from typing import NamedTuple

import pytest

import whatwhere
from whatwhere.studio.server import HOST, listen, make_server
from whatwhere.studio.shelf import stock

MARKUP = "<img src=x onerror=document.title='run'>"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Studio(NamedTuple):
    port: int
    entries: dict

    @property
    def address(self):
        return f"http://{HOST}:{self.port}"

    def ask(self, path, body=None, **headers):
        """A GET, or with a body a POST."""
        body = json.dumps(body) if isinstance(body, dict | list) else body
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())


@contextmanager
def running(entries, port=0):
    with listen(port) as listener:
        server = make_server(entries)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Studio(listener.getsockname()[1], entries)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def studio(toy_run, tmp_path_factory):
    """The bundled models, and `toys`, whose first label is markup."""
    model = whatwhere.load(toy_run)
    model.header.spec.labels = [MARKUP, "constructor"]
    model.save(path := tmp_path_factory.mktemp("studio") / "toys.safetensors")
    with running(stock(path)) as started:
        yield started


@pytest.fixture
def unsaved_run(toy_run, tmp_path):
    """A run in progress that has saved no model yet."""
    (run := tmp_path / "run").mkdir()
    shutil.copy(toy_run / "run.json", run)
    return run
