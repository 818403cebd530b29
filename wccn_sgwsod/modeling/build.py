"""Building the model that a config names."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY, build_model

from ..config import choose
from ..errors import InputError
from .meta_arch.base import FeatureRCNN
from .meta_arch.fast_rcnn import FastRCNN
from .meta_arch.weak_rcnn import WeakRCNN


def is_weak(cfg: CfgNode) -> bool:
    """Whether the config's model learns from tags, and not from boxes."""
    name = choose(cfg, "MODEL.META_ARCHITECTURE", dict(META_ARCH_REGISTRY))
    return issubclass(META_ARCH_REGISTRY.get(name), WeakRCNN)


def build_detector(cfg: CfgNode) -> FeatureRCNN:
    """Detectron2's `build_model`, with readable errors, and with cached features for its Fast R-CNN."""
    choose(cfg, "MODEL.ROI_HEADS.NAME", dict(ROI_HEADS_REGISTRY))
    choose(cfg, "MODEL.BACKBONE.NAME", dict(BACKBONE_REGISTRY))
    choose(cfg, "MODEL.PROPOSAL_GENERATOR.NAME", ["PrecomputedProposals"])
    choose(cfg, "WSOD.PRECISION", ["auto", "bf16", "fp32"])
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE}, but torch sees no GPU")
    if len(cfg.MODEL.ROI_HEADS.IN_FEATURES) != 1:
        raise InputError("MODEL.ROI_HEADS.IN_FEATURES must name one feature map; pyramids are not supported")
    if not is_weak(cfg):
        choose(cfg, "MODEL.META_ARCHITECTURE", ["GeneralizedRCNN"])
        return FastRCNN(cfg).to(cfg.MODEL.DEVICE)
    return build_model(cfg)
