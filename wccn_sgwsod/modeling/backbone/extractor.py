"""From one image's pixels to its feature map, by the same arithmetic for the cache and for live use."""

import hashlib
import math

import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from detectron2.structures import ImageList
from torch import Tensor

from ...errors import InputError
from ...hardware import autocast, uses_bf16
from ...ops.attention import QuickCpuAttention
from ...ops.tiles import map_by_tiles


class FeatureExtractor:
    """Runs a model's backbone on one image at a time, so that no feature depends on a batch's padding."""

    def __init__(self, cfg: CfgNode, backbone: Backbone, frozen: bool) -> None:
        self.backbone = backbone
        self.feature: str = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        if self.feature not in backbone.output_shape():
            raise InputError(f"MODEL.ROI_HEADS.IN_FEATURES must name one of {', '.join(backbone.output_shape())}")
        self.stride: int = backbone.output_shape()[self.feature].stride
        self.channels: int = backbone.output_shape()[self.feature].channels
        self.frozen = frozen
        self.tile_side: int = cfg.WSOD.TILE_SIDE
        self.precision: str = cfg.WSOD.PRECISION
        self.normalization = torch.tensor([cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD]).view(2, -1, 1, 1)

    @property
    def device(self) -> torch.device:
        return next(self.backbone.parameters()).device

    def __call__(self, image: Tensor) -> Tensor:
        """3 x H x W pixels, from 0 to 255, give a D x h x w map. A frozen backbone's is rounded to bfloat16."""
        if 0 < self.tile_side < max(image.shape[1:]):
            features = map_by_tiles(self._run, image, self.stride, self.tile_side // self.stride)
        else:
            features = self._run(image)
        return features.detach().bfloat16() if self.frozen else features

    def _run(self, image: Tensor) -> Tensor:
        mean, std = self.normalization.to(self.device)
        batch = ImageList.from_tensors([(image.to(self.device) - mean) / std], self.backbone.size_divisibility)
        with autocast(self.precision, self.device), QuickCpuAttention():
            features = self.backbone(batch.tensor)[self.feature][0]
        height, width = (math.ceil(side / self.stride) for side in image.shape[1:])
        return features[:, :height, :width]  # a backbone may have asked for padding

    def fingerprint(self) -> str:
        """A hash of all that decides the output: layers, weights, normalisation and precision."""
        settings = (self.backbone, self.feature, self.normalization.tolist(), uses_bf16(self.precision, self.device))
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.float().cpu().contiguous().numpy())
        return digest.hexdigest()
