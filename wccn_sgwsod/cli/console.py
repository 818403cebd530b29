"""What every command shares: warnings on standard error, and faults as one message."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError
from ..hardware import keep_freed_memory
from ..parallel import process_group, torchrun_processes

_INTERRUPTED = 130


def show_warnings() -> None:
    """Our warnings reach the user; Detectron2's running commentary does not."""
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("wccn_sgwsod").handlers = [handler]
    for name in ("detectron2", "fvcore"):
        logging.getLogger(name).handlers = [logging.NullHandler()]


@contextmanager
def command(shared: bool = True) -> Iterator[None]:
    """Turn the faults that a user can mend into a message and a non-zero exit, and join any other processes."""
    keep_freed_memory()
    try:
        if not shared and torchrun_processes() > 1:
            raise InputError("this command has no work to share; run it without torchrun")
        with process_group():
            yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print(
            "\nInterrupted. A training continues where it stopped if you run the same command again.", file=sys.stderr
        )
        sys.exit(_INTERRUPTED)
