"""What our backbones share: one output, and a conversion to the pixels that their weights were trained on."""

from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor

from ...errors import InputError


def wants_pretrained_weights(cfg: CfgNode) -> bool:
    """A checkpoint in MODEL.WEIGHTS holds the pretrained layers too, so nothing is fetched beside it."""
    return cfg.MODEL.BACKBONE.PRETRAINED and not cfg.MODEL.WEIGHTS


def local_weights(cfg: CfgNode) -> Path | None:
    """The file that MODEL.BACKBONE.WEIGHTS names, itself or as a folder that was downloaded from the hub."""
    if not cfg.MODEL.BACKBONE.WEIGHTS:
        return None
    path = Path(cfg.MODEL.BACKBONE.WEIGHTS).expanduser()
    if not path.is_file() and not (path := path / "model.safetensors").is_file():
        raise InputError(f"MODEL.BACKBONE.WEIGHTS must name a file of weights, or a folder with one like {path}")
    return path


class PretrainedBackbone(Backbone):
    """Its output has the name that MODEL.ROI_HEADS.IN_FEATURES asks for, and it takes pixels as the config
    normalises them. So changing MODEL.BACKBONE.NAME is enough."""

    input_scale: Tensor
    input_shift: Tensor

    def __init__(self, cfg: CfgNode, shape: ShapeSpec, mean: Tensor, std: Tensor) -> None:
        """`mean` and `std` are those that the weights were trained with, for RGB from 0 to 255."""
        super().__init__()
        self.feature: str = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        self._out_features = [self.feature]
        self._out_feature_strides = {self.feature: shape.stride}
        self._out_feature_channels = {self.feature: shape.channels}
        self.rgb_order = [0, 1, 2] if cfg.INPUT.FORMAT == "RGB" else [2, 1, 0]
        given_mean, given_std = torch.tensor([cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD])[:, self.rgb_order]
        self.register_buffer("input_scale", (given_std / std).view(3, 1, 1))
        self.register_buffer("input_shift", ((given_mean - mean) / std).view(3, 1, 1))

    @property
    def size_divisibility(self) -> int:
        return self._out_feature_strides[self.feature]

    def feature_map(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        rgb = images.flip(1) if self.rgb_order[0] else images
        return {self.feature: self.feature_map(rgb * self.input_scale + self.input_shift)}
