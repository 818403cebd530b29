"""Geometry of R x 4 boxes. Sizes are (height, width)."""

import torch
from torch import Tensor
from torchvision.ops import box_area

Size = tuple[int, int]


def rescale_boxes(boxes: Tensor, source: Size, target: Size) -> Tensor:
    """Carry boxes from an image of one size to the same image at another, and keep them inside it."""
    extent = boxes.new_tensor([target[1], target[0]] * 2)
    return torch.minimum(boxes * (extent / boxes.new_tensor([source[1], source[0]] * 2)), extent).clamp(min=0)


def mirror_boxes(boxes: Tensor, width: float) -> Tensor:
    x0, y0, x1, y1 = boxes.unbind(1)
    return torch.stack([width - x1, y0, width - x0, y1], dim=1)


def clip_boxes(boxes: Tensor, size: Size) -> Tensor:
    """Keep boxes inside an image and at least a pixel wide, so that no later step divides by zero."""
    extent = boxes.new_tensor([size[1], size[0]])
    low = torch.minimum(boxes[:, :2], extent - 1).clamp(min=0)
    return torch.cat([low, boxes[:, 2:].clamp(low + 1, extent)], dim=1)


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """R x R': how much of each box's area lies inside each of the others."""
    sides = torch.minimum(boxes[:, None, 2:], others[:, 2:]) - torch.maximum(boxes[:, None, :2], others[:, :2])
    return sides.clamp(min=0).prod(dim=2) / box_area(boxes)[:, None]


def weighted_mean_box(boxes: Tensor, weights: Tensor) -> Tensor:
    """One box for R weights, or K boxes for K x R."""
    return weights @ boxes / weights.sum(dim=-1, keepdim=True)


def fit_long_side(size: Size, long_side: int, multiple: int = 1) -> Size:
    """The size with this long side and nearly the same shape, with both sides rounded to a multiple."""
    height, width = (max(1, round(side * (long_side / max(size)) / multiple)) * multiple for side in size)
    return height, width
