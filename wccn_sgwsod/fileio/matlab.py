"""MATLAB files. SciPy's reader crashes on some damaged ones, so it has a process of its own."""

import signal
import threading
from functools import cache
from pathlib import Path
from typing import Any

import loky
import scipy.io

from ..errors import InputError
from ..limits import ARRAY_FILE
from .reading import DAMAGE

_IDLE_SECONDS = 10
_TURN = threading.Lock()  # one file at a time, so that a crash is laid to the right one


@cache
def _reader() -> loky.ProcessPoolExecutor:
    """It prints no crash dump, imports nothing from the current folder, and leaves Ctrl-C to its parent."""
    environment = {"PYTHONFAULTHANDLER": "", "PYTHONSAFEPATH": "1"}
    return loky.ProcessPoolExecutor(
        1, timeout=_IDLE_SECONDS, env=environment, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )


def read_mat(path: Path) -> dict[str, Any]:
    """A file's variables, with structs as dicts and no axis of length 1."""
    ARRAY_FILE.check_file(path)
    with _TURN:
        content = _reader().submit(scipy.io.loadmat, path.absolute(), simplify_cells=True)
        try:
            _reader().submit(int)  # loky notices the crash of a restarted worker only once another task has come
            return content.result()
        except loky.BrokenProcessPool as error:
            _reader.cache_clear()
            raise InputError(f"{path} is a damaged MATLAB file, or too large for the memory") from error
        except NotImplementedError as error:
            raise InputError(f"{path} is in MATLAB's 7.3 format; save it again with -v7") from error
        except (scipy.io.matlab.MatReadError, *DAMAGE) as error:
            raise InputError(f"{path} cannot be read as a MATLAB file: {error}") from error
