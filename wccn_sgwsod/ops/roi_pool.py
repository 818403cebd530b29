"""Fast R-CNN's ROIPool on a CPU, a whole row of channels at a time.

torchvision's goes channel by channel on one core, in float32 alone, and takes as long as all of VGG16's convolutions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from ..parallel import in_threads
from .pooling import as_tokens

_CHUNK = 16  # boxes, whose output stays in the core's cache while it is turned and cast


def _bin_edges(spans: Tensor, bins: int, cells: int) -> np.ndarray:
    """R x bins x 2: each bin's first cell, and the one past its last. Boxes are rounded and include their end."""
    start, end = (spans + 0.5).floor().T
    steps = (end - start + 1).clamp(min=1)[:, None] / bins * torch.arange(bins + 1)
    edges = torch.stack([steps[:, :-1].floor(), steps[:, 1:].ceil()], dim=2) + start[:, None, None]
    return edges.clamp(0, cells).long().numpy()


@njit(cache=True, nogil=True)
def _maxima(tokens: np.ndarray, width: int, rows: np.ndarray, columns: np.ndarray, places: np.ndarray) -> np.ndarray:
    """R x D x bins^2 maxima of HW x D tokens, with the cell of each in `places`; for an empty bin, 0 and -1."""
    bins, depth = rows.shape[1], tokens.shape[1]
    pooled = np.empty((len(rows), depth, bins * bins), np.float32)
    best, where = np.empty((bins * bins, depth), np.float32), np.empty((bins * bins, depth), np.int32)
    for box in range(len(rows)):
        if len(places):
            where = places[box]
        for index in range(bins * bins):
            (top, bottom), (left, right) = rows[box, index // bins], columns[box, index % bins]
            values, cells = best[index], where[index]
            values[:], cells[:] = -np.inf if top < bottom and left < right else 0, -1
            for y in range(top, bottom):
                for cell in range(y * width + left, y * width + right):
                    token, number = tokens[cell], np.int32(cell)
                    for channel in range(depth):
                        higher = token[channel] > values[channel]
                        cells[channel] = number if higher else cells[channel]
                        values[channel] = token[channel] if higher else values[channel]
        for channel in range(depth):
            for index in range(bins * bins):
                pooled[box, channel, index] = best[index, channel]
    return pooled


@njit(cache=True, nogil=True)
def _add_at(totals: np.ndarray, gradients: np.ndarray, places: np.ndarray) -> None:
    for box in range(len(places)):
        for index in range(places.shape[1]):
            for channel in range(places.shape[2]):
                cell = places[box, index, channel]
                if cell >= 0:
                    totals[np.uint32(cell), channel] += gradients[box, channel, index]


def _over_cores(work: Callable[[list[slice]], Any], count: int) -> list:
    """`work` gets a list of slices of the boxes, one list for each core."""
    chunks, cores = [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)], torch.get_num_threads()
    return list(in_threads(work, (chunks[core::cores] for core in range(cores)), cores, ahead=cores))


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, boxes: Tensor, bins: int, dtype: torch.dtype) -> Tensor:
        context.shape = depth, height, width = features.shape
        tokens = as_tokens(features.detach()).contiguous().numpy()
        rows, columns = _bin_edges(boxes[:, 1::2], bins, height), _bin_edges(boxes[:, ::2], bins, width)
        context.places = np.empty((len(boxes) * context.needs_input_grad[0], bins * bins, depth), np.int32)
        pooled = torch.empty(len(boxes), depth, bins * bins, dtype=dtype)

        def work(chunks: list[slice]) -> None:
            for part in chunks:
                pooled[part] = torch.from_numpy(_maxima(tokens, width, rows[part], columns[part], context.places[part]))

        _over_cores(work, len(boxes))
        return pooled

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple:
        depth, height, width = context.shape

        def work(chunks: list[slice]) -> np.ndarray:
            totals = np.zeros((height * width, depth), np.float32)
            for part in chunks:
                _add_at(totals, gradients[part].float().contiguous().numpy(), context.places[part])
            return totals

        totals = torch.from_numpy(np.sum(_over_cores(work, len(gradients)), axis=0))
        return totals.view(height, width, depth).permute(2, 0, 1), None, None, None


def max_pool_boxes(features: Tensor, boxes: Tensor, bins: int, dtype: torch.dtype) -> Tensor:
    """R x D x bins^2 of `dtype`, from a float32 D x H x W map and boxes in cells."""
    return _MaxPool.apply(features, boxes, bins, dtype)
