"""Pooling a feature map over boxes, and over the whole image."""

import math

import torch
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


def as_tokens(features: Tensor) -> Tensor:
    """A D x H x W map as HW x D."""
    return features.permute(1, 2, 0).flatten(0, 1)


# From N x C logits of cells to C logits of the image.
GLOBAL_POOLINGS = {
    "average": lambda logits: logits.mean(dim=0),
    "max": lambda logits: logits.amax(dim=0),
    "log_mean_exp": lambda logits: logits.logsumexp(dim=0) - math.log(len(logits)),
}
