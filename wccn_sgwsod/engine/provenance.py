"""What went into a run besides its config and data."""

import hashlib
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import detectron2
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager

from ..fileio.reading import file_digest
from ..hardware import uses_bf16
from ..modeling.backbone.pretrained import local_weights
from ..version import __version__

_PACKAGES = ("torch", "torchvision", "timm", "numpy", "numba", "scipy", "pillow")


def weights_fingerprint(cfg: CfgNode) -> str:
    """A hash of the files that a training starts from, wherever they lie. Empty if there are none."""
    paths = [Path(PathManager.get_local_path(cfg.MODEL.WEIGHTS)), Path(cfg.WSOD.REGIONS.EDGE_MODEL)]
    if not cfg.MODEL.WEIGHTS and cfg.MODEL.BACKBONE.PRETRAINED:
        paths.append(local_weights(cfg) or Path())
    digests = [file_digest(path) for path in paths if path.is_file()]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if digests else ""


def environment(cfg: CfgNode) -> dict[str, Any]:
    """All else that can change a result's last bits."""
    device = torch.device(cfg.MODEL.DEVICE)
    return {
        "wccn_sgwsod": __version__,
        "python": platform.python_version(),
        "detectron2": detectron2.__version__,
        "opencv": cv2.__version__,
        **{name: version(name) for name in _PACKAGES},
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": "bf16" if uses_bf16(cfg.WSOD.PRECISION, device) else "fp32",
        "threads": torch.get_num_threads(),
        "processes": comm.get_world_size(),
    }
