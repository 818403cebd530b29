"""Seeds: the regions that best match an image's class maps. They are the only boxes that a weak head learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor
from torchvision.ops import box_iou

from ..config import choose
from ..hardware import send
from ..ops.boxes import Size, mirror_boxes, rescale_boxes, share_inside, weighted_mean_box
from ..ops.class_maps import peak_normalize
from ..ops.saliency import saliency_contrast
from ..proposals import superpixels
from ..proposals.regions import Regions

# Snapping: how tightly neighbours of one colour are tied, the Lab distance at which the tie fades, the pull of
# the image's border toward zero, and the range that is then stretched to 0..1.
_TIE, _COLOUR_SCALE, _BORDER_PULL = 30.0, 7.0, 0.3
_SNAP_LOW, _SNAP_HIGH = 0.25, 0.9
# Averaging: the proposals near the best one take part, weighted by this power of their match. Regions miss thin
# limbs, so the box then moves by a share toward the extent of the map above a level.
_NEAR_IOU, _MATCH_POWER = 0.3, 6
_EXTENT_SHARE, _EXTENT_LEVEL = 0.4, 0.4
# Instances: the levels at which a map falls into parts, what a further part needs, and how much better the
# first parts must match than the whole.
_PART_LEVEL, _SPLIT_LEVELS = 0.2, (0.45, 0.7)
_MIN_PART_MASS, _MIN_PART_PEAK, _MAX_SHARE_INSIDE, _SPLIT_GAIN = 0.08, 0.75, 0.7, 1.05
MASK_SIDE, _MASK_LEVEL = 64, 0.4


class Seeds(NamedTuple):
    """An image's K seeds. Indices refer to its proposals. They live on the CPU, as all geometry does."""

    boxes: Tensor  # K x 4
    classes: Tensor  # K
    quality: Tensor  # K: how well each matches its map, at best about 1
    bags: Tensor  # K x bag size: the proposals that match best; the first is the seed's own
    backgrounds: Tensor  # K: the proposal that is least salient for the seed's class
    masks: Tensor  # K x M x M/8, as `pack_masks` gives them: which part of each box the class map covers

    def to(self, device: torch.device) -> "Seeds":
        return Seeds(*(send(field, device) for field in self))

    def mask(self, row: int) -> np.ndarray:
        return np.unpackbits(self.masks[row].numpy(), axis=1).view(bool)

    def mirrored(self, width: float) -> "Seeds":
        masks = pack_masks(np.unpackbits(self.masks.numpy(), axis=2)[..., ::-1])
        return self._replace(boxes=mirror_boxes(self.boxes, width), masks=masks)


def pack_masks(masks: np.ndarray) -> Tensor:
    return torch.from_numpy(np.packbits(masks, axis=2))


def snap_to_edges(values: np.ndarray, regions: Regions, cell: int) -> np.ndarray:
    """Smooth S x T values within areas of one colour, which removes the halo that coarse features leave.

    Solves (diag(a) + L + pull * diag(on the border)) s = a s0, with a the areas and L the Laplacian of the ties.
    """
    count = len(values)
    ties = (
        _TIE
        * np.exp(-np.square(regions.colour_contrasts.astype(float) / _COLOUR_SCALE))
        * regions.border_lengths
        / cell
    )
    anchors = regions.areas / cell**2
    on_border = np.zeros(count)
    on_border[regions.labels[[0, -1]]] = on_border[regions.labels[:, [0, -1]]] = 1
    diagonal = anchors + _BORDER_PULL * on_border + np.bincount(regions.pairs.ravel(), np.repeat(ties, 2), count)
    (one, other), each = regions.pairs.T, np.arange(count)
    system = sparse.csc_array((np.r_[diagonal, -ties, -ties], (np.r_[each, one, other], np.r_[each, other, one])))
    solver = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    smooth = solver.solve(anchors[:, None] * values)
    return np.clip((smooth / smooth.max(axis=0).clip(min=1e-12) - _SNAP_LOW) / (_SNAP_HIGH - _SNAP_LOW), 0, 1)


def soft_iou(values: np.ndarray, regions: Regions) -> np.ndarray:
    """R x K: the IoU of each proposal's region with each of K soft masks, given as S x K."""
    mass = values * regions.areas[:, None]
    shared = regions.sums(mass)
    return (shared / (regions.sums(regions.areas[:, None]) + mass.sum(axis=0) - shared)).astype(np.float32)


def connected_parts(values: np.ndarray, regions: Regions, level: float, limit: int) -> np.ndarray:
    """S x K: a class map cut into at most `limit` connected parts above a level, the heaviest first."""
    inside = values > level
    part_of = superpixels.components(regions.pairs, inside)
    masses = np.bincount(part_of, values * regions.areas * inside)
    heaviest = np.argsort(-masses, kind="stable")[: np.clip(np.count_nonzero(masses), 1, limit)]
    return values[:, None] * (part_of[:, None] == heaviest)


def _strong_parts(values: np.ndarray, regions: Regions, level: float, limit: int) -> np.ndarray:
    parts = connected_parts(values, regions, level, limit)
    masses = regions.areas @ parts
    strong = (masses >= _MIN_PART_MASS * masses[0]) & (parts.max(axis=0) >= _MIN_PART_PEAK)
    strong[0] = True
    return parts[:, strong]


class _Instance(NamedTuple):
    values: np.ndarray  # S: the class map, zero outside this instance
    overlaps: np.ndarray  # R: its soft IoU with each region


def _split_touching(values: np.ndarray, regions: Regions, levels: Sequence[float], limit: int) -> list[_Instance]:
    """A map dips between objects that touch. Cut it at the first level whose pieces match regions better than it
    does; the mass that the cut loses counts as unmatched."""
    whole = _Instance(values, soft_iou(values[:, None], regions)[:, 0])
    for index, level in enumerate(levels):
        parts = _strong_parts(values, regions, level, limit)
        if parts.shape[1] > 1:
            pieces = [_split_touching(part, regions, levels[index + 1 :], limit) for part in parts.T]
            matches = [np.mean([piece.overlaps.max() for piece in each]) for each in pieces]
            if regions.areas @ parts @ matches > regions.areas @ values * whole.overlaps.max():
                return [piece for each in pieces for piece in each]
    return [whole]


def _extent(values: np.ndarray, regions: Regions) -> Tensor:
    return torch.tensor(superpixels.extent(regions.labels, values >= _EXTENT_LEVEL * values.max()))


def _box_mask(values: np.ndarray, box: Tensor, regions: Regions) -> np.ndarray:
    """M x M: where, within a box, a class map is near the highest that it gets there."""
    x0, y0, x1, y1 = box.tolist()
    steps, (height, width) = (np.arange(MASK_SIDE) + 0.5) / MASK_SIDE, regions.size
    ys, xs = (y0 + steps * (y1 - y0)).clip(0, height - 1), (x0 + steps * (x1 - x0)).clip(0, width - 1)
    crop = values[regions.labels[np.ix_(ys.astype(int), xs.astype(int))]]
    return crop >= _MASK_LEVEL * crop.max()


class _Match(NamedTuple):
    box: Tensor
    quality: float
    bag: Tensor


@dataclass(frozen=True)
class SeedFinder:
    rule: str
    snap: bool
    average_boxes: bool
    max_instances: int
    bag_size: int
    threshold: float
    sigma: float
    cell: int

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "SeedFinder":
        rule, seeds = choose(cfg, "WSOD.SEEDS.RULE", ["contrast", "mask", "soft_iou"]), cfg.WSOD.SEEDS
        keys = "SNAP", "AVERAGE_BOXES", "MAX_INSTANCES", "BAG_SIZE", "THRESHOLD", "SIGMA"
        return cls(rule, **{key.lower(): seeds[key] for key in keys}, cell=cfg.WSOD.REGIONS.CELL)

    def __call__(self, maps: Tensor, tags: Tensor, regions: Regions, size: Size) -> Seeds:
        """At least one seed for each of T tags, from h x w x T maps. Boxes are for an image of `size`."""
        if not len(tags):
            return best_scoring_seeds(torch.zeros(1, 4), torch.zeros(1, 1), tags.cpu())
        values = peak_normalize(torch.from_numpy(regions.superpixel_means(maps.cpu().numpy()))).numpy()
        areas = regions.areas[:, None]
        backgrounds = (regions.sums(values * areas) / regions.sums(areas)).argmin(axis=0)  # the least salient regions
        if self.snap:
            values = snap_to_edges(values, regions, self.cell)
        find = {"contrast": self._by_contrast, "mask": self._by_masks, "soft_iou": self._by_soft_iou}[self.rule]
        found = [(column, match) for column in range(len(tags)) for match in find(values[:, column], regions)]
        columns = [column for column, _ in found]
        boxes = rescale_boxes(torch.stack([match.box for _, match in found]), regions.size, size)
        return Seeds(
            boxes=boxes,
            classes=tags.cpu()[columns],
            quality=torch.tensor([match.quality for _, match in found]),
            bags=torch.stack([match.bag for _, match in found]),
            backgrounds=torch.from_numpy(backgrounds[columns]),
            masks=pack_masks(np.stack([_box_mask(values[:, column], match.box, regions) for column, match in found])),
        )

    def _by_contrast(self, values: np.ndarray, regions: Regions) -> list[_Match]:
        """SGWSOD, section 3.1: the one region that stands out most from the superpixels around it."""
        members, areas, saliency = map(torch.from_numpy, (regions.members(), regions.areas, values[:, None]))
        contrast = saliency_contrast(
            members, torch.from_numpy(regions.pairs).long(), areas, saliency.float(), self.sigma
        )
        return [self._match(values, contrast[:, 0].numpy(), regions)]

    def _by_masks(self, values: np.ndarray, regions: Regions) -> list[_Match]:
        """WCCN, section 3.1: each connected part above a threshold is an instance, and its bag overlaps it most."""
        masks = connected_parts(values, regions, self.threshold, self.max_instances) > 0
        return [self._match(*each, regions) for each in zip(masks.T, soft_iou(masks, regions).T, strict=True)]

    def _by_soft_iou(self, values: np.ndarray, regions: Regions) -> list[_Match]:
        """One match for the whole map, or one for each part where the parts match better."""
        whole = self._match(values, soft_iou(values[:, None], regions)[:, 0], regions)
        if self.max_instances == 1:
            return [whole]
        parts: list[_Match] = []
        for connected in _strong_parts(values, regions, _PART_LEVEL, self.max_instances).T:
            for instance in _split_touching(connected, regions, _SPLIT_LEVELS, self.max_instances):
                part = self._match(*instance, regions)
                if (
                    not parts
                    or share_inside(part.box[None], torch.stack([each.box for each in parts])).max() < _MAX_SHARE_INSIDE
                ):
                    parts.append(part)
        better = np.mean([part.quality for part in parts]) > _SPLIT_GAIN * whole.quality
        return parts[: self.max_instances] if better else [whole]

    def _match(self, values: np.ndarray, overlaps: np.ndarray, regions: Regions) -> _Match:
        bag = np.argsort(-overlaps, kind="stable")[: self.bag_size]
        boxes, quality = torch.from_numpy(regions.boxes), float(overlaps[bag[0]])
        box = boxes[bag[0]]
        if self.average_boxes and quality > 0:
            weights = torch.from_numpy((overlaps.clip(min=0) / quality) ** _MATCH_POWER * regions.votes)
            box = weighted_mean_box(boxes, weights * (box_iou(box[None], boxes)[0] > _NEAR_IOU))
            box = box + _EXTENT_SHARE * (_extent(values, regions) - box)
        return _Match(box, quality, torch.from_numpy(bag.copy()))


def best_scoring_seeds(boxes: Tensor, scores: Tensor, tags: Tensor) -> Seeds:
    """Seeds without class maps: for each tag, the proposal to which a head gives the highest of R x C scores."""
    best, worst = torch.stack([scores.argmax(dim=0), scores.argmin(dim=0)]).cpu()[:, tags]
    masks = pack_masks(np.ones((len(tags), MASK_SIDE, MASK_SIDE), bool))
    return Seeds(boxes[best], tags, boxes.new_ones(len(tags)), best[:, None], worst, masks)
