"""One training image as a head sees it, and the changes that are made to its feature map instead of its pixels."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ...hardware import send
from ...ops.boxes import Size, clip_boxes, mirror_boxes
from ...ops.pooling import as_tokens
from ..seeds import Seeds

_MIN_CLONE_QUALITY = 0.55
_MAX_CLONE_SHIFT, _MAX_CLONE_CROP = 0.15, 0.2  # shares of the seed's height and width
# A pasted copy: its size, and its distance from the seed along and across their row, where 1 would just touch.
_PASTE_SCALES, _PASTE_ALONG, _PASTE_ACROSS = (0.7, 1.1), (0.55, 0.95), (-0.3, 0.3)
_STACK_PROBABILITY = 0.25
_MIN_COVER = 0.1  # of a cell by the mask: features reach beyond an object's edge
_NEAREST = cv2.INTER_NEAREST_EXACT


class Scene(NamedTuple):
    cells: np.ndarray  # h x w: for each cell, the number of the cell of the original map that it shows
    stride: int
    proposals: Tensor  # R x 4; changes move them but keep their order
    seeds: Seeds | None
    groups: Tensor  # G x 4 boxes that are known to hold several objects

    @property
    def size(self) -> Size:
        return self.cells.shape[0] * self.stride, self.cells.shape[1] * self.stride

    def arrange(self, features: Tensor) -> Tensor:
        """The scene's D x h x w map, from the original one."""
        numbers = send(torch.from_numpy(self.cells.flatten()), features.device)
        return as_tokens(features).index_select(0, numbers).unflatten(0, self.cells.shape).permute(2, 0, 1)


def plain_cells(features: Tensor) -> np.ndarray:
    return np.arange(features.shape[1] * features.shape[2]).reshape(features.shape[1:])


def mirror_scene(scene: Scene) -> Scene:
    width = scene.size[1]
    return scene._replace(
        cells=scene.cells[:, ::-1],
        proposals=mirror_boxes(scene.proposals, width),
        seeds=scene.seeds and scene.seeds.mirrored(width),
        groups=mirror_boxes(scene.groups, width),
    )


def _good_seed(scene: Scene, draw: Generator) -> int | None:
    """One at random of those that match their maps well."""
    good = np.flatnonzero(scene.seeds.quality.numpy() >= _MIN_CLONE_QUALITY) if scene.seeds else ()
    return int(draw.choice(good)) if len(good) else None


def _with_copies(
    scene: Scene, cells: np.ndarray, moved: Callable[[Tensor], Tensor], chosen: int, copies: Tensor
) -> Scene:
    """The scene on a new map that also holds copies of a seed. Each is a seed, and with their original a group."""
    assert scene.seeds is not None
    sources = torch.tensor([*range(len(scene.seeds.boxes)), *[chosen] * len(copies)])
    boxes = torch.cat([moved(scene.seeds.boxes), copies])
    seeds = Seeds(boxes, *(field[sources] for field in scene.seeds[1:]))
    row = torch.cat([boxes[chosen][None], copies])
    group = torch.cat([row[:, :2].amin(dim=0), row[:, 2:].amax(dim=0)])
    return Scene(cells, scene.stride, moved(scene.proposals), seeds, torch.cat([moved(scene.groups), group[None]]))


def paste_seed(scene: Scene, draw: Generator) -> Scene:
    """Lay a copy of a good seed's masked cells partly over it, as one object stands before another.

    Where the copy passes the map's edge, the edge is repeated.
    """
    if (chosen := _good_seed(scene, draw)) is None or scene.seeds is None:
        return scene
    x0, y0, x1, y1 = (round(corner / scene.stride) for corner in scene.seeds.boxes[chosen].tolist())
    if min(x1 - x0, y1 - y0) < 2:
        return scene
    scale = draw.uniform(*_PASTE_SCALES)
    height, width = (max(2, round(scale * side)) for side in (y1 - y0, x1 - x0))
    cutout = cv2.resize(scene.cells[y0:y1, x0:x1].astype(np.int32), (width, height), interpolation=_NEAREST)
    cover = cv2.resize(scene.seeds.mask(chosen).astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    if draw.random() < 0.5:
        cutout, cover = cutout[:, ::-1], cover[:, ::-1]

    steps = draw.uniform(*_PASTE_ALONG) * (1 if draw.random() < 0.5 else -1), draw.uniform(*_PASTE_ACROSS)
    right, down = steps[::-1] if draw.random() < _STACK_PROBABILITY else steps
    x = round((x0 + x1 - width + right * (x1 - x0 + width)) / 2)
    y = round((y0 + y1 - height + down * (y1 - y0 + height)) / 2)
    (left, top), (rows, columns) = (max(0, -x), max(0, -y)), scene.cells.shape
    cells = np.pad(scene.cells, ((top, max(0, y + height - rows)), (left, max(0, x + width - columns))), "edge")
    np.copyto(cells[y + top : y + top + height, x + left : x + left + width], cutout, where=cover > _MIN_COVER)
    offset = scene.proposals.new_tensor([left, top] * 2) * scene.stride
    copy = scene.proposals.new_tensor([[x, y, x + width, y + height]]) * scene.stride + offset
    return _with_copies(scene, cells, lambda boxes: boxes + offset, chosen, copy)


def clone_seed(scene: Scene, draw: Generator) -> Scene:
    """Widen the map by one or two copies of a good seed's columns, set right beside it.

    Class maps cannot split touching objects, so real seeds teach that a group is an object. Here the group is known.
    """
    seeds, stride = scene.seeds, scene.stride
    if (chosen := _good_seed(scene, draw)) is None or seeds is None:
        return scene
    x0, y0, x1, y1 = (seeds.boxes[chosen] / stride).tolist()
    height, width = scene.cells.shape
    left = min(round(x0), width - 1)
    right = max(round(x1), left + 1)
    cut = right if draw.random() < 0.5 else left

    strips, copies, end = [], [], cut
    for _ in range(draw.integers(1, 3)):
        cropped = round(draw.uniform(0, _MAX_CLONE_CROP) * (right - left))
        shift = round(draw.uniform(-_MAX_CLONE_SHIFT, _MAX_CLONE_SHIFT) * (y1 - y0))
        columns = slice(left + cropped, right) if draw.random() < 0.5 else slice(left, right - cropped)
        strip = scene.cells[(np.arange(height) - shift).clip(0, height - 1), columns]
        strips.append(strip[:, ::-1] if draw.random() < 0.5 else strip)
        copies.append([end, y0 + shift, end + strip.shape[1], y1 + shift])
        end += strip.shape[1]
    cells = np.hstack([scene.cells[:, :cut], *strips, scene.cells[:, cut:]])

    def moved(boxes: Tensor) -> Tensor:
        beyond_cut = (boxes[:, 0] + boxes[:, 2]) / 2 > cut * stride
        return boxes + beyond_cut[:, None] * boxes.new_tensor([(end - cut) * stride, 0] * 2)

    new_boxes = clip_boxes(seeds.boxes.new_tensor(copies) * stride, (height * stride, cells.shape[1] * stride))
    return _with_copies(scene, cells, moved, chosen, new_boxes)
