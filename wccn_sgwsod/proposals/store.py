"""Regions on disk, and Detectron2's proposal file."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from ..fileio import write_bytes
from .regions import Regions


def save_regions(regions: Regions, path: Path) -> None:
    arrays = vars(regions).copy()
    pixels = arrays.pop("labels").ravel()  # as runs, a fifth of the size
    starts = np.flatnonzero(np.diff(pixels, prepend=-1))
    arrays["run_labels"], arrays["run_lengths"] = pixels[starts], np.diff(starts, append=len(pixels)).astype(np.int32)
    arrays["size"] = np.array(regions.size)
    write_bytes(path, save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def load_regions(path: Path) -> Regions:
    arrays = load(path.read_bytes())
    labels = np.repeat(arrays.pop("run_labels"), arrays.pop("run_lengths")).reshape(arrays.pop("size"))
    return Regions(labels=labels, **arrays)


def rank_logits(count: int) -> np.ndarray:
    """Strictly falling scores: Detectron2 sorts proposals by them, and would reverse ties."""
    return -np.arange(count, dtype=np.float32)


def write_proposal_file(boxes_by_id: Mapping[str, np.ndarray], path: Path) -> None:
    """Write what Detectron2's `load_proposals_into_dataset` reads. Each image's R x 4 boxes come best first."""
    boxes = list(boxes_by_id.values())
    content = {
        "ids": list(boxes_by_id),
        "boxes": boxes,
        "objectness_logits": [rank_logits(len(each)) for each in boxes],
    }
    write_bytes(path, pickle.dumps(content))
