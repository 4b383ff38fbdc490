"""The studio's page in a real Chromium, for its tests, its timings and its recording."""

import base64
import io
import json
import shutil

from PIL import Image

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def launch(playwright):
    """The system's Chromium, or else the one from `playwright install chromium`."""
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)


class Editor:
    def __init__(self, page, address, model=None):
        self.page = page
        page.goto(address)
        self.settle()
        if model:
            self.choose(model)

    def settle(self):
        self.page.wait_for_selector('#stage[aria-busy="false"]')

    def choose(self, model):
        self.page.locator("#models").get_by_role("button", name=model, exact=True).click()
        self.page.wait_for_selector(f'#models [aria-pressed="true"][title="{model}"]')
        self.settle()

    def do(self, action):
        self.page.click(f'[data-do="{action}"]')

    def place(self, x, y):
        """On the page, of a point in fractions of the picture."""
        stage = self.page.locator("#stage").bounding_box()
        return stage["x"] + x * stage["width"], stage["y"] + y * stage["height"]

    def drag(self, start, end, steps=4):
        self.page.mouse.move(*self.place(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(*end), steps=steps)
        self.page.mouse.up()

    def picture(self):
        self.settle()
        address = self.page.locator("#picture").evaluate("canvas => canvas.toDataURL()")
        return Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))).convert("RGB")

    def saved(self, action):
        with self.page.expect_download() as download:
            self.do(action)
        return download.value.path().read_bytes()

    def scene(self):
        return json.loads(self.saved("saveScene"))

    def open(self, name, contents, field="scene"):
        kind = "image/png" if name.endswith(".png") else "application/json"
        self.page.set_input_files(f"#{field}-file", {"name": name, "mimeType": kind, "buffer": contents})
