"""Detectron2's Fast R-CNN on features that may come from the cache."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ...hardware import autocast
from ...ops.boxes import mirror_boxes
from ...ops.postprocess import lower_nested
from ..roi_heads.pooler import QuickPooler
from .base import FeatureRCNN, Inputs, draw_of


def _in_float32(_layers: nn.Module, _inputs: Any, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(each.float() for each in outputs)


def _padded(maps: list[Tensor]) -> Tensor:
    """B x D x h x w, with each cell's channels together. In float32, since ROIAlign gives its boxes the same type."""
    height, width = (max(each.shape[axis] for each in maps) for axis in (1, 2))
    batch = maps[0].new_zeros(len(maps), height, width, len(maps[0]), dtype=torch.float32).permute(0, 3, 1, 2)
    for index, each in enumerate(maps):
        batch[index, :, : each.shape[1], : each.shape[2]] = each
    return batch


class FastRCNN(FeatureRCNN):
    """Stands in for GeneralizedRCNN so that cached features can skip the backbone. Checkpoints fit both."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.mirror_features: bool = cfg.WSOD.HEAD.MIRROR_FEATURES
        self.precision: str = cfg.WSOD.PRECISION
        if hasattr(self.roi_heads, "box_pooler"):
            self.roi_heads.box_pooler = QuickPooler(cfg, self.extractor.stride)
        for module in self.roi_heads.modules():
            if isinstance(module, FastRCNNOutputLayers):
                module.register_forward_hook(_in_float32)

    def _run_heads(self, batched_inputs: list[Inputs], targets: Any) -> Any:
        features = _padded([self.features_of(inputs) for inputs in batched_inputs])
        proposals = [inputs["proposals"].to(self.device) for inputs in batched_inputs]
        for each in proposals:  # the stock head adds its labels to the proposals, and they have no such field
            each.get_fields().pop("box_scores", None)
        with autocast(self.precision, self.device):
            return self.roi_heads(None, {self.extractor.feature: features}, proposals, targets)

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
        sizes = [(inputs["height"], inputs["width"]) for inputs in batched_inputs]
        found = [detector_postprocess(result, *size) for result, size in zip(results, sizes, strict=True)]
        return [{"instances": lower_nested(each, self.rules)} for each in found]
