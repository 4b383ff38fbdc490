"""The studio's HTTP API, as another program uses it."""

import io
import json
import shlex
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import whatwhere
from tests.studio.conftest import MARKUP, running
from whatwhere import Scene, WhatwhereError
from whatwhere.cli import main
from whatwhere.scene_files import OBJECT_OPTIONS, as_options, parse_objects
from whatwhere.studio import photos
from whatwhere.studio.api import MOST_SCENE_BYTES
from whatwhere.studio.server import HOST, listen
from whatwhere.studio.shelf import stock

THREE = {"label": "3", "box": [0.1, 0.15, 0.25, 0.31]}
SCENE = {"seed": 7, "objects": [THREE]}
DRAW = "/api/models/digits/draw"


def picture(answer):
    assert (answer.status, answer.headers["Content-Type"]) == (200, "image/png"), answer.body
    return Image.open(io.BytesIO(answer.body))


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_the_given_model_comes_first_and_each_says_what_it_can_honour(studio):
    models = {model["name"]: model for model in studio.ask("/api/models").json()}
    assert list(models) == ["toys", "digits", "birds", "chess", "shapes"]
    assert models["toys"]["labels"] == [MARKUP, "constructor"]
    assert (models["digits"]["inputs"], models["digits"]["size"]) == (["object seeds", "objects"], [64, 64])
    assert "caption" in models["birds"]["inputs"]
    assert "beak" in models["birds"]["parts"]["bird"]


@pytest.mark.parametrize("name", ["toys", "digits", "birds", "chess", "shapes"])
def test_each_sample_is_drawn_as_the_library_draws_it(studio, name):
    scene = studio.ask(f"/api/models/{name}/sample").json()
    ours, theirs = picture(studio.ask(f"/api/models/{name}/draw", scene)), studio.entries[name].model.draw(scene)
    assert scene["objects"]
    assert ours.tobytes() == theirs.tobytes()
    assert ours.text["scene"] == theirs.info["scene"]


@pytest.mark.parametrize(
    ("path", "body", "status", "start"),
    [
        (DRAW, {"objects": [THREE, {"label": "x"}]}, 422, "objects[1].label: this model has no label 'x'"),
        (DRAW, {"objects": [{"label": "3", "box": [6, 9, 16, 20]}]}, 422, "objects[0].box: 6,9,16,20 looks like pix"),
        (DRAW, '{"objects": [{"label": "3", "box": [NaN, 0, 1, 1]}]}', 422, "objects[0].box[0]: "),
        (DRAW, {"objects": [{"label": "\ud83d"}]}, 422, "objects[0].label: "),
        (DRAW, {"caption": "a three"}, 422, "caption: "),
        (DRAW, {"seed": -1}, 422, "seed: "),
        (DRAW, {"object": []}, 422, "unknown key 'object'"),
        (DRAW, {"objects": [THREE] * 5001}, 422, "objects: a scene holds at most 5,000"),
        (DRAW, "{", 422, "body is not valid JSON"),
        (DRAW, b"\xff{", 422, "body is not valid JSON"),
        (DRAW, "[" * 100_000, 422, "body is not valid JSON"),
        (DRAW, [SCENE], 422, "body is not a scene"),
        (f"{DRAW}?off=global&background=x", SCENE, 422, "off: "),
        ("/api/models/digits/code?off=global&background=x", SCENE, 422, "off: "),
        (f"{DRAW}?off=both", SCENE, 422, "off: "),
        (f"{DRAW}?background=pyproject.toml", SCENE, 410, "background: "),
        ("/api/models/digit/draw", SCENE, 404, "name: there is no model 'digit'. Did you mean 'digits'?"),
        ("/api/models/digits/layout?seed=x", None, 422, "seed: "),
        ("/api/models/digits/layout?seed=1&caption=two", None, 422, "caption: "),
        ("/api/photos", "text", 422, "body: The file cannot be read as an image"),
        ("/api/photos?longest=0", "", 422, "longest: "),
    ],
    ids=lambda value: str(value)[:24].encode("ascii", "replace").decode(),
)
def test_bad_input_names_its_field(studio, path, body, status, start):
    answer = studio.ask(path, body)
    assert (answer.status, answer.json()["detail"][: len(start)]) == (status, start)


def test_a_request_cannot_name_a_file(studio, toy_run, monkeypatch):
    monkeypatch.chdir(toy_run)
    assert studio.ask("/api/models/model.safetensors/draw", {}).status == 404
    assert [studio.ask(path).status for path in ("/main.js", "/../api.py", "/%2e%2e/api.py")] == [200, 404, 404]


def test_other_sites_are_refused(studio):
    own = f"localhost:{studio.port}"
    assert studio.ask(DRAW, SCENE, Host=own, Origin=f"http://{own}").status == 200
    for headers in ({"Host": "example.com"}, {"Host": "localhost.example.com"}, {"Origin": "http://localhost:1"}):
        for answer in (studio.ask(DRAW, SCENE, **headers), studio.ask("/", **headers)):
            assert (answer.status, answer.json()["detail"].split(":")[0]) == (403, *headers)
    assert "default-src 'self'" in studio.ask("/").headers["Content-Security-Policy"]


def test_a_large_body_is_refused_whether_or_not_it_gives_its_length(studio):
    spaces = b" " * (MOST_SCENE_BYTES // 2)
    assert studio.ask(DRAW, spaces + b"{}").status == 200
    for body in (spaces * 2 + b"{}", iter([spaces, spaces, b"{}"])):
        assert studio.ask(DRAW, body).json() == {"detail": "body: the limit is 2,000,000 bytes."}


def test_the_description_covers_the_api_and_its_references_resolve(studio):
    answer = studio.ask("/api/openapi.json")
    spec = answer.json()
    draw = spec["paths"]["/api/models/{name}/draw"]["post"]
    assert draw["requestBody"]["content"]["application/json"]["schema"] == {"$ref": "#/components/schemas/Scene"}
    assert (list(draw["responses"]), list(draw["responses"]["200"]["content"])) == (["200", "4XX"], ["image/png"])
    named = {part.split('"')[0] for part in answer.body.decode().split("#/components/schemas/")[1:]}
    assert {"Scene", "SceneObject"} <= named == set(spec["components"]["schemas"])


def test_words_that_were_not_understood_are_noted_each_time(studio):
    for _ in range(2):
        answer = studio.ask("/api/models/birds/draw", {"caption": "a red 鳥"})
        assert json.loads(answer.headers["Whatwhere-Notes"]) == ["The model does not know '鳥'."]


def test_many_clients_get_the_pictures_of_a_lone_one(studio):
    asked = [
        ("digits", {**SCENE, "seed": n}) if n % 2 else ("birds", {"caption": "a red bird", "seed": n})
        for n in range(32)
    ]

    def draw(pair):
        return picture(studio.ask(f"/api/models/{pair[0]}/draw", pair[1])).tobytes()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(draw, asked)) == list(map(draw, asked))


def test_a_request_is_dropped_if_its_client_leaves_while_it_waits(studio, monkeypatch):
    model, seeds, started, resume = studio.entries["digits"].model, [], threading.Event(), threading.Event()
    draw = model.draw

    def slowly(scene, *options):
        seeds.append(scene["seed"])
        started.set()
        resume.wait(30)
        return draw(scene, *options)

    monkeypatch.setattr(model, "draw", slowly)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(studio.ask, DRAW, {"seed": 1})
        assert started.wait(30)
        with socket.create_connection((HOST, studio.port)) as leaving:
            leaving.sendall(f'POST {DRAW} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 10\r\n\r\n{{"seed":2}}'.encode())
            assert studio.ask("/").status == 200
        assert studio.ask("/").status == 200
        resume.set()
        assert (first.result().status, studio.ask(DRAW, {"seed": 3}).status) == (200, 200)
    assert seeds == [1, 3]


def test_a_photo_is_turned_upright_scaled_and_drawn_onto(studio):
    exif = Image.Exif()
    exif[274] = 6
    kept = studio.ask("/api/photos?longest=64", encoded(Image.new("RGB", (320, 640), "teal"), "JPEG", exif=exif)).json()
    assert kept["size"] == [64, 32]
    photo = picture(studio.ask(f"/api/photos/{kept['id']}"))
    drawn = picture(studio.ask(f"{DRAW}?background={kept['id']}", SCENE))
    assert drawn.tobytes() == whatwhere.load("digits").draw(SCENE, background=photo).tobytes() != photo.tobytes()


def test_the_photo_that_was_used_longest_ago_makes_way(monkeypatch):
    monkeypatch.setattr(photos, "MOST_PIXELS", 250)
    album = photos.Album()
    first, second = (album.add(encoded(Image.new("L", (10, 10), level)), None)[0] for level in (1, 2))
    album.get(first)
    album.add(encoded(Image.new("L", (10, 10))), None)
    assert (album.get(first).image.getpixel((0, 0)), album.get(second)) == (1, None)
    with pytest.raises(WhatwhereError, match="more than 250 pixels"):
        album.add(encoded(Image.new("L", (16, 16))), None)


def test_a_run_in_progress_is_followed(unsaved_run, toy_model):
    scene, path = {"seed": 1, "objects": [{"label": "disc"}]}, unsaved_run / "model.safetensors"
    with running(stock(unsaved_run)) as studio:
        assert studio.ask("/api/models").json()[0]["name"] == "digits"
        assert "saved no model yet" in studio.ask("/api/models/run/draw", scene).json()["detail"]
        toy_model.save(path)
        before = studio.ask("/api/models").json()[0]
        assert picture(studio.ask("/api/models/run/draw", scene)).tobytes() == toy_model.draw(scene).tobytes()

        later = whatwhere.load(path)
        later.header.provenance.steps += 1
        later.generator.object.head.bias.data += 0.2
        path.write_bytes(b"half copied")
        assert studio.ask("/api/models").json()[0]["steps"] == before["steps"]
        later.save(path)
        assert picture(studio.ask("/api/models/run/draw", scene)).tobytes() == later.draw(scene).tobytes()
        after = studio.ask("/api/models").json()[0]
        assert (after["name"], after["steps"]) == ("run", before["steps"] + 1)
        assert after["revision"] != before["revision"]


def test_a_model_that_cannot_draw_is_named(tmp_path):
    model = whatwhere.load("birds")
    model.generator.figure_prior.roots.fill_(np.inf)
    model.save(tmp_path / "broken.safetensors")
    with pytest.raises(WhatwhereError, match=r"broken\.safetensors cannot draw"):
        stock(tmp_path / "broken.safetensors")


def test_a_run_with_a_bundled_name_gets_its_own(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whatwhere.studio.shelf.Entry.refresh", lambda self: None)
    assert list(stock("chess")) == ["chess", "digits", "birds", "shapes"]
    toy_model.save(tmp_path / "chess" / "model.safetensors")
    entries = stock("./chess")
    assert (list(entries)[:2], entries["my-chess"].source) == (["my-chess", "digits"], "./chess")


def test_answers_are_sent_without_waiting_to_fill_a_packet():
    with listen(0) as listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as connection:
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_port_that_is_taken_or_a_missing_model_is_named():
    with listen(0) as taken, pytest.raises(WhatwhereError, match=r"Cannot listen on port \d+: .* Give another port"):
        whatwhere.serve(port=taken.getsockname()[1])
    with pytest.raises(WhatwhereError, match="There is no model at nowhere"):
        whatwhere.serve("nowhere", port=0)


BIRD = {
    "label": "bird",
    "keypoints": {"beak": [0.2, 0.3], "left leg": None},
    "seed": 2**64 - 1,
    "caption": "-it's $red",
}


@pytest.mark.filterwarnings("ignore::whatwhere.UnreadText")
@pytest.mark.parametrize(
    ("name", "scene", "query"),
    [
        ("birds", {"seed": 3, "caption": ["a bird", "blue"], "objects": [BIRD]}, ""),
        ("birds", {"seed": 3, "caption": "a bird", "objects": []}, ""),
        ("digits", SCENE, "?off=global"),
        ("digits", SCENE, "?background="),
        ("toys", {"seed": 1, "objects": [{"label": MARKUP, "seed": 5}]}, ""),
    ],
)
def test_the_command_and_the_python_draw_the_same_picture(studio, name, scene, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"scene.json": json.dumps(scene).encode(), "background.png": encoded(Image.new("RGB", (64, 48), "teal"))}
    query += studio.ask("/api/photos", files["background.png"]).json()["id"] if query.endswith("=") else ""
    code = studio.ask(f"/api/models/{name}/code{query}", scene).json()
    wanted = picture(studio.ask(f"/api/models/{name}/draw{query}", scene))
    for needed in code["needs"]:
        (tmp_path / needed).write_bytes(files[needed])
    monkeypatch.setattr(sys, "argv", shlex.split(code["command"]))
    with pytest.raises(SystemExit, match="0"):
        main()
    (tmp_path / "picture.png").rename("command.png")
    exec(code["python"], {})
    for made in ("command.png", "picture.png"):
        with Image.open(made) as image:
            np.testing.assert_array_equal(image, wanted)


NAMES = st.text("a@-, '\"é\n", min_size=1, max_size=5).filter(str.strip)
SHARES = st.floats(1e-6, 0.5)
OBJECTS = st.fixed_dictionaries(
    {"label": NAMES},
    optional={
        "box": st.tuples(*[SHARES] * 4),
        "keypoints": st.dictionaries(NAMES, st.none() | st.tuples(SHARES, SHARES), min_size=1, max_size=2),
        "caption": NAMES,
        "seed": st.integers(0, 2**64 - 1),
    },
)


@given(st.lists(OBJECTS, min_size=1, max_size=3))
def test_any_objects_survive_as_options(objects):
    words = as_options(scene := Scene(objects=objects))
    assert set(words[::2]) <= set(OBJECT_OPTIONS)
    assert Scene(objects=parse_objects(zip(words[::2], words[1::2], strict=True))) == scene
