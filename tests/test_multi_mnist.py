import gzip
import hashlib
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import whatwhere
from whatwhere import WhatwhereError
from whatwhere.data.synthetic import multi_mnist

REAL = Path(__file__).parents[2] / "shared" / "data" / "mnist"


@pytest.fixture
def mnist(tmp_path):
    """IDX files in which each digit is a block whose grey level tells its label."""
    labels = np.arange(40, dtype=np.uint8) % 10
    images = np.zeros((40, 28, 28), np.uint8)
    for number, label in enumerate(labels):
        images[number, 4:24, 5 : 10 + number % 15] = 100 + label
    (folder := tmp_path / "mnist").mkdir()
    for name, array in (("train-images-idx3-ubyte", images), ("train-labels-idx1-ubyte", labels)):
        header = np.array([0x800 + array.ndim, *array.shape], ">u4")
        (folder / f"{name}.gz").write_bytes(gzip.compress(header.tobytes() + array.tobytes()))
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("variant", "halves"),
    [
        ("normal", {(low, half) for low in (True, False) for half in ("top", "both", "bottom")}),
        ("split-digits", {(True, "top"), (False, "bottom")}),
        ("top-half", {(True, "top"), (False, "top")}),
    ],
)
def test_boxes_hold_exactly_their_digits(mnist, tmp_path, variant, halves):
    whatwhere.make_multi_mnist(tmp_path / "out", 60, variant=variant, mnist=mnist)
    data, seen = whatwhere.read_dataset(tmp_path / "out"), set()
    assert (len(data), sum(data.labels.values())) == (60, 180)
    for sample in data:
        rebuilt = np.zeros((64, 64), int)
        for obj in sample.scene.objects:
            x, y, width, height = (round(64 * value) for value in obj.box)
            rebuilt[y : y + height, x : x + width] += 100 + int(obj.label)
            seen.add((int(obj.label) < 5, "top" if y + height <= 32 else "bottom" if y >= 32 else "both"))
        assert np.array_equal(sample.image, rebuilt)
    assert seen == halves


def test_the_seed_fixes_the_set(mnist, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        whatwhere.make_multi_mnist(tmp_path / name, 3, mnist=mnist, seed=seed)
    a, b, c = ([sample.digest for sample in whatwhere.read_dataset(tmp_path / name)] for name in "abc")
    assert a == b != c


def test_unpacked_files_read_the_same(mnist):
    packed = multi_mnist.read_mnist(mnist)
    for path in list(mnist.iterdir()):
        (mnist / path.stem.replace("-idx", ".idx")).write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    assert all(map(np.array_equal, multi_mnist.read_mnist(mnist), packed, strict=True))


def test_missing_and_damaged_files_are_named(mnist):
    with pytest.raises(WhatwhereError, match="no t10k-images"):
        multi_mnist.read_mnist(mnist, "test")
    path = mnist / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(WhatwhereError, match=r"train-images-idx3-ubyte\.gz is damaged"):
        multi_mnist.read_mnist(mnist)


def test_offline_the_message_gives_the_remedy(cache, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("Network is unreachable")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    with pytest.raises(WhatwhereError, match=r"offline.*--mnist DIR"):
        multi_mnist.read_mnist()


def test_a_download_is_checked_and_kept(mnist, cache, monkeypatch):
    monkeypatch.setattr(multi_mnist, "MNIST_URL", f"{mnist.as_uri()}/")
    with pytest.raises(WhatwhereError, match="not MNIST's"):
        multi_mnist.read_mnist()
    sums = {path.stem: hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest() for path in mnist.iterdir()}
    monkeypatch.setattr(multi_mnist, "_MD5", sums)
    multi_mnist.read_mnist()
    mnist.rename(mnist.with_name("gone"))
    assert multi_mnist.read_mnist()[0].shape == (40, 28, 28)


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the MNIST files")
@pytest.mark.parametrize(("part", "count"), [("train", 60_000), ("test", 10_000)])
def test_the_real_files_pass_the_download_check(cache, monkeypatch, part, count):
    monkeypatch.setattr(multi_mnist, "MNIST_URL", f"{REAL.as_uri()}/")
    assert len(multi_mnist.read_mnist(part=part)[1]) == count
