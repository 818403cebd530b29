"""A large image's feature map from overlapping tiles, at a cost that grows with its area and no faster."""

import math
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

_OVERLAP = 6  # cells


def _spans(cells: int, tile: int) -> list[slice]:
    """The fewest equal spans of at most `tile` cells that cover an axis."""
    overlap = min(_OVERLAP, tile // 2)
    count = max(1, math.ceil((cells - overlap) / (tile - overlap)))
    length = math.ceil((cells + (count - 1) * overlap) / count)
    starts = (round(index * (cells - length) / max(1, count - 1)) for index in range(count))
    return [slice(start, start + length) for start in starts]


def _fade(length: int, device: torch.device) -> Tensor:
    steps = torch.arange(length, device=device) + 0.5
    return torch.minimum(steps, length - steps)


def map_by_tiles(network: Callable[[Tensor], Tensor], image: Tensor, stride: int, tile: int) -> Tensor:
    """D x h x w for 3 x H x W pixels. Tiles fade into each other, since a seam would pass for an object's edge."""
    height, width = (math.ceil(side / stride) for side in image.shape[1:])
    total = weights = None
    for rows, columns in product(_spans(height, tile), _spans(width, tile)):
        part = network(
            image[:, rows.start * stride : rows.stop * stride, columns.start * stride : columns.stop * stride]
        )
        if total is None or weights is None:
            total, weights = (torch.zeros(depth, height, width, device=part.device) for depth in (len(part), 1))
        weight = _fade(part.shape[1], part.device)[:, None] * _fade(part.shape[2], part.device)
        total[:, rows, columns] += weight * part
        weights[:, rows, columns] += weight
    assert total is not None and weights is not None
    return total / weights
