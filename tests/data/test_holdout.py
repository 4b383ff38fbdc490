"""Merging labels, and splits that no picture crosses."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import whatwhere
from whatwhere import Dataset, Sample, Scene, WhatwhereError
from whatwhere.data.holdout import resplit, select, with_splits
from whatwhere.data.relabelling import merge_labels


def sample(root, name, digest, split=None, label="cat"):
    scene = Scene(caption="a pet", objects=[{"label": label, "box": [0, 0, 1, 1], "keypoints": {"nose": (0.5, 0.5)}}])
    return Sample(Path(root, f"{name}.png"), scene, split, (8, 8), False, str(digest), root=Path(root))


PETS = Dataset((sample("a", n, n, label=label) for n, label in enumerate(["cat", "dog", "wolf"])), name="pets")


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 60), st.integers(0, 200)), max_size=60),
    st.floats(0.01, 0.3),
    st.randoms(),
)
def test_a_resplit_holds_out_its_share_in_any_order_without_a_leak(drawn, share, random):
    samples = [sample("d", f"x{n}", f"x{n}", "test") for n in range(30)] + [sample(*row) for row in drawn]
    data = resplit(Dataset(samples), share)
    assert len(select(data, "val")) >= share * len(data) - 1e-6
    for held in select(data, "val"):
        for used in select(data, "train"):
            assert held.digest != used.digest
            assert held.root == used.root or held.path.stem != used.path.stem
    random.shuffle(samples)
    again = resplit(Dataset(samples), share)
    assert {(s.path, s.digest, s.split) for s in again} == {(s.path, s.digest, s.split) for s in data}


@pytest.mark.parametrize("share", [0, 1, 10, -0.1, float("nan")])
def test_a_share_lies_between_0_and_1(share):
    with pytest.raises(WhatwhereError, match="above 0 and below 1"):
        resplit(PETS, share)


def test_a_resplit_never_takes_a_labels_last_picture():
    with pytest.raises(WhatwhereError, match="too few distinct pictures"):
        resplit(PETS, 0.1)


@pytest.mark.parametrize(
    ("name", "split"),
    [("Laysan_Albatross_0046_18", "test"), ("000000397133", "test"), ("0001", "train"), ("IMG_1234", "train")],
)
def test_where_data_sets_disagree_a_picture_is_held_out_unless_its_name_is_common(name, split):
    data = with_splits(Dataset([sample("photos", name, 1, "train"), sample("crops", name, 2, "test")]))
    assert [s.split for s in data] == [split, "test"]
    assert [p.kind for p in data.problems] == ["copy of a held-out image, not trained on"] * (split == "test")


@pytest.mark.parametrize(("folders", "split"), [(("photos", "crops"), "test"), (("train", "test"), "train")])
def test_data_sets_that_are_read_through_one_folder_are_still_told_apart(folders, split):
    pair = (sample("all", "Laysan_Albatross_0046_18", n, name) for n, name in enumerate(("train", "test")))
    data = Dataset(replace(s, path=s.path.parent / sub / s.path.name) for s, sub in zip(pair, folders, strict=True))
    assert with_splits(data)[0].split == split


def test_without_splits_a_picture_in_two_data_sets_is_on_one_side():
    data = with_splits(Dataset(sample(root, f"bird_{n}_7", f"{n}{root}") for root in "ab" for n in range(30)))
    assert len(select(data, "val")) == 6
    assert len({(s.path.stem, s.split) for s in data}) == 30


def test_a_crop_of_a_held_out_file_is_held_out():
    assert with_splits(Dataset([sample("a", 1, "f@0,0,4,4", "train"), sample("a", 2, "f", "val")]))[0].split == "val"


def test_labels_are_merged_and_nothing_else_changes():
    assert merge_labels(PETS, " pet ").labels == {"pet": 3}
    assert list(merge_labels(PETS, {"wolf": "dog"})) == [*PETS[:2], replace(PETS[2], scene=PETS[1].scene)]
    assert PETS.labels == {"cat": 1, "dog": 1, "wolf": 1}


@pytest.mark.parametrize(("into", "cause"), [({"wolv": "dog"}, "Did you mean 'wolf'"), (" ", "not empty")])
def test_a_bad_merge_says_why(into, cause):
    with pytest.raises(WhatwhereError, match=cause):
        merge_labels(PETS, into)


def test_a_run_resumes_only_with_its_own_options(toys, tmp_path):
    options = {"merge_labels": "shape", "resplit": 0.2, "batch_size": 2, "quiet": True}
    for steps in (2, 3):
        assert whatwhere.train(toys, tmp_path, steps=steps, **options).header.spec.labels == ["shape"]
    for key, value in (("merge_labels", {"disc": "square"}), ("resplit", 0.4)):
        with pytest.raises(WhatwhereError, match=f"holds a run with {key}={options[key]!r}, not"):
            whatwhere.train(toys, tmp_path, steps=4, **options | {key: value})


def test_roboflows_variants_of_a_photo_stay_on_one_side():
    data = with_splits(Dataset(sample("d", f"{n // 3}_jpg.rf.{n:032x}", n * 7919 % 90, "train") for n in range(90)))
    held, used = ({s.path.name.split("_")[0] for s in select(data, split)} for split in ("val", "train"))
    assert (len(held), held & used) == (3, set())
