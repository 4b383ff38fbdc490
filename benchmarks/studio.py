"""How quickly the studio answers: its API alone, its page under a moving pointer, and many clients at once.

python -m benchmarks.studio
"""

import argparse
import http.client
import json
import math
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.browser import Editor, launch

MODELS = "digits", "chess", "shapes", "birds"
MOVES, CLIENTS, SCENES = 150, 16, 40

# The lag of a picture runs from the pointer event that it shows to the frame after it is put on the canvas.
STOPWATCH = """() => {
  window.lags = [];
  let moved = null, shown = null;
  addEventListener("pointerrawupdate", (event) => (moved = event.timeStamp), true);
  const send = window.fetch, paint = CanvasRenderingContext2D.prototype.drawImage;
  window.fetch = (address, options) => {
    if (address.includes("/draw")) shown = moved;
    return send(address, options);
  };
  CanvasRenderingContext2D.prototype.drawImage = function (...given) {
    const from = shown;
    if (this.canvas.id === "picture" && from) requestAnimationFrame(() => lags.push(performance.now() - from));
    return paint.apply(this, given);
  };
}"""


@contextmanager
def started(*arguments):
    """The real command, in a process of its own. Gives that and its port."""
    command = [sys.executable, "-m", "whatwhere", "studio", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(re.search(r":(\d+)", server.stdout.readline())[1])
        finally:
            server.terminate()


class Client:
    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def ask(self, model, verb, scene=None):
        return self.send(f"/api/models/{model}/{verb}", scene and json.dumps(scene))

    def send(self, path, content=None):
        self._connection.request("POST" if content else "GET", path, content)
        response = self._connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return body


def api_lags(port, model):
    client, lags = Client(port), []
    scene = json.loads(client.ask(model, "sample"))
    for seed in range(MOVES):
        start = time.perf_counter()
        client.ask(model, "draw", scene | {"seed": seed})
        lags.append(1000 * (time.perf_counter() - start))
    return lags


def pointer_lags(browser, port, model):
    """The first object, or its first keypoint, goes round a circle in moves that come 60 times a second."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    editor = Editor(page, f"http://127.0.0.1:{port}", model)
    page.wait_for_selector('#strip[aria-busy="false"]')
    first = json.loads(Client(port).ask(model, "sample"))["objects"][0]
    box = first.get("box")
    x, y = editor.place(
        *((box[0] + box[2] / 2, box[1] + box[3] / 2) if box else next(iter(first["keypoints"].values())))
    )
    page.mouse.move(x, y)
    page.mouse.down()
    page.evaluate(STOPWATCH)
    start = time.perf_counter()
    for step in range(1, MOVES + 1):
        time.sleep(max(start + step / 60 - time.perf_counter(), 0))
        page.mouse.move(x + 60 * math.sin(step / 12), y + 60 - 60 * math.cos(step / 12))
    editor.settle()
    lags = page.evaluate("lags")
    page.close()
    return lags, len(lags) / (time.perf_counter() - start)


def megabytes(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1000


def crowd(server, port, seconds):
    lone = Client(port)
    scenes = [(m, json.loads(lone.ask(m, f"layout?seed={seed}"))) for m in MODELS for seed in range(SCENES // 4)]
    wanted, end = [lone.ask(model, "draw", scene) for model, scene in scenes], time.monotonic() + seconds

    def visit(number):
        client, rng, same = Client(port), np.random.default_rng(number), []
        while time.monotonic() < end:
            model, scene = scenes[chosen := rng.integers(SCENES)]
            same.append(client.ask(model, "draw", scene) == wanted[chosen])
        return same

    with ThreadPoolExecutor(CLIENTS) as pool:
        visits, memory = [pool.submit(visit, number) for number in range(CLIENTS)], [megabytes(server)]
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(megabytes(server))
        same = [each for done in visits for each in done.result()]
    print(f"{CLIENTS} clients: {len(same):,} pictures and no error. {same.count(False)} are unlike a lone client's")
    print("Memory, at even times:", ", ".join(f"{size:.0f}" for size in memory), "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=30, help="for the many clients")
    args = parser.parse_args()
    start = time.perf_counter()
    with started() as (server, port), sync_playwright() as playwright:
        print(f"Ready after {time.perf_counter() - start:.1f} s")
        browser = launch(playwright)
        for model in MODELS:
            api, (lags, rate) = api_lags(port, model), pointer_lags(browser, port, model)
            print(
                f"{model}: API {statistics.median(api):.1f} ms; pointer to picture {statistics.median(lags):.1f} ms, "
                f"95th percentile {np.quantile(lags, 0.95):.1f}, {rate:.0f} pictures a second"
            )
        browser.close()
        if args.seconds:
            crowd(server, port, args.seconds)


if __name__ == "__main__":
    main()
