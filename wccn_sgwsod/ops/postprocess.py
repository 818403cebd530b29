"""From a weak head's boxes and score matrix to detections and to pseudo labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_iou, nms

from .boxes import Size, share_inside, weighted_mean_box

# Pseudo labels: which boxes compete, which vote on a winner's corners, and which further winners are believed.
_LABEL_NMS = 0.45
_VOTING_IOU = 0.6
_MIN_SHARE_OF_BEST, _MIN_SCORE = 0.5, 0.4
_MAX_IOU, _MAX_SHARE_INSIDE = 0.3, 0.7


class ScoredBoxes(NamedTuple):
    boxes: Tensor  # R x 4
    scores: Tensor  # R x C, from 0 to 1, with no background column


def make_instances(size: Size, boxes: Tensor, scores: Tensor, classes: Tensor) -> Instances:
    return Instances(size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)


def detect(scored: ScoredBoxes, size: Size, score_threshold: float, nms_iou: float, limit: int) -> Instances:
    """Suppress overlaps within each class, and return at most `limit` boxes above the threshold, best first.

    Up to half of the places are held for each class's best box, which CorLoc needs however low it scores.
    """
    boxes, scores = scored
    survivors = [nms(boxes, column, nms_iou) for column in scores.T]
    rows = torch.cat(survivors)
    classes = torch.cat([torch.full_like(kept, index) for index, kept in enumerate(survivors)])
    order = scores[rows, classes].argsort(descending=True, stable=True)
    leads = (classes.diff(prepend=classes.new_tensor([-1])) != 0)[order]
    held = leads & (leads.cumsum(0) <= limit // 2)
    order = order[held | ((~held).cumsum(0) <= limit - held.sum())]
    instances = make_instances(size, boxes[rows[order]], scores[rows[order], classes[order]], classes[order])
    return instances[instances.scores >= score_threshold]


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
    best = float(scores.max())
    weights = (scores / best).square() if best > 0 else torch.ones_like(scores)
    kept = boxes[:0]
    for row in nms(boxes, scores, _LABEL_NMS):
        if len(kept) and scores[row] <= max(_MIN_SHARE_OF_BEST * best, _MIN_SCORE):
            break
        box = weighted_mean_box(boxes, weights * (box_iou(boxes[row][None], boxes)[0] > _VOTING_IOU))[None]
        nested = torch.maximum(share_inside(box, kept), share_inside(kept, box).T) > _MAX_SHARE_INSIDE
        if not (nested | (box_iou(box, kept) > _MAX_IOU)).any():
            kept = torch.cat([kept, box])
            yield box[0], float(scores[row])


LABEL_SELECTIONS = {"best": _best_box, "voting": _voted_boxes}
