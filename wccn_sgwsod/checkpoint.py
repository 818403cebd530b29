"""Checkpoints that are written whole, cannot run code, and must fit their model."""

import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.file_io import PathManager

from .config import FORMAT_VERSION
from .errors import InputError, listing
from .fileio import atomic_path, read_pickle, write_bytes

FINAL_CHECKPOINT = "model_final.pth"


def read_checkpoint(name: str) -> dict[str, Any]:
    """A `.pth` file or one of Detectron2's `.pkl` files, with its weights under "model"."""
    path = Path(PathManager.get_local_path(name))
    if not path.is_file():
        raise InputError(f"there is no checkpoint {name}")
    try:
        content = read_pickle(path) if path.suffix == ".pkl" else torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{name} is damaged, or holds more than tensors and plain values") from error
    if not isinstance(content, dict):
        raise InputError(f"{name} is not a checkpoint")
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{name} was written by a newer version of wccn_sgwsod; upgrade to read it")
    if "model" in content:
        return content
    if path.suffix == ".pkl":  # Caffe2's names, as in Detectron2's ImageNet backbones
        return {"model": content.get("blobs", content), "__author__": "Caffe2", "matching_heuristics": True}
    return {"model": content}


class StrictCheckpointer(DetectionCheckpointer):
    """Detectron2's checkpointer only warns when a file matches nothing, and the model then runs on random weights."""

    def __init__(self, model: torch.nn.Module, save_dir: str = "", **checkpointables: Any) -> None:
        super().__init__(model, save_dir, **checkpointables)
        self.class_names: list[str] = []  # saved with the weights, whose rows they name

    def load_weights(self, content: dict[str, Any], name: str, only_backbone_required: bool = False) -> None:
        """Load what `read_checkpoint` returned. A file that starts a training may lack the heads."""
        result = self._load_model(content | {"model": dict(content["model"])})
        required = "backbone." if only_backbone_required else ""
        faults = [f"{key} has the shape {found}, not {wanted}" for key, found, wanted in result.incorrect_shapes]
        faults = [fault for fault in faults if fault.startswith(required)]
        faults += [f"missing: {key}" for key in result.missing_keys if key.startswith(required)]
        if not only_backbone_required:
            faults += [f"not in the model: {key}" for key in result.unexpected_keys]
        if faults:
            raise InputError(f"{name} does not fit the config's model:{listing(faults, 5)}")
        self._log_incompatible_keys(result)

    def save(self, name: str, **extra: Any) -> None:
        if not self.save_to_disk:
            return
        content = {"format_version": FORMAT_VERSION, "class_names": self.class_names, **extra}
        content |= {key: source.state_dict() for key, source in {"model": self.model, **self.checkpointables}.items()}
        with atomic_path(Path(self.save_dir, f"{name}.pth")) as temporary, temporary.open("wb") as file:
            torch.save(content, file)
        self.tag_last_checkpoint(f"{name}.pth")

    def tag_last_checkpoint(self, last_filename_basename: str) -> None:
        write_bytes(Path(self.save_dir, "last_checkpoint"), last_filename_basename.encode())
