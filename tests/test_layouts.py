"""What the layout model learns, and what it promises of the scenes that it invents and completes."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import whatwhere
from tests.stand_in import PARTS, dataset, layout_model, posed_model
from whatwhere import Scene, SceneObject, WhatwhereError

seeds = st.integers(0, 2**64 - 1)
boxes = st.tuples(st.floats(0, 0.5), st.floats(0, 0.5), st.floats(1e-9, 0.5), st.floats(1e-9, 0.5))


def thing(label, *box):
    return {"label": label, "box": box}


def learned(make, count=200, **options):
    """A model of `count` scenes, whose objects `make` draws with a generator."""
    rng = np.random.default_rng(0)
    return layout_model(dataset({"objects": make(rng)} for _ in range(count)), **options)


def invented(model, count=200, **options):
    return [model.invent(seed, **options).objects for seed in range(count)]


def covered(under, over):
    """The share of one object's box that another's covers."""
    (start, extent), (other, reach) = (np.reshape(obj.box, (2, 2)) for obj in (under, over))
    return (np.minimum(start + extent, other + reach) - np.maximum(start, other)).clip(min=0).prod() / extent.prod()


def board(rng):
    """One king and up to 7 pawns on 16 squares, each larger the lower it stands."""
    squares = rng.permutation(16)[: rng.integers(2, 9)]
    feet = 0.2 + 0.2 * np.c_[squares % 4, squares // 4] + rng.normal(0, 0.004, (len(squares), 2))
    sides = 0.05 + 0.1 * feet[:, 1]
    return [
        thing("pawn" if n else "king", x - side / 2, y - side, side, side)
        for n, ((x, y), side) in enumerate(zip(feet, sides, strict=True))
    ]


def outdoors(rng):
    """A person who wears a tie, or else two boats under a sky that three edges cut off."""
    x, y = rng.uniform(0.05, 0.55, 2)
    if rng.random() < 0.5:
        return [thing("tie", x + rng.uniform(0.05, 0.2), y + 0.1, 0.04, 0.1), thing("person", x, y, 0.3, 0.4)]
    boats = [thing("boat", rng.uniform(0.02, 0.3) + half, rng.uniform(0.6, 0.85), 0.15, 0.1) for half in (0, 0.5)]
    return [thing("sky", 0, 0, 1, rng.uniform(0.2, 0.4)), *boats]


@pytest.fixture(scope="module")
def pieces():
    return learned(board)


@pytest.fixture(scope="module")
def games(pieces):
    return invented(pieces)


@pytest.fixture(scope="module")
def views():
    return invented(learned(outdoors))


def test_counts_follow_the_data(games):
    counts = [len(objects) for objects in games]
    assert (set(counts), np.mean(counts)) == (set(range(2, 9)), pytest.approx(5, abs=0.4))
    assert {sum(obj.label == "king" for obj in objects) for objects in games} == {1}


def test_pieces_stand_apart_on_squares_and_grow_with_perspective(games):
    x, y, width, height = np.transpose([obj.box for objects in games for obj in objects])
    misses = np.abs((np.c_[x + width / 2, y + height] + 0.1) % 0.2 - 0.1).max(1)
    assert (misses < 0.03).mean() > 0.9
    assert np.polyfit(y + height, width, 1) == pytest.approx([0.1, 0.05], abs=0.02)
    assert max(covered(a, b) for objects in games for a, b in itertools.permutations(objects, 2)) < 0.01


def test_labels_keep_their_company_and_their_edges(views):
    kinds = Counter(tuple(sorted(obj.label for obj in objects)) for objects in views)
    assert set(kinds) == {("person", "tie"), ("boat", "boat", "sky")}
    skies = [obj.box for objects in views for obj in objects if obj.label == "sky"]
    assert np.mean([sky[:3] == (0, 0, 1) for sky in skies]) > 0.95


def test_a_tie_lies_on_its_person_and_in_front(views):
    pairs = [objects for objects in views if len(objects) == 2]
    assert np.mean([front.label == "tie" and covered(front, back) > 0.7 for back, front in pairs]) > 0.9


@pytest.mark.parametrize("way", [1, -1])
def test_the_order_of_the_data_is_learned(way):
    def stack(rng):
        x, y = rng.uniform(0.1, 0.4, 2)
        return [thing("card", x, y, 0.3, 0.3), thing("card", x + 0.1, y + 0.15, 0.3, 0.3)][::way]

    for back, front in (objects for objects in invented(learned(stack, 40), 30) if len(objects) == 2):
        assert way * (front.box[1] + front.box[3] - back.box[1] - back.box[3]) > 0 or covered(front, back) > 0.7


def test_objects_of_a_scene_share_its_scale():
    def zoomed(rng):
        side = rng.uniform(0.03, 0.2)
        return [thing("cell", *rng.uniform(0.05, 0.75, 2), side, side) for _ in range(2)]

    sides = [[obj.box[2] for obj in objects] for objects in invented(learned(zoomed)) if len(objects) == 2]
    assert np.corrcoef(np.log(sides).T)[0, 1] > 0.75


def test_eight_images_are_enough_and_are_not_replayed():
    rng = np.random.default_rng(1)
    data = dataset({"objects": board(rng)} for _ in range(8))
    scenes = invented(layout_model(data), 50)
    assert np.median([obj.box[2] for objects in scenes for obj in objects]) == pytest.approx(0.1, abs=0.015)
    for objects, sample in itertools.product(scenes, data):
        same = sum(any(covered(obj, real) > 0.9 for real in sample.scene.objects) for obj in objects)
        assert same < 0.8 * max(len(objects), len(sample.scene.objects))


@pytest.mark.parametrize(("balance", "share"), [(0, 0.2), (0.5, 1 / 3), (1, 0.5)])
def test_balance_evens_out_the_labels(pieces, balance, share):
    labels = [obj.label for objects in invented(pieces, balance=balance) for obj in objects]
    assert labels.count("king") / len(labels) == pytest.approx(share, abs=0.04)


def test_a_seed_gives_the_same_layout_everywhere():
    scene = whatwhere.load("digits").invent(7)
    assert [(obj.label, obj.box) for obj in scene.objects] == [
        ("0", (0.4118, 0.0315, 0.314, 0.2972)),
        ("3", (0.149, 0.6601, 0.2084, 0.3141)),
        ("3", (0.5538, 0.6843, 0.3014, 0.3157)),
    ]


@given(seeds, st.floats(0, 1))
def test_an_invented_scene_follows_from_its_seed_and_is_complete_in_its_boxes(pieces, seed, balance):
    scene = pieces.invent(seed, balance=balance)
    assert scene == pieces.invent(seed, balance=balance) == Scene.model_validate_json(scene.model_dump_json())
    assert [obj.box for obj in pieces.complete(scene).objects] == [obj.box for obj in scene.objects]


@given(seeds, st.lists(st.tuples(st.sampled_from(["king", "pawn", "cup"]), boxes), max_size=3))
def test_objects_for_a_photo_keep_off_those_on_it(pieces, seed, there):
    beside = [SceneObject(label=label, box=np.multiply(box, (1, 1, 0.5, 0.5)).tolist()) for label, box in there]
    new = pieces.invent(seed, beside=beside).objects
    assert 1 <= len(new) <= 8 - len(beside)
    assert all(covered(old, obj) * min(old.box[2:]) < 1e-4 for old in beside for obj in new)


def test_a_photo_gets_what_it_lacks_and_a_full_one_nothing(pieces):
    king = SceneObject(label="king", box=(0.35, 0.3, 0.1, 0.1))
    assert {obj.label for objects in invented(pieces, 30, beside=[king]) for obj in objects} == {"pawn"}
    assert pieces.invent(0, beside=[SceneObject(label="cloth", box=(0, 0, 1, 1))]).objects == []


@pytest.mark.parametrize("size", [(300, 100), (100, 200)])
def test_boxes_keep_their_shape_on_a_photo_of_another_shape(pieces, size):
    shapes = [obj.box[2] / obj.box[3] for objects in invented(pieces, 20, beside=[], size=size) for obj in objects]
    assert np.median(shapes) * size[0] / size[1] == pytest.approx(1, abs=0.05)


def test_boxes_are_learned_as_the_canvas_cuts_them():
    data = dataset([{"objects": [thing("coin", 0.45, 0.4, 0.1, 0.2)]}] * 30, size=(128, 64))
    scenes = invented(layout_model(data, size=(64, 64)), 50)
    assert np.median([obj.box[2:] for objects in scenes for obj in objects], 0) == pytest.approx([0.2, 0.2], abs=0.02)


@given(st.lists(st.lists(st.builds(thing, st.sampled_from("ab"), *[st.floats(1e-6, 0.5)] * 4), max_size=4), max_size=4))
def test_any_data_with_an_object_can_be_fitted(scenes):
    model = layout_model(dataset({"objects": objects} for objects in [*scenes, [thing("a", 0, 0, 1, 1)]]))
    assert len(model.complete(model.invent(0, balance=0.5)).objects) <= 4
    assert all(obj.box for obj in model.complete({"seed": 0, "objects": [{"label": "a"}] * 3}).objects)


def test_a_thousand_labels_make_small_tables():
    model = learned(lambda rng: [thing(str(n), *rng.uniform(0.05, 0.4, 4)) for n in rng.integers(1000, size=8)], 700)
    assert len(model.labels) > 990
    assert len(model.header.layouts.model_dump_json()) < 500_000
    assert len(model.invent(0).objects) == 8


@given(seeds, st.lists(st.none() | boxes, min_size=1, max_size=14))
def test_completion_keeps_what_is_given_and_adds_the_missing_boxes(pieces, seed, asked):
    scene = Scene(seed=seed, objects=[{"label": "pawn", "box": box} for box in asked])
    done = pieces.complete(scene)
    assert done == pieces.complete(scene) == pieces.complete(Scene.model_validate_json(done.to_json()))
    assert all(obj.box and box in (None, obj.box) for obj, box in zip(done.objects, asked, strict=True))


def test_completion_heeds_the_other_objects():
    model, person = learned(outdoors), thing("person", 0.5, 0.4, 0.3, 0.4)
    scenes = [model.complete({"seed": seed, "objects": [person, {"label": "tie"}]}).objects for seed in range(30)]
    assert np.mean([covered(tie, wearer) > 0.7 for wearer, tie in scenes]) > 0.85


def test_several_birds_do_not_pile_up():
    birds = whatwhere.load("birds")
    for seed in range(5):
        objects = birds.complete({"seed": seed, "caption": "three red birds"}).objects
        assert [len(obj.keypoints) for obj in objects] == [15] * 3
        assert max(itertools.starmap(covered, itertools.permutations(objects, 2))) < 0.11


def test_a_lone_posed_object_takes_its_box_from_its_pose():
    data = dataset([{"objects": [thing("bird", 0, 0, 0.1, 0.1)]}])
    model = layout_model(data, keypoints=list(PARTS), parts={"bird": [0, 1, 2]})
    scene = {"seed": 3, "caption": "a red bird with a bird's beak"}
    assert model.complete(scene) == posed_model(["bird"]).complete(scene)


def test_an_animation_holds_a_box_that_it_was_left_to_choose(pieces, tmp_path):
    keys = [{"objects": [{"label": "king"}, thing("pawn", x, 0.3, 0.1, 0.1)]} for x in (0.1, 0.7)]
    frames = whatwhere.animate(pieces, keys, tmp_path / "a.gif", frames=2, seed=0)
    assert len({frame.objects[0].box for frame in frames}) == 1


def test_a_trained_model_carries_its_layouts(toy_run):
    model = whatwhere.load(toy_run)
    assert whatwhere.info(model)["layout_model"]
    assert {len(model.complete(model.invent(seed)).objects) for seed in range(10)} == {2}
    assert model.invent(0).caption is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seed": -1}, "seed: "),
        ({"balance": 2}, "balance runs from 0"),
        ({"balance": float("nan")}, "balance runs from 0"),
        ({"size": (0, 5)}, "size: give the photo's width"),
        ({"caption": "a disc"}, "trained without captions"),
    ],
)
def test_a_bad_request_is_one_error(toy_model, options, words):
    with pytest.raises(WhatwhereError, match=words):
        toy_model.invent(**{"seed": 0} | options)


def test_a_model_without_layouts_says_so():
    model = posed_model()
    for ask in (lambda: model.invent(0), lambda: model.complete({"caption": "a nest"})):
        with pytest.raises(WhatwhereError, match="no layout model"):
            ask()
    with pytest.raises(WhatwhereError, match=r"objects\[0\].box: .*no layout model"):
        model.complete({"objects": [{"label": "nest"}]})


def test_balance_does_not_multiply_a_stray_label():
    chess = whatwhere.load("chess")
    labels = [obj.label for seed in range(60) for obj in chess.invent(seed, balance=1).objects]
    assert labels.count("bishop") < 0.01 * len(labels) < labels.count("black-queen") / 4


def test_crops_do_not_teach_that_an_object_fills_the_picture():
    birds = whatwhere.load("birds")
    assert sum(min(birds.invent(seed).objects[0].box[2:]) > 0.98 for seed in range(40)) <= 2
