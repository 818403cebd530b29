"""Scoring one image's proposals on several views of it: scales, mirror images, and the models of an ensemble."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor

from ...ops.boxes import Size, mirror_boxes, rescale_boxes
from ...ops.postprocess import ScoredBoxes


class View(NamedTuple):
    look: Callable[[Tensor, Tensor, Tensor], ScoredBoxes]  # a weak head's method of that name
    features: Tensor  # D x h x w
    size: Size  # of the pixels that gave the features
    mirrored: bool = False
    weight: float = 1.0  # an image's weights sum to 1


def box_scores_of(proposals: Instances) -> Tensor:
    """How much like an object the proposal method found each box; zero if it does not say."""
    return proposals.box_scores if proposals.has("box_scores") else proposals.proposal_boxes.tensor[:, 0] * 0


def _look(view: View, boxes: Tensor, box_scores: Tensor, size: Size) -> ScoredBoxes:
    def turned(boxes: Tensor) -> Tensor:
        return mirror_boxes(boxes, view.size[1]) if view.mirrored else boxes

    moved, scores = view.look(view.features, turned(rescale_boxes(boxes, size, view.size)), box_scores)
    return ScoredBoxes(view.weight * rescale_boxes(turned(moved), view.size, size), view.weight * scores)


def _average(views: Sequence[View], boxes: Tensor, box_scores: Tensor, size: Size) -> ScoredBoxes:
    looks = [_look(view, boxes, box_scores, size) for view in views]
    return ScoredBoxes(*(torch.stack(field).sum(dim=0) for field in zip(*looks, strict=True)))


def predict(views: Sequence[View], proposals: Instances, second_look: int) -> ScoredBoxes:
    """The mean boxes and scores over the views. With a second look, only that many of the best are kept."""
    size, box_scores = proposals.image_size, box_scores_of(proposals)
    first = _average(views, proposals.proposal_boxes.tensor, box_scores, size)
    if not second_look:
        return first
    # The moved boxes are new boxes, so they deserve new scores; the mirror makes that a second opinion too.
    best = first.scores.amax(dim=1).argsort(descending=True, stable=True)[:second_look]
    mirrors = [view._replace(features=view.features.flip(2), mirrored=not view.mirrored) for view in views]
    second = _average(mirrors, first.boxes[best], box_scores[best], size)
    return ScoredBoxes(second.boxes, first.scores[best].sqrt() * second.scores.sqrt())
