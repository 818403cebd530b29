"""ImageNet weights for the papers' networks: from the hub, from torchvision, or from a MatConvNet file."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torchvision.models import AlexNet_Weights

from ...errors import InputError
from ...fileio.matlab import read_mat
from ...fileio.reading import read_torch
from .pretrained import local_weights

TORCHVISION_MEAN, TORCHVISION_STD = 255 * torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])


class ClassicWeights(NamedTuple):
    layers: list[tuple[Tensor, Tensor]]  # the weight and bias of each convolution, then of fc6, fc7 and any more
    mean: Tensor  # of RGB from 0 to 255
    std: Tensor


def classic_weights(cfg: CfgNode) -> ClassicWeights:
    name, path = cfg.MODEL.BACKBONE.NAME, local_weights(cfg)
    try:
        if path and path.suffix == ".mat":
            return _from_matconvnet(path)
        if path:
            return _from_torch(load_file(path) if path.suffix == ".safetensors" else read_torch(path))
    except (LookupError, TypeError, ValueError, AttributeError, SafetensorError) as error:
        raise InputError(f"{path} does not hold {name}'s weights in a known layout: {error!r}") from error
    try:
        if name == "VGG16":
            return _from_torch(load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")))
        if name == "AlexNet":
            return _from_torch(AlexNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot download {name}: {error}\nSet MODEL.BACKBONE.WEIGHTS to a local file.") from error
    raise InputError(f"{name} exists only as a MatConvNet file: set MODEL.BACKBONE.WEIGHTS to that .mat file")


def _from_torch(state: Any) -> ClassicWeights:
    """torchvision's `features.N` and `classifier.N`, or timm's `features.N` and `pre_logits.fcN`."""
    names = [key.removesuffix(".weight") for key in state if key.endswith(".weight")]
    convolutions = sorted((name for name in names if name.startswith("features.")), key=lambda name: int(name[9:]))
    connected = sorted(name for name in names if name.startswith(("classifier.", "pre_logits.")))
    layers = [(state[f"{name}.weight"], state[f"{name}.bias"]) for name in convolutions + connected]
    return ClassicWeights(layers, TORCHVISION_MEAN, TORCHVISION_STD)


def _from_matconvnet(path: Path) -> ClassicWeights:
    """Kernels there are H x W x in x out, less any axis of length 1, and fully connected layers are convolutions."""
    net = read_mat(path)
    net = net.get("net", net)
    layers = []
    for layer in net["layers"]:
        if layer["type"] == "conv":
            kernel, bias = layer["weights"] if "weights" in layer else (layer["filters"], layer["biases"])
            weight = kernel.T if kernel.ndim == 2 else kernel.transpose(3, 2, 0, 1)
            layers.append((torch.from_numpy(weight), torch.from_numpy(bias)))
    mean = np.reshape(net.get("meta", net)["normalization"]["averageImage"], (-1, 3)).mean(axis=0, dtype=float)
    return ClassicWeights(layers, torch.from_numpy(mean).float(), torch.ones(3))
