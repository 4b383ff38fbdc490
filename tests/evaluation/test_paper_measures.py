"""Each of the papers' measures against a closed form, a second library, or a case worked by hand."""

import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.stand_in import dataset
from whatwhere import Scene, WhatwhereError
from whatwhere.evaluation.boxes import Found
from whatwhere.evaluation.papers import soa
from whatwhere.evaluation.papers.coco_labels import TESTED, coco_number
from whatwhere.evaluation.papers.detection import recall_and_iou
from whatwhere.evaluation.papers.inception import fid, frechet_distance, inception_score, kernel_distance
from whatwhere.evaluation.papers.retrieval import Rivals, r_precision
from whatwhere.evaluation.papers.sources import Stored
from whatwhere.tables import Table


@pytest.fixture
def library():
    pytest.importorskip("torch_fidelity")


def normal(count, size, seed):
    return torch.randn(count, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def whitened(count, size, seed):
    """With a sample mean of exactly 0, and a sample covariance of exactly 1."""
    points = normal(count, size, seed)
    points = points - points.mean(0)
    return points @ torch.linalg.inv(torch.linalg.cholesky(points.T.cov())).T


def test_fid_equals_its_closed_form(library):
    first, second = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([2.0, 2.0, 0.5])
    turn = torch.linalg.qr(normal(3, 3, 0)).Q
    some, others = whitened(50, 3, 1) * first @ turn, (whitened(70, 3, 2) * second + torch.tensor([3, 0, 4])) @ turn
    assert frechet_distance(some, others) == pytest.approx(25 + 1 + 0 + 6.25)
    assert frechet_distance(some, some) == pytest.approx(0, abs=1e-6)


def test_kid_equals_its_closed_form(library):
    # The kernel is (xy + 1)³. Within each set the mean is 1 and 343, and between them (1 + 1 + 27 + 64) / 4.
    assert kernel_distance(torch.tensor([[0.0], [1]]), torch.tensor([[2.0], [3]]))["value"] == 1 + 343 - 2 * 93 / 4
    # For unit Gaussians whose means lie m apart, the terms of the cubic give 3m² + 3m⁴ + (m³ + 3m)².
    found = kernel_distance(normal(20_000, 1, 0), normal(20_000, 1, 1) + 1)
    assert found["value"] == pytest.approx(22, rel=0.1)
    assert 0 < found["sd"] < 10


def test_the_inception_score_equals_its_closed_form(library):
    assert inception_score(torch.ones(100, 7)) == {"value": 1, "sd": 0, "missing": None}
    assert inception_score(100 * torch.eye(5).repeat(4000, 1))["value"] == pytest.approx(5, rel=0.01)
    halves = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).log().repeat(10_000, 1)
    assert inception_score(halves)["value"] == pytest.approx(math.exp(0.9 * math.log(1.8) + 0.1 * math.log(0.2)), 0.01)


def test_a_second_library_agrees(library):
    image = pytest.importorskip("torchmetrics.image")
    some, others = normal(300, 12, 0).exp(), normal(300, 12, 1).exp() @ normal(12, 12, 2) / 3
    features = torch.nn.Identity()
    features.num_features = 12
    theirs = image.FrechetInceptionDistance(features), image.KernelInceptionDistance(features, 1, 300)
    for metric in theirs:
        metric.update(some, real=True)
        metric.update(others, real=False)
    assert fid(some, others)["value"] == pytest.approx(float(theirs[0].compute()), rel=1e-4)
    assert kernel_distance(some, others)["value"] == pytest.approx(float(theirs[1].compute()[0]), rel=1e-4)


def test_too_few_samples_give_the_reason_in_place_of_a_figure(library):
    assert fid(normal(13, 12, 0), normal(13, 12, 1))["value"] > 0
    found = fid(normal(100, 12, 0), normal(12, 12, 1))
    assert found["value"] is None and "100 drawn and 12 real. Use KID" in found["missing"]
    assert "20 pictures" in inception_score(torch.ones(19, 5))["missing"]
    assert "no classifier" in inception_score(torch.ones(50, 0))["missing"]
    assert kernel_distance(normal(1, 3, 0), normal(9, 3, 1))["value"] is None


def found(*objects):
    corners = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
    return Found(corners, np.array([coco_number(label) for label, _ in objects]), np.ones(len(objects), np.float32))


def given_boxes(*objects):
    return Scene(objects=[{"label": label, "box": box} for label, box in objects])


def test_recall_and_iou_worked_by_hand():
    left, right = ("couch", (0, 0, 0.5, 1)), ("sofa", (0.5, 0, 0.5, 1))
    results = [
        (found(("couch", (0, 0, 0.25, 1))), given_boxes(left)),  # Half of the box.
        (found(("couch", (0, 0, 1, 1)), ("couch", (0.6, 0, 1, 1))), given_boxes(left, right)),  # The best pair: 0.8.
        (found(("couch", (0.5, 0, 1, 1)), ("dog", (0, 0, 0.5, 1))), given_boxes(left)),  # Elsewhere: 0.
        (found(("couch", (0, 0, 0.5, 1))), given_boxes(("dog", (0, 0, 0.5, 1)))),  # Found, with no box to compare.
        (found(("dog", (0, 0, 0.5, 1))), given_boxes(left)),
        (found(), given_boxes(left)),
    ]
    assert recall_and_iou("couch", results) == pytest.approx({"images": 6, "recall": 4 / 6, "iou": 1.3 / 3}, abs=1e-4)
    assert recall_and_iou("cat", results) == {"images": 6, "recall": 0, "iou": None}


def test_captions_are_matched_by_whole_words():
    captions = ["A DOG.", "two dogs", "a hotdog", "the dog's bed", "a woman and a man", "a mango"]
    photos = Stored(dataset([{"caption": captions}]), None)
    assert [prompt.caption for prompt in photos.mentioning(TESTED["dog"].words)] == ["A DOG.", "the dog's bed"]
    assert len(photos.mentioning(TESTED["person"].words)) == 1
    assert len({coco_number(label) for label in TESTED} - {None}) == 30
    assert [coco_number(name) for name in ("tvmonitor", "Dining_Table", "aeroplane", "N/A")] == [62, 60, 4, None]


def test_soa_worked_by_hand():
    rows = {
        "cat": {"images": 10, "recall": 0.2, "iou": None},
        "dog": {"images": 90, "recall": 0.6, "iou": 0.5},
    }
    expected = {"soa_c": 0.4, "soa_i": 0.56, "soa_c_top": 0.6, "soa_c_bottom": 0.2, "iou_c": 0.25, "iou_i": 0.45}
    assert soa.scores(rows) == expected | {"labels": rows}


def test_caption_lists_are_read_in_both_forms(tmp_path):
    entry = {"image_id": 7, "id": 1, "idx": [0, 1], "caption": "a plane"}
    (tmp_path / "label_04_plane.pkl").write_bytes(pickle.dumps([entry], 2))
    (tmp_path / "Hot Dog.TXT").write_bytes("\ufeffone\r\n\r\n or\xa0two \r\n".encode())
    (tmp_path / "._dog.txt").write_bytes(b"\xff")
    assert soa.read_lists(tmp_path) == {"airplane": [("a plane", 7)], "hot dog": [("one", None), ("or two", None)]}
    assert list(soa.read_lists(tmp_path / "label_04_plane.pkl")) == ["airplane"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dgo.txt", b"a dog", "not named after a class"),
        ("dog.txt", b"\n", "no caption lists"),
        ("dog.txt", b"\xff\xfe", "not UTF-8"),
        ("label_16.pkl", pickle.dumps({"caption": "a"}), "not a list of dictionaries"),
        ("label_16.pkl", pickle.dumps([{"caption": 3}]), "not a list of dictionaries"),
        ("label_16.pkl", pickle.dumps([print]), "refused as unsafe"),
    ],
)
def test_bad_caption_lists_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(WhatwhereError, match=message):
        soa.read_lists(tmp_path)


def test_r_precision_worked_by_hand():
    pool = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])
    images, own = torch.tensor([[1, 0.9], [1, 0.1], [0, 5], [1, 0]]), torch.tensor([[3.0, 3], [1, 1], [0, 1], [1, 1]])
    # Nearest; beaten by the first; tied with the second; and nearest because the first is no rival.
    assert r_precision(images, own, pool, [[0, 1], [0, 1], [1, 2], [1, 2]]) == {"value": 0.5, "sd": None}


def test_r_precision_of_chance_is_one_in_a_hundred():
    rng = np.random.default_rng(0)
    rivals = [rng.choice(500, 99, replace=False).tolist() for _ in range(5000)]
    result = r_precision(normal(5000, 8, 0), normal(5000, 8, 1), normal(500, 8, 2), rivals)
    assert result["value"] == pytest.approx(0.01, abs=0.005)


@given(st.integers(0, 59), st.integers(0, 2**32))
def test_no_true_caption_is_a_rival(photo, seed):
    rivals = Rivals(dataset([{"caption": [f"first {n}", f"second {n}", f"Shared {n // 2}."]} for n in range(60)]))
    chosen = {rivals.captions[n] for n in rivals.for_caption(f"shared {photo // 2}", np.random.default_rng(seed))}
    assert len(chosen) == 99
    assert chosen.isdisjoint({f"first {photo}", f"second {photo ^ 1}", f"Shared {photo // 2}."})


def test_a_table_keeps_text_as_text():
    table = Table("", ["a_b", "x"], [["<b>|*c*\n_d_", "1"]], ["[e](f)"])
    assert table.markdown().splitlines()[2].split() == ["|", r"\<b\>\|\*c\*", r"\_d\_", "|", "1", "|"]
    assert table.markdown().startswith("| a_b ") and table.markdown().endswith(r"\[e\](f)")
