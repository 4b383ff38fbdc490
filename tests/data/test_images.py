import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import whatwhere
from whatwhere.data import bulk
from whatwhere.data.images import load_image
from whatwhere.errors import WhatwhereError


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def marked():
    """100x50, white from (8, 16) to (40, 24)."""
    image = Image.new("RGB", (100, 50))
    image.paste("white", (8, 16, 40, 24))
    return image


def bright_box(image):
    return image.convert("L").point(lambda value: 255 * (value > 128)).getbbox()


def upright(orientation):
    image = marked()
    image.info["exif"] = oriented(orientation).tobytes()
    return ImageOps.exif_transpose(image)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotated_image_is_upright_with_its_box_on_the_object(files, form, orientation, suffix):
    marked().save(files.path(f"images/a.{suffix}"), exif=oriented(orientation))
    expected = upright(orientation)
    files.annotate(form, {f"a.{suffix}": [("cat", *bright_box(expected))]}, expected.size)
    (sample,) = files.read()
    assert sample.size == sample.image.size == expected.size
    assert bright_box(sample.image) == bright_box(expected)
    assert files.boxes() == {f"images/a.{suffix}": [("cat", *bright_box(expected))]}
    assert not sample.image.getexif()


@pytest.mark.parametrize("form", ["coco", "voc", "labelme", "cvat", "label_studio", "csv"])
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("orientation", range(5, 9))
def test_boxes_declared_on_the_unrotated_pixels_turn_with_them(files, form, orientation, suffix):
    marked().save(files.path(f"images/a.{suffix}"), exif=oriented(orientation))
    files.annotate(form, {f"a.{suffix}": [("cat", 8, 16, 40, 24)]})
    assert files.boxes() == {f"images/a.{suffix}": [("cat", *bright_box(upright(orientation)))]}
    assert files.faults() == []


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_damaged_exif_is_ignored(files, suffix):
    marked().save(files.path(f"images/a.{suffix}"), exif=b"Exif\0\0nonsense", dpi=(72, 72))
    files.annotate("coco", {f"a.{suffix}": []})
    assert bright_box(files.read()[0].image) == (8, 16, 40, 24)
    whatwhere.write_coco(files.read(), files.path("copy"), ["cat"])
    assert bright_box(files.read("copy")[0].image) == (8, 16, 40, 24)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<u2")])
@pytest.mark.parametrize("grey", [True, False])
def test_sixteen_bits_are_scaled(files, name, dtype, grey):
    Image.fromarray(np.array([[0, 257 * 10, 257 * 128, 65535]], dtype=dtype)).save(files.path(name))
    assert np.asarray(load_image(files.path(name), grey).convert("L")).tolist() == [[0, 10, 128, 255]]


def test_mixed_modes_give_the_colours_that_a_viewer_shows(files):
    red = Image.new("RGB", (100, 50), (200, 30, 30))
    clear = red.quantize()
    clear.info["transparency"] = 0
    shown = {
        "grey.png": (Image.new("L", red.size, 90), (90, 90, 90)),
        "grey_alpha.png": (Image.new("LA", red.size, (0, 128)), (127, 127, 127)),
        "palette.png": (red.quantize(), (200, 30, 30)),
        "clear_palette.png": (clear, (255, 255, 255)),
        "clear.png": (Image.new("RGBA", red.size, (9, 9, 9, 0)), (255, 255, 255)),
        "opaque.png": (red.convert("RGBA"), (200, 30, 30)),
        "cmyk.jpg": (red.convert("CMYK"), (200, 30, 30)),
        "web.webp": (red, (200, 30, 30)),
        "bitmap.bmp": (red, (200, 30, 30)),
        "one_bit.png": (Image.new("1", red.size, 1), (255, 255, 255)),
    }
    for name, (image, _) in shown.items():
        image.save(files.path(f"images/{name}"))
    files.annotate("coco", dict.fromkeys(shown, ()))
    data = files.read()
    assert len(data) == len(shown)
    for sample in data:
        assert not sample.grey
        assert sample.image.getpixel((5, 5)) == pytest.approx(shown[sample.path.name][1], abs=3)


def test_a_set_is_grey_when_every_file_is(files):
    for mode in ("L", "LA", "1", "I;16"):
        Image.new(mode, (100, 50)).save(files.path(f"images/{mode}.png"))
    Image.new("L", (100, 50), 90).convert("P").save(files.path("images/P.png"))
    files.annotate("coco", {path.name: [] for path in files.root.glob("images/*")})
    assert [(sample.grey, sample.image.mode) for sample in files.read()] == [(True, "L")] * 5


@pytest.mark.parametrize(("orientation", "at_least", "size"), [(1, (200, 50), (200, 100)), (6, (50, 200), (100, 200))])
def test_a_large_jpeg_is_reduced_no_further_than_asked(files, orientation, at_least, size):
    Image.new("RGB", (800, 400)).save(files.path("a.jpg"), exif=oriented(orientation))
    assert load_image(files.path("a.jpg"), False, at_least).size == size


@pytest.mark.parametrize("suffix", ["jpeg", "png", "webp", "bmp", "tiff"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_a_truncated_image_is_skipped_and_reported(files, suffix, kept):
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 400, 3), dtype=np.uint8)).save(whole, suffix)
    bad = files.text(f"images/bad.{suffix}", whole.getvalue()[: int(kept * whole.tell())])
    files.images("images/good.png")
    files.annotate("coco", {bad.name: [], "good.png": []})
    data = files.read()
    assert [sample.path.name for sample in data] == ["good.png"]
    assert [(problem.kind, problem.path) for problem in data.problems] == [("unreadable image", bad)]
    with pytest.raises(WhatwhereError, match=r"bad.* cannot be read as an image"):
        load_image(bad, False)


def test_other_processes_find_the_same(files, monkeypatch):
    names = [f"{number}.png" for number in range(7)]
    for number, name in enumerate(names):
        files.images(f"images/{name}", size=(100 + number, 50), mode="L" if number else "RGB")
    files.text("images/3.png", files.path("images/3.png").read_bytes()[:60])
    files.annotate("yolo", dict.fromkeys(names, ()))
    alone = files.read()
    monkeypatch.setattr(bulk, "MANY_FILES", 1)
    monkeypatch.setattr(bulk, "_BATCH", 2)
    shared = files.read()
    assert (list(shared), shared.problems) == (list(alone), alone.problems)
    assert [(sample.size[0], sample.grey) for sample in shared] == [(100 + n, False) for n in (0, 1, 2, 4, 5, 6)]


def test_a_100_megapixel_photo_loads_without_a_warning(files):
    files.images("images/a.jpg", size=(11_648, 8_736), mode="L")
    files.annotate("yolo", {"a.jpg": []})
    with warnings.catch_warnings(action="error"):
        (sample,) = files.read()
        assert (sample.size, load_image(sample.path, True, (256, 192)).size) == ((11_648, 8_736), (1456, 1092))


@pytest.mark.parametrize("many", [1, 100])
def test_a_gigapixel_is_refused_with_the_limit(files, monkeypatch, many):
    monkeypatch.setattr(bulk, "MANY_FILES", many)
    files.images("images/a.png")
    png = files.path("images/a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 25_000) + png[24:29]
    files.text("images/a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    files.annotate("coco", {"a.png": []})
    with pytest.raises(WhatwhereError, match=r"a\.png is too large: the limit is 178,956,970 pixels"):
        files.read()


@pytest.mark.parametrize(("white", "brightest"), [(1, 1.01), (255, 260), (65535, 65535)])
def test_floats_are_scaled_by_their_range(files, white, brightest):
    Image.fromarray(np.float32([[0, 0.2 * white, brightest]])).save(files.path("a.tif"))
    assert np.asarray(load_image(files.path("a.tif"), True)).tolist() == [[0, 51, 255]]


def test_a_deep_tiff_may_count_from_white(files):
    Image.fromarray(np.uint16([[0, 65535]])).save(files.path("a.tif"), tiffinfo={262: 0})
    assert np.asarray(load_image(files.path("a.tif"), True)).tolist() == [[255, 0]]


def test_a_reduced_jpeg_keeps_its_edges_in_place(files):
    image = Image.new("L", (1001, 64))
    image.paste(255, (900, 0, 1001, 64))
    image.save(files.path("a.jpg"), quality=95)
    reduced = np.asarray(load_image(files.path("a.jpg"), True, (100, 4)))
    assert (reduced.shape[1], reduced.mean() / 255) == (126, pytest.approx(101 / 1001, abs=0.002))
