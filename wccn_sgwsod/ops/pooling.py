"""Pooling a feature map over boxes, and over the whole image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def _bin_weights(start: Tensor, end: Tensor, bins: int, cells: int) -> Tensor:
    """R x bins x cells: the share of each bin that each cell covers. A bin is at least one cell wide."""
    step = ((end - start) / bins)[:, None, None]
    centre = start[:, None, None] + step * (torch.arange(bins, device=start.device)[:, None] + 0.5)
    width = step.clamp(min=1)
    edges = torch.arange(cells + 1, device=start.device)
    return ((edges - centre) / width).clamp(-0.5, 0.5).diff(dim=2)


def area_pool(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """The exact mean of a D x H x W map over a grid in each box, as R x D x bins x bins.

    Boxes are in cells, and what lies outside the map counts as zero. Unlike ROIAlign, this is two matrix
    products, so it is quick on a CPU in both directions, and the boxes stay in float32 under autocast.
    """
    depth, height, width = features.shape
    rows = _bin_weights(boxes[:, 1], boxes[:, 3], bins, height)
    columns = _bin_weights(boxes[:, 0], boxes[:, 2], bins, width)
    strips = rows.flatten(0, 1) @ features.permute(1, 0, 2).reshape(height, depth * width)
    pooled = strips.view(len(boxes), bins * depth, width) @ columns.transpose(1, 2)
    return pooled.view(len(boxes), bins, depth, bins).transpose(1, 2)


def box_means(features: Tensor, boxes: Tensor) -> Tensor:
    """R x D: `area_pool` with one bin, in the order of products that suits a deep map."""
    _, height, width = features.shape
    rows = _bin_weights(boxes[:, 1], boxes[:, 3], 1, height)
    columns = _bin_weights(boxes[:, 0], boxes[:, 2], 1, width)
    return (rows.transpose(1, 2) * columns).flatten(1) @ as_tokens(features)


def _neighbours(spans: Tensor, bins: int, cells: int) -> tuple[Tensor, Tensor]:
    """R x bins x 2: the cells on both sides of each bin's centre, and their weights. Far outside, those are zero."""
    centres = torch.lerp(spans[:, :1], spans[:, 1:], (torch.arange(bins) + 0.5) / bins)[..., None] - 0.5
    inside = centres.clamp(0, cells - 1)
    near = inside.floor() + torch.arange(2)
    return near.clamp(max=cells - 1).long(), (1 - (inside - near).abs()) * ((centres >= -1) & (centres <= cells))


def sample_pool(features: Tensor, boxes: Tensor, bins: int, dtype: torch.dtype) -> Tensor:
    """ROIAlign with one sample in each bin, as R x D x bins^2 of `dtype`. It reads a cell's channels together."""
    depth, height, width = features.shape
    rows, downward = _neighbours(boxes[:, 1::2], bins, height)
    columns, across = _neighbours(boxes[:, ::2], bins, width)
    cells = rows[:, :, None, :, None] * width + columns[:, None, :, None]
    weights = downward[:, :, None, :, None] * across[:, None, :, None]
    tokens = as_tokens(features).contiguous()
    samples = F.embedding_bag(cells.view(-1, 4), tokens, per_sample_weights=weights.view(-1, 4), mode="sum")
    return samples.view(len(boxes), bins * bins, depth).transpose(1, 2).to(dtype, memory_format=torch.contiguous_format)


def as_tokens(features: Tensor) -> Tensor:
    """A D x H x W map as HW x D."""
    return features.permute(1, 2, 0).flatten(0, 1)


# From N x C logits of cells to C logits of the image.
GLOBAL_POOLINGS = {
    "average": lambda logits: logits.mean(dim=0),
    "max": lambda logits: logits.amax(dim=0),
    "log_mean_exp": lambda logits: logits.logsumexp(dim=0) - math.log(len(logits)),
}
