"""From a data set to tensors: splits, the cache, augmentation and batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import whatwhere
from whatwhere import Dataset, Scene
from whatwhere.data import bulk, images
from whatwhere.data.feeding import cache
from whatwhere.data.feeding.augment import cut_view
from whatwhere.data.feeding.batches import Batches, Feed
from whatwhere.data.holdout import with_splits
from whatwhere.data.keypoints import HIDDEN, VISIBLE, mirror_order
from whatwhere.data.spec import DataSpec


@pytest.fixture(scope="module")
def data(make_toys):
    return whatwhere.read_dataset(make_toys(30))


def splits(data, names):
    return [s.split for s in with_splits(Dataset(replace(s, split=name) for s, name in zip(data, names, strict=True)))]


@pytest.mark.parametrize("name", [None, "train", "val", "test"])
def test_with_no_split_or_a_lone_one_the_same_tenth_is_held_out(data, name):
    chosen = splits(data, [name] * 30)
    assert (chosen.count("train"), chosen.count("val")) == (27, 3)
    assert chosen == splits(data[::-1], [None] * 30)[::-1]


def test_a_training_split_merged_with_unsplit_data_has_some_held_out(data):
    assert splits(data, ["train", None] * 15).count("val") == 3


def test_a_labels_last_image_is_never_held_out(data):
    unique = [replace(s, scene=Scene(objects=[{"label": n, "box": [0, 0, 1, 1]}])) for n, s in enumerate(data)]
    assert splits(unique, [None] * 30) == ["train"] * 30


def test_a_survey_shows_every_label_even_at_the_ends_of_a_wide_image(data, make_toys, tmp_path):
    ends = Scene(objects=[{"label": "left", "box": [0, 0, 0.02, 1]}, {"label": "right", "box": [0.98, 0, 0.02, 1]}])
    mixed = Dataset([*data, replace(whatwhere.read_dataset(make_toys(1, (640, 48)))[0], scene=ends)])
    survey = Batches(mixed, DataSpec.of(mixed), tmp_path, Feed(DataSpec.of(mixed).size, 1)).survey(4, 2)
    assert torch.cat([batch.layout.labels for batch in survey]).unique().tolist() == [0, 1, 2, 3]


def test_a_small_set_is_all_trained_on(data):
    assert splits(data[:9], [None] * 9) == ["train"] * 9


def test_the_users_splits_are_kept(data):
    assert splits(data[:4], ["train", "val", "test", None]) == ["train", "val", "test", "train"]


def test_a_copy_of_a_held_out_image_is_not_trained_on(data):
    assert splits([data[0], data[1], data[0]], ["train", "train", "test"]) == ["test", "train", "test"]


@pytest.mark.parametrize(
    ("image", "longer_side", "canvas"),
    [
        ((640, 480), None, (256, 192)),
        ((100, 200), None, (100, 200)),
        ((32, 32), None, (64, 64)),
        ((64, 48), 512, (512, 384)),
    ],
)
def test_the_canvas_has_the_datas_own_shape(data, image, longer_side, canvas):
    assert DataSpec.of(Dataset(replace(s, size=image) for s in data), longer_side).size == canvas


@given(st.integers(0, 2**31), st.booleans())
def test_a_box_stays_on_its_object(seed, mirror):
    rng = np.random.default_rng(seed)
    whole = rng.integers(20, 60, 2)
    size, extent = tuple(rng.integers(10, whole + 1).tolist()), rng.integers(1, whole)
    x, y = corner = rng.integers(0, whole - extent + 1)
    image = np.zeros((whole[1], whole[0], 1), np.uint8)
    image[y : y + extent[1], x : x + extent[0]] = 1
    view = cut_view(image, np.float32([[*corner / whole, *extent / whole]]), size, tuple(rng.random(2)), mirror)
    assert view.pixels.shape[1::-1] == size
    rows, columns, _ = view.pixels.nonzero()
    if view.kept[0]:
        found = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
        np.testing.assert_allclose(view.boxes[0] * (size * 2), found, atol=1e-3)
    else:
        assert len(rows) <= 0.2 * extent.prod()


@given(st.integers(0, 2**31), st.booleans())
def test_a_point_stays_on_its_pixel_or_is_hidden(seed, mirror):
    rng = np.random.default_rng(seed)
    whole = rng.integers(20, 60, 2)
    size, places = tuple(rng.integers(10, whole + 1).tolist()), rng.integers(0, whole, (3, 2))
    image = np.zeros((whole[1], whole[0], 3), np.uint8)
    image[places[:, 1], places[:, 0], range(3)] = 1
    points = np.float32([[[*(place + 0.5) / whole, VISIBLE] for place in places]])
    order = mirror_order(["left eye", "beak", "right eye"])
    view = cut_view(image, np.float32([[0, 0, 1, 1]]), size, tuple(rng.random(2)), mirror, points, order)
    for point, channel in zip(view.points[0], (2, 1, 0) if mirror else (0, 1, 2), strict=True):
        rows, columns = view.pixels[:, :, channel].nonzero()
        expected = [(columns[0] + 0.5) / size[0], (rows[0] + 0.5) / size[1], VISIBLE] if len(rows) else [0, 0, HIDDEN]
        np.testing.assert_allclose(point, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("parts", "declared", "flips"),
    [
        (("left_eye", "right_eye"), (), True),
        (("l wrist", "r wrist"), (), True),
        (("0", "1"), (("0", "1"),), True),
        (("0", "1"), (), False),
    ],
)
def test_flips_swap_left_and_right_or_are_not_made(data, tmp_path, parts, declared, flips):
    obj = {"label": "face", "box": [0, 0, 1, 1], "keypoints": dict(zip(parts, [(0.25, 0.5), None], strict=True))}
    posed = Dataset([replace(data[0], scene=Scene(objects=[obj]), mirrored=declared)])
    spec = DataSpec.of(posed).with_keypoints(posed)
    points = Batches(posed, spec, tmp_path, Feed(spec.size, 20, flip=True)).at(0).layout.points
    plain, flipped = [[0.25, 0.5, VISIBLE], [0, 0, HIDDEN]], [[0, 0, HIDDEN], [0.75, 0.5, VISIBLE]]
    assert points.unique(dim=0).tolist() == ([flipped, plain] if flips else [plain])


@pytest.mark.parametrize("augment", [{}, {"flip": True, "zoom": 1.3}])
def test_mixed_aspect_ratios_are_not_squashed(make_toys, tmp_path, augment):
    data = whatwhere.read_dataset(make_toys(4, (64, 48)), make_toys(3, (192, 48)))
    spec = DataSpec.of(data)
    batch = Batches(data, spec, tmp_path, Feed(spec.size, 40, **augment)).at(0)
    boxes = batch.layout.boxes * torch.tensor(spec.size * 2)
    uncut = (boxes[:, :2] > 0.5).all(1) & (boxes[:, :2] + boxes[:, 2:] < torch.tensor(spec.size) - 0.5).all(1)
    assert uncut.sum() > 10
    torch.testing.assert_close(boxes[uncut, 2], boxes[uncut, 3], atol=0.3, rtol=0)
    x, y = (boxes[:, :2] + boxes[:, 2:] / 2).long()[uncut].T
    assert torch.equal(batch.images[batch.layout.index[uncut], :, y, x].argmax(1), 2 * batch.layout.labels[uncut])


def test_every_image_is_used_once_before_any_is_used_again(data, tmp_path):
    batches = Batches(data, DataSpec.of(data), tmp_path, Feed(DataSpec.of(data).size, 6))
    assert len(torch.cat([batches.at(step).images for step in range(5)]).unique(dim=0)) == 30


def test_images_are_decoded_once_and_a_stale_cache_is_never_read(data, tmp_path, monkeypatch):
    decoded, load_image = [], images.load_image
    monkeypatch.setattr(images, "load_image", lambda *a, **k: decoded.extend(a[2:3]) or load_image(*a, **k))
    for _ in range(2):
        assert np.array_equal(cache.ImageCache(data, [s.size for s in data], 3, tmp_path)[7], data[7].image)
    assert len(decoded) == 30
    assert np.array_equal(cache.ImageCache(data[::-1], [s.size for s in data], 3, tmp_path)[0], data[29].image)


def test_other_processes_decode_the_same(data, tmp_path, monkeypatch):
    sizes, regions = [(20 + n, 30) for n in range(len(data))], [np.float32([[0.1, 0.2, 0.5, 0.4]])] * len(data)

    def decoded(folder):
        pictures = cache.ImageCache(data, sizes, 3, folder)
        return [*(pictures[n] for n in range(len(data))), cache.closeups(data, regions, 16, 3, folder, bool)]

    alone = decoded(tmp_path / "alone")
    monkeypatch.setattr(bulk, "MANY_FILES", 1)
    monkeypatch.setattr(bulk, "in_threads", None)
    monkeypatch.setattr(cache, "_CHUNK_PIXELS", 20_000)
    assert all(map(np.array_equal, alone, decoded(tmp_path / "shared"), strict=True))
