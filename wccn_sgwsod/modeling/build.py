"""Building the model that a config names."""

import timm
import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY, build_model

from ..config import check_ranges, choose, editable
from ..errors import InputError
from .backbone.timm_backbone import TimmBackbone
from .meta_arch.base import FeatureRCNN
from .meta_arch.fast_rcnn import FastRCNN
from .meta_arch.weak_rcnn import WeakRCNN


def is_weak(cfg: CfgNode) -> bool:
    """Whether the config's model learns from tags, and not from boxes."""
    name = choose(cfg, "MODEL.META_ARCHITECTURE", dict(META_ARCH_REGISTRY))
    return issubclass(META_ARCH_REGISTRY.get(name), WeakRCNN)


def _with_timm_backbone(cfg: CfgNode) -> CfgNode:
    """A timm model's name in MODEL.BACKBONE.NAME is short for TimmBackbone with that MODEL.TIMM.NAME."""
    name = cfg.MODEL.BACKBONE.NAME
    if not timm.is_model(name):
        known = ", ".join(sorted(dict(BACKBONE_REGISTRY)))
        raise InputError(f"MODEL.BACKBONE.NAME must be a timm model or one of {known}, not {name!r}")
    cfg = editable(cfg)
    cfg.MODEL.BACKBONE.NAME, cfg.MODEL.TIMM.NAME = TimmBackbone.__name__, name
    return cfg


def build_detector(cfg: CfgNode) -> FeatureRCNN:
    """Detectron2's `build_model`, with readable errors, and with cached features for its Fast R-CNN."""
    check_ranges(cfg)
    choose(cfg, "MODEL.ROI_HEADS.NAME", dict(ROI_HEADS_REGISTRY))
    if cfg.MODEL.BACKBONE.NAME not in BACKBONE_REGISTRY:
        cfg = _with_timm_backbone(cfg)
    choose(cfg, "MODEL.PROPOSAL_GENERATOR.NAME", ["PrecomputedProposals"])
    choose(cfg, "WSOD.PRECISION", ["auto", "bf16", "fp32"])
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE}, but torch sees no GPU")
    if len(cfg.MODEL.ROI_HEADS.IN_FEATURES) != 1:
        raise InputError("MODEL.ROI_HEADS.IN_FEATURES must name one feature map; pyramids are not supported")
    if cfg.TEST.AUG.ENABLED:
        raise InputError("TEST.AUG does not work with proposals; set WSOD.TEST_LONG_SIDES and WSOD.TEST_FLIP")
    if not is_weak(cfg):
        choose(cfg, "MODEL.META_ARCHITECTURE", ["GeneralizedRCNN"])
        if (
            cfg.WSOD.TEST_LONG_SIDES
            or cfg.WSOD.TEST_FLIP
            or cfg.WSOD.TEST_VOTING
            or cfg.WSOD.ENSEMBLE
            or cfg.WSOD.HEAD.COUNT > 1
        ):
            raise InputError(
                "WSOD.TEST_LONG_SIDES, TEST_FLIP, TEST_VOTING, ENSEMBLE and HEAD.COUNT are for weak models only"
            )
        return FastRCNN(cfg).to(cfg.MODEL.DEVICE)
    return build_model(cfg)
