"""The papers' networks: their convolutions as backbones, and their fc6 and fc7 for the heads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, ROI_BOX_HEAD_REGISTRY
from torch import Tensor, nn

from ...errors import InputError
from .classic_weights import TORCHVISION_MEAN, TORCHVISION_STD, classic_weights
from .pretrained import PretrainedBackbone, wants_pretrained_weights

_STRIDE = 16


class _Convolution(NamedTuple):
    width: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1


class _Network(NamedTuple):
    blocks: Sequence[Sequence[_Convolution]]  # a maximum pooling of stride 2 lies between each two
    pooling: int = 3
    normalizes: bool = False  # by local response, before each pooling
    fc7_share: float = 1.0  # of fc6's width

    @property
    def depth(self) -> int:
        return sum(map(len, self.blocks))


_C = _Convolution
_NETWORKS = {
    "VGG16": _Network([[_C(64)] * 2, [_C(128)] * 2, [_C(256)] * 3, [_C(512)] * 3, [_C(512)] * 3], pooling=2),
    "AlexNet": _Network([[_C(64, 11, 4, 2)], [_C(192, 5, 1, 2)], [_C(384), _C(256), _C(256)]]),
    "VGG-CNN-F": _Network([[_C(64, 11, 4, 0)], [_C(256, 5, 1, 2)], [_C(256)] * 3], normalizes=True),
    "VGG-CNN-M-1024": _Network([[_C(96, 7, 2, 0)], [_C(256, 5, 2)], [_C(512)] * 3], normalizes=True, fc7_share=0.25),
}


def _assign(cfg: CfgNode, layers: Sequence[nn.Conv2d | nn.Linear], weights: Sequence[tuple[Tensor, Tensor]]) -> None:
    wanted, found = [tuple(layer.weight.shape) for layer in layers], [tuple(weight.shape) for weight, _ in weights]
    if wanted != found:
        raise InputError(
            f"the pretrained weights have the shapes {found}, but {cfg.MODEL.BACKBONE.NAME} with this "
            f"MODEL.ROI_BOX_HEAD.FC_DIM needs {wanted}"
        )
    for layer, (weight, bias) in zip(layers, weights, strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias})


class ClassicBackbone(PretrainedBackbone):
    """The layers up to conv5's ReLU. The first MODEL.BACKBONE.FREEZE_AT blocks are not trained."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        network = _NETWORKS[cfg.MODEL.BACKBONE.NAME]
        weights = classic_weights(cfg) if wants_pretrained_weights(cfg) else None
        mean, std = weights[1:] if weights else (TORCHVISION_MEAN, TORCHVISION_STD)
        super().__init__(cfg, ShapeSpec(channels=network.blocks[-1][-1].width, stride=_STRIDE), mean, std)

        self.features = nn.Sequential()
        channels, step, centre = 3, 1, 0.0  # `centre` is the pixel on which the first cell is centred
        for index, block in enumerate(network.blocks):
            if index:
                if network.normalizes:
                    self.features.append(nn.LocalResponseNorm(5, alpha=5e-4, beta=0.75, k=2))
                self.features.append(nn.MaxPool2d(network.pooling, 2, ceil_mode=True))
                centre, step = centre + step * (network.pooling - 1) / 2, 2 * step
            for width, kernel, stride, padding in block:
                layer = nn.Conv2d(channels, width, kernel, stride, padding)
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                self.features.append(layer.requires_grad_(index >= cfg.MODEL.BACKBONE.FREEZE_AT))
                self.features.append(nn.ReLU(inplace=True))
                channels, centre, step = width, centre + step * ((kernel - 1) / 2 - padding), step * stride
        # Layers that pad too little shift the map against the image. A margin puts each cell over its own pixels.
        self.margin = math.ceil(centre - (_STRIDE - 1) / 2)
        if weights:
            convolutions = [layer for layer in self.features if isinstance(layer, nn.Conv2d)]
            _assign(cfg, convolutions, weights.layers[: network.depth])

    def feature_map(self, images: Tensor) -> Tensor:
        height, width = (side // _STRIDE for side in images.shape[2:])
        padded = F.pad(images, (self.margin, 2 * self.margin) * 2)
        return self.features(padded.contiguous(memory_format=torch.channels_last))[:, :, :height, :width]


for _name in _NETWORKS:  # the registry takes a class's own name, and these are no identifiers
    BACKBONE_REGISTRY.register(type(_name, (ClassicBackbone,), {}))


def _resample(fc6: Tensor, channels: int, bins: int) -> Tensor:
    """fc6's weight for a grid of other bins, with the same response to a map that is constant."""
    side = math.isqrt(fc6[0].numel() // channels)
    if side != bins:
        grid = fc6.reshape(len(fc6), channels, side, side)
        fc6 = F.interpolate(grid, (bins, bins), mode="area") * (side / bins) ** 2
    return fc6.flatten(1)


@ROI_BOX_HEAD_REGISTRY.register()
class ClassicFCHead(nn.Module):
    """fc6 and fc7 with dropout. On the papers' backbones they start from ImageNet's weights, on others at random."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        network, width = _NETWORKS.get(cfg.MODEL.BACKBONE.NAME), cfg.MODEL.ROI_BOX_HEAD.FC_DIM
        self.channels, self.bins = input_shape.channels, input_shape.height
        self.fc6 = nn.Linear(self.channels * self.bins**2, width)
        self.fc7 = nn.Linear(width, round(width * network.fc7_share) if network else width)
        self.output_shape = ShapeSpec(channels=self.fc7.out_features)
        if network and wants_pretrained_weights(cfg):
            layers = classic_weights(cfg).layers[network.depth :][:2]
            if len(layers) < 2:
                raise InputError(f"{cfg.MODEL.BACKBONE.WEIGHTS} lacks the weights of fc6 and fc7")
            (fc6, bias6), (fc7, bias7) = layers
            fitted = [(_resample(fc6, self.channels, self.bins), bias6), (fc7.flatten(1), bias7)]
            _assign(cfg, [self.fc6, self.fc7], fitted)

    def _activate(self, values: Tensor) -> Tensor:
        if not self.training:
            return F.relu(values)
        # Dropout of one half. Eight coins come from each random number, as a CPU draws those one by one.
        numbers = values.new_empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        return F.relu(values) * (
            2 * (numbers.view(torch.int8)[: values.numel()] < 0).view(values.shape).to(values.dtype)
        )

    def forward(self, pooled: Tensor) -> Tensor:
        return self._activate(self.fc7(self._activate(self.fc6(pooled.flatten(1)))))

    def slide(self, features: Tensor) -> Tensor:
        """The same layers as convolutions, after the pooling that boxes replace: D x h x w gives h/2 x w/2 x D'."""
        pooled = F.max_pool2d(features[None], 2, ceil_mode=True)
        windows = F.unfold(F.pad(pooled, ((self.bins - 1) // 2, self.bins // 2) * 2), self.bins)[0].T
        return self(windows).unflatten(0, pooled.shape[2:])
