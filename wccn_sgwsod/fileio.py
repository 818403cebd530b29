"""The one image reader, readers that run no code, and writes that never leave half a file."""

import hashlib
import json
import os
import pickle
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import torch
from PIL import ExifTags, Image, ImageOps

from .errors import InputError

_HEIC_SUFFIXES = (".heic", ".heif")  # listed so that such photos are named as unreadable, and not passed over
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".avif", *_HEIC_SUFFIXES}
)
_OUTPUT_MARK = ".wsod_output"
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_PICKLED_TYPES = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy.core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("detectron2.structures.boxes", "BoxMode"),
}


class ImageInfo(NamedTuple):
    digest: str
    height: int
    width: int


def upright_rgb(image: Image.Image) -> np.ndarray:
    """A picture as a viewer shows it: H x W x 3, uint8, turned by its EXIF tag, and white where transparent."""
    image.load()  # Pillow turns a TIFF upright while it loads
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # each step copies, which takes long on a large photo
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except Image.UnidentifiedImageError as error:
        hint = "; convert HEIC photos to JPEG" if path.suffix.lower() in _HEIC_SUFFIXES else ""
        raise InputError(f"{path} is not an image in a known format{hint}") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def read_image(path: Path, long_side: int | None = None) -> np.ndarray:
    """The pixels of an image file, as `upright_rgb` gives them. With `long_side`, a large JPEG is decoded at a
    half, a quarter or an eighth of its size, as far as it keeps that many pixels."""
    with _open_image(path) as image:
        if long_side:
            image.draft(None, (long_side, 1) if image.width >= image.height else (1, long_side))
        return upright_rgb(image)


def probe_image(path: Path) -> ImageInfo:
    """Prove that a file decodes, and return the hash of its bytes and the size that `read_image` gives."""
    with _open_image(path) as image:
        width, height = image.size
        image.draft(None, (1, 1))  # a JPEG at an eighth of its size still shows a cut-off file
        image.load()
        if image.format == "TIFF":  # Pillow turns these upright itself while it loads them
            width, height = image.size
        if image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            width, height = height, width
        return ImageInfo(hashlib.sha256(path.read_bytes()).hexdigest(), height, width)


def plain_format(path: Path) -> str | None:
    """Pillow's name for an image file's format, if every program would read the same RGB pixels from it."""
    with _open_image(path) as image:
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return image.format if upright and image.mode == "RGB" and not image.has_transparency_data else None


def mark_as_output(folder: Path) -> None:
    """Keep the pictures that we write from being taken for photos when they lie inside an image folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _OUTPUT_MARK).touch()


def is_output(folder: Path) -> bool:
    return (folder / _OUTPUT_MARK).exists()


def image_names(folder: Path) -> list[str]:
    return file_names(folder, IMAGE_SUFFIXES)


def file_names(folder: Path, suffixes: Collection[str]) -> list[str]:
    """The relative path of every such file below a folder, sorted, less hidden ones and our own output."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not (name[0] == "." or is_output(Path(parent, name)))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path.relative_to(folder).as_posix() for path in found if path.suffix.lower() in suffixes)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name, for a file or a folder, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, allow_nan=False).encode())


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8, or as .xlsx") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def check_writable(path: Path) -> None:
    """Fail now, and not after the long work, if a result cannot be written to the file `path`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module.replace("._core", ".core"), name) not in _PICKLED_TYPES:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays and plain values are read")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    """A pickle of NumPy arrays and plain values. Any other could run code, and is refused."""
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(f"{path} cannot be read: {error}") from error


def read_torch(path: Path) -> Any:
    """What `torch.save` wrote, if it holds only tensors and plain values."""
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{path} is damaged, or holds more than tensors and plain values") from error


def read_mat(path: Path) -> dict[str, Any]:
    """A MATLAB file's variables, with structs as dicts and no axis of length 1."""
    try:
        return scipy.io.loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise InputError(f"{path} is in MATLAB's 7.3 format; save it again with -v7") from error
    except (scipy.io.matlab.MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a MATLAB file: {error}") from error
