"""The built-in proposals: seven merge trees over an image's superpixels, from colour and backbone features."""

import math

import numpy as np
import torch
from torch import Tensor

from ..ops.class_maps import centred_tokens
from ..ops.pooling import as_tokens
from . import superpixels, trees
from .regions import MIN_SIDE, TreeRegions, describe_superpixels, smooth_lab

# One row per tree: the powers of a border's colour and feature contrast, of the regions' feature distance and of
# their area. Each tree fails on other objects.
_TREE_POWERS = (
    (1, 2, 1.0, 0.4),
    (2, 0, 0.0, 0.2),
    (0, 2, 0.0, 0.4),
    (2, 2, 0.0, 0.1),
    (0, 0, 1.0, 0.4),
    (1, 1, 1.0, 0.2),
    (1, 0, 1.0, 0.4),
)
_MAX_COLOUR_CONTRAST = 40
_FEATURE_DIMENSIONS = 48
_DUPLICATE_IOU, _VOTING_IOU = 0.8, 0.8
_VARIED_SHARE, _VARIED_IOU = 1 / 6, 0.6


def find_regions(image: np.ndarray, features: Tensor, cell: int, count: int) -> TreeRegions:
    """At most `count` proposals, and always at least one, for a `working_image` and its D x h x w features."""
    lab = smooth_lab(image)
    graph, leaf_boxes = describe_superpixels(superpixels.slic(lab, cell), lab)
    pairs, leaf_features = graph.pairs, graph.superpixel_means(_principal_components(features))
    colour = np.minimum(graph.colour_contrasts, _MAX_COLOUR_CONTRAST) + 0.5
    feature = np.linalg.norm(leaf_features[pairs[:, 0]] - leaf_features[pairs[:, 1]], axis=1) + 0.01
    forest = np.stack(
        [
            trees.merge_regions(pairs, graph.border_lengths, colour**a * feature**b, graph.areas, leaf_features, p, q)
            for a, b, p, q in _TREE_POWERS
        ]
    )
    nodes, boxes, votes = _rank_nodes(trees.node_boxes(forest, leaf_boxes), count)
    return TreeRegions(**vars(graph), boxes=boxes, votes=votes, trees=forest, nodes=nodes)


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
    large = (ranked[:, 2:] - ranked[:, :2]).min(axis=1) >= MIN_SIDE
    nodes, ranked = nodes[large], ranked[large]
    chosen, votes = trees.distinct_boxes(np.ascontiguousarray(ranked.T), count, _DUPLICATE_IOU, _VOTING_IOU)
    order = _varied_first(ranked[chosen])
    return nodes[chosen[order]].astype(np.int32), ranked[chosen[order]], votes[order]


def _varied_first(boxes: np.ndarray) -> np.ndarray:
    """An order that opens with boxes that differ widely, so that a short list covers the most objects."""
    varied = trees.distinct_boxes(
        np.ascontiguousarray(boxes.T), math.ceil(_VARIED_SHARE * len(boxes)), _VARIED_IOU, 1.0
    )[0]
    return np.r_[varied, np.setdiff1d(np.arange(len(boxes)), varied)]
