"""The refinement branch: per-class scores of how well a box fits a seed, and a regression toward that seed."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor, nn
from torchvision.ops import box_iou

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

    def sample_boxes(self, scene: Scene, seeds: Seeds) -> Tensor:
        """Boxes to train on: mostly near the seeds, from the proposals that the branch will see at test."""
        proposals = scene.proposals[: self.num_proposals]
        centres = torch.cat([seeds.boxes, scene.groups]).repeat(_JITTERED_COPIES, 1)
        jittered = clip_boxes(self.transform.apply_deltas(torch.randn_like(centres), centres), scene.size)
        overlap, _ = _best_overlap(box_iou(proposals, seeds.boxes))
        odds = overlap.new_tensor(_PROPOSAL_ODDS)[(overlap > _NEAR_IOU).long() + (overlap > _POSITIVE_IOU)]
        odds = F.pad(odds, (0, len(jittered)), value=_JITTERED_ODDS)
        return torch.cat([proposals, jittered])[torch.multinomial(odds, min(self.samples, len(odds)))]

    def losses(self, embeddings: Tensor, boxes: Tensor, seeds: Seeds) -> dict[str, Tensor]:
        """One image's losses, summed over its classes and boxes and divided by the nominal number of boxes."""
        logits = self.classifier(embeddings)
        overlaps = box_iou(boxes, seeds.boxes)
        # R x C: the best IoU with a seed of each class, or -1 for a class that is not tagged.
        by_class = torch.full_like(logits, -1).scatter_reduce(1, seeds.classes.expand_as(overlaps), overlaps, "amax")
        targets = ((by_class - self.ramp[0]) / (self.ramp[1] - self.ramp[0])).clamp(0, 1)
        weights = torch.where((by_class >= 0) & (by_class < _CLEAR_IOU), _CLEAR_WEIGHT, 1.0)
        classification = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")

        overlap, nearest = _best_overlap(overlaps)
        positive = overlap > _POSITIVE_IOU
        deltas = self.transform.get_deltas(boxes[positive], seeds.boxes[nearest[positive]])
        regression = F.smooth_l1_loss(
            self.regressor(embeddings[positive]), deltas, beta=_SMOOTH_L1_BETA, reduction="sum"
        )
        return {
            "loss_refine_cls": classification / self.samples,
            "loss_refine_box": self.regression_weight * regression / self.samples,
        }

    def forward(self, embeddings: Tensor, boxes: Tensor, size: Size) -> ScoredBoxes:
        moved = self.transform.apply_deltas(self.regressor(embeddings), boxes)
        return ScoredBoxes(clip_boxes(moved, size), self.classifier(embeddings).sigmoid())
