"""What kind of mistake each wrong detection is, and how well objects of each size are found."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .metrics import IOU_THRESHOLD, ClassInImage, Matches, areas_of, average_precision, pairwise_iou, shared_areas

KINDS = ("right", "duplicate", "group", "part", "too large", "shifted", "other class", "background")
# An object's area as a share of its image's.
SIZES = {"small": (0.0, 0.01), "medium": (0.01, 0.1), "large": (0.1, np.inf)}
_INSIDE, _TOUCHING_IOU = 0.7, 0.1


def _kind(box: np.ndarray, overlap: float, case: ClassInImage) -> str:
    """Of a detection that is not right."""
    shared = shared_areas(box[None], case.truth)[0]
    enclosed = np.count_nonzero(shared > _INSIDE * areas_of(case.truth))
    tests = {
        "duplicate": overlap > IOU_THRESHOLD,
        "group": enclosed > 1,
        "part": (shared > _INSIDE * areas_of(box[None])).any(),
        "too large": enclosed == 1,
        "shifted": overlap > _TOUCHING_IOU,
        "other class": (pairwise_iou(box[None], case.others) > IOU_THRESHOLD).any(),
    }
    return next((kind for kind, holds in tests.items() if holds), "background")


def count_kinds(cases: Sequence[ClassInImage], matches: Sequence[Matches], objects: int) -> Counter[str]:
    """The kinds of a class's best detections, as many as it has objects: a perfect detector's are all right."""
    found = [
        (case, each, row) for case, each in zip(cases, matches, strict=True) for row in np.flatnonzero(each.counted)
    ]
    best = sorted(found, key=lambda entry: -entry[1].scores[entry[2]])[:objects]
    return Counter(
        "right" if each.correct[row] else _kind(each.boxes[row], each.overlaps[row], case) for case, each, row in best
    )


def average_precision_by_size(cases: Sequence[ClassInImage], matches: Sequence[Matches], rule: str) -> dict[str, float]:
    """As in COCO: a hit on an object of another size, and a miss that has another size itself, do not count."""
    objects = np.concatenate([areas_of(case.truth[~case.difficult]) / case.image_area for case in cases])
    shares = []
    for case, each in zip(cases, matches, strict=True):
        areas = areas_of(each.boxes)
        areas[each.correct] = areas_of(case.truth)[each.nearest[each.correct]]
        shares.append(areas / case.image_area)
    share = np.concatenate(shares)
    scores, correct, counted = (np.concatenate(field) for field in zip(*(each[:3] for each in matches), strict=True))
    results = {}
    for name, (low, high) in SIZES.items():
        if positives := int(np.count_nonzero((low <= objects) & (objects < high))):
            kept = counted & (low <= share) & (share < high)
            results[name] = average_precision(scores[kept], correct[kept], positives, rule)
    return results
