"""A set of detections against a set of true boxes."""

import logging
from collections import Counter, defaultdict
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..data.boxes import BoxSet, ImageBoxes
from ..data.names import NameIndex, fold
from ..errors import InputError, listing
from .benchmarks import coco_average_precisions
from .classification import Pair, Top1Errors, classification_average_precision, image_scores, top1_errors
from .metrics import ClassInImage, class_average_precision, corloc, match
from .mistakes import KINDS, SIZES, average_precision_by_size, count_kinds

logger = logging.getLogger(__name__)


class ClassScore(NamedTuple):
    """Scores and shares are in percent."""

    objects: int
    average_precision: float
    corloc: float
    classification: float  # the AP of whole images
    missed: float  # the objects that no detection finds
    by_size: dict[str, float]  # AP, for the sizes that occur
    kinds: dict[str, float]  # of the best detections


class Scores(NamedTuple):
    images: int
    rule: str
    classes: dict[str, ClassScore]  # those that have an object to find
    top1_errors: Top1Errors | None
    coco: dict[str, float]  # under the rule "coco"

    def mean(self, field: str) -> float:
        return fmean(getattr(each, field) for each in self.classes.values())

    def means(self, field: str, names: Any) -> dict[str, float]:
        tables = [getattr(each, field) for each in self.classes.values()]
        columns = {name: [table[name] for table in tables if name in table] for name in names}
        return {name: fmean(column) for name, column in columns.items() if column}

    def summary(self) -> dict[str, Any]:
        return {
            "mAP": self.mean("average_precision"),
            "CorLoc": self.mean("corloc"),
            "classification_mAP": self.mean("classification"),
            "by_size": self.means("by_size", SIZES),
            "kinds": self.means("kinds", KINDS),
            "missed": self.mean("missed"),
            "top1_errors": self.top1_errors._asdict() if self.top1_errors else None,
            "coco": self.coco or None,
            "images": self.images,
            "classes": {name: each._asdict() for name, each in self.classes.items()},
        }

    def table(self) -> str:
        width, summary = max(map(len, ["class", *self.classes])), self.summary()
        lines = [f"{'class':<{width}}  objects     AP  CorLoc  missed  commonest mistake"]
        for name, each in self.classes.items():
            share, kind = max((share, kind) for kind, share in each.kinds.items() if kind != "right")
            figures = f"{each.objects:>7}  {each.average_precision:5.1f}   {each.corloc:5.1f}   {each.missed:5.1f}"
            lines.append(f"{name:<{width}}  {figures}" + (f"  {kind} {share:.0f}%" if share else ""))
        details = {
            "AP by size": summary["by_size"],
            "Best detections, %": summary["kinds"],
            "Whole images": {"AP": summary["classification_mAP"]},
            "Top-1 errors": summary["top1_errors"],
            "COCO": summary["coco"],
        }
        for title, values in details.items():
            if values:
                lines.append(f"{title}: " + ", ".join(f"{name} {value:.1f}" for name, value in values.items()))
        lines.append(f"mAP {summary['mAP']:.2f}  CorLoc {summary['CorLoc']:.2f}")
        rule = "area" if self.coco else self.rule
        return "\n".join([*lines, f"({self.images} images, IoU above 0.5, {rule} AP)"])


def pair_images(detections: BoxSet, truth: BoxSet, whole_truth: bool) -> list[Pair]:
    """Each scored image's detections and true boxes. With `whole_truth`, images with no entry count as missed."""
    names, faults = NameIndex(truth.images).find_each(detections.images)
    if not names:
        raise InputError(f"none of the detections' images is in the truth:{listing(faults, 3)}")
    if faults:
        logger.warning("%d images have no truth and are not scored:%s", len(faults), listing(faults, 3))
    found: dict[str, ImageBoxes] = {}
    for typed, name in names.items():
        image = detections.images[typed]
        found[name] = image._replace(boxes=found[name].boxes + image.boxes) if name in found else image
    if whole_truth and (absent := [name for name in truth.images if name not in found]):
        logger.warning("%d images are not among the detections and count as missed:%s", len(absent), listing(absent, 3))
        found |= {name: ImageBoxes(truth.images[name].size, []) for name in absent}
    return [(found[name], image) for name, image in truth.images.items() if name in found]


def _cases_by_class(pairs: list[Pair]) -> dict[str, dict[int, ClassInImage]]:
    """For each folded class name, the images in which it is detected or present, by their position."""
    cases: defaultdict[str, dict[int, ClassInImage]] = defaultdict(dict)
    keys = {label: fold(label) for label in {box.label for pair in pairs for side in pair for box in side.boxes}}
    for position, pair in enumerate(pairs):
        by_class: defaultdict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
        for side, image in enumerate(pair):
            for box in image.boxes:
                by_class[keys[box.label]][side].append((*box.corners, box.difficult if side else box.score))
        everything = np.array([box.corners for box in pair[1].boxes], float).reshape(-1, 4)
        area = max(1, pair[0].size[0] * pair[0].size[1])
        for key, sides in by_class.items():
            found, true = (np.array(rows, float).reshape(-1, 5) for rows in sides)
            cases[key][position] = ClassInImage(
                found[:, :4], found[:, 4], true[:, :4], true[:, 4] > 0, everything, area
            )
    return cases


def _score_class(by_position: dict[int, ClassInImage], whole_images: np.ndarray, rule: str) -> ClassScore | None:
    cases = list(by_position.values())
    if not (objects := sum(int((~case.difficult).sum()) for case in cases)):
        return None
    matches = [match(case, rule) for case in cases]
    present = {position for position, case in by_position.items() if not case.difficult.all()}
    unsure = {position for position, case in by_position.items() if len(case.truth)} - present
    kinds: Counter[str] = count_kinds(cases, matches, objects)
    return ClassScore(
        objects,
        average_precision=100 * class_average_precision(cases, matches, rule),
        corloc=100 * corloc(cases, matches),
        classification=100 * classification_average_precision(whole_images, present, unsure, rule),
        missed=100 * (1 - sum(int((each.correct & each.counted).sum()) for each in matches) / objects),
        by_size={size: 100 * value for size, value in average_precision_by_size(cases, matches, rule).items()},
        kinds={kind: 100 * kinds[kind] / max(1, kinds.total()) for kind in KINDS},
    )


def score(detections: BoxSet, truth: BoxSet, rule: str = "11-point", whole_truth: bool = True) -> Scores:
    """Scores for each class of the truth, by a rule that `metrics` knows. Classes and images are matched by name."""
    pairs = pair_images(detections, truth, whole_truth)
    cases, whole_images = _cases_by_class(pairs), image_scores(pairs, detections.class_names)
    columns = dict(zip(map(fold, detections.class_names), whole_images.T, strict=True))
    classes = {
        name: result
        for key, name in {fold(name): name for name in truth.class_names}.items()
        if (result := _score_class(cases.get(key, {}), columns.get(key, np.zeros(len(pairs))), rule))
    }
    if not classes:
        raise InputError("the truth holds no box for these images")
    if unknown := [name for name in classes if fold(name) not in columns]:
        logger.warning("the detector does not know these classes of the truth, which score 0:%s", listing(unknown))
    coco = coco_average_precisions(pairs, truth.class_names) if rule == "coco" else {}
    return Scores(len(pairs), rule, classes, top1_errors(pairs, whole_images, detections.class_names), coco)
