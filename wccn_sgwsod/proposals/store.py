"""Regions on disk, and Detectron2's proposal file."""

import pickle
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..fileio.writing import write_bytes
from ..version import FORMAT_KEY, FORMAT_VERSION
from .regions import ListedRegions, Regions, TreeRegions


def pack_regions(regions: Regions) -> dict[str, Tensor]:
    arrays = vars(regions).copy()
    pixels = arrays.pop("labels").ravel()  # as runs, a fifth of the size
    starts = np.flatnonzero(np.diff(pixels, prepend=-1))
    arrays["run_labels"], arrays["run_lengths"] = pixels[starts], np.diff(starts, append=len(pixels)).astype(np.int32)
    arrays["size"] = np.array(regions.size)
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}


def unpack_regions(tensors: dict[str, Tensor]) -> Regions:
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    labels = np.repeat(arrays.pop("run_labels"), arrays.pop("run_lengths")).reshape(arrays.pop("size"))
    return (TreeRegions if "trees" in arrays else ListedRegions)(labels=labels, **arrays)


def rank_logits(count: int) -> np.ndarray:
    """Strictly falling scores: Detectron2 sorts proposals by them, and would reverse ties."""
    return -np.arange(count, dtype=np.float32)


def write_proposal_file(ids: Sequence[str | int], names: list[str], boxes: list[np.ndarray], path: Path) -> None:
    """Write what Detectron2's `load_proposals_into_dataset` reads. Each image's R x 4 boxes come best first.

    Detectron2 ignores `names`. With them, our own reader cannot take the id 2 for the image 2.jpg.
    """
    logits = [rank_logits(len(each)) for each in boxes]
    content = {"ids": list(ids), "names": names, "boxes": boxes, "objectness_logits": logits}
    write_bytes(path, pickle.dumps(content | {FORMAT_KEY: FORMAT_VERSION}), durable=True)
