"""What the weak models and Fast R-CNN share: features that come from the cache or from the backbone."""

from typing import Any, Self

from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from torch import Tensor

from ..backbone.extractor import FeatureExtractor

# One image as the mapper gives it. See `data.mapper.WeakMapper` for the keys.
Inputs = dict[str, Any]


class FeatureRCNN(GeneralizedRCNN):
    """Detectron2's GeneralizedRCNN, with the same weights, for inputs that may bring their features along."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(**GeneralizedRCNN.from_config(cfg))
        self.extractor = FeatureExtractor(cfg, self.backbone)
        if self.extractor.frozen:
            self.backbone.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.extractor.frozen)
        return self

    def features_of(self, inputs: Inputs) -> Tensor:
        """The image's D x h x w feature map."""
        return inputs["features"].to(self.device) if "features" in inputs else self.extractor(inputs["image"])
