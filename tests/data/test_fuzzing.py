"""Whatever is wrong with a file, a reader gives data or our own error. `FUZZ_ROUNDS` makes the search longer."""

import contextlib
import json
import os
import random

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import whatwhere
from tests.data import test_clevr, test_cub, test_hinz, test_mpii
from tests.data.conftest import CAT, FORMS
from tests.fuzzing import capped, damaged
from whatwhere import Scene, WhatwhereError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))


def plain(form):
    def write(files):
        files.images("images/a.png", "images/b.jpg")
        files.annotate(form, {"a.png": (*CAT, ("dog", 40, 5, 90, 45)), "b.jpg": CAT})

    return write


def posed(writer):
    cat = {"label": "cat", "box": [0.1, 0.2, 0.5, 0.6], "keypoints": {"left ear": [0.2, 0.3], "right ear": None}}
    scene = Scene(caption="a cat", objects=[cat | {"caption": "grey"}])
    return lambda files: writer([(Image.new("RGB", (100, 50)), scene)], files.root, ["cat"])


def cvat_shapes(files):
    files.images("a.png", "frame_000000.png")
    files.text(
        "annotations.xml",
        """<annotations><meta><task><size>1</size></task></meta><image name="a.png" width="100" height="50">
        <box label="a" xtl="1" ytl="2" xbr="30" ybr="40" rotation="20" group_id="1" z_order="2"/>
        <points label="b" points="5,6" group_id="1"/>
        <polygon label="c" points="1,2;30,4;5,40"/>
        <ellipse label="d" cx="20" cy="20" rx="9" ry="5"/>
        <mask label="e" left="1" top="2" width="9" height="8"/>
        <skeleton label="f"><points label="g" points="9,9"/><points label="h" points="30,30" outside="0"/></skeleton>
        </image><track label="i"><box frame="0" xtl="1" ytl="2" xbr="30" ybr="40"/></track></annotations>""",
    )


def labelme_shapes(files):
    files.images("a.png")
    outlines = {"circle": [[20, 20], [25, 20]], "polygon": [[1, 2], [30, 4], [5, 40]], "point": [[9, 9]]}
    shapes = [{"label": kind, "shape_type": kind, "points": at, "group_id": 1} for kind, at in outlines.items()]
    files.json("a.json", imagePath="a.png", imageWidth=100, imageHeight=50, shapes=shapes)


def label_studio_shapes(files):
    files.images("a.png")
    values = [
        {"x": 10, "y": 10, "width": 30, "height": 30, "rotation": 20, "rectanglelabels": ["a"]},
        {"x": 50, "y": 50, "radiusX": 9, "radiusY": 5, "ellipselabels": ["b"]},
        {"points": [[1, 2], [30, 4], [5, 40]], "polygonlabels": ["c"]},
        {"x": 20, "y": 20, "keypointlabels": ["d"]},
    ]
    size = {"original_width": 100, "original_height": 50}
    results = [size | {"id": str(n), "parentID": "0", "value": value} for n, value in enumerate(values)]
    task = {"id": 1, "data": {"image": "/data/upload/1/0123abcd-a.png"}, "annotations": [{"result": results}]}
    files.text("project.json", json.dumps([task]))


def clevr(files):
    files.images("a.png", size=(480, 320))
    files.json("scenes.json", scenes=[test_clevr.scene(test_clevr.CUBE, test_clevr.native("cylinder"), split="val")])


def lsp(files):
    files.images("images/im0001.jpg")
    savemat(files.path("joints.mat"), {"joints": np.array([[[5 + n], [3 * n + 1], [1]] for n in range(14)], float)})


def with_image(name, text):
    return lambda files: (files.images("a.png"), files.text(name, text))


SETS = {
    **{form: plain(form) for form in FORMS},
    "coco poses": posed(whatwhere.write_coco),
    "voc poses": posed(whatwhere.write_voc),
    "yolo poses": posed(whatwhere.write_yolo),
    "cvat shapes": cvat_shapes,
    "labelme shapes": labelme_shapes,
    "label studio shapes": label_studio_shapes,
    "clevr": clevr,
    "cub": test_cub.write,
    "hinz": test_hinz.coco,
    "lsp": lsp,
    "mpii": lambda files: test_mpii.release(files, {"a.png": [test_mpii.person()]}, [[1]]),
    "mpii json": with_image("train.json", json.dumps([test_mpii.ENTRY])),
    "mpii csv": with_image("poses.csv", f"{test_mpii.HEADER}\n{test_mpii.ROW}"),
}


def test_a_huge_count_of_keypoints_takes_no_memory(files):
    SETS["yolo poses"](files)
    files.text("data.yaml", "kpt_shape: [1000000000, 3]\nflip_idx: [1, 0]")
    with capped(), pytest.raises(WhatwhereError, match="flip_idx"):
        files.read()


def test_a_matlab_file_that_crashes_its_reader_is_reported(files):
    lsp(files)
    content = bytearray((files.root / "joints.mat").read_bytes())
    content[content.index(b"joints") + 8] = 200  # The type of its numbers, which SciPy looks up unchecked.
    files.text("a.mat", bytes(content))
    assert (len(files.read()), files.faults()) == (1, ["unreadable MATLAB file"])


@pytest.mark.parametrize("name", SETS)
def test_only_our_error_comes_out(files, name):
    SETS[name](files)
    assert files.read().labels
    rng, paths = random.Random(name), sorted(path for path in files.root.rglob("*") if path.is_file())
    weights = [1 if path.suffix in (".png", ".jpg") else 10 for path in paths]
    slow = any(path.suffix == ".mat" for path in paths)  # Each reading starts a process.
    for path in rng.choices(paths, weights, k=ROUNDS // 10 if slow else ROUNDS):
        sound = path.read_bytes()
        path.write_bytes(content := damaged(path, rng))
        try:
            with capped(), contextlib.suppress(WhatwhereError):
                report = whatwhere.check(files.root)
                report.text(everything=True).encode()
                json.dumps(report.to_dict(), allow_nan=False)
        except BaseException as error:
            error.add_note(f"{path.name}: {content[:3000]!r}")
            raise
        path.write_bytes(sound)
