"""Pictures of touching objects whose boxes are known: good seeds, cut out and laid partly over one another.

Class maps cannot tell a group from an object, so real seeds teach that a group is one. A collage goes through the
backbone like any photo, and shows the head what the edge between two objects of one class looks like.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from ..fileio.images import read_image
from ..modeling.seeds import MASK_SIDE, Seeds, pack_masks
from ..ops.boxes import Size
from .guidance import guidance_of, with_guidance
from .images import Record

_MIN_QUALITY, _MIN_CELLS = 0.6, 2  # of a seed that may be cut out, and of its shorter side
_MAX_PIECES, _OTHER_IMAGE = 3, 0.6
# A piece: its size against its neighbour's, their distance where 1 would just touch, and its brightness.
_SCALES, _DISTANCES, _GAINS = (0.75, 1.15), (0.45, 0.9), (0.85, 1.1)
_UPRIGHTNESS = 0.75  # under 1, as objects stand side by side more often than on top of each other
_HOST_SCALES, _MARGIN, _SHAPE = (0.6, 1.0), 8, 0.75
_MIN_VISIBLE = 0.25
_FEATHER = 1.0  # pixels


class _Layer(NamedTuple):
    record: Record
    source: tuple[float, ...]  # XYXY, as shares of the image's sides
    target: tuple[int, ...]  # XYXY in the collage
    mask: np.ndarray | None = None  # M x M over the box; the host has none
    mirrored: bool = False
    gain: float = 1.0


class _Object(NamedTuple):
    record: Record
    size: Size  # of the network's input for its image
    box: np.ndarray  # in those pixels
    label: int
    mask: np.ndarray
    place: np.ndarray  # its box among the host's
    mirrored: bool = False


def _stretch(mask: np.ndarray, box: Sequence[int], mirrored: bool) -> np.ndarray:
    """An M x M mask over a box's pixels, from 0 to 1."""
    stretched = cv2.resize(mask.astype(np.float32), (box[2] - box[0], box[3] - box[1]))
    return stretched[:, ::-1] if mirrored else stretched


def _lay(canvas: np.ndarray, box: Sequence[int], values: np.ndarray | int, alpha: np.ndarray) -> None:
    """Blend a box's values into as much of the canvas as it covers."""
    x0, y0, x1, y1 = np.clip(box, 0, canvas.shape[1::-1] * 2)
    inside = slice(y0 - box[1], y1 - box[1]), slice(x0 - box[0], x1 - box[0])
    window = canvas[y0:y1, x0:x1]
    if window.size:
        window += alpha[inside] * (np.broadcast_to(values, alpha.shape[:2] + canvas.shape[2:])[inside] - window)


def _crop(layer: _Layer) -> np.ndarray:
    (left, top, right, bottom), (x0, y0, x1, y1) = layer.source, layer.target
    detail = math.ceil(max((x1 - x0) / (right - left), (y1 - y0) / (bottom - top)))
    image = Image.fromarray(read_image(Path(layer.record["file_name"]), detail, layer.record["digest"]))
    box = left * image.width, top * image.height, right * image.width, bottom * image.height
    pixels = np.asarray(image.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, box), np.float32)
    return (pixels[:, ::-1] if layer.mirrored else pixels) * layer.gain


def render(layers: Sequence[_Layer], size: Size) -> np.ndarray:
    """RGB pixels. Where the collage passes the host's edge, the edge is repeated."""
    x0, y0, x1, y1 = layers[0].target
    canvas = cv2.copyMakeBorder(_crop(layers[0]), y0, size[0] - y1, x0, size[1] - x1, cv2.BORDER_REPLICATE)
    for layer in layers[1:]:
        assert layer.mask is not None
        alpha = cv2.GaussianBlur(_stretch(layer.mask, layer.target, layer.mirrored), (0, 0), _FEATHER)
        _lay(canvas, layer.target, _crop(layer), alpha[..., None])
    return canvas.clip(0, 255).astype(np.uint8)


def _beside(piece: _Object, neighbour: np.ndarray, draw: np.random.Generator) -> _Object:
    sides, other = piece.box[2:] - piece.box[:2], neighbour[2:] - neighbour[:2]
    sides = sides * draw.uniform(*_SCALES) * math.sqrt(other.prod() / sides.prod())
    direction = draw.normal(size=2) * (1, _UPRIGHTNESS)
    step = draw.uniform(*_DISTANCES) * direction / np.linalg.norm(direction) * (sides + other) / 2
    centre = (neighbour[:2] + neighbour[2:]) / 2 + step
    return piece._replace(place=np.r_[centre - sides / 2, centre + sides / 2], mirrored=bool(draw.random() < 0.5))


def _frame(group: np.ndarray, host: Size, side: int, stride: int, draw: np.random.Generator) -> tuple:
    """The collage's size, and the corner and scale of its view: all of the group, and as much of the host as fits."""
    extent = group[2:] - group[:2] + 2 * _MARGIN
    room = side * np.array((1, _SHAPE) if extent[0] >= extent[1] else (_SHAPE, 1))
    scale = min(draw.uniform(*_HOST_SCALES), *(room / extent))
    low, high = np.minimum(group[:2] - _MARGIN, 0), np.maximum(group[2:] + _MARGIN, host[::-1])
    sides = np.ceil(np.minimum(room, (high - low) * scale) / stride).astype(int) * stride
    ends = np.maximum(low, group[2:] + _MARGIN - sides / scale), np.minimum(group[:2] - _MARGIN, high - sides / scale)
    return (int(sides[1]), int(sides[0])), ends[0] + draw.random(2) * (ends[1] - ends[0]), scale


def _visible_seeds(objects: list[_Object], boxes: list[tuple[int, ...]], size: Size) -> Seeds:
    """Each object that is not hidden, boxed around what shows of it."""
    owners, areas = np.zeros(size, np.float32), []
    for number, (each, box) in enumerate(zip(objects, boxes, strict=True), start=1):
        mask = _stretch(each.mask, box, each.mirrored) > 0.5
        _lay(owners, box, number, mask)
        areas.append(mask.sum())
    rows, corners = [], []
    for row, window in enumerate(ndimage.find_objects(owners.astype(np.int32), len(objects))):
        if window and (shown := (owners[window] == row + 1).sum()) > _MIN_VISIBLE * areas[row]:
            rows.append(row)
            tight = window[1].start, window[0].start, window[1].stop, window[0].stop
            corners.append(np.clip(boxes[row], 0, size[::-1] * 2) if shown == areas[row] else tight)
    classes, none = torch.tensor([objects[row].label for row in rows]).long(), torch.zeros(len(rows)).long()
    masks = pack_masks(np.ones((len(rows), MASK_SIDE, MASK_SIDE), bool))
    # A quality of zero keeps the head from copying these any further.
    return Seeds(torch.tensor(np.reshape(corners, (-1, 4))).float(), classes, none.float(), none[:, None], none, masks)


def _collage(own: list[_Object], group: list[_Object], side: int, stride: int, draw: np.random.Generator) -> Record:
    """`own` are the host's objects. The group's first is one of them, and the others are laid over it."""
    host, places = group[0], np.stack([each.place for each in group])
    around = np.r_[places[:, :2].min(axis=0), places[:, 2:].max(axis=0)]
    size, corner, scale = _frame(around, host.size, side, stride, draw)

    def framed(box: np.ndarray) -> tuple[int, ...]:
        x0, y0, x1, y1 = np.round((box - np.tile(corner, 2)) * scale).astype(int).tolist()
        return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)

    def shares(box: np.ndarray, of: Size) -> tuple[float, ...]:
        return tuple((box / (of[::-1] * 2)).clip(0, 1).tolist())

    shown = np.clip(framed(np.r_[0, 0, host.size[::-1]]), 0, size[::-1] * 2)
    layers = [_Layer(host.record, shares(shown / scale + np.tile(corner, 2), host.size), tuple(shown.tolist()))]
    for each in group[1:]:
        look = each.mask, each.mirrored, draw.uniform(*_GAINS)
        layers.append(_Layer(each.record, shares(each.box, each.size), framed(each.place), *look))
    objects = own + group[1:]
    seeds = _visible_seeds(objects, [framed(each.place) for each in objects], size)
    content = [(layer.record["digest"], *layer[1:3], np.asarray(layer.mask).tolist(), *layer[4:]) for layer in layers]
    record = {
        "digest": hashlib.sha256(repr((size, content)).encode()).hexdigest(),
        "height": size[0],
        "width": size[1],
        "render": partial(render, layers, size),
        "tags": sorted(set(seeds.classes.tolist())),
    }
    return with_guidance(record, seeds._asdict() | {"groups": torch.tensor([framed(around)]).float()})


def plan_collages(
    records: list[Record], input_size: Callable[[Size], Size], count: int, side: int, stride: int, seed: int
) -> list[Record]:
    """Records of `count` collages of at most `side` pixels, from records with seeds. No image is read here."""

    def objects_of(index: int) -> list[_Object]:
        record = records[index]
        seeds, size = guidance_of(record)["seeds"], input_size((record["height"], record["width"]))
        boxes = seeds.boxes.double().numpy()
        masks = [ndimage.binary_fill_holes(seeds.mask(row)) for row in range(len(boxes))]
        return [_Object(record, size, *each) for each in zip(boxes, seeds.classes.tolist(), masks, boxes, strict=True)]

    good = defaultdict(list)
    for index, record in enumerate(records):
        seeds = guidance_of(record)["seeds"]
        for row, (x0, y0, x1, y1), label, quality in zip(
            range(len(seeds.boxes)), seeds.boxes.tolist(), seeds.classes.tolist(), seeds.quality.tolist(), strict=True
        ):
            if quality >= _MIN_QUALITY and min(x1 - x0, y1 - y0) >= _MIN_CELLS * stride:
                good[label].append((index, row))
    everything, collages = [each for label in good for each in good[label]], []
    for number in range(count if everything else 0):
        draw = np.random.default_rng([seed, number])
        index, row = everything[draw.integers(len(everything))]
        own = objects_of(index)
        group, kin = [own[row]], good[own[row].label]
        for _ in range(1 + draw.integers(_MAX_PIECES)):
            other, other_row = kin[draw.integers(len(kin))] if draw.random() < _OTHER_IMAGE else (index, row)
            group.append(_beside(objects_of(other)[other_row], group[draw.integers(len(group))].place, draw))
        collages.append(_collage(own, group, side, stride, draw))
    return collages
