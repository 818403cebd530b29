"""Checkpoints that are written whole, cannot run code, and must fit their model."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.file_io import PathManager

from .errors import InputError, listing
from .fileio.reading import read_pickle, read_torch
from .fileio.writing import atomic_path, write_bytes
from .version import FORMAT_VERSION, check_format

FINAL_CHECKPOINT = "model_final.pth"
PERIODIC_CHECKPOINTS = "model_" + "[0-9]" * 7 + ".pth"
_PRETRAINED = re.compile(r"\bbackbone\.|\.fc[67]\.")


def read_checkpoint(name: str) -> dict[str, Any]:
    """A `.pth` file or one of Detectron2's `.pkl` files, with its weights under "model"."""
    path = Path(PathManager.get_local_path(name))
    if not path.is_file():
        raise InputError(f"there is no checkpoint {name}")
    content = read_pickle(path) if path.suffix == ".pkl" else read_torch(path)
    if not isinstance(content, dict):
        raise InputError(f"{name} is not a checkpoint")
    check_format(content.get("format_version", 0), name)
    if "model" not in content:  # a `.pkl` then has Caffe2's names, as in Detectron2's ImageNet backbones
        caffe2 = {"model": content.get("blobs", content), "__author__": "Caffe2", "matching_heuristics": True}
        content = caffe2 if path.suffix == ".pkl" else {"model": content}
    weights = content["model"]
    if not isinstance(weights, dict) or not all(
        isinstance(key, str) and isinstance(value, torch.Tensor | np.ndarray) for key, value in weights.items()
    ):
        raise InputError(f"{name} is not a checkpoint: it holds no set of named weights")
    return content


def _refuse(name: str, faults: dict[str, str]) -> None:
    if faults:
        lines = [f"{key} {fault}" for key, fault in faults.items()]
        raise InputError(f"{name} does not fit the config's model:{listing(lines, 5)}")


def _not_finite(model: torch.nn.Module) -> list[str]:
    return [name for name, weight in model.named_parameters() if not weight.detach().sum().isfinite()]


class StrictCheckpointer(DetectionCheckpointer):
    """Detectron2's checkpointer only warns when a file matches nothing, and the model then runs on random weights."""

    def __init__(self, model: torch.nn.Module, save_dir: str = "", **checkpointables: Any) -> None:
        super().__init__(model, save_dir, **checkpointables)
        self.class_names: list[str] = []  # saved with the weights, whose rows they name

    def load_weights(self, content: dict[str, Any], name: str) -> None:
        """Load what `read_checkpoint` returned. It must hold the model's weights and no others."""
        _refuse(name, self._faults(content))

    def start_from(self, content: dict[str, Any], name: str) -> None:
        """Load a file that starts a training. It need hold only the layers that would otherwise be pretrained.

        Fast R-CNN takes over a weak model's fully connected layers too (WCCN, section 3.3).
        """
        weights, wanted = dict(content["model"]), self.model.state_dict()
        for key, value in content["model"].items():
            if (own := key.replace("roi_heads.encoder.box_head.", "roi_heads.box_head.")) in wanted:
                weights[own] = value
        faults = self._faults(content | {"model": weights})
        _refuse(name, {key: fault for key, fault in faults.items() if key in wanted and _PRETRAINED.search(key)})

    def _faults(self, content: dict[str, Any]) -> dict[str, str]:
        result = self._load_model(content | {"model": dict(content["model"])})
        self._log_incompatible_keys(result)
        faults = dict.fromkeys(result.missing_keys, "is missing") | dict.fromkeys(result.unexpected_keys, "is extra")
        faults |= dict.fromkeys(_not_finite(self.model), "is not finite")
        return faults | {key: f"has the shape {found}, not {wanted}" for key, found, wanted in result.incorrect_shapes}

    def save(self, name: str, **extra: Any) -> None:
        if not self.save_to_disk:
            return
        if broken := _not_finite(self.model):
            raise InputError(f"training diverged: {broken[0]} is not finite. Lower the stage's BASE_LR")
        content = {"format_version": FORMAT_VERSION, "class_names": self.class_names, **extra}
        content |= {key: source.state_dict() for key, source in {"model": self.model, **self.checkpointables}.items()}
        with atomic_path(Path(self.save_dir, f"{name}.pth"), durable=True) as temporary, temporary.open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch hides a full disk behind a fault of its own
                raise error.__context__ or error from None
        self.tag_last_checkpoint(f"{name}.pth")

    def tag_last_checkpoint(self, last_filename_basename: str) -> None:
        write_bytes(Path(self.save_dir, "last_checkpoint"), last_filename_basename.encode(), durable=True)
