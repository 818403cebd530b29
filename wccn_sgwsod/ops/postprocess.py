"""From scored boxes to detections and to pseudo labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_iou, nms

from .boxes import Size, share_inside, weighted_mean_box

_VOTING_IOU = 0.6
# Pseudo labels: which boxes compete, and which further winners are believed.
_LABEL_NMS = 0.45
_MIN_SHARE_OF_BEST, _MIN_SCORE = 0.5, 0.4
_MAX_IOU, _MAX_SHARE_INSIDE = 0.3, 0.7


class ScoredBoxes(NamedTuple):
    boxes: Tensor  # R x 4
    scores: Tensor  # R x C, from 0 to 1, with no background column


def make_instances(size: Size, boxes: Tensor, scores: Tensor, classes: Tensor) -> Instances:
    return Instances(size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)


class DetectionRules(NamedTuple):
    score_threshold: float
    nms_iou: float
    limit: int
    voting: bool = False
    nested_penalty: float = 0.0


def _vote(boxes: Tensor, rows: Tensor, scores: Tensor) -> Tensor:
    """Each of K `rows` as the mean of the R boxes that agree with it, weighted by the squares of K x R scores."""
    weights = scores.clamp(min=1e-12).square() * (box_iou(boxes[rows], boxes) > _VOTING_IOU)
    return torch.minimum(weighted_mean_box(boxes, weights), boxes.amax(dim=0))  # a rounded mean may pass the edge


def _nesting(boxes: Tensor, others: Tensor) -> Tensor:
    """R x R': the share of the smaller box of each pair that lies inside the larger."""
    return torch.maximum(share_inside(boxes, others), share_inside(others, boxes).T)


def lower_nested(found: Instances, rules: DetectionRules) -> Instances:
    """Lower the score of each box that lies in or around a better one of its class, and apply the threshold.

    Such a box is mostly a part or a group, and its IoU with the object is too low for suppression. The boxes
    come and go best first.
    """
    if rules.nested_penalty and len(found):
        boxes, classes = found.pred_boxes.tensor, found.pred_classes
        nesting = (_nesting(boxes, boxes) * (classes[:, None] == classes)).tril(-1).amax(dim=1)
        found.scores = found.scores * (1 - rules.nested_penalty * nesting.square())
        found = found[found.scores.argsort(descending=True, stable=True)]
    return found[found.scores >= rules.score_threshold]


def detect(scored: ScoredBoxes, size: Size, rules: DetectionRules) -> Instances:
    """Suppress overlaps within each class, and return the boxes above the threshold, best first.

    Up to half of the places are held for each class's best box, which CorLoc needs however low it scores.
    """
    boxes, scores = scored
    survivors = [nms(boxes, column, rules.nms_iou) for column in scores.T]
    rows = torch.cat(survivors)
    classes = torch.cat([torch.full_like(kept, index) for index, kept in enumerate(survivors)])
    order = scores[rows, classes].argsort(descending=True, stable=True)
    leads = (classes.diff(prepend=classes.new_tensor([-1])) != 0)[order]
    held = leads & (leads.cumsum(0) <= rules.limit // 2)
    order = order[held | ((~held).cumsum(0) <= rules.limit - held.sum())]
    rows, classes = rows[order], classes[order]
    corners = _vote(boxes, rows, scores.T[classes]) if rules.voting else boxes[rows]
    return lower_nested(make_instances(size, corners, scores[rows, classes], classes), rules)


def select_pseudo_labels(scored: ScoredBoxes, size: Size, tags: Sequence[int], selection: str) -> Instances:
    """Boxes for each tagged class by one of LABEL_SELECTIONS: at least its best, however low the score."""
    select = LABEL_SELECTIONS[selection]
    labels = [(box, score, tag) for tag in tags for box, score in select(scored.boxes, scored.scores[:, tag])]
    return make_instances(
        size,
        torch.stack([box for box, _, _ in labels]) if labels else torch.zeros(0, 4),
        torch.tensor([score for _, score, _ in labels]),
        torch.tensor([tag for _, _, tag in labels], dtype=torch.long),
    )


def _best_box(boxes: Tensor, scores: Tensor) -> Iterator[tuple[Tensor, float]]:
    yield boxes[scores.argmax()], float(scores.max())


def _voted_boxes(boxes: Tensor, scores: Tensor) -> Iterator[tuple[Tensor, float]]:
    """The best box and any other that is strong and stands apart, each averaged with those that agree with it."""
    best, kept = float(scores.max()), boxes[:0]
    for row in nms(boxes, scores, _LABEL_NMS):
        if len(kept) and scores[row] <= max(_MIN_SHARE_OF_BEST * best, _MIN_SCORE):
            break
        box = _vote(boxes, row[None], scores[None])
        if not ((_nesting(box, kept) > _MAX_SHARE_INSIDE) | (box_iou(box, kept) > _MAX_IOU)).any():
            kept = torch.cat([kept, box])
            yield box[0], float(scores[row])


LABEL_SELECTIONS = {"best": _best_box, "voting": _voted_boxes}
