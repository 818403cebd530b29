"""How well the scores of whole images find their classes: classification AP, and ILSVRC's top-1 errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.boxes import ImageBoxes
from ..data.names import fold
from .metrics import IOU_THRESHOLD, average_precision, pairwise_iou

Pair = tuple[ImageBoxes, ImageBoxes]  # an image's detections and its truth


class Top1Errors(NamedTuple):
    classification: float  # in percent
    localisation: float


def image_scores(pairs: Sequence[Pair], class_names: list[str]) -> np.ndarray:
    """Images x the detector's classes. Where a model gave no scores for an image, its best boxes' stand in."""
    scores = np.zeros((len(pairs), len(class_names)), np.float32)
    column = {name: index for index, name in enumerate(class_names)}
    for row, (found, _) in zip(scores, pairs, strict=True):
        if found.class_scores:
            row[:] = found.class_scores
        else:
            np.maximum.at(row, [column[box.label] for box in found.boxes], [box.score for box in found.boxes])
    return scores


def classification_average_precision(scores: np.ndarray, present: set[int], unsure: set[int], rule: str) -> float:
    """For one class. `present` holds the images that show it, and `unsure` those with only difficult objects."""
    rows = np.arange(len(scores))
    # An image with no score at all was not retrieved; ranking such ties would reward their order.
    counted = ~np.isin(rows, list(unsure)) & (scores > 0)
    return average_precision(scores[counted], np.isin(rows, list(present))[counted], len(present), rule)


def top1_errors(pairs: Sequence[Pair], scores: np.ndarray, class_names: list[str]) -> Top1Errors | None:
    """The shares of images whose best class is wrong, and whose best class or its best box is wrong.

    They are defined only where each image shows exactly one class.
    """
    if not class_names or any(len({box.label for box in truth.boxes}) != 1 for _, truth in pairs):
        return None
    named = located = 0
    for (found, truth), best in zip(pairs, scores.argmax(axis=1), strict=True):
        if fold(class_names[best]) == fold(truth.boxes[0].label):
            named += 1
            if own := [box for box in found.boxes if box.label == class_names[best]]:
                corners = max(own, key=lambda box: box.score).corners
                overlaps = pairwise_iou(np.array([corners]), np.array([box.corners for box in truth.boxes]))
                located += bool((overlaps > IOU_THRESHOLD).any())
    return Top1Errors(100 * (1 - named / len(pairs)), 100 * (1 - located / len(pairs)))
