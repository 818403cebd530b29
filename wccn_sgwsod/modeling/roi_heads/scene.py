"""One training image as a head sees it, and the changes that are made to its feature map instead of its pixels."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.boxes import Size, clip_boxes, mirror_boxes
from ...ops.pooling import as_tokens
from ..seeds import Seeds

_MIN_CLONE_QUALITY = 0.55
_MAX_CLONE_SHIFT, _MAX_CLONE_CROP = 0.15, 0.2  # shares of the seed's height and width
# A pasted copy: its size, and its distance from the seed along and across their row, where 1 would just touch.
_PASTE_SCALES, _PASTE_ALONG, _PASTE_ACROSS = (0.7, 1.1), (0.55, 0.95), (-0.3, 0.3)
_STACK_PROBABILITY = 0.25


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
        seeds=seeds and seeds._replace(boxes=mirror_boxes(seeds.boxes, width), masks=seeds.masks.flip(2)),
        groups=mirror_boxes(scene.groups, width),
    )


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def _good_seed(scene: Scene) -> int | None:
    """One at random of those that match their maps well."""
    if scene.seeds is None or not (good := scene.seeds.quality >= _MIN_CLONE_QUALITY).any():
        return None
    return int(torch.multinomial(good.float(), 1))


def _with_copies(
    scene: Scene, features: Tensor, moved: Callable[[Tensor], Tensor], chosen: int, copies: Tensor
) -> Scene:
    """The scene on a new map that also holds copies of a seed. Each is a seed, and with their original a group."""
    assert scene.seeds is not None
    sources = [*range(len(scene.seeds.boxes)), *[chosen] * len(copies)]
    seeds = Seeds(*(field[sources] for field in scene.seeds))._replace(
        boxes=torch.cat([moved(scene.seeds.boxes), copies])
    )
    row = torch.cat([seeds.boxes[chosen][None], copies])
    group = torch.cat([row[:, :2].amin(dim=0), row[:, 2:].amax(dim=0)])
    return Scene(features, scene.stride, moved(scene.proposals), seeds, torch.cat([moved(scene.groups), group[None]]))


def paste_seed(scene: Scene) -> Scene:
    """Lay a copy of a good seed's masked cells partly over it, as one object stands before another.

    Where the copy passes the map's edge, the edge is repeated.
    """
    if (chosen := _good_seed(scene)) is None or scene.seeds is None:
        return scene
    x0, y0, x1, y1 = (scene.seeds.boxes[chosen] / scene.stride).round().int().tolist()
    if min(x1 - x0, y1 - y0) < 2:
        return scene
    scale = _uniform(*_PASTE_SCALES)
    height, width = (max(2, round(scale * side)) for side in (y1 - y0, x1 - x0))
    cutout = F.interpolate(scene.features[None, :, y0:y1, x0:x1], (height, width), mode="nearest-exact")[0]
    mask = F.interpolate(scene.seeds.masks[chosen][None, None].float(), (height, width), mode="bilinear")[0] > 0.5
    if chance(0.5):
        cutout, mask = cutout.flip(2), mask.flip(2)

    steps = _uniform(*_PASTE_ALONG) * (1 if chance(0.5) else -1), _uniform(*_PASTE_ACROSS)
    right, down = steps[::-1] if chance(_STACK_PROBABILITY) else steps
    x = round((x0 + x1 - width + right * (x1 - x0 + width)) / 2)
    y = round((y0 + y1 - height + down * (y1 - y0 + height)) / 2)
    (left, top), (_, rows, columns) = (max(0, -x), max(0, -y)), scene.features.shape
    features = _gather(
        scene.features,
        torch.arange(-top, max(rows, y + height))[:, None],
        torch.arange(-left, max(columns, x + width)),
    )
    window = features[:, y + top : y + top + height, x + left : x + left + width]
    window.copy_(torch.where(mask, cutout, window))
    offset = scene.proposals.new_tensor([left, top] * 2) * scene.stride
    copy = scene.proposals.new_tensor([[x, y, x + width, y + height]]) * scene.stride + offset
    return _with_copies(scene, features, lambda boxes: boxes + offset, chosen, copy)


def _gather(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A new map of the cells at these rows and columns, which broadcast, or of the nearest that exist."""
    _, height, width = features.shape
    cells = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    return (
        as_tokens(features)
        .index_select(0, cells.flatten().to(features.device))
        .unflatten(0, cells.shape)
        .permute(2, 0, 1)
    )


def clone_seed(scene: Scene) -> Scene:
    """Widen the map by one or two copies of a good seed's columns, set right beside it.

    Class maps cannot split touching objects, so real seeds teach that a group is an object. Here the group is known.
    """
    seeds, stride = scene.seeds, scene.stride
    if (chosen := _good_seed(scene)) is None or seeds is None:
        return scene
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
    features = _gather(scene.features, torch.arange(height)[:, None] - torch.tensor(shifts), torch.tensor(columns))

    def moved(boxes: Tensor) -> Tensor:
        beyond_cut = (boxes[:, 0] + boxes[:, 2]) / 2 > cut * stride
        return boxes + beyond_cut[:, None] * boxes.new_tensor([added * stride, 0, added * stride, 0])

    new_boxes = clip_boxes(seeds.boxes.new_tensor(copies) * stride, (height * stride, (width + added) * stride))
    return _with_copies(scene, features, moved, chosen, new_boxes)
