"""Detectron2's Fast R-CNN on features that may come from the cache."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances

from ...ops.boxes import mirror_boxes
from .base import FeatureRCNN, Inputs, draw_of


class FastRCNN(FeatureRCNN):
    """Stands in for GeneralizedRCNN so that cached features can skip the backbone. Checkpoints fit both."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.mirror_features: bool = cfg.WSOD.HEAD.MIRROR_FEATURES

    def _run_heads(self, batched_inputs: list[Inputs], targets: Any) -> Any:
        # In float32: ROIAlign would round the boxes to the features' type.
        features = ImageList.from_tensors([self.features_of(inputs).float() for inputs in batched_inputs])
        proposals = [inputs["proposals"].to(self.device) for inputs in batched_inputs]
        for each in proposals:  # the stock head adds its labels to the proposals, and they have no such field
            each.get_fields().pop("box_scores", None)
        return self.roi_heads(None, {self.extractor.feature: features.tensor}, proposals, targets)

    def _mirrored(self, inputs: Inputs) -> Inputs:
        def turned(instances: Instances, field: str) -> Instances:
            boxes = Boxes(mirror_boxes(instances.get(field).tensor, instances.image_size[1]))
            return Instances(instances.image_size, **instances.get_fields() | {field: boxes})

        return inputs | {
            "features": self.features_of(inputs).flip(2),
            "proposals": turned(inputs["proposals"], "proposal_boxes"),
            "instances": turned(inputs["instances"], "gt_boxes"),
        }

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        if not self.training:
            return self.inference(batched_inputs)
        if self.mirror_features:
            batched_inputs = [self._mirrored(each) if draw_of(each).random() < 0.5 else each for each in batched_inputs]
        return self._run_heads(batched_inputs, [inputs["instances"].to(self.device) for inputs in batched_inputs])[1]

    def inference(self, batched_inputs: list[Inputs]) -> list[dict[str, Any]]:
        results, _ = self._run_heads(batched_inputs, None)
        return [
            {"instances": detector_postprocess(result, inputs["height"], inputs["width"])}
            for result, inputs in zip(results, batched_inputs, strict=True)
        ]
