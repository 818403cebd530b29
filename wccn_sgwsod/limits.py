"""How large an input may be. Each limit lies far above real use, and docs/reliability.md lists them."""

from pathlib import Path
from typing import NamedTuple

from .errors import InputError


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, count: int, subject: object) -> None:
        if count > self.most:
            raise InputError(f"{subject} has {count:,} {self.unit}; the limit is {self.most:,}")

    def read(self, path: Path) -> bytes:
        """A file's content. A device or a pipe has no size to check, and may never end."""
        self.check_file(path)
        return path.read_bytes()

    def check_file(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file")
        self.check(path.stat().st_size, path)


PIXELS = Limit(300_000_000, "pixels")
CLASSES = Limit(10_000, "classes")
PROPOSALS = Limit(100_000, "proposals")  # of one image
CONFIG_VALUES = Limit(100_000, "values")

IMAGE_FILE = Limit(2_000_000_000, "bytes")
TABLE_FILE = Limit(200_000_000, "bytes")  # also VOC's split files
WORKBOOK = Limit(1_000_000_000, "bytes once unpacked")
XML_FILE = Limit(20_000_000, "bytes")
JSON_FILE = Limit(4_000_000_000, "bytes")
CONFIG_FILE = Limit(2_000_000, "bytes")
ARRAY_FILE = Limit(32_000_000_000, "bytes")  # checkpoints and proposal files
