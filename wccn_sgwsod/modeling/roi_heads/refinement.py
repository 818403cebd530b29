"""The refinement branch: per-class scores of how well a box fits a seed, and a regression toward that seed."""

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from numpy.random import Generator
from torch import Tensor, nn
from torchvision.ops import box_iou

from ...hardware import send
from ...ops.boxes import Size, clip_boxes
from ...ops.postprocess import ScoredBoxes
from ..seeds import Seeds
from .scene import Scene

_INITIAL_LOGIT = -4.5
_JITTERED_COPIES = 4
# The odds of drawing a proposal that is far from, near to or on a seed, and of drawing a jittered box.
_NEAR_IOU, _POSITIVE_IOU = 0.1, 0.4
_PROPOSAL_ODDS, _JITTERED_ODDS = (0.12, 0.6, 2.0), 3.0
# A box clear of a tagged class's seeds may hold an object that they missed, so it counts less as a negative.
_CLEAR_IOU, _CLEAR_WEIGHT = 0.02, 0.3
_SMOOTH_L1_BETA = 0.1


def _best_overlap(overlaps: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest IoU and its column. With no seeds, both are zero."""
    return F.pad(overlaps, (0, 1)).max(dim=1)


class RefinementBranch(nn.Module):
    def __init__(self, cfg: CfgNode, embedding_size: int) -> None:
        super().__init__()
        settings = cfg.WSOD.REFINEMENT
        self.samples: int = settings.SAMPLES
        self.ramp: tuple[float, float] = settings.IOU_RAMP
        self.regression_weight: float = settings.REGRESSION_WEIGHT
        self.num_proposals: int = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
        self.transform = Box2BoxTransform(weights=cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS)
        self.classifier = nn.Linear(embedding_size, cfg.MODEL.ROI_HEADS.NUM_CLASSES)
        self.regressor = nn.Linear(embedding_size, 4)
        nn.init.constant_(self.classifier.bias, _INITIAL_LOGIT)
        nn.init.normal_(self.regressor.weight, std=0.001)
        nn.init.zeros_(self.regressor.bias)

    def sample_boxes(self, scene: Scene, seeds: Seeds, draw: Generator) -> Tensor:
        """Boxes to train on: mostly near the seeds, from the proposals that the branch will see at test."""
        proposals = scene.proposals[: self.num_proposals]
        centres = torch.cat([seeds.boxes, scene.groups]).repeat(_JITTERED_COPIES, 1)
        noise = torch.from_numpy(draw.standard_normal(tuple(centres.shape), np.float32))
        jittered = clip_boxes(self.transform.apply_deltas(noise, centres), scene.size)
        overlap = _best_overlap(box_iou(proposals, seeds.boxes))[0].numpy()
        odds = np.take(_PROPOSAL_ODDS, np.digitize(overlap, (_NEAR_IOU, _POSITIVE_IOU)))
        odds = np.append(odds, [_JITTERED_ODDS] * len(jittered))
        chosen = np.argsort(draw.exponential(1 / odds))[: self.samples]  # the winners of a race: no box twice
        return torch.cat([proposals, jittered])[torch.from_numpy(chosen)]

    def _targets(self, boxes: Tensor, seeds: Seeds) -> tuple[Tensor, Tensor, Tensor]:
        """For R boxes: the best IoU with a seed of each class, or -1 if it has none; the nearest seed; its IoU."""
        overlaps = box_iou(boxes, seeds.boxes)
        by_class = torch.full((len(boxes), self.classifier.out_features), -1.0)
        by_class.scatter_reduce_(1, seeds.classes.expand_as(overlaps), overlaps, "amax")
        overlap, nearest = _best_overlap(overlaps)
        return by_class, F.pad(seeds.boxes, (0, 0, 0, 1))[nearest], overlap

    def losses(self, embeddings: Tensor, boxes: list[Tensor], seeds: list[Seeds]) -> dict[str, Tensor]:
        """A batch's losses, summed over its classes and boxes and divided by the nominal number of boxes.

        `embeddings` has a row for each box of each image. The targets are made on the CPU, so a GPU never waits.
        """
        by_class, nearest, overlap = map(torch.cat, zip(*map(self._targets, boxes, seeds), strict=True))
        targets = ((by_class - self.ramp[0]) / (self.ramp[1] - self.ramp[0])).clamp(0, 1)
        weights = torch.where((by_class >= 0) & (by_class < _CLEAR_IOU), _CLEAR_WEIGHT, 1.0)
        positive = torch.nonzero(overlap > _POSITIVE_IOU)[:, 0]
        deltas = self.transform.get_deltas(torch.cat(boxes)[positive], nearest[positive])
        targets, weights, positive, deltas = (
            send(each, embeddings.device) for each in (targets, weights, positive, deltas)
        )

        logits, moves = self.classifier(embeddings), self.regressor(embeddings).index_select(0, positive)
        classification = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
        regression = F.smooth_l1_loss(moves, deltas, beta=_SMOOTH_L1_BETA, reduction="sum")
        count = self.samples * len(boxes)
        return {
            "loss_refine_cls": classification / count,
            "loss_refine_box": self.regression_weight * regression / count,
        }

    def forward(self, embeddings: Tensor, boxes: Tensor, size: Size) -> ScoredBoxes:
        """The moved boxes and their scores, on the CPU."""
        outputs = torch.cat([self.regressor(embeddings), self.classifier(embeddings).sigmoid()], dim=1).cpu()
        return ScoredBoxes(clip_boxes(self.transform.apply_deltas(outputs[:, :4], boxes), size), outputs[:, 4:])
