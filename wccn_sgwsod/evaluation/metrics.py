"""PASCAL VOC's average precision, and CorLoc, for one class. Boxes are XYXY, and scores keep their full precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

IOU_THRESHOLD = 0.5


class ClassInImage(NamedTuple):
    """One class's detections and true boxes in one image."""

    boxes: np.ndarray  # N x 4
    scores: np.ndarray  # N
    truth: np.ndarray  # M x 4
    difficult: np.ndarray  # M


class Matches(NamedTuple):
    """An image's N detections, best first."""

    scores: np.ndarray
    overlaps: np.ndarray  # with the nearest true box
    correct: np.ndarray
    counted: np.ndarray  # false for a hit on a difficult object


def pairwise_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    areas, other_areas = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, others))
    return shared / (areas[:, None] + other_areas - shared).clip(min=1e-12)


def match(case: ClassInImage) -> Matches:
    """VOC's rule: a detection goes to the true box that it overlaps most, and only the first there is correct."""
    order = np.argsort(-case.scores, kind="stable")
    if not len(case.truth):
        nothing = np.zeros(len(order), bool)
        return Matches(case.scores[order], np.zeros(len(order)), nothing, ~nothing)
    ious = pairwise_iou(case.boxes[order], case.truth)
    nearest, overlaps = ious.argmax(axis=1), ious.max(axis=1)
    hit = overlaps > IOU_THRESHOLD
    correct = np.zeros(len(order), bool)
    correct[np.flatnonzero(hit)[np.unique(nearest[hit], return_index=True)[1]]] = True
    return Matches(case.scores[order], overlaps, correct, ~(hit & case.difficult[nearest]))


def average_precision(scores: np.ndarray, correct: np.ndarray, positives: int, rule: str) -> float:
    """By the rule "11-point" (VOC 2007) or "area" (VOC 2010 and later). Equal scores keep their order."""
    correct = correct[np.argsort(-scores, kind="stable")]
    found = correct.cumsum()
    best_from_here = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    if rule == "area":
        return float(best_from_here[correct].sum() / positives)
    # In whole numbers, so that a recall of exactly 0.3 reaches its point.
    reached = np.searchsorted(10 * found, np.arange(11) * positives)
    return float(np.append(best_from_here, 0)[reached].mean())


def class_average_precision(cases: Sequence[ClassInImage], matches: Sequence[Matches], rule: str) -> float:
    scores = np.concatenate([each.scores[each.counted] for each in matches])
    correct = np.concatenate([each.correct[each.counted] for each in matches])
    return average_precision(scores, correct, sum(int((~case.difficult).sum()) for case in cases), rule)


def corloc(cases: Sequence[ClassInImage], matches: Sequence[Matches]) -> float:
    """Of the images that hold an object that is not difficult, the share whose best box is on an object."""
    tagged = [each for case, each in zip(cases, matches, strict=True) if not case.difficult.all()]
    return float(np.mean([(each.overlaps[:1] > IOU_THRESHOLD).any() for each in tagged]))
