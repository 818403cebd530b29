"""The refinement branch on its own."""

from collections.abc import Mapping

import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor

from ...errors import InputError
from .base import Bag, WeakROIHeads


@ROI_HEADS_REGISTRY.register()
class SeedROIHeads(WeakROIHeads):
    """Learns from seeds alone. Where they are good, a loss on the image's tags costs time and gains nothing."""

    has_weak_losses = False

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        super().__init__(cfg, input_shape)
        if self.refinement is None:
            raise InputError("SeedROIHeads needs WSOD.REFINEMENT.ENABLED; choose another MODEL.ROI_HEADS.NAME")

    def log_scores(self, embeddings: Tensor) -> Tensor:
        assert self.refinement is not None
        return F.logsigmoid(self.refinement.classifier(embeddings))

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        return {}
