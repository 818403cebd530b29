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


def map_by_tiles(network: Callable[[Tensor], Tensor], images: Tensor, stride: int, tile: int) -> Tensor:
    """B x D x h x w for B x 3 x H x W pixels. Tiles fade into each other, since a seam would pass for an edge."""
    height, width = (math.ceil(side / stride) for side in images.shape[2:])
    total, weights = None, torch.zeros(height, width, device=images.device)
    for rows, columns in product(_spans(height, tile), _spans(width, tile)):
        part = network(
            images[..., rows.start * stride : rows.stop * stride, columns.start * stride : columns.stop * stride]
        )
        if total is None:
            total = weights.new_zeros(*part.shape[:2], height, width)
        weight = _fade(part.shape[2], part.device)[:, None] * _fade(part.shape[3], part.device)
        total[..., rows, columns] += weight * part
        weights[rows, columns] += weight
    assert total is not None
    return total / weights
