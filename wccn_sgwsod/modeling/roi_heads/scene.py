"""One training image as a head sees it, and the changes that are made to its feature map instead of its pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.boxes import Size, clip_boxes, mirror_boxes
from ...ops.pooling import as_tokens
from ..seeds import Seeds

_MIN_CLONE_QUALITY = 0.55
_MAX_CLONE_SHIFT, _MAX_CLONE_CROP = 0.15, 0.2  # shares of the seed's height and width


class Scene(NamedTuple):
    features: Tensor  # D x h x w
    stride: int
    proposals: Tensor  # R x 4; changes move them but keep their order
    seeds: Seeds | None
    groups: Tensor  # G x 4 boxes that are known to hold several objects

    @property
    def size(self) -> Size:
        return self.features.shape[1] * self.stride, self.features.shape[2] * self.stride


def chance(probability: float) -> bool:
    return bool(torch.rand(()) < probability)


def mirror_scene(scene: Scene) -> Scene:
    width, seeds = scene.size[1], scene.seeds
    return scene._replace(
        features=scene.features.flip(2),
        proposals=mirror_boxes(scene.proposals, width),
        seeds=seeds and seeds._replace(boxes=mirror_boxes(seeds.boxes, width)),
        groups=mirror_boxes(scene.groups, width),
    )


def clone_seed(scene: Scene) -> Scene:
    """Widen the map by one or two copies of a good seed's columns, set right beside it.

    Class maps cannot split touching objects, so real seeds teach that a group is an object. Here the group is known.
    """
    seeds, stride = scene.seeds, scene.stride
    if seeds is None or not (seeds.quality >= _MIN_CLONE_QUALITY).any():
        return scene
    chosen = int(torch.multinomial((seeds.quality >= _MIN_CLONE_QUALITY).float(), 1))
    x0, y0, x1, y1 = (seeds.boxes[chosen] / stride).tolist()
    _, height, width = scene.features.shape
    left = min(round(x0), width - 1)
    right = max(round(x1), left + 1)
    cut = right if chance(0.5) else left

    # The new map as indices into the old: for each of its columns, the source column and a vertical shift.
    columns, shifts, copies = list(range(cut)), [0] * cut, []
    for _ in range(1 + chance(0.5)):
        crop, lift = torch.rand(2).tolist()
        cropped = round(crop * _MAX_CLONE_CROP * (right - left))
        shift = round((2 * lift - 1) * _MAX_CLONE_SHIFT * (y1 - y0))
        source = range(left + cropped, right) if chance(0.5) else range(left, right - cropped)
        copies.append([len(columns), y0 + shift, len(columns) + len(source), y1 + shift])
        columns += reversed(source) if chance(0.5) else source
        shifts += [shift] * len(source)
    added = len(columns) - cut
    columns += range(cut, width)
    shifts += [0] * (width - cut)
    rows = (torch.arange(height)[:, None] - torch.tensor(shifts)).clamp(0, height - 1)
    cells = (rows * width + torch.tensor(columns)).flatten().to(scene.features.device)
    features = as_tokens(scene.features).index_select(0, cells).view(height, width + added, -1).permute(2, 0, 1)

    def moved(boxes: Tensor) -> Tensor:
        beyond_cut = (boxes[:, 0] + boxes[:, 2]) / 2 > cut * stride
        return boxes + beyond_cut[:, None] * boxes.new_tensor([added * stride, 0, added * stride, 0])

    new_boxes = clip_boxes(seeds.boxes.new_tensor(copies) * stride, (height * stride, (width + added) * stride))
    sources = [*range(len(seeds.boxes)), *[chosen] * len(copies)]
    seeds = Seeds(*(field[sources] for field in seeds))._replace(boxes=torch.cat([moved(seeds.boxes), new_boxes]))
    row = torch.cat([seeds.boxes[chosen][None], new_boxes])
    group = torch.cat([row[:, :2].amin(dim=0), row[:, 2:].amax(dim=0)])
    return Scene(features, stride, moved(scene.proposals), seeds, torch.cat([moved(scene.groups), group[None]]))
