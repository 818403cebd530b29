"""Image files that are known to decode, as Detectron2's data set dicts."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import InputError, listing
from ..fileio.images import ImageInfo, probe_image, read_image
from ..ops.boxes import Size
from ..parallel import shared_map

# One image: `file_name`, `image_id`, `height` and `width` as in Detectron2; `name`, its path below the image
# folder; `digest`, the hash of its bytes; perhaps `imported` proposals; and for training either `tags` or, for
# Fast R-CNN, `annotations`; and `guidance` from finished stages. A collage has no file, but a `render` function.
Record = dict[str, Any]


class Photo(NamedTuple):
    size: Size  # of the upright original
    pixels: Callable[[], np.ndarray]  # RGB, perhaps at a fraction of that size
    at_scale: bool = False  # whether that size is already the one for the network, as a collage's is


def open_photo(path: Path, size: Size, long_side: int, digest: str | None = None) -> Photo:
    """The file is decoded once, when its pixels are first asked for, and keeps at least `long_side` of them."""
    return Photo(size, cache(partial(read_image, path, long_side, digest)))


def _probe(path: Path) -> ImageInfo | InputError:
    try:
        return probe_image(path)
    except InputError as error:
        return error


def probe_images(folder: Path, names: list[str]) -> tuple[list[Record], list[str]]:
    """A record for each image that can be read, and a message for each other."""
    infos = shared_map(_probe, [folder / name for name in names], "Checking images")
    records = [
        {"file_name": str(folder / name), "name": name, "image_id": number, **info._asdict()}
        for number, (name, info) in enumerate(zip(names, infos, strict=True), start=1)
        if isinstance(info, ImageInfo)
    ]
    return records, [str(info) for info in infos if isinstance(info, InputError)]


def make_records(folder: Path, names: list[str]) -> list[Record]:
    """A record for each image, or one error that names all the files that cannot be read."""
    records, faults = probe_images(folder, names)
    if faults:
        raise InputError(f"{len(faults)} of {len(names)} images cannot be used:{listing(faults)}")
    return records


def network_input(image: np.ndarray, size: Size, channel_order: str) -> Tensor:
    """An RGB image as 3 x H x W pixels at `size`, in the order that INPUT.FORMAT names."""
    resized = np.array(Image.fromarray(image).resize(size[::-1], Image.Resampling.BICUBIC))
    pixels = torch.from_numpy(resized).permute(2, 0, 1)
    return pixels if channel_order == "RGB" else pixels.flip(0)
