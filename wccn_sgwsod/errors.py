"""The exception for faults that the user can mend."""

from collections.abc import Sequence


class InputError(Exception):
    """Bad data, files or settings. The commands print the message alone, with no traceback."""


def listing(items: Sequence[str], limit: int = 10) -> str:
    """An indented list for the end of a message, cut after `limit` items."""
    lines = list(items[:limit])
    if len(items) > limit:
        lines.append(f"... and {len(items) - limit} more")
    return "".join(f"\n  {line}" for line in lines)
