"""Readers that run no code, and that name the file in every fault."""

import hashlib
import json
import lzma
import mmap
import pickle
import struct
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml

from ..errors import InputError
from ..limits import ARRAY_FILE, CONFIG_FILE, CONFIG_VALUES, JSON_FILE, TABLE_FILE
from .pickles import ArrayUnpickler

# What the decoders of binary files raise on a damaged one.
DAMAGE = (
    pickle.UnpicklingError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    NameError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    lzma.LZMAError,
    struct.error,
    zlib.error,
)


def file_digest(path: Path) -> str:
    """Of a file of weights or proposals."""
    ARRAY_FILE.check_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    TABLE_FILE.check_file(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8, or as .xlsx") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(JSON_FILE.read(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def read_yaml(path: Path) -> Any:
    """Plain values only. Aliases count as what they stand for, since a few lines of them can stand for billions."""

    @cache
    def count(node: yaml.Node | tuple | None) -> int:
        children = node if isinstance(node, tuple) else node.value if isinstance(node, yaml.CollectionNode) else ()
        return 1 + sum(map(count, children))

    content = CONFIG_FILE.read(path)
    try:
        CONFIG_VALUES.check(count(yaml.compose(content, yaml.SafeLoader)), path)
        return yaml.safe_load(content)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not plain YAML: {error}") from error


def read_pickle(path: Path) -> Any:
    """A pickle of NumPy arrays and plain values. Any other could run code, and is refused."""
    ARRAY_FILE.check_file(path)
    with path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:  # no read asks for more than is there
                return ArrayUnpickler(content, encoding="latin1").load()
        except DAMAGE as error:
            raise InputError(f"{path} cannot be read: {error}") from error


def read_torch(path: Path) -> Any:
    """What `torch.save` wrote, if it holds only tensors and plain values."""
    ARRAY_FILE.check_file(path)
    try:
        return torch.load(path, "cpu", weights_only=True)
    except DAMAGE as error:
        raise InputError(f"{path} is damaged, or holds more than tensors and plain values") from error
