"""A set of detections against a set of true boxes."""

import logging
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..data.boxes import BoxSet, LabelledBox
from ..data.names import NameIndex, fold
from ..errors import InputError, listing
from .metrics import ClassInImage, class_average_precision, corloc, match

logger = logging.getLogger(__name__)

AP_RULES = ("11-point", "area")


class ClassScore(NamedTuple):
    objects: int
    average_precision: float  # in percent, like `corloc`
    corloc: float


class Scores(NamedTuple):
    images: int
    rule: str
    classes: dict[str, ClassScore]  # those that have an object to find

    @property
    def mean_average_precision(self) -> float:
        return fmean(each.average_precision for each in self.classes.values())

    @property
    def corloc(self) -> float:
        return fmean(each.corloc for each in self.classes.values())

    def table(self) -> str:
        width = max(map(len, ["class", *self.classes]))
        lines = [f"{'class':<{width}}  objects     AP  CorLoc"]
        lines += [f"{name:<{width}}  {n:>7}  {ap:5.1f}   {found:5.1f}" for name, (n, ap, found) in self.classes.items()]
        lines.append(f"mAP {self.mean_average_precision:.2f}  CorLoc {self.corloc:.2f}")
        return "\n".join([*lines, f"({self.images} images, IoU above 0.5, {self.rule} AP)"])


def pair_images(
    detections: BoxSet, truth: BoxSet, whole_truth: bool
) -> list[tuple[list[LabelledBox], list[LabelledBox]]]:
    """Each scored image's detections and true boxes. With `whole_truth`, images with no entry count as missed."""
    names, faults = NameIndex(truth.images).find_each(detections.images)
    if not names:
        raise InputError(f"none of the detections' images is in the truth:{listing(faults, 3)}")
    if faults:
        logger.warning("%d images have no truth and are not scored:%s", len(faults), listing(faults, 3))
    found: defaultdict[str, list[LabelledBox]] = defaultdict(list)
    for typed, name in names.items():
        found[name] += detections.images[typed].boxes
    if whole_truth and (absent := [name for name in truth.images if name not in found]):
        logger.warning("%d images are not among the detections and count as missed:%s", len(absent), listing(absent, 3))
    return [(found[name], image.boxes) for name, image in truth.images.items() if whole_truth or name in found]


def _cases_by_class(pairs: list[tuple[list[LabelledBox], list[LabelledBox]]]) -> dict[str, list[ClassInImage]]:
    cases = defaultdict(list)
    keys = {label: fold(label) for label in {box.label for pair in pairs for side in pair for box in side}}
    for pair in pairs:
        by_class: defaultdict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
        for side, boxes in enumerate(pair):
            for box in boxes:
                by_class[keys[box.label]][side].append((*box.corners, box.difficult if side else box.score))
        for key, sides in by_class.items():
            found, true = (np.array(rows, float).reshape(-1, 5) for rows in sides)
            cases[key].append(ClassInImage(found[:, :4], found[:, 4], true[:, :4], true[:, 4] > 0))
    return cases


def score(detections: BoxSet, truth: BoxSet, rule: str = "11-point", whole_truth: bool = True) -> Scores:
    """AP and CorLoc for each class of the truth. Classes and images are matched by name."""
    pairs = pair_images(detections, truth, whole_truth)
    cases_by_class = _cases_by_class(pairs)
    classes = {}
    for key, name in {fold(name): name for name in truth.class_names}.items():
        cases = cases_by_class.get(key, [])
        if objects := sum(int((~case.difficult).sum()) for case in cases):
            matches = [match(case) for case in cases]
            classes[name] = ClassScore(
                objects, 100 * class_average_precision(cases, matches, rule), 100 * corloc(cases, matches)
            )
    if not classes:
        raise InputError("the truth holds no box for these images")
    known = set(map(fold, detections.class_names))
    if unknown := [name for name in classes if fold(name) not in known]:
        logger.warning("the detector does not know these classes of the truth, which score 0:%s", listing(unknown))
    return Scores(len(pairs), rule, classes)
