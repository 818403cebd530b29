"""Class maps of one image: N cells by T tagged classes, with values from 0 to 1."""

import torch
import torch.nn.functional as F
from torch import Tensor

IGNORE = -1
_BORDER_QUANTILE = 0.3


def centred_tokens(tokens: Tensor) -> Tensor:
    """N x D tokens at unit length, less their mean: what sets each cell apart within its own image."""
    unit = F.normalize(tokens.float(), dim=1)
    return unit - unit.mean(dim=0)


def peak_normalize(maps: Tensor) -> Tensor:
    return maps / maps.amax(dim=0).clamp(min=1e-12)


def activation_maps(logits: Tensor) -> Tensor:
    """relu(logit) / max. A tagged class is present even if no cell says so, so a weak peak is first raised to 1."""
    return peak_normalize(F.relu(logits + F.relu(1 - logits.amax(dim=0))))


def maps_above_border(logits: Tensor, level: float) -> Tensor:
    """From h x w x T logits: how far each cell lies above `level` on the way from the image's border to the peak.

    Sky is evidence for an aeroplane, so its logits are positive too, but it reaches the border. A low quantile
    stands for the border, since an object may cover much of it.
    """
    cells = logits.flatten(0, 1)
    border = border_cells(logits).T.sort().values
    floor = border[:, int(_BORDER_QUANTILE * border.shape[1])].lerp(cells.amax(dim=0), level)
    return peak_normalize(F.relu(cells - floor))


def spread_maps(maps: Tensor, tokens: Tensor, sharpness: float) -> Tensor:
    """Give each cell the mean of the cells that look like it, which carries a map from a part to the whole."""
    unit = F.normalize(centred_tokens(tokens), dim=1)
    return peak_normalize(((sharpness * unit @ unit.T).softmax(dim=1) @ maps).float())


def segmentation_targets(maps: Tensor, tags: Tensor, thresholds: tuple[float, float], background: int) -> Tensor:
    """N labels: the strongest tagged class above the upper threshold, background below the lower, else IGNORE."""
    if not len(tags):
        return tags.new_full((len(maps),), background)
    strength, strongest = maps.max(dim=1)
    return torch.where(
        strength > thresholds[1], tags[strongest], torch.where(strength < thresholds[0], background, IGNORE)
    )


def border_cells(cells: Tensor) -> Tensor:
    """The outermost ring of an h x w x D grid, as N x D."""
    return torch.cat([cells[0], cells[-1], cells[1:-1, 0], cells[1:-1, -1]])
