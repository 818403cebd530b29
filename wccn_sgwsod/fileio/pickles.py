"""Unpickling NumPy arrays without trusting the file.

A list of harmless classes is not enough: NumPy's own constructors take a file's word that some bytes are pointers.
So the file gets stand-ins, which build only arrays of numbers, text or properly unpickled objects.
"""

import pickle
import re
from collections import OrderedDict
from typing import Any

import numpy as np
from detectron2.structures import BoxMode


class _DataType:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufUSO]\d{1,5}", code):
            raise pickle.UnpicklingError(f"it holds an array of the type {code!r}")
        self.plain = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple) -> None:
        version, shape, kind, fortran, data = state
        if kind.plain.hasobject and len(data) != np.prod(shape):
            raise pickle.UnpicklingError(f"an array of the shape {shape} has {len(data)} entries")
        super().__setstate__((version, shape, kind.plain, fortran, data))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _from_buffer(data: bytes | str, kind: _DataType, shape: tuple = (), order: Any = "C") -> np.ndarray:
    content = data.encode("latin1") if isinstance(data, str) else memoryview(data)  # as Python 2 wrote bytes
    return np.frombuffer(bytearray(content), kind.plain).reshape(shape, order=order).view(_Array)


_STAND_INS = {
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy", "dtype"): _DataType,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(0),
    ("numpy.core.multiarray", "scalar"): lambda kind, data: _from_buffer(data, kind).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("__builtin__", "bytes"): lambda: b"",
    ("collections", "OrderedDict"): OrderedDict,
    ("detectron2.structures.boxes", "BoxMode"): BoxMode,
}


class ArrayUnpickler(pickle._Unpickler):
    """The one in Python, since five bytes make the compiled one fill gigabytes with its memo.

    A bytearray is read like bytes, which take no more memory than the file holds.
    """

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]}

    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("._core", ".core"), name
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays and plain values are read")
        stand_in: Any = _STAND_INS[key]
        return lambda *arguments: stand_in(*arguments)  # a new function, since a pickle can set its attributes
