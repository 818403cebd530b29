"""An image's region proposals: five merge trees over its superpixels, from colour and backbone features."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from ..ops.boxes import Size, fit_long_side, mirror_boxes
from ..ops.class_maps import centred_tokens
from ..ops.pooling import as_tokens
from . import superpixels, trees

ALGORITHM_VERSION = 1  # part of the cache key: raise it with any change to the regions that come out

# One row per tree: the powers of a border's colour and feature contrast, of the regions' feature distance and of
# their area. Each tree fails on other objects.
_TREE_POWERS = ((1, 2, 1.0, 0.4), (2, 0, 0.5, 0.4), (0, 2, 0.0, 0.4), (2, 2, 0.0, 0.1), (0, 0, 1.0, 0.4))
_LAB_WEIGHTS = np.array([0.6, 1.5, 1.5], np.float32)  # shading changes lightness more than hue
_MAX_COLOUR_CONTRAST = 40
_FEATURE_DIMENSIONS = 48
_MIN_SIDE = 14
_DUPLICATE_IOU, _VOTING_IOU = 0.85, 0.8


@dataclass(frozen=True)
class Regions:
    """R proposals, best first, with the superpixels that make up each. Coordinates are those of `labels`."""

    labels: np.ndarray  # H x W, the superpixel of each pixel
    areas: np.ndarray  # S
    pairs: np.ndarray  # E x 2 neighbouring superpixels
    border_lengths: np.ndarray  # E
    colour_contrasts: np.ndarray  # E
    trees: np.ndarray  # trees x (S-1) x 2 children
    nodes: np.ndarray  # R x 2: each proposal's tree, and its node there
    boxes: np.ndarray  # R x 4
    votes: np.ndarray  # R: how many nodes of all trees have nearly this box

    @property
    def size(self) -> Size:
        return self.labels.shape[0], self.labels.shape[1]

    def superpixel_means(self, grid: np.ndarray) -> np.ndarray:
        """S x K means of an h x w x K grid that spans the image."""
        return superpixels.bilinear_means(self.labels, self.areas, np.ascontiguousarray(grid, np.float32))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """R x K sums over each proposal's region of S x K values."""
        return trees.node_sums(self.trees, np.ascontiguousarray(values, np.float32))[self.nodes[:, 0], self.nodes[:, 1]]

    def best(self, count: int) -> "Regions":
        return replace(self, nodes=self.nodes[:count], boxes=self.boxes[:count], votes=self.votes[:count])

    def mirrored(self) -> "Regions":
        boxes = mirror_boxes(torch.from_numpy(self.boxes), self.size[1]).numpy()
        return replace(self, labels=np.ascontiguousarray(self.labels[:, ::-1]), boxes=boxes)


def find_regions(image: np.ndarray, features: Tensor, long_side: int, cell: int, count: int) -> Regions:
    """At most `count` proposals, and always at least one, for an RGB image and its D x h x w features."""
    height, width = (max(side, _MIN_SIDE) for side in fit_long_side(image.shape[:2], long_side))
    interpolation = cv2.INTER_AREA if height < image.shape[0] else cv2.INTER_LINEAR
    resized = cv2.resize(image, (width, height), interpolation=interpolation)
    lab = cv2.cvtColor(cv2.GaussianBlur(resized, (3, 3), 0), cv2.COLOR_RGB2Lab)

    labels = superpixels.slic(lab, cell)
    areas, leaf_boxes, colours = superpixels.measure(labels, lab)
    pairs, lengths = superpixels.borders(labels)
    leaf_features = superpixels.bilinear_means(labels, areas, _principal_components(features))
    colour_contrasts = np.linalg.norm((colours[pairs[:, 0]] - colours[pairs[:, 1]]) * _LAB_WEIGHTS, axis=1)
    feature_contrasts = np.linalg.norm(leaf_features[pairs[:, 0]] - leaf_features[pairs[:, 1]], axis=1)

    colour, feature = np.minimum(colour_contrasts, _MAX_COLOUR_CONTRAST) + 0.5, feature_contrasts + 0.01
    forest = np.stack(
        [
            trees.merge_regions(pairs, lengths, colour**a * feature**b, areas, leaf_features, p, q)
            for a, b, p, q in _TREE_POWERS
        ]
    )
    nodes, boxes, votes = _rank_nodes(trees.node_boxes(forest, leaf_boxes), count)
    return Regions(labels, areas, pairs, lengths, colour_contrasts, forest, nodes, boxes, votes)


def _principal_components(features: Tensor) -> np.ndarray:
    """An h x w x K grid that keeps the distances between cells. Subspace iteration from a fixed start finds it."""
    tokens = centred_tokens(as_tokens(features).cpu())
    basis = torch.randn(tokens.shape[1], _FEATURE_DIMENSIONS, generator=torch.Generator().manual_seed(0))
    for _ in range(3):
        basis = torch.linalg.qr(tokens.T @ (tokens @ basis)).Q
    return (tokens @ basis).view(*features.shape[1:], -1).numpy()


def _rank_nodes(boxes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trees take turns from their roots downward, since late merges join whole objects."""
    num_trees, num_nodes, _ = boxes.shape
    depth, tree = np.divmod(np.arange(num_trees * (num_nodes // 2)), num_trees)
    nodes = np.stack([tree, num_nodes - 1 - depth], axis=1) if num_nodes > 1 else np.zeros((1, 2), int)
    ranked = boxes[nodes[:, 0], nodes[:, 1]]
    large = (ranked[:, 2:] - ranked[:, :2]).min(axis=1) >= _MIN_SIDE
    nodes, ranked = nodes[large], ranked[large]
    chosen, votes = trees.distinct_boxes(np.ascontiguousarray(ranked.T), count, _DUPLICATE_IOU, _VOTING_IOU)
    return nodes[chosen].astype(np.int32), ranked[chosen], votes
