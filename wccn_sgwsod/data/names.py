"""Matching the image names that people type with the ones that exist."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from ..errors import InputError
from ..fileio.images import IMAGE_SUFFIXES

_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))


def fold(text: str) -> str:
    """A text's key for comparison: blind to case, spacing, invisible marks, letter width and composed accents."""
    return " ".join(unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).casefold().split())


def without_suffix(name: str) -> str:
    """Less its extension, if that is an image's: the name `v1.2` has none."""
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name


def _tails(name: str) -> list[str]:
    """`a/b.jpg` and `b.jpg`, folded."""
    parts = PurePosixPath(fold(name).replace("\\", "/")).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


class NameIndex:
    """Finds a name that differs in case or slashes, lacks its extension, or has fewer or more leading folders."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._whole: defaultdict[str, set[str]] = defaultdict(set)
        self._tail: defaultdict[str, set[str]] = defaultdict(set)
        for name in self._exact:
            for depth, tail in enumerate(_tails(name)):
                for key in (tail, without_suffix(tail)):
                    (self._tail if depth else self._whole)[key].add(name)

    def candidates(self, typed: str) -> list[str]:
        if typed in self._exact:
            return [typed]
        tails = _tails(typed) or [""]
        options = [self._whole.get(tails[0]), self._tail.get(tails[0]), *map(self._whole.get, tails[1:])]
        return sorted(next(filter(None, options), ()))

    def find(self, typed: str) -> str:
        found = self.candidates(typed)
        if not found:
            raise InputError(f"there is no image {typed!r}")
        if len(found) > 1:
            raise InputError(f"{typed!r} could be {' or '.join(found[:3])}; give its folder and extension")
        return found[0]

    def find_each(self, typed_names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
        """The match of each name that has exactly one, and a message for each other name."""
        found, faults = {}, []
        longest: dict[str, str] = {}  # of the names that have matched each image
        for typed in typed_names:
            try:
                name = self.find(typed)
            except InputError as error:
                faults.append(str(error))
                continue
            # train/1.jpg and test/1.jpg both end in 1.jpg, and at most one of them is that image.
            earlier = longest.setdefault(name, typed)
            shorter, longer = sorted((_tails(without_suffix(each)) for each in (earlier, typed)), key=len)
            if shorter[0] in longer:
                found[typed] = name
                longest[name] = max(earlier, typed, key=lambda each: len(_tails(each)))
            else:
                faults.append(f"{earlier!r} and {typed!r} both match {name}; give paths below the image folder")
        return found, faults
