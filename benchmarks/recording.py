"""Records the studio for the README, one frame for each step of the pointer.

python -m benchmarks.recording -o docs/pictures/studio.webp
"""

import argparse
import io
import math

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from benchmarks.browser import Editor, launch
from benchmarks.studio import started

SIZE, FRAME = (1040, 660), 60  # In pixels, and in ms.
ARROW = np.array([(0, 0), (0, 18), (4.5, 14), (7.5, 21), (10.5, 19.5), (7.5, 13), (13, 13)])


class Film:
    def __init__(self, editor):
        self.editor, self.page, self.frames, self.times, self.at = editor, editor.page, [], [], (520, 420)

    def shoot(self, time=FRAME):
        self.editor.settle()
        if time > FRAME:
            self.page.wait_for_selector('#strip[aria-busy="false"]')
        frame = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        ImageDraw.Draw(frame).polygon((ARROW + self.at).ravel().tolist(), "black", "white")
        self.frames.append(frame)
        self.times.append(time)

    def glide(self, end, steps=5):
        start = np.array(self.at)
        for step in range(1, steps + 1):
            self.at = start + (end - start) * (1 - math.cos(math.pi * step / steps)) / 2
            self.page.mouse.move(*self.at)
            self.shoot()

    def drag(self, start, *stops):
        self.glide(self.editor.place(*start))
        self.page.mouse.down()
        for stop in stops:
            self.glide(self.editor.place(*stop), 11)
        self.page.mouse.up()
        self.shoot(400)

    def click(self, selector):
        box = self.page.locator(selector).bounding_box()
        self.glide((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))
        self.page.mouse.click(*self.at)
        self.page.wait_for_timeout(500)
        self.shoot(600)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--out", required=True)
    with started("chess") as (_, port), sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": SIZE[0], "height": SIZE[1]})
        film = Film(Editor(page, f"http://127.0.0.1:{port}"))
        film.shoot(600)
        film.drag((0.345, 0.35), (0.43, 0.66), (0.52, 0.26))
        film.drag((0.33, 0.12), (0.39, 0.3))
        film.click('#models [title="birds"]')
        film.drag((0.15, 0.25), (0.3, 0.1), (0.12, 0.42))
        film.click("#caption")
        page.fill("#caption", "")
        for word in ("a ", "red ", "bird ", "with ", "black ", "wings"):
            page.keyboard.type(word)
            film.shoot(220)
        film.drag((0.88, 0.72), (0.9, 0.25))
        film.click('#models [title="shapes"]')
        film.drag((0.37, 0.7), (0.62, 0.55), (0.4, 0.4))
        film.shoot(900)
    first, *others = film.frames
    first.save(parser.parse_args().out, save_all=True, append_images=others, duration=film.times, loop=0, quality=75)


if __name__ == "__main__":
    main()
