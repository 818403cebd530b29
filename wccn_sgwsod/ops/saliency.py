"""Class saliency by guided back-propagation (Shimoda and Yanai, 2016), and SGWSOD's scores of regions on it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_GAIN = 3.0  # inside each tanh


class GuidedBackpropagation(TorchFunctionMode):
    """ReLUs that run within this context pass only positive gradients back. Unlike a hook, it is one thread's own.

    `taps` collects the input of each convolution that is at most `max_width` wide.
    """

    def __init__(self, max_width: int) -> None:
        super().__init__()
        self.max_width = max_width
        self.taps: list[Tensor] = []

    def tap(self, values: Tensor) -> Tensor:
        """A view, so that its gradient is read before the ReLU in front of it clips that."""
        self.taps.append(values.view_as(values) if values.requires_grad else values.detach().requires_grad_())
        return self.taps[-1]

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is F.conv2d and args[0].shape[-1] <= self.max_width:
            args = (self.tap(args[0]), *args[1:])
        result = func(*args, **(kwargs or {}))
        if func is F.relu and result.requires_grad:
            result.register_hook(lambda gradient: gradient.clamp(min=0))
        return result


def distinct_saliency(maps: Tensor, count: int) -> Tensor:
    """From K x H x W gradient magnitudes, for the first `count` classes: sum_c' max(0, tanh(3 D / max D)).

    D = M_c - M_c' removes what is salient for any class. A lone class has nothing to subtract.
    """
    differences = maps[:count, None] - maps if len(maps) > 1 else maps[:, None]
    peaks = differences.amax(dim=(2, 3), keepdim=True).clamp(min=1e-30)
    return (_GAIN * differences.clamp(min=0) / peaks).tanh().sum(dim=1)


def finish_saliency(total: Tensor) -> Tensor:
    """T x H x W sums over layers and scales, brought to a peak of 1 before and after a last tanh."""

    def to_peak(maps: Tensor) -> Tensor:
        return maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-30)

    return to_peak((_GAIN * to_peak(total)).tanh())


def region_saliency(members: Tensor, areas: Tensor, values: Tensor) -> Tensor:
    """SGWSOD's Eq. 1, R x T: the mean saliency of each region's pixels, or 0 if it has none.

    `members` is R x S and says which superpixels make up a region. `values` holds their S x T mean saliencies.
    """
    weights = members * areas
    return weights @ values / weights.sum(dim=1, keepdim=True).clamp(min=1)


def neighbourhood_saliency(members: Tensor, pairs: Tensor, areas: Tensor, values: Tensor) -> Tensor:
    """SGWSOD's Eq. 2: the same mean over the superpixels that touch a region. `pairs` lists the E x 2 that touch."""
    inside = members.T.contiguous()
    touches = torch.zeros_like(inside).index_add_(0, pairs.flatten(), inside[pairs.flip(1).flatten()])
    return region_saliency((touches & ~inside).T, areas, values)


def saliency_contrast(members: Tensor, pairs: Tensor, areas: Tensor, values: Tensor, sigma: float) -> Tensor:
    """SGWSOD's Eq. 3: exp(area / sigma^2) (RS - NS)."""
    contrast = region_saliency(members, areas, values) - neighbourhood_saliency(members, pairs, areas, values)
    return ((members * areas).sum(dim=1, keepdim=True) / sigma**2).exp() * contrast
