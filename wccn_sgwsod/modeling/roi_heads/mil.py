"""WCCN's last stage: multiple instance learning over a bag of proposals."""

from collections.abc import Mapping

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from numpy.random import Generator
from torch import Tensor

from ...ops.weak_losses import mil_log_scores, mil_loss
from ..seeds import Seeds
from .base import Bag, WeakROIHeads


@ROI_HEADS_REGISTRY.register()
class MILROIHeads(WeakROIHeads):
    """Each class is judged by its best box (Diba et al., 2017, Eq. 1)."""

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        self.classifier = self.score_layer()

    def bag_rows(self, num_proposals: int, seeds: Seeds, draw: Generator) -> Tensor:
        """The proposals that overlap the class maps most. A negative image has no maps to go by."""
        return seeds.bags.unique() if len(seeds.bags) else super().bag_rows(num_proposals, seeds, draw)

    def log_scores(self, embeddings: Tensor) -> Tensor:
        return mil_log_scores(self.classifier(embeddings))

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        return {"loss_mil": mil_loss(bag.log_scores, bag.tags)}
