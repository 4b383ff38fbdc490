import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import whatwhere
from whatwhere.checking.measures import near_duplicates
from whatwhere.checking.sheet import MOST_IMAGES, chosen
from whatwhere.cli import main
from whatwhere.errors import WhatwhereError
from whatwhere.training.reporting import summary

ROWS = [
    "train/a.png,cat,10,10,30,40",
    "train/a.png,Cat,0,0,4,20",
    "train/a.png,cat,5,5,5,9",
    "train/copy.png,cat,10,10,30,40",
    "val/b.png,cat,10,10,30,40",
    "val/b.png,dog,50,10,90,50",
    "train/gone.png,cat,10,10,30,40",
]


def make(root, rows):
    """A different 100x50 image for each name, but for `gone` and `copy`."""
    for number, name in enumerate(dict.fromkeys(row.split(",")[0] for row in rows if "gone" not in row)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (100, 50), (255 if Path(name).stem in ("copy", "b") else number, 0, 0)).save(root / name)
    (root / "boxes.csv").write_text("\n".join(["filename,label,xmin,ymin,xmax,ymax", *rows]), encoding="utf-8")
    return root


@pytest.fixture
def pets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make(tmp_path.resolve() / "pets", ROWS)


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["whatwhere", "check", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr()

    return command


def test_json_counts_what_is_kept_and_places_every_problem(pets, run):
    code, output = run("pets", "--json")
    report = json.loads(output.out)
    assert (code, report["images"], report["objects"], report["labels"]) == (0, 3, 5, {"cat": 3, "Cat": 1, "dog": 1})
    assert [(problem["kind"], problem["file"], problem["line"]) for problem in report["problems"]] == [
        ("image not found", str(pets / "boxes.csv"), 8),
        ("box of zero size", str(pets / "boxes.csv"), 4),
        ("copy of a held-out image, not trained on", str(pets / "train/copy.png"), None),
    ]
    assert report["splits"] == {
        "train": {"images": 1, "objects": 2, "backgrounds": 0},
        "val": {"images": 2, "objects": 3, "backgrounds": 0},
    }
    assert {warning["kind"]: warning["labels"] for warning in report["warnings"]} == {
        "near-duplicate labels": ["cat", "Cat"],
        "labels missing from train": ["dog"],
        "rare labels": ["cat", "Cat"],
        "labels missing from held-out": ["Cat"],
        "small objects": ["Cat"],
    }
    with Image.open(report["sheet"]) as sheet:
        assert sheet.format == "PNG"


@pytest.mark.parametrize(("size", "canvas", "least", "small"), [(None, (100, 50), 4, 1), (200, (200, 100), 8, 0)])
def test_sizes_are_at_the_training_size(pets, size, canvas, least, small):
    report = whatwhere.check(pets, size=size)
    assert (report.size, report.small_objects) == (canvas, small)
    assert [report.box_sides[name] for name in ("min", "median", "max")] == [least, 5 * least, 10 * least]
    assert list(Path().iterdir()) == [Path("pets")]


def test_the_summary_names_files_and_lines(pets, run):
    code, output = run("pets", "--no-sheet")
    assert code == 0
    assert output.out.startswith("pets: 3 images, 5 objects, 3 labels\n")
    assert f"  box of zero size: 1\n    {Path('pets/boxes.csv')}:4  cat\n" in output.out
    assert list(Path().iterdir()) == [Path("pets")]


def test_the_summary_stays_short(tmp_path):
    rows = [f"a.png,{'long ' * 20}{n % 1000},1,1,{9 if n < 1000 else 1},9" for n in range(5000)]
    report = whatwhere.check(make(tmp_path, [*rows, *(f"gone{n}.png,cat,1,1,9,9" for n in range(500))]))
    assert (len(report.labels), len(report.problems)) == (1000, 4500)
    assert len(str(report).splitlines()) < 55
    assert max(map(len, str(report).splitlines()[:26])) < 100
    assert len(report.text(everything=True).splitlines()) > 5500


def test_labels_stay_text_in_the_terminal(tmp_path, run):
    labels = ["<b>", "[red]x", "{0}", "=1+1", "缺陷", "\x1b[2J"]
    root = make(tmp_path / "pets", [f"a.png,{label},1,1,{right},9" for label in labels for right in (1, 9)])
    code, output = run(str(root), "-o", str(tmp_path / "sheet.png"))
    assert code == 0
    assert all(f"\n  {label} " in output.out for label in [*labels[:-1], r"\x1b[2J"])
    assert "\x1b" not in output.out + summary(whatwhere.check(root).data) + "".join(
        map(str, whatwhere.check(root).problems)
    )


def test_unsplit_data_shows_what_training_will_hold_out(tmp_path):
    report = whatwhere.check(make(tmp_path, [f"{n}.png,{'cat,1,1,9,9' if n < 5 else ',,,,'}" for n in range(20)]))
    assert (report.own_split, [split["images"] for split in report.splits.values()]) == (False, [18, 2])
    assert "mostly backgrounds" in [warning.kind for warning in report.warnings]


@pytest.mark.parametrize(
    ("counts", "groups"),
    [
        ({"hot dog": 5, "Hot_Dogs": 5, "dog": 5}, [["hot dog", "Hot_Dogs"]]),
        ({"person": 100, "preson": 1, "persn": 2}, [["person", "persn"], ["person", "preson"]]),
        ({"horse": 50, "house": 40, "car": 100, "cat": 1}, []),
        ({"class 1": 100, "class 2": 1, "class 12": 1, "type a": 100, "type b": 1, "1.5": 1, "15": 1, "-15": 1}, []),
    ],
)
def test_near_duplicate_names(counts, groups):
    assert near_duplicates(counts) == groups


def test_the_sheet_has_problems_first_and_every_label(tmp_path):
    rows = [f"{n}.png,cat,1,1,9,9" for n in range(60)] + [f"{n}.png,rare {n},1,1,9,9" for n in range(30, 38)]
    report = whatwhere.check(make(tmp_path, [*rows, "50.png,cat,1,1,1,1"]))
    picks = chosen(report.data, report.labels)
    assert (len(picks), picks[0][0].path.name, picks[0][1]) == (MOST_IMAGES, "50.png", "box of zero size")
    assert {obj.label for sample, _ in picks for obj in sample.scene.objects} == set(report.labels)


def test_the_sheet_shows_the_box_where_it_is(tmp_path):
    path = whatwhere.check(make(tmp_path / "pets", ["a.png,cat,25,20,75,40"])).save_sheet(tmp_path / "sheet.png")
    with Image.open(path) as sheet:
        row = sheet.convert("L").crop((4, 4 + 120, 404, 4 + 121))
    assert row.getbbox() == (99, 0, 301, 1)


def test_only_an_earlier_sheet_is_replaced(pets):
    report = whatwhere.check(pets)
    path = Path("whatwhere-check-pets.png")
    assert report.save_sheet() == report.save_sheet() == path
    path.write_bytes(b"mine")
    assert report.save_sheet() == Path("whatwhere-check-pets-2.png")
    for out, cause in (
        (path, "is not an earlier sheet"),
        ("a.jpg", "is a PNG"),
        ("pets/train/x.png", "lies in the data"),
    ):
        with pytest.raises(WhatwhereError, match=cause):
            report.save_sheet(out)
    assert path.read_bytes() == b"mine"


def test_a_sheet_among_the_images_is_not_data(pets, run, monkeypatch):
    monkeypatch.chdir(pets / "train")
    first, second = run("..", "--json"), run("..", "--json")
    assert first == second
    assert Path("whatwhere-check-pets.png").is_file()


def test_what_cannot_be_used_fails(pets, run):
    make(Path("empty"), ["a.png,cat,1,1,1,1"])
    code, output = run("empty", "--json")
    assert ("no objects or captions" in code, json.loads(output.out)["usable"]) == (True, False)
    assert "does not exist" in run("nowhere")[0]
    assert "from 64 to 512" in run("pets", "--size", "9")[0]


def test_torch_is_never_imported(pets):
    code = "import sys, whatwhere.cli as c; c.app(['check', 'pets'], standalone_mode=False)"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False, capture_output=True).returncode == 0


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from(["train/a", "val/b", "val/c"]), st.text("xy", min_size=1), st.integers(0, 20)),
        min_size=1,
    )
)
def test_every_row_is_an_object_or_a_problem(tmp_path_factory, boxes):
    rows = [f"{image}.png,{label},0,0,{width},30" for image, label, width in boxes]
    report = whatwhere.check(make(tmp_path_factory.mktemp("pets"), rows))
    assert report.objects + len(report.problems) == len(rows)
    assert report.objects == sum(split["objects"] for split in report.splits.values())
    assert report.small_objects == sum(0 < width < 8 for _, _, width in set(boxes))
