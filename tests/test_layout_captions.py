"""From a caption to a layout, and from an invented layout to a caption."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import whatwhere
from tests.stand_in import dataset, layout_model
from whatwhere import WhatwhereError

GROUPS = (("colour", ("red", "blue", "light green")), ("shape", ("cube", "sphere")))
SEEN = ["red cube", "blue cube", "red sphere", "light green sphere"]
PLUMAGE = {"001.Crow": "black", "002.Canary": "yellow"}


def scattered(rng, labels):
    return [{"label": str(label), "box": [*rng.uniform(0.02, 0.78, 2), 0.2, 0.2]} for label in labels]


@pytest.fixture(scope="module")
def solids():
    rng = np.random.default_rng(0)
    scenes = ({"objects": scattered(rng, rng.choice(SEEN, rng.integers(2, 5)))} for _ in range(60))
    return layout_model(dataset(scenes, attributes=GROUPS))


@pytest.fixture(scope="module")
def streets():
    rng, said = np.random.default_rng(0), {"person": ["a man in a shirt", "a woman"], "hot dog": ["lunch"]}
    said |= {"dog": ["a puppy"], "bus": ["a coach"], "7": ["seven"]}
    sets = [rng.choice(list(said), 3, replace=False) for _ in range(150)]
    texts = [" by ".join(rng.choice(said[label]) for label in labels) for labels in sets]
    return layout_model(dataset({"objects": scattered(rng, s), "caption": t} for s, t in zip(sets, texts, strict=True)))


@pytest.fixture(scope="module")
def species():
    rng, scenes = np.random.default_rng(0), []
    for number, (label, colour) in enumerate([*PLUMAGE.items()] * 10):
        captions = [f"this bird has {colour} wings", f"a {colour} bird seen by observer{number}", "not a crow"]
        scenes.append({"objects": scattered(rng, [label]), "caption": captions})
    return layout_model(dataset([*scenes, {"objects": scattered(rng, ["003.鶯"])}]))


def laid_out(model, caption, seed=0):
    return model.complete({"seed": seed, "caption": caption}).objects


def counted(model, caption, seed=0):
    return Counter(obj.label for obj in laid_out(model, caption, seed))


@pytest.mark.parametrize(
    ("caption", "labels"),
    [
        ("a red cube and two blue spheres", {"red cube": 1, "blue sphere": 2}),
        ("Three objects: RED cube, light green cube, red cube.", {"red cube": 1, "light green cube": 1}),
        ("a red cube next to another red cube", {"red cube": 2}),
        ("13 small shiny blue cubes, without a red sphere", {"blue cube": 13}),
        ("red spheres", {"red sphere": 2}),
        ("no cubes", {}),
        pytest.param("a red cube " * 100, {"red cube": 21}, id="cut at 64 words"),
        (["a red cube", "a red cube and a blue cube"], {"red cube": 1, "blue cube": 1}),
    ],
)
def test_names_attributes_and_counts_are_read(solids, caption, labels):
    assert counted(solids, caption) == labels


def test_an_attribute_that_is_left_open_follows_the_data(solids):
    assert {label for seed in range(20) for label in counted(solids, "a cube", seed)} == {"red cube", "blue cube"}


@pytest.mark.parametrize(
    ("caption", "labels"),
    [
        ("a man", {"person": 1}),
        ("a man in a shirt", {"person": 1}),
        ("a man and a woman with three puppies", {"person": 2, "dog": 3}),
        ("two women eating a hot dog", {"person": 2, "hot dog": 1}),
        ("a person in a shirt by two buses", {"person": 1, "bus": 2}),
        ("3 7s", {"7": 3}),
    ],
)
def test_words_that_go_with_a_label_are_learned(streets, caption, labels):
    assert counted(streets, caption) == labels


@pytest.mark.parametrize(
    ("caption", "order"),
    [
        ("a red cube to the right of a blue cube", ["blue cube", "red cube"]),
        ("left to right: red sphere, blue cube and red cube", ["red sphere", "blue cube", "red cube"]),
    ],
)
def test_relations_are_obeyed(solids, caption, order):
    for seed in range(10):
        objects = sorted(laid_out(solids, caption, seed), key=lambda obj: obj.box[0] + obj.box[2] / 2)
        assert [obj.label for obj in objects] == order
    assert laid_out(solids, "a red cube in front of a blue cube")[-1].label == "red cube"


def test_only_a_missing_key_asks_for_a_layout(solids, tmp_path):
    assert solids.complete({"caption": "a red cube", "objects": []}).objects == []
    assert solids.complete({"caption": " "}).objects == []
    assert [obj.label for obj in solids.invent(0, caption="a red cube").objects] == ["red cube"]
    frames = whatwhere.animate(solids, [{"caption": "a red cube"}, {}], tmp_path / "a.gif", frames=1)
    assert [[obj.label for obj in frame.objects] for frame in frames] == [["red cube"]] * 2


def test_too_many_objects_are_refused(solids):
    for number in ("5001", "9" * 40):
        with pytest.raises(WhatwhereError, match="caption: this model draws at most 5,000"):
            laid_out(solids, f"{number} cubes")


@given(st.text(max_size=20), st.lists(st.sampled_from(["a", "two", "red", "cubes", "left of", ",", "no"]), max_size=6))
def test_any_caption_is_laid_out_by_its_seed(solids, text, words):
    caption = " ".join([text, "and", *words])
    assert laid_out(solids, caption) == laid_out(solids, caption)


@given(st.integers(0, 2**32))
def test_an_invented_caption_names_just_what_is_there(solids, seed):
    scene = solids.invent(seed)
    assert counted(solids, scene.caption) == Counter(obj.label for obj in scene.objects)


def test_a_species_is_described_in_its_own_words_or_not_at_all(species):
    said = {(scene.objects[0].label, scene.caption) for scene in (species.invent(n, balance=1) for n in range(60))}
    expected = {(label, f"this bird has {colour} wings") for label, colour in PLUMAGE.items()}
    assert said == expected | {("001.Crow", "not a crow"), ("003.鶯", None)}


def test_a_description_chooses_the_species(species):
    assert [counted(species, f"a bird with {colour} wings") for colour in PLUMAGE.values()] == [{n: 1} for n in PLUMAGE]


def test_what_one_caption_alone_says_is_not_stored(species):
    assert "observer" not in species.header.layouts.model_dump_json()


def test_a_model_that_needs_a_caption_always_gets_one():
    rng = np.random.default_rng(0)
    model = layout_model(dataset([{"objects": scattered(rng, ["鶯"])}, {}, {}]), needs_text=True)
    assert {model.complete(model.invent(seed)).caption for seed in range(10)} == {"a 鶯"}
