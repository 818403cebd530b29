"""Finding files below a folder."""

import os
from collections.abc import Collection
from pathlib import Path

from .images import IMAGE_SUFFIXES

_OUTPUT_MARK = ".wsod_output"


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
        below = Path(parent).relative_to(folder)
        above = {(folder / each).resolve() for each in (below, *below.parents)}  # a link to these would never end
        folders[:] = [
            name
            for name in folders
            if not (name[0] == "." or is_output(Path(parent, name)) or Path(parent, name).resolve() in above)
        ]
        paths = (below / name for name in names if not name.startswith("."))
        found += [path.as_posix() for path in paths if path.suffix.lower() in suffixes]
    return sorted(found)
