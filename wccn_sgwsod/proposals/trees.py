"""Binary trees of regions. Nodes 0 to S-1 are superpixels; row i of `children` makes node S+i."""

import heapq

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _squared_distance(features: np.ndarray, one: int, other: int) -> float:
    total = np.float32(0)
    for channel in range(features.shape[1]):
        total += (features[one, channel] - features[other, channel]) ** 2
    return float(total)


@njit(cache=True, nogil=True)
def merge_regions(
    pairs: np.ndarray,
    lengths: np.ndarray,
    strengths: np.ndarray,
    leaf_areas: np.ndarray,
    leaf_features: np.ndarray,
    feature_power: float,
    area_power: float,
) -> np.ndarray:
    """Merge the cheapest pair of neighbours until one region is left, and return the (S-1) x 2 children.

    cost = (mean strength of the shared border) * |mean feature difference|^(2 p) * (A1 A2 / (A1 + A2))^q
    """
    leaves = len(leaf_areas)
    areas = np.concatenate((leaf_areas, np.zeros(leaves - 1, np.float32)))
    features = np.concatenate((leaf_features, np.zeros((leaves - 1, leaf_features.shape[1]), np.float32)))
    # Border e has the ends 2e and 2e+1. Each region chains its ends in a linked list.
    owner = pairs.astype(np.int64).ravel()
    first_end, next_end = np.full(len(areas), -1), np.empty(len(owner), np.int64)
    for end in range(len(owner)):
        next_end[end], first_end[owner[end]] = first_end[owner[end]], end
    length, strength = lengths.astype(np.float64), strengths.astype(np.float64) * lengths
    alive = np.ones(len(pairs), np.bool_)

    def entry(border: int) -> tuple[float, int, int]:
        one, other = owner[2 * border], owner[2 * border + 1]
        cost = (
            strength[border] / length[border] * (areas[one] * areas[other] / (areas[one] + areas[other])) ** area_power
        )
        if feature_power:
            cost *= _squared_distance(features, one, other) ** feature_power
        return cost, border, max(one, other)

    heap = [entry(border) for border in range(len(pairs))]
    heapq.heapify(heap)
    children = np.empty((leaves - 1, 2), np.int32)
    border_with = np.full(len(areas), -1)  # for each neighbour of the newest region, the border between them
    for node in range(leaves, len(areas)):
        _, border, newest = heapq.heappop(heap)
        while not alive[border] or newest != max(owner[2 * border], owner[2 * border + 1]):  # priced before a merge
            _, border, newest = heapq.heappop(heap)
        alive[border] = False
        one, other = owner[2 * border], owner[2 * border + 1]
        children[node - leaves, 0], children[node - leaves, 1] = one, other
        areas[node] = areas[one] + areas[other]
        share = areas[one] / areas[node]
        for channel in range(features.shape[1]):
            features[node, channel] = features[other, channel] + share * (
                features[one, channel] - features[other, channel]
            )
        for child in (one, other):
            end = first_end[child]
            while end >= 0:
                following, border, neighbour = next_end[end], end // 2, owner[end ^ 1]
                if alive[border] and border_with[neighbour] >= 0:  # both children touch it: join the two borders
                    length[border_with[neighbour]] += length[border]
                    strength[border_with[neighbour]] += strength[border]
                    alive[border] = False
                elif alive[border]:
                    border_with[neighbour], owner[end] = border, node
                    next_end[end], first_end[node] = first_end[node], end
                end = following
        end = first_end[node]
        while end >= 0:
            border_with[owner[end ^ 1]] = -1
            heapq.heappush(heap, entry(end // 2))
            end = next_end[end]
    return children


@njit(cache=True, nogil=True)
def node_sums(trees: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Sum S x K values over every node of every tree: trees x (2S-1) x K."""
    leaves, depth = leaf_values.shape
    sums = np.empty((len(trees), 2 * leaves - 1, depth), leaf_values.dtype)
    for tree in range(len(trees)):
        sums[tree, :leaves] = leaf_values
        for merge in range(leaves - 1):
            one, other = trees[tree, merge, 0], trees[tree, merge, 1]
            for channel in range(depth):
                sums[tree, leaves + merge, channel] = sums[tree, one, channel] + sums[tree, other, channel]
    return sums


@njit(cache=True, nogil=True)
def node_leaves(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """R x S: which superpixels lie under each of R x 2 pairs of a tree and a node."""
    leaves = trees.shape[1] + 1
    under = np.zeros((len(nodes), leaves), np.bool_)
    for row in range(len(nodes)):
        tree, pending = nodes[row, 0], [nodes[row, 1]]
        while pending:
            node = pending.pop()
            if node < leaves:
                under[row, node] = True
            else:
                pending.extend([trees[tree, node - leaves, 0], trees[tree, node - leaves, 1]])
    return under


@njit(cache=True, nogil=True)
def node_boxes(trees: np.ndarray, leaf_boxes: np.ndarray) -> np.ndarray:
    """The box around every node of every tree: trees x (2S-1) x 4."""
    leaves = len(leaf_boxes)
    boxes = np.empty((len(trees), 2 * leaves - 1, 4), np.float32)
    for tree in range(len(trees)):
        boxes[tree, :leaves] = leaf_boxes
        for merge in range(leaves - 1):
            one, other = trees[tree, merge, 0], trees[tree, merge, 1]
            for axis in range(2):
                boxes[tree, leaves + merge, axis] = min(boxes[tree, one, axis], boxes[tree, other, axis])
                boxes[tree, leaves + merge, axis + 2] = max(boxes[tree, one, axis + 2], boxes[tree, other, axis + 2])
    return boxes


@njit(cache=True, nogil=True)
def distinct_boxes(corners: np.ndarray, count: int, max_iou: float, voting_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` of 4 x N boxes that repeat no earlier choice, and how many of all N agree with each."""
    x0, y0, x1, y1 = corners[0], corners[1], corners[2], corners[3]
    areas = (x1 - x0) * (y1 - y0)
    repeats = np.zeros(len(areas), np.bool_)
    chosen: list[int] = []
    votes = []
    for box in range(len(areas)):
        if repeats[box] or len(chosen) == count:
            continue
        left, top, right, bottom, area = x0[box], y0[box], x1[box], y1[box], areas[box]
        agreeing = 0
        for other in range(len(areas)):
            width = max(np.float32(0), min(right, x1[other]) - max(left, x0[other]))
            shared = width * max(np.float32(0), min(bottom, y1[other]) - max(top, y0[other]))
            union = area + areas[other] - shared
            repeats[other] |= shared > np.float32(max_iou) * union
            agreeing += shared > np.float32(voting_iou) * union
        chosen.append(box)
        votes.append(agreeing)
    return np.array(chosen), np.array(votes, np.float32)
