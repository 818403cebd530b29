"""Writes that never leave half a file."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import InputError

UNFINISHED = ".unfinished-*"  # the names of what a killed process may leave behind


@contextmanager
def atomic_path(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary name, for a file or a folder, which becomes `path` only if the block succeeds.

    A `durable` file is on the disk before it takes the old one's place, so a power cut leaves one of the two.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(UNFINISHED.replace("*", uuid.uuid4().hex + path.suffix))
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk does not say which
            error.filename = str(path)
        raise
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, durable: bool = False) -> None:
    with atomic_path(path, durable) as temporary:
        temporary.write_bytes(content)


def write_picture(path: Path, picture: Image.Image, quality: int = 75) -> None:
    with atomic_path(path) as temporary:
        picture.save(temporary, quality=quality)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, allow_nan=False).encode(), durable=True)


def check_writable(path: Path) -> None:
    """Fail now, and not after the long work, if a result cannot be written to the file `path`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder")
