"""The cache's files: a folder of entries for each kind of result and each set of settings."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ..errors import InputError
from ..fileio.writing import check_writable, write_bytes

Entry = dict[str, Tensor]

_KINDS = ("features", "regions")
_KEY_LENGTH = 16
_DESCRIPTION = "description.txt"


def cache_folder() -> Path:
    return Path(os.environ.get("WSOD_CACHE") or platformdirs.user_cache_dir("wccn_sgwsod")).expanduser()


def _checksum(digest: str, entry: Entry) -> int:
    total = zlib.crc32(digest.encode())
    for name, tensor in sorted(entry.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
    return total


class Shelf:
    """Entries under the digests of their images. Any number of processes may share one."""

    def __init__(self, kind: str, settings: tuple, description: str) -> None:
        self.folder = cache_folder() / kind / hashlib.sha256(repr(settings).encode()).hexdigest()[:_KEY_LENGTH]
        self.description = description
        self._sound: set[str] = set()

    def path(self, digest: str) -> Path:
        return self.folder / digest[:2] / f"{digest}.safetensors"

    def read(self, digest: str) -> Entry | None:
        """None if the entry is missing or damaged. It is checked once; later reads only map it into memory."""
        with suppress(OSError, RuntimeError, SafetensorError, KeyError):
            entry = load_file(self.path(digest))
            stored = entry.pop("checksum")
            if digest in self._sound or stored.tolist() == _checksum(digest, entry):
                self._sound.add(digest)
                return entry
        return None

    def write(self, digest: str, entry: Entry) -> None:
        if not (self.folder / _DESCRIPTION).exists():
            write_bytes(self.folder / _DESCRIPTION, self.description.encode())
        write_bytes(self.path(digest), save(entry | {"checksum": torch.tensor(_checksum(digest, entry))}))
        self._sound.add(digest)

    def remove(self, digest: str) -> None:
        self.path(digest).unlink(missing_ok=True)


def check_room(needs: dict[Path, int]) -> None:
    """Fail now if folders cannot take so many more bytes. Those on one disk count together."""
    places = {folder: next(each for each in (folder, *folder.absolute().parents) if each.exists()) for folder in needs}
    for folder, place in places.items():
        needed = sum(needs[other] for other in needs if places[other].stat().st_dev == place.stat().st_dev)
        if needs[folder]:
            check_writable(folder / "probe")
            if needed > (free := shutil.disk_usage(place).free):
                raise InputError(
                    f"{needed / 1e9:.2f} GB are needed on the disk of {folder}, where {free / 1e9:.2f} GB are free; "
                    "make room, as with `wsod cache --clear`, or set WSOD_CACHE to a folder on another disk"
                )


class ShelfUsage(NamedTuple):
    key: str
    kind: str
    description: str
    images: int
    bytes: int


def _shelf_folders() -> Iterator[Path]:
    """$WSOD_CACHE may name a folder that also holds other things."""
    for kind in _KINDS:
        yield from sorted(cache_folder().glob(f"{kind}/" + "[0-9a-f]" * _KEY_LENGTH + "/"))


def cache_usage() -> list[ShelfUsage]:
    shelves = []
    for folder in _shelf_folders():
        sizes = [path.stat().st_size for path in folder.glob("??/[0-9a-f]*.safetensors")]
        description = "".join(path.read_text("utf-8") for path in folder.glob(_DESCRIPTION))
        shelves.append(ShelfUsage(folder.name, folder.parent.name, description, len(sizes), sum(sizes)))
    return shelves


def clear_cache(keys: list[str]) -> list[ShelfUsage]:
    """Remove the shelves with these keys, or with none all, and return them."""
    shelves = [each for each in cache_usage() if each.key in keys or not keys]
    if unknown := set(keys) - {each.key for each in shelves}:
        raise InputError(f"the cache has no key {min(unknown)}; `wsod cache` lists them")
    for each in shelves:
        shutil.rmtree(cache_folder() / each.kind / each.key)
    return shelves
