"""PASCAL VOC's average precision, and CorLoc, for one class.

Boxes are XYXY, and scores keep their full precision. It is all NumPy, which is quicker than torch on a few boxes.
"""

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
    others: np.ndarray  # the image's true boxes of all classes
    image_area: float


class Matches(NamedTuple):
    """An image's N detections, best first."""

    scores: np.ndarray
    correct: np.ndarray
    counted: np.ndarray  # false for a hit on a difficult object
    boxes: np.ndarray
    overlaps: np.ndarray  # with the nearest true box
    nearest: np.ndarray  # the true box that a detection goes to


def areas_of(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def shared_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return sides.clip(min=0).prod(axis=2)


def pairwise_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = shared_areas(boxes, others)
    return shared / (areas_of(boxes)[:, None] + areas_of(others) - shared).clip(min=1e-12)


def match(case: ClassInImage, rule: str) -> Matches:
    order = np.argsort(-case.scores, kind="stable")
    scores, boxes = case.scores[order], case.boxes[order]
    if not len(case.truth):
        nothing = np.zeros(len(order), bool)
        return Matches(scores, nothing, ~nothing, boxes, np.zeros(len(order)), np.zeros(len(order), int))
    ious = pairwise_iou(boxes, case.truth)
    nearest, hit = _ilsvrc_hits(ious, case.truth) if rule == "ilsvrc" else _voc_hits(ious)
    correct = np.zeros(len(order), bool)
    correct[np.flatnonzero(hit)[np.unique(nearest[hit], return_index=True)[1]]] = True
    return Matches(scores, correct, ~(hit & case.difficult[nearest]), boxes, ious.max(axis=1), nearest)


def _voc_hits(ious: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A detection goes to the true box that it overlaps most, even if an earlier one has taken that."""
    return ious.argmax(axis=1), ious.max(axis=1) > IOU_THRESHOLD


def _ilsvrc_hits(ious: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A detection goes to the best true box that is still free, and a small object allows five pixels all round."""
    grown = areas_of(truth + np.array([-5, -5, 5, 5]))
    ious = ious * (ious >= np.minimum(IOU_THRESHOLD, areas_of(truth) / grown))
    nearest, hit = np.zeros(len(ious), int), np.zeros(len(ious), bool)
    for row, overlaps in enumerate(ious):
        nearest[row], hit[row] = overlaps.argmax(), overlaps.any()
        if hit[row]:
            ious[:, nearest[row]] = 0
    return nearest, hit


def average_precision(scores: np.ndarray, correct: np.ndarray, positives: int, rule: str) -> float:
    """By the rule "11-point" (VOC 2007), or else by area (VOC 2010 and later). Equal scores keep their order."""
    correct = correct[np.argsort(-scores, kind="stable")]
    found = correct.cumsum()
    best_from_here = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    if rule != "11-point":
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
