"""An image's proposals, each a box with the superpixels that make up its region."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import cv2
import numpy as np
import torch

from ..ops.boxes import Size, fit_long_side, mirror_boxes, share_inside
from . import superpixels, trees

ALGORITHM_VERSION = 3  # part of the cache key: raise it with any change to the regions that come out
MIN_SIDE = 14
_LAB_WEIGHTS = np.array([0.6, 1.5, 1.5], np.float32)  # shading changes lightness more than hue


@dataclass(frozen=True)
class SuperpixelGraph:
    labels: np.ndarray  # H x W, the superpixel of each pixel
    areas: np.ndarray  # S
    pairs: np.ndarray  # E x 2 neighbouring superpixels
    border_lengths: np.ndarray  # E
    colour_contrasts: np.ndarray  # E

    @property
    def size(self) -> Size:
        return self.labels.shape[0], self.labels.shape[1]

    def superpixel_means(self, grid: np.ndarray) -> np.ndarray:
        """S x K means of an h x w x K grid that spans the image."""
        return superpixels.bilinear_means(self.labels, self.areas, np.ascontiguousarray(grid, np.float32))


@dataclass(frozen=True)
class Regions(SuperpixelGraph):
    """R proposals, best first. Coordinates are those of `labels`."""

    boxes: np.ndarray  # R x 4
    votes: np.ndarray  # R: how many candidates had nearly this box

    per_proposal: ClassVar[tuple[str, ...]] = ("boxes", "votes")

    def members(self) -> np.ndarray:
        """R x S: whether each superpixel is part of each region."""
        raise NotImplementedError

    def sums(self, values: np.ndarray) -> np.ndarray:
        """R x K sums over each region of S x K values."""
        return self.members().astype(np.float32) @ values.astype(np.float32)

    def best(self, count: int) -> Self:
        return replace(self, **{name: getattr(self, name)[:count] for name in self.per_proposal})

    def mirrored(self) -> Self:
        boxes = mirror_boxes(torch.from_numpy(self.boxes), self.size[1]).numpy()
        return replace(self, labels=np.ascontiguousarray(self.labels[:, ::-1]), boxes=boxes)


@dataclass(frozen=True)
class TreeRegions(Regions):
    """Nodes of merge trees, over which any sum is one pass."""

    trees: np.ndarray  # trees x (S-1) x 2 children
    nodes: np.ndarray  # R x 2: each proposal's tree, and its node there

    per_proposal = (*Regions.per_proposal, "nodes")

    def members(self) -> np.ndarray:
        return trees.node_leaves(self.trees, self.nodes)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return trees.node_sums(self.trees, np.ascontiguousarray(values, np.float32))[self.nodes[:, 0], self.nodes[:, 1]]


@dataclass(frozen=True)
class ListedRegions(Regions):
    """Any sets of superpixels."""

    member_bits: np.ndarray  # R x S bits, packed
    scores: np.ndarray  # R, as the proposal method gave them

    per_proposal = (*Regions.per_proposal, "member_bits", "scores")

    @classmethod
    def build(cls, graph: SuperpixelGraph, boxes: np.ndarray, members: np.ndarray, scores: np.ndarray) -> Self:
        arrays = {"boxes": boxes, "votes": np.ones(len(boxes)), "scores": scores}
        floats = {name: array.astype(np.float32) for name, array in arrays.items()}
        return cls(**vars(graph), **floats, member_bits=np.packbits(members, axis=1))

    def members(self) -> np.ndarray:
        return np.unpackbits(self.member_bits, axis=1, count=len(self.areas)).view(bool)


def working_image(image: np.ndarray, long_side: int) -> np.ndarray:
    """An RGB image at the size at which its proposals are found."""
    height, width = (max(side, MIN_SIDE) for side in fit_long_side(image.shape[:2], long_side))
    interpolation = cv2.INTER_AREA if height < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def smooth_lab(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0), cv2.COLOR_RGB2Lab)


def describe_superpixels(labels: np.ndarray, lab: np.ndarray) -> tuple[SuperpixelGraph, np.ndarray]:
    """The graph of superpixels that are numbered from 0 without a gap, and their S x 4 boxes."""
    areas, boxes, colours = superpixels.measure(labels, lab)
    pairs, lengths = superpixels.borders(labels)
    contrasts = np.linalg.norm((colours[pairs[:, 0]] - colours[pairs[:, 1]]) * _LAB_WEIGHTS, axis=1)
    return SuperpixelGraph(labels, areas, pairs, lengths, contrasts), boxes


def regions_of_boxes(image: np.ndarray, cell: int, boxes: np.ndarray, scores: np.ndarray) -> ListedRegions:
    """Bare boxes as regions: each takes the superpixels that lie mostly inside it, or else the one that does most.

    Repeated and empty boxes are dropped. If none is left, the whole image is the one proposal.
    """
    lab = smooth_lab(image)
    graph, leaf_boxes = describe_superpixels(superpixels.slic(lab, cell), lab)
    rows = np.sort(np.unique(boxes, axis=0, return_index=True)[1])
    rows = rows[(boxes[rows, 2:] > boxes[rows, :2]).all(axis=1)]
    boxes, scores = (boxes[rows], scores[rows]) if len(rows) else (np.array([[0, 0, *graph.size[::-1]]]), np.zeros(1))
    inside = share_inside(torch.from_numpy(leaf_boxes), torch.from_numpy(boxes).float()).T
    members = inside >= inside.amax(dim=1, keepdim=True).clamp(max=0.5)
    return ListedRegions.build(graph, boxes, members.numpy(), scores)


def regions_of_segments(
    image: np.ndarray, labels: np.ndarray, members: np.ndarray, scores: np.ndarray
) -> ListedRegions:
    """Regions over another program's superpixels. `labels` has the image's size and indexes R x S `members`."""
    used, labels = np.unique(labels, return_inverse=True)
    graph, leaf_boxes = describe_superpixels(labels.reshape(image.shape[:2]).astype(np.int32), smooth_lab(image))
    kept = members[:, used].any(axis=1)
    members = members[kept][:, used]
    corners = np.array([np.r_[leaf_boxes[row, :2].min(axis=0), leaf_boxes[row, 2:].max(axis=0)] for row in members])
    return ListedRegions.build(graph, corners, members, scores[kept])
