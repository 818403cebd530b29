"""The one image reader."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import InputError
from ..limits import IMAGE_FILE, PIXELS

_HEIC_SUFFIXES = (".heic", ".heif")  # listed so that such photos are named as unreadable, and not passed over
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".avif", *_HEIC_SUFFIXES}
)
# Pillow goes by a file's content, and would hand PostScript to Ghostscript.
_FORMATS = [name for suffix, name in Image.registered_extensions().items() if suffix in IMAGE_SUFFIXES]
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

# Pillow's own limit is below a phone's 200 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, PIXELS.most)


class ImageInfo(NamedTuple):
    digest: str
    height: int
    width: int


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_size(image: Image.Image, stored: tuple[int, int]) -> tuple[int, int]:
    """Height and width, from the width and height before the turn."""
    return stored if _orientation(image) in _QUARTER_TURNS else (stored[1], stored[0])


def _upright_rgb(image: Image.Image) -> np.ndarray:
    image.load()  # Pillow turns a TIFF upright while it loads
    if _orientation(image) != 1:  # each step copies, which takes long on a large photo
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def image_pixels(image: Image.Image, long_side: int) -> tuple[tuple[int, int], np.ndarray]:
    """An open picture's upright height and width, and its pixels as `read_image` gives those of a JPEG."""
    PIXELS.check(image.width * image.height, "the image")
    image.load()
    size = _upright_size(image, image.size)
    # Palettes and 16 bits cannot be averaged as they are.
    if image.mode == "RGB" and not image.has_transparency_data and (factor := max(size) // long_side) > 1:
        image = image.reduce(factor)
    return size, _upright_rgb(image)


@contextmanager
def _open_image(path: Path) -> Iterator[tuple[Image.Image, str]]:
    """The picture, and the hash of the very bytes that it is decoded from."""
    try:
        content = IMAGE_FILE.read(path)
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            PIXELS.check(image.width * image.height, path)
            yield image, hashlib.sha256(content).hexdigest()
    except Image.UnidentifiedImageError as error:
        hint = "; convert HEIC photos to JPEG" if path.suffix.lower() in _HEIC_SUFFIXES else ""
        raise InputError(f"{path} is not an image in a known format{hint}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has too many pixels; the limit is {PIXELS.most:,}") from error
    except (OSError, SyntaxError, ValueError, TypeError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def read_image(path: Path, long_side: int | None = None, digest: str | None = None) -> np.ndarray:
    """A picture as a viewer shows it: H x W x 3, uint8, turned by its EXIF tag, and white where transparent.

    With `long_side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, as far as it keeps
    that many pixels. With `digest`, the file must still be the one that `probe_image` saw.
    """
    with _open_image(path) as (image, found):
        if digest not in (None, found):
            raise InputError(f"{path} was changed while the command ran; run it again")
        if long_side:
            image.draft(None, (long_side, 1) if image.width >= image.height else (1, long_side))
        return _upright_rgb(image)


def probe_image(path: Path) -> ImageInfo:
    """Prove that a file decodes, and return the hash of its bytes and the size that `read_image` gives."""
    with _open_image(path) as (image, digest):
        stored = image.size
        image.draft(None, (1, 1))  # a JPEG at an eighth of its size still shows a cut-off file
        image.load()
        return ImageInfo(digest, *_upright_size(image, image.size if image.format == "TIFF" else stored))


def plain_format(path: Path) -> str | None:
    """Pillow's name for an image file's format, if every program would read the same RGB pixels from it."""
    with _open_image(path) as (image, _):
        plain = _orientation(image) == 1 and image.mode == "RGB" and not image.has_transparency_data
        return image.format if plain else None
