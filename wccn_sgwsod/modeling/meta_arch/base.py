"""What the weak models and Fast R-CNN share: features that come from the cache or from the backbone."""

from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_backbone, build_roi_heads
from torch import Tensor, nn

from ...hardware import send
from ...ops.postprocess import DetectionRules
from ..backbone.extractor import FeatureExtractor

# One image as the mapper gives it. See `data.mapper.WeakMapper` for the keys.
Inputs = dict[str, Any]

JOINT = "training"  # the one stage of a model that trains all at once


def draw_of(inputs: Inputs) -> np.random.Generator:
    """The image's own random numbers. If a caller's loader gives none, they follow from torch's seed."""
    return inputs.get("draw") or np.random.default_rng(int(torch.randint(2**31, ())))


class FeatureRCNN(GeneralizedRCNN):
    """Detectron2's GeneralizedRCNN, with the same weights, for inputs that may bring their features along."""

    def __init__(self, cfg: CfgNode) -> None:
        extractor = FeatureExtractor(cfg, build_backbone(cfg), frozen=cfg.WSOD.FROZEN_BACKBONE)
        super().__init__(
            backbone=extractor.backbone,
            proposal_generator=None,
            roi_heads=build_roi_heads(cfg, extractor.backbone.output_shape()),
            pixel_mean=cfg.MODEL.PIXEL_MEAN,
            pixel_std=cfg.MODEL.PIXEL_STD,
            input_format=cfg.INPUT.FORMAT,
        )
        self.extractor = extractor
        heads, wsod = cfg.MODEL.ROI_HEADS, cfg.WSOD
        limits = heads.SCORE_THRESH_TEST, heads.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
        self.rules = DetectionRules(*limits, voting=wsod.TEST_VOTING, nested_penalty=wsod.NESTED_PENALTY)
        self.stage = JOINT
        self._paused: list[nn.Parameter] = []  # trainable, but not in this stage
        if self.extractor.frozen:
            self.backbone.requires_grad_(False).eval()

    @property
    def stages(self) -> dict[str, list[nn.Module]]:
        """The stages of training in their order, each with the modules that it trains."""
        return {JOINT: [self]}

    def enter_stage(self, stage: str) -> None:
        self.stage = stage
        own = {parameter for module in self.stages[stage] for parameter in module.parameters()}
        trainable = [*self._paused, *(parameter for parameter in self.parameters() if parameter.requires_grad)]
        for parameter in trainable:
            parameter.requires_grad_(parameter in own)
        self._paused = [parameter for parameter in trainable if parameter not in own]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.extractor.frozen)
        return self

    def features_of(self, inputs: Inputs) -> Tensor:
        """The image's D x h x w feature map."""
        return send(inputs["features"], self.device) if "features" in inputs else self.extractor(inputs["image"])
