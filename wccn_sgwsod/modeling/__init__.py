"""Backbones, weak heads and meta-architectures. Importing them fills Detectron2's registries."""

from .backbone.classic import ClassicBackbone, ClassicFCHead
from .backbone.timm_backbone import TimmBackbone
from .build import build_detector
from .meta_arch.wccn import WCCN
from .meta_arch.weak_rcnn import WeakRCNN
from .roi_heads.base import WeakROIHeads
from .roi_heads.mil import MILROIHeads
from .roi_heads.saliency import SaliencyROIHeads
from .roi_heads.seed_only import SeedROIHeads
from .roi_heads.wsddn import WSDDNROIHeads

__all__ = [
    "WCCN",
    "ClassicBackbone",
    "ClassicFCHead",
    "MILROIHeads",
    "SaliencyROIHeads",
    "SeedROIHeads",
    "TimmBackbone",
    "WSDDNROIHeads",
    "WeakRCNN",
    "WeakROIHeads",
    "build_detector",
]
