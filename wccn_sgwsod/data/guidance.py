"""What finished stages say about an image, kept in its record as one string of bytes.

As tensors, a large data set's seeds would take several times the memory.
"""

from typing import Any

from safetensors.torch import load, save
from torch import Tensor

from ..modeling.seeds import Seeds
from .images import Record


def pack_guidance(tensors: dict[str, Tensor]) -> bytes:
    """The fields of `Seeds`, and any other tensors, by name."""
    return save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()})


def with_guidance(record: Record, tensors: dict[str, Tensor]) -> Record:
    return record | {"guidance": pack_guidance(tensors)}


def guidance_of(record: Record) -> dict[str, Any]:
    """The tensors again, with those of the seeds gathered under `seeds`."""
    found: dict[str, Any] = load(record["guidance"]) if "guidance" in record else {}
    if "boxes" in found:
        found["seeds"] = Seeds(*map(found.pop, Seeds._fields))
    return found
