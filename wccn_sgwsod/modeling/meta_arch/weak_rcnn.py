"""A backbone, proposals and a weak head."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...errors import InputError
from ...ops.boxes import rescale_boxes
from ...ops.postprocess import ScoredBoxes, detect
from ..roi_heads.base import WeakROIHeads, WeakTarget
from .base import FeatureRCNN, Inputs


@META_ARCH_REGISTRY.register()
class WeakRCNN(FeatureRCNN):
    """Learns from each input's `tags`. With no class maps to guide it, the head takes its own best boxes as seeds."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        if not isinstance(self.roi_heads, WeakROIHeads):
            raise InputError(
                f"{type(self).__name__} needs a weak head, and {cfg.MODEL.ROI_HEADS.NAME} learns from boxes"
            )
        self.score_threshold: float = cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
        self.nms_iou: float = cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST
        self.max_detections: int = cfg.TEST.DETECTIONS_PER_IMAGE

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        """The losses in training; otherwise what `inference` returns."""
        if not self.training:
            return self.inference(batched_inputs)
        features = [self.features_of(inputs) for inputs in batched_inputs]
        return self.losses(batched_inputs, features, [inputs["tags"].to(self.device) for inputs in batched_inputs])

    def losses(self, batched_inputs: list[Inputs], features: list[Tensor], tags: list[Tensor]) -> dict[str, Tensor]:
        return self.run_head(batched_inputs, features, [WeakTarget(present, None) for present in tags])[1]

    def run_head(self, batched_inputs: list[Inputs], features: list[Tensor], targets: list[WeakTarget] | None) -> Any:
        proposals = [inputs["proposals"].to(self.device) for inputs in batched_inputs]
        return self.roi_heads(None, {self.extractor.feature: features}, proposals, targets)

    def inference(self, batched_inputs: list[Inputs]) -> list[dict[str, Any]]:
        """For each image, in its original pixels: `instances`, and the `scored_boxes` from before any threshold."""
        results, _ = self.run_head(batched_inputs, [self.features_of(inputs) for inputs in batched_inputs], None)
        outputs = []
        for (boxes, scores), inputs in zip(results, batched_inputs, strict=True):
            size = inputs["height"], inputs["width"]
            scored = ScoredBoxes(rescale_boxes(boxes, inputs["proposals"].image_size, size).cpu(), scores.cpu())
            instances = detect(scored, size, self.score_threshold, self.nms_iou, self.max_detections)
            outputs.append({"instances": instances, "scored_boxes": scored})
        return outputs
