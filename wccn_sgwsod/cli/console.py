"""What every command shares: warnings on standard error, and faults as one message."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError
from ..hardware import keep_freed_memory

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
def command() -> Iterator[None]:
    """Turn the faults that a user can mend into a message and a non-zero exit."""
    keep_freed_memory()
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. `wsod fit`, or train_net.py with --resume, continues where it stopped.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
