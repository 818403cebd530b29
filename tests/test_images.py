"""Photos as cameras and browsers save them all come out upright, in RGB."""

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from wccn_sgwsod import Detector
from wccn_sgwsod.data.images import make_records
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.fileio.images import probe_image, read_image
from wccn_sgwsod.fileio.writing import atomic_path

PIXELS = np.zeros((32, 48, 3), np.uint8)
PIXELS[:16, :16], PIXELS[16:, 32:] = (255, 0, 0), (0, 128, 255)
GREY = np.tile(np.arange(0, 240, 5, dtype=np.uint8), (32, 1))
# What a camera stores for each EXIF orientation.
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def assert_reads_as(path, expected):
    found = read_image(path)
    assert found.shape == expected.shape and found.dtype == np.uint8
    assert np.abs(found.astype(int) - expected).mean() < 3
    assert probe_image(path)[1:] == expected.shape[:2]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientations(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"jpg": {"quality": 95, "subsampling": 0}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(STORED[orientation]).save(tmp_path / f"photo.{suffix}", exif=exif, **options)
    assert_reads_as(tmp_path / f"photo.{suffix}", PIXELS)


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("RGB", "BMP")])
def test_colour_modes_under_a_wrong_extension(tmp_path, mode, kind):
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / "photo.jpg", kind, quality=95)
    assert_reads_as(tmp_path / "photo.jpg", PIXELS)


@pytest.mark.parametrize("stored", [GREY, GREY.astype(np.uint16) * 257], ids=["8 bits", "16 bits"])
def test_grey(tmp_path, stored):
    Image.fromarray(stored).save(tmp_path / "grey.png")
    assert_reads_as(tmp_path / "grey.png", np.dstack([GREY] * 3))


def test_transparency_is_white(tmp_path):
    Image.fromarray(np.dstack([PIXELS, 255 * PIXELS.any(axis=2).astype(np.uint8)])).save(tmp_path / "cut.png")
    assert_reads_as(tmp_path / "cut.png", np.where(PIXELS.any(axis=2, keepdims=True), PIXELS, 255))


def test_one_error_names_every_bad_file(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8))
    for name in ("cut.jpg", "cut.png"):
        noise.save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:9000])
    noise.save(tmp_path / "good.jpg")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    bad = ["cut.jpg", "cut.png", "empty.jpg", "page.jpg", "missing.jpg"]
    with pytest.raises(InputError, match="5 of 6 images") as error:
        make_records(tmp_path, ["good.jpg", *bad])
    assert all(name in str(error.value) for name in bad) and "good" not in str(error.value)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "result").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_path(path) as temporary:
        temporary.write_text("ne")
        raise OSError("the disk is full")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_turned_24_megapixel_photo_gets_boxes_in_its_own_upright_pixels(run, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    large = Image.fromarray(PIXELS).resize((6000, 4000), Image.Resampling.NEAREST)
    large.rotate(90, expand=True).save(tmp_path / "large.JPG", exif=exif, quality=95, subsampling=0)
    reduced = read_image(tmp_path / "large.JPG", long_side=700)
    assert np.abs(reduced.astype(int) - large.resize((750, 500), Image.Resampling.BOX)).mean() < 1
    detector = Detector.load(run, score_threshold=0)
    # With alpha, the decoded pixels are taken as they are and not reduced again.
    found, expected = detector(tmp_path / "large.JPG"), detector(Image.fromarray(reduced).convert("RGBA"))
    assert found.image_size == detector(np.array(large)).image_size == (4000, 6000)
    assert detector(Image.open(tmp_path / "large.JPG")).image_size == (4000, 6000)
    assert found.pred_boxes.tensor.numpy() == pytest.approx(8 * expected.pred_boxes.tensor.numpy(), abs=0.1)


def test_a_large_array_gives_the_boxes_of_its_small_original(run):
    detector, small = Detector.load(run, score_threshold=0), PIXELS.repeat(3, axis=0).repeat(3, axis=1)
    found = detector(small.repeat(7, axis=0).repeat(7, axis=1))
    assert found.pred_boxes.tensor.numpy() == pytest.approx(7 * detector(small).pred_boxes.tensor.numpy(), abs=0.1)


def test_png_with_16_bit_colour(tmp_path):
    cv2.imwrite(str(tmp_path / "deep.png"), PIXELS[..., ::-1].astype(np.uint16) * 257)
    assert_reads_as(tmp_path / "deep.png", PIXELS)
