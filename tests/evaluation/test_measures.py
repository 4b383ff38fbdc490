import contextlib
import io

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from whatwhere.evaluation.average_precision import Matches, mean_ap
from whatwhere.evaluation.boxes import Found, Truth, iou
from whatwhere.evaluation.detector.views import Augmenter, Example
from whatwhere.evaluation.features import covered, kid
from whatwhere.evaluation.verdict import compare, interval

seeds = st.integers(0, 10_000)


def truth_of(corners, labels):
    return Truth(np.float32(corners).reshape(-1, 4), np.int64(labels), np.empty((len(labels), 0, 3), np.float32))


def random_truths(rng, images):
    starts = [rng.uniform(0, 0.6, (count, 2)) for count in [3, *rng.integers(0, 6, images - 1)]]
    return [truth_of(np.hstack([s, s + rng.uniform(0.1, 0.4, s.shape)]), rng.integers(0, 3, len(s))) for s in starts]


def detected(rng, truths, error=0.03):
    """Every object twice, roughly, and at times with a wrong label."""
    found = []
    for corners, labels, _ in truths:
        corners, labels = np.tile(corners, (2, 1)), np.tile(labels, 2)
        labels = np.where(rng.random(len(labels)) < 0.2, rng.integers(0, 4, len(labels)), labels)
        corners = corners + rng.uniform(-error, error, corners.shape)
        found.append(Found(np.float32(corners), labels, np.float32(-np.sort(-rng.random(len(labels))))))
    return found


def test_iou_by_hand():
    assert iou(np.float32([[0, 0, 2, 2]]), np.float32([[1, 0, 3, 2], [0, 0, 1, 1], [2, 2, 3, 3]]))[0] == pytest.approx(
        [1 / 3, 1 / 4, 0]
    )


@given(seeds)
def test_ap_is_that_of_pycocotools(seed):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    rng = np.random.default_rng(seed)
    truths = random_truths(rng, 6)
    found = detected(rng, truths)

    def rows(images):
        return [
            {"image_id": image, "category_id": int(label), "bbox": [x, y, right - x, bottom - y], "score": score}
            for image, (corners, labels, third) in enumerate(images)
            for (x, y, right, bottom), label, score in zip(corners.tolist(), labels, third.tolist(), strict=True)
        ]

    real = coco.COCO()
    real.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(6)],
        "categories": [{"id": number} for number in range(4)],
        "annotations": [row | {"id": number, "area": 1, "iscrowd": 0} for number, row in enumerate(rows(truths), 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        real.createIndex()
        oracle = cocoeval.COCOeval(real, real.loadRes(rows(found)), "bbox")
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert mean_ap(Matches(found, truths, 4).plain()) == pytest.approx(oracle.stats[1::-1], abs=1e-9)


@given(seeds)
def test_a_weight_is_the_same_as_repeating_the_image(seed):
    rng = np.random.default_rng(seed)
    truths = random_truths(rng, 5)
    found, weights = detected(rng, truths), rng.multinomial(5, [0.2] * 5)
    picks = np.repeat(np.arange(5), weights)
    repeated = Matches([found[n] for n in picks], [truths[n] for n in picks], 4).plain()
    np.testing.assert_allclose(Matches(found, truths, 4).by_label(weights[None])[0], repeated)


def verdict(rng, errors, images=30):
    truths = random_truths(rng, images)
    arms = {arm: [Matches(detected(rng, truths, e), truths, 4) for _ in range(3)] for arm, e in enumerate(errors)}
    return compare(arms, [(1, 0)])["comparisons"][0]["ap"]


@pytest.mark.parametrize(("errors", "expected"), [((0.05, 0.01), "helps"), ((0.01, 0.05), "hurts")])
def test_a_clear_difference_is_called(errors, expected):
    assert verdict(np.random.default_rng(0), errors)["verdict"] == expected


def test_equal_arms_seldom_show_an_effect():
    calls = [verdict(np.random.default_rng(seed), (0.03, 0.03), 15)["verdict"] for seed in range(10)]
    assert calls.count("no clear effect") >= 9


@pytest.mark.parametrize(("seeds", "images"), [(1, 0.01), (1, 1), (0.01, 1)])
def test_the_interval_holds_the_truth_95_times_in_100_whatever_varies_most(seeds, images):
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        ours, theirs = rng.normal(0, seeds, (2, 3)) + np.array([[rng.normal(0, images)], [0]])
        low, high = interval(ours, theirs, rng.normal(ours.mean() - theirs.mean(), images, 500))
        held.append(low < 0 < high)
    assert 0.93 < np.mean(held) < 0.99


def test_too_few_images_give_no_interval():
    result = verdict(np.random.default_rng(0), (0.05, 0.001), images=3)
    assert (result["interval"], result["verdict"]) == (None, "no clear effect")


def test_kid_by_hand_and_without_bias():
    # The kernel is (x·y / 2 + 1)³: 1 within the first set, 27 within the second, and 1 and 8 between the two.
    assert kid(torch.eye(2), torch.tensor([[2.0, 0], [2, 2]])) == pytest.approx(1 + 27 - 2 * (8 + 1) / 2)
    rng = torch.Generator().manual_seed(0)
    same = [kid(*torch.randn(2, 20, 8, generator=rng)) for _ in range(200)]
    assert abs(np.mean(same)) < 3 * np.std(same) / 200**0.5
    assert kid(torch.ones(1, 8), torch.ones(5, 8)) is None


def test_a_collapsed_set_has_precision_and_no_recall():
    real = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    collapsed = real[:1] + 1e-3 * real.flip(0)
    assert (covered(collapsed, real), covered(real[1:], collapsed)) == (1, 0)


@given(seeds, st.sampled_from([1, 0.4]))
def test_a_view_keeps_box_and_keypoint_on_their_object(seed, far):
    image = Image.new("RGB", (200, 120))
    ImageDraw.Draw(image).rectangle((120, 30, 179, 69), "white")
    ImageDraw.Draw(image).rectangle((124, 34, 139, 49), "red")
    points = np.float32([[[132 / 200, 42 / 120, 1], [0, 0, 0]]])
    truth = Truth(np.float32([[0.6, 0.25, 0.9, 70 / 120]]), np.int64([0]), points)
    pixels, seen, angle = Augmenter((128, 96), far, [1, 0], 1).cut(Example(image, truth), np.random.default_rng(seed))
    assume(len(seen.labels))  # At the distance that does not suit it, it is no object.
    rows, columns = np.nonzero(pixels[:, :, 0] > pixels.max() / 2 + pixels.min() / 2)
    assert seen.corners[0] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5)
    ((part,),) = np.nonzero(seen.points[0, :, 2])
    x, y, _ = seen.points[0, part]
    assert int(pixels[int(y), int(x), 0]) - pixels[int(y), int(x), 1] > 80
    across, down = (x, y) > seen.corners[0].reshape(2, 2).mean(0)
    assert (*angle[:2], part) == (across, down, across != down)
