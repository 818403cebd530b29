"""From one image's pixels to its feature map, by the same arithmetic for the cache and for live use."""

import hashlib
import math
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from torch import Tensor

from ...errors import InputError
from ...hardware import autocast, send, uses_bf16
from ...ops.cpu_kernels import QuickCpuKernels
from ...ops.tiles import map_by_tiles
from .timm_backbone import TimmBackbone

_GPU_BATCH = 8
_KERNEL_VERSION = 1  # part of the cache key: raise it with any change to the features' last bits


class FeatureExtractor:
    """Runs a model's backbone on images of one size at a time, so that no feature depends on a batch's padding."""

    def __init__(self, cfg: CfgNode, backbone: Backbone, frozen: bool) -> None:
        self.backbone = backbone
        self.feature: str = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        if self.feature not in backbone.output_shape():
            raise InputError(f"MODEL.ROI_HEADS.IN_FEATURES must name one of {', '.join(backbone.output_shape())}")
        self.stride: int = backbone.output_shape()[self.feature].stride
        self.channels: int = backbone.output_shape()[self.feature].channels
        self.frozen = frozen
        self.description: str = cfg.MODEL.TIMM.NAME if isinstance(backbone, TimmBackbone) else cfg.MODEL.BACKBONE.NAME
        self.tile_side: int = cfg.WSOD.TILE_SIDE
        self.precision: str = cfg.WSOD.PRECISION
        self.normalization = torch.tensor([cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD]).view(2, -1, 1, 1)
        self._kernels = QuickCpuKernels()

    @property
    def device(self) -> torch.device:
        return next(self.backbone.parameters()).device

    @property
    def batch_size(self) -> int:
        """How many images a pass should take. A CPU core is full with one, whose layers then stay in its cache."""
        return 1 if self.device.type == "cpu" else _GPU_BATCH

    def __call__(self, images: Tensor) -> Tensor:
        """3 x H x W pixels, from 0 to 255, give a D x h x w map, and a batch of them a batch of maps.

        A frozen backbone's are rounded to bfloat16.
        """
        if images.dim() == 3:
            return self(images[None])[0]
        images = send(images, self.device)
        if 0 < self.tile_side < max(images.shape[2:]):
            features = map_by_tiles(self._run, images, self.stride, self.tile_side // self.stride)
        else:
            features = self._run(images)
        return features.detach().bfloat16() if self.frozen else features

    def _run(self, images: Tensor) -> Tensor:
        (height, width), multiple = images.shape[2:], self.backbone.size_divisibility or 1
        mean, std = send(self.normalization, images.device)
        padded = F.pad((images - mean) / std, (0, -width % multiple, 0, -height % multiple))
        with autocast(self.precision, images.device), self._kernels if images.is_cpu else nullcontext():
            features = self.backbone(padded)[self.feature]
        return features[..., : math.ceil(height / self.stride), : math.ceil(width / self.stride)]

    def fingerprint(self) -> str:
        """A hash of all that decides the output: layers, weights, normalisation, precision and the kind of device."""
        arithmetic = uses_bf16(self.precision, self.device), self.device.type, _KERNEL_VERSION
        settings = (self.backbone, self.feature, self.normalization.tolist(), arithmetic)
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.float().cpu().contiguous().numpy())
        return digest.hexdigest()
