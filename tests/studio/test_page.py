"""The studio's page, as a person uses it in Chromium."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import whatwhere
from benchmarks.browser import Editor, launch
from tests.studio.conftest import MARKUP, running
from whatwhere.drawing import draw_files
from whatwhere.studio.shelf import stock

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

THREE = {"label": "3", "box": [0.1, 0.1, 0.25, 0.3], "seed": 2**64 - 1}
EIGHT = {"label": "8", "box": [0.6, 0.1, 0.25, 0.3], "seed": 5}


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        if not (shutil.which("chromium") or Path(driver.chromium.executable_path).exists()):
            pytest.skip("needs Chromium: install your system's, or run `playwright install chromium`")
        yield launch(driver)


@pytest.fixture
def visit(browser, studio):
    """Opens the page in a new profile. No script may fail, and nothing may come from another host."""
    faults, contexts = [], []

    def open_page(model=None, *objects, address=studio.address, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1100, "height": 760}, **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda request: address in request.url or faults.append(request.url))
        editor = Editor(page, address, model)
        if objects:
            editor.open("scene.json", json.dumps({"seed": 7, "objects": objects}).encode())
            expect(page.locator("#objects button")).to_have_text([obj["label"] for obj in objects])
            editor.settle()
        return editor

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def middle_of_ink(image):
    ink = np.asarray(image.convert("L"), float)
    return [np.average(np.arange(64) + 0.5, weights=ink.sum(axis)) / 64 for axis in (0, 1)]


def shows_its_scene(editor, model):
    return editor.picture().tobytes() == model.draw(editor.scene()).convert("RGB").tobytes()


def test_the_ink_follows_a_dragged_digit_and_undo_brings_it_back(visit):
    editor = visit("digits", THREE)
    before = editor.picture()
    editor.drag((0.2, 0.2), (0.7, 0.6))
    after = editor.picture()
    assert np.subtract(middle_of_ink(after), middle_of_ink(before)) == pytest.approx([0.5, 0.4], abs=0.02)
    editor.page.keyboard.press("Control+z")
    assert editor.picture() == before
    editor.do("redo")
    assert editor.picture() == after


def test_while_the_server_is_busy_only_the_last_position_waits(visit, studio):
    editor, held = visit("digits", THREE), []
    editor.page.wait_for_selector('#strip[aria-busy="false"]')
    editor.page.route("**/draw*", lambda route: held.append(route) if not held else route.continue_())
    boxes = []
    editor.page.on("request", lambda sent: "/draw" in sent.url and boxes.append(sent.post_data_json["objects"][0]))
    editor.drag((0.2, 0.2), (0.7, 0.6), steps=20)
    held[0].continue_()
    assert shows_its_scene(editor, studio.entries["digits"].model)
    first, last = (obj["box"][0] for obj in boxes if obj["seed"] == THREE["seed"])
    assert first < 0.3 < last == pytest.approx(0.6, abs=0.005)


def test_boxes_are_drawn_resized_relabelled_reordered_duplicated_and_deleted(visit, studio):
    editor = visit("digits", THREE, EIGHT)
    editor.drag((0.5, 0.9), (0.2, 0.55))
    editor.drag((0.5, 0.9), (0.45, 0.95))
    editor.page.select_option("#labels select", "5")
    for action in ("lower", "duplicate", "raise"):
        editor.do(action)
    editor.page.mouse.click(*editor.place(0.2, 0.2))
    editor.do("remove")
    five, eight, copy = editor.scene()["objects"]
    assert (five["label"], eight, copy["label"], copy["seed"]) == ("5", EIGHT, "5", five["seed"])
    assert five["box"] == pytest.approx([0.2, 0.55, 0.25, 0.4], abs=0.005)
    assert shows_its_scene(editor, studio.entries["digits"].model)


def test_re_rolling_and_variations_change_only_what_they_are_for(visit):
    editor = visit("digits", THREE, EIGHT)
    editor.page.mouse.click(*editor.place(0.7, 0.2))
    seeds = {EIGHT["seed"]}
    for button in ('[data-do="rerollObject"]', "#strip button >> nth=2"):
        editor.page.click(button)
        scene = editor.scene()
        assert (scene["seed"], scene["objects"][0]) == (7, THREE)
        seeds.add(scene["objects"][1]["seed"])
    with editor.page.expect_request(lambda sent: "/draw" in sent.url and sent.post_data_json.get("seed", 7) != 7):
        editor.do("rerollScene")
    assert (len(seeds), editor.scene()["objects"]) == (3, scene["objects"])


def test_the_keyboard_does_what_the_pointer_does(visit):
    editor = visit("digits", THREE, EIGHT)
    for key in (".", "ArrowRight", "ArrowRight", "Shift+ArrowDown", "]", "d", "Delete", "n"):
        editor.page.keyboard.press(key)
    expect(editor.page.locator("#objects button")).to_have_text(["8", "3", "3"])
    assert editor.scene()["objects"][1]["box"] == pytest.approx([0.1 + 2 / 64, 0.1, 0.25, 0.3 + 1 / 64], abs=2e-4)


def test_escape_cancels_a_drag_and_leaves_the_history_whole(visit):
    editor = visit("digits", THREE)
    page = editor.page
    page.get_by_label("width").press("ArrowUp")
    editor.do("undo")
    page.mouse.move(*editor.place(0.2, 0.2))
    page.mouse.down()
    page.mouse.move(*editor.place(0.6, 0.6), steps=3)
    page.keyboard.press("Escape")
    page.mouse.up()
    assert editor.scene()["objects"] == [THREE]
    page.evaluate(
        """() => ['[data-do="redo"]', '[title="digits"]'].forEach((it) => document.querySelector(it).click())"""
    )
    assert editor.scene()["objects"][0]["box"] == [0.1, 0.1, 0.26, 0.3]


def test_what_has_not_been_drawn_yet_can_be_edited_and_late_answers_undo_nothing(visit):
    editor, held = visit("birds"), []
    page = editor.page
    page.wait_for_selector('#strip[aria-busy="false"]')
    page.route("**/api/models/birds/*", lambda route: held.append(route))
    for key in ("l", "d", "d", "ArrowLeft", "Escape"):
        page.keyboard.press(key)
    expect(page.locator("#strip button:enabled")).to_have_count(0)
    scene = editor.scene()
    with page.expect_response("**/complete*") as answer:
        page.unroute_all(behavior="ignoreErrors")
    answer.value.finished()
    editor.settle()
    assert (len(scene["objects"]), editor.scene(), page.inner_text("#status")) == (3, scene, "")


def test_a_finger_drags_on_a_phone(visit):
    editor = visit("digits", THREE, viewport={"width": 390, "height": 780}, has_touch=True, is_mobile=True)
    finger = editor.page.context.new_cdp_session(editor.page)
    for kind, places in (("Start", [0.22]), ("Move", [0.4]), ("Move", [0.62]), ("End", [])):
        points = [dict(zip("xy", editor.place(place, place), strict=True)) for place in places]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert editor.scene()["objects"][0]["box"] == pytest.approx([0.5, 0.5, 0.25, 0.3], abs=0.01)
    assert editor.page.evaluate("document.documentElement.scrollWidth") == 390


def test_placed_keypoints_stay_while_the_model_fills_in_the_others(visit, studio):
    editor, model = visit("birds"), studio.entries["birds"].model
    page, before = editor.page, editor.scene()
    (bird,) = before["objects"]
    editor.drag(bird["keypoints"]["beak"], (0.3, 0.1))
    points = editor.scene()["objects"][0]["keypoints"]
    assert points == {"beak": pytest.approx([0.3, 0.1], abs=0.005), "tail": bird["keypoints"]["tail"]}
    assert shows_its_scene(editor, model)

    completed = model.complete(editor.scene()).objects[0].keypoints
    expect(page.locator("#marks .free")).to_have_count(sum(map(bool, completed.values())) - 2)
    for part, action in (("belly", "pinPart"), ("crown", "hidePart"), ("tail", "freePart")):
        page.locator("#parts").get_by_title(part).click()
        editor.do(action)
    page.fill("#caption", "a red bird, zzz")
    expect(page.locator("#status")).to_have_text("The model does not know 'zzz'.")
    after = editor.scene()
    assert after["caption"] == "a red bird, zzz"
    assert after["objects"][0]["keypoints"] == {
        "beak": points["beak"],
        "belly": list(completed["belly"]),
        "crown": None,
    }
    expect(page.locator("#marks .pinned")).to_have_count(2)


def test_only_the_controls_that_a_model_can_honour_appear(visit):
    editor = visit("digits", THREE)
    text_and_parts = editor.page.locator("#caption:visible, #object-caption:visible, #parts:visible")
    expect(text_and_parts).to_have_count(0)
    editor.choose("birds")
    expect(text_and_parts).to_have_count(3)
    expect(editor.page.locator("#labels select")).to_have_count(0)
    editor.choose("shapes")
    editor.page.keyboard.press(".")
    for group, value in enumerate(("brown", "sphere")):
        editor.page.locator("#labels select").nth(group).select_option(value)
    assert editor.scene()["objects"][0]["label"] == "brown sphere"


def test_a_pathway_is_switched_off_and_a_layout_is_asked_for(visit, studio):
    editor, model = visit("digits", THREE), studio.entries["digits"].model
    editor.do("layout")
    expect(editor.page.locator("#objects button")).to_have_count(3)
    for off in ("object", "global"):
        editor.page.click(f'[data-off="{off}"]')
        assert editor.picture().tobytes() == model.draw(editor.scene(), off).convert("RGB").tobytes()


def test_what_is_saved_draws_the_same_picture_here_and_on_the_command_line(visit, studio, tmp_path):
    editor = visit("birds")
    editor.page.fill("#caption", "a blue bird ☃")
    picture, files = editor.picture(), {"a.json": editor.saved("saveScene"), "a.png": editor.saved("savePicture")}
    (tmp_path / "a.json").write_bytes(files["a.json"])
    editor.page.wait_for_selector('#strip[aria-busy="false"]')  # While the server draws, it catches all warnings.
    with pytest.warns(whatwhere.UnreadText):
        draw_files(studio.entries["birds"].model, tmp_path / "b.png", tmp_path / "a.json")
    assert (
        Image.open(tmp_path / "b.png").tobytes()
        == Image.open(io.BytesIO(files["a.png"])).tobytes()
        == picture.tobytes()
    )
    for name, contents in files.items():
        other = visit("digits")
        other.open(name, contents)
        expect(other.page.locator("#caption")).to_have_value("a blue bird ☃")
        assert other.picture() == picture
    editor.do("code")
    expect(editor.page.locator("#command")).to_contain_text(
        "whatwhere draw birds --caption 'a blue bird ☃' --object bird"
    )


def test_a_bad_file_is_named_and_changes_nothing(visit):
    editor = visit("digits", THREE)
    editor.open("mine.json", b'{"objects": [{"label": "3", "box": [6, 9, 16, 20]}]}')
    expect(editor.page.locator("#status")).to_contain_text("mine.json: objects[0].box: 6,9,16,20 looks like pixels")
    assert editor.scene() == {"seed": 7, "objects": [THREE]}


def test_a_reload_loses_nothing_even_if_the_server_has_started_again(visit, studio):
    entries = {name: studio.entries[name] for name in ("shapes", "digits")}
    Image.new("RGB", (640, 480), "teal").save(photo := io.BytesIO(), "PNG")
    with running(entries) as first:
        editor = visit("digits", THREE, address=first.address)
        editor.open("photo.png", photo.getvalue(), "photo")
        expect(editor.page.locator("#photo-name")).to_have_text("photo.png")
        before = editor.picture()
        editor.drag((0.2, 0.2), (0.7, 0.6))
        after = editor.picture()
    assert (after.size, after.getpixel((0, 0))) == ((64, 48), (0, 128, 128))
    with running(entries, first.port):
        editor.do("undo")
        assert editor.picture() == before
        editor.page.reload()
        assert editor.picture() == before
        editor.do("redo")
        assert editor.picture() == after


def test_a_label_that_is_markup_shows_as_text(visit):
    editor = visit(None, {"label": MARKUP, "box": [0.1, 0.2, 0.3, 0.4]})
    page = editor.page
    expect(page.locator("#marks text")).to_have_text(MARKUP)
    expect(page.locator("#labels option")).to_have_text([MARKUP, "constructor"])
    editor.open("<img src=y>.json", json.dumps({"objects": [{"label": "<img src=z>"}]}).encode())
    expect(page.locator("#status")).to_contain_text("<img src=y>.json: objects[0].label: this model has no label '<img")
    editor.do("code")
    expect(page.locator("#python")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.title()) == (1, "whatwhere studio")


def test_the_page_follows_a_run_in_progress(visit, unsaved_run, toy_model):
    with running({name: entry for name, entry in stock(unsaved_run).items() if name in ("run", "digits")}) as studio:
        editor = visit(address=studio.address)
        editor.page.mouse.move(*editor.place(0.1, 0.9))
        editor.page.mouse.down()
        toy_model.save(path := unsaved_run / "model.safetensors")
        expect(editor.page.locator('#models [aria-pressed="true"]')).to_have_text("run")
        editor.page.mouse.move(*editor.place(0.3, 0.7))
        editor.page.mouse.up()
        expect(editor.page.locator('[data-do="undo"]')).to_be_disabled()
        before, later = editor.picture(), whatwhere.load(path)
        later.header.provenance.steps = 12345
        later.generator.object.head.bias.data += 0.2
        later.save(path)
        expect(editor.page.locator("#about")).to_contain_text("12,345 steps")
        assert editor.picture() != before
        assert shows_its_scene(editor, later)


def test_the_theme_follows_the_system_until_it_is_chosen(visit):
    editor = visit(color_scheme="dark")
    expect(editor.page.locator("header")).to_have_css("background-color", "rgb(28, 28, 34)")
    editor.do("theme")
    editor.page.reload()
    expect(editor.page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
