"""What in a set of tags will make the boxes worse."""

import difflib
import re
from collections import defaultdict

from ..errors import listing
from .names import fold
from .sources import TagSet

_FEW_IMAGES = 20
_SIMILAR = 0.8
_PLACEHOLDERS = frozenset({"-", "na", "n/a", "nan", "null", "none", "nothing", "background", "negative", "negatives"})


def images_by_class(tag_set: TagSet) -> dict[str, frozenset[str]]:
    """The images of each class that has any."""
    images = defaultdict(set)
    for name, tags in tag_set.tags.items():
        for tag in tags:
            images[tag].add(name)
    return {tag: frozenset(images[tag]) for tag in tag_set.class_names if tag in images}


def likely_misspellings(class_names: list[str]) -> list[tuple[str, str]]:
    """Pairs that differ by a slip or a plural. Names that differ only in their numbers are meant to."""
    by_key = {fold(name): name for name in class_names}
    keys, pairs = list(by_key), []
    for index, key in enumerate(keys):
        later = keys[index + 1 :]
        close = {
            *difflib.get_close_matches(key, later, cutoff=_SIMILAR),
            *(k for k in later if sorted(k) == sorted(key)),
        }
        pairs += [(by_key[key], by_key[k]) for k in sorted(close) if re.sub(r"\d", "", k) != re.sub(r"\d", "", key)]
    return pairs


def advise(tag_set: TagSet) -> list[str]:
    """One message for each weakness. None of them stops a fit."""
    images = images_by_class(tag_set)
    same_images = defaultdict(list)
    for tag, names in images.items():
        same_images[names].append(tag)
    findings = {
        "these images have no entry among the tags and are left out (an entry with no tag makes a negative)": list(
            tag_set.left_out
        ),
        f"these classes have fewer than {_FEW_IMAGES} images, so expect poor boxes for them": [
            f"{tag}: {len(names)}" for tag, names in images.items() if len(names) < _FEW_IMAGES
        ],
        "these tags may be misspellings of each other": [
            " / ".join(pair) for pair in likely_misspellings(list(images))
        ],
        "the tags cannot tell these classes apart, since they are on the same images": [
            " / ".join(tags) for tags in same_images.values() if len(tags) > 1
        ],
        "these classes are in every image, so they are taken for whatever stands out from the edges of the images; "
        "images without them would help": [tag for tag, names in images.items() if len(names) == len(tag_set.tags)],
        "these tags are trained as classes; an image with nothing in it takes an empty label": [
            tag for tag in images if fold(tag) in _PLACEHOLDERS
        ],
    }
    return [f"{message}:{listing(items, 5)}" for message, items in findings.items() if items]
