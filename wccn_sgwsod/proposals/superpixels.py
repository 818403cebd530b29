"""SLIC superpixels (Achanta et al., 2012) and sums over them. OpenCV has SLIC only in its contrib build."""

import numpy as np
from numba import njit

_COMPACTNESS = 15.0
_ITERATIONS = 3


def slic(lab: np.ndarray, cell: int) -> np.ndarray:
    """Cut an H x W x 3 Lab image into connected superpixels of about `cell` pixels a side, numbered from 0."""
    planes = np.ascontiguousarray(lab.transpose(2, 0, 1), dtype=np.float32)
    return _connect(_cluster(planes, cell), cell * cell // 4)


@njit(cache=True, nogil=True)
def _cluster(planes: np.ndarray, cell: int) -> np.ndarray:
    _, height, width = planes.shape
    rows, columns = max(1, round(height / cell)), max(1, round(width / cell))
    labels = np.empty((height, width), np.int32)
    for y in range(height):
        for x in range(width):
            labels[y, x] = y * rows // height * columns + x * columns // width
    weight = np.float32((_COMPACTNESS / cell) ** 2)
    distances = np.empty((height, width), np.float32)
    for _ in range(_ITERATIONS):
        totals = np.zeros((rows * columns, 6), np.float32)  # L, a, b, y, x, pixels
        for y in range(height):
            for x in range(width):
                label = labels[y, x]
                for channel in range(3):
                    totals[label, channel] += planes[channel, y, x]
                totals[label, 3] += y
                totals[label, 4] += x
                totals[label, 5] += 1
        distances[:] = np.inf
        for label in range(rows * columns):
            if totals[label, 5] == 0:
                continue
            light, green_red, blue_yellow, centre_y, centre_x = totals[label, :5] / totals[label, 5]
            left, right = max(0, int(centre_x) - cell), min(width, int(centre_x) + cell + 1)
            for y in range(max(0, int(centre_y) - cell), min(height, int(centre_y) + cell + 1)):
                vertical = (np.float32(y) - centre_y) ** 2
                # An unsigned index spares Numba's check for negative ones, and lets the loop vectorise.
                for x in range(np.uint64(left), np.uint64(right)):
                    distance = (
                        (planes[0, y, x] - light) ** 2
                        + (planes[1, y, x] - green_red) ** 2
                        + (planes[2, y, x] - blue_yellow) ** 2
                        + weight * (vertical + (np.float32(x) - centre_x) ** 2)
                    )
                    labels[y, x] = label if distance < distances[y, x] else labels[y, x]
                    distances[y, x] = min(distance, distances[y, x])
    return labels


@njit(cache=True, nogil=True)
def _connect(clusters: np.ndarray, min_area: int) -> np.ndarray:
    """Number each connected piece of each cluster. A piece under `min_area` joins an earlier neighbour."""
    height, width = clusters.shape
    labels = np.full((height, width), -1, np.int32)
    piece = np.empty((height * width, 2), np.int32)
    count = 0
    for start_y in range(height):
        for start_x in range(width):
            if labels[start_y, start_x] >= 0:
                continue
            cluster = clusters[start_y, start_x]
            labels[start_y, start_x] = count
            piece[0, 0], piece[0, 1] = start_y, start_x
            visited, area = 0, 1
            while visited < area:
                for step_y, step_x in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                    y, x = piece[visited, 0] + step_y, piece[visited, 1] + step_x
                    if 0 <= y < height and 0 <= x < width and labels[y, x] < 0 and clusters[y, x] == cluster:
                        labels[y, x] = count
                        piece[area, 0], piece[area, 1] = y, x
                        area += 1
                visited += 1
            if area >= min_area or count == 0:
                count += 1
                continue
            neighbour = labels[start_y, start_x - 1] if start_x else labels[start_y - 1, start_x]
            for index in range(area):
                labels[piece[index, 0], piece[index, 1]] = neighbour
    return labels


def borders(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The E x 2 pairs of superpixels that touch, and the length of each pair's border in pixels."""
    count = np.int64(labels.max()) + 1
    keys = []
    for one, other in ((labels[:, :-1], labels[:, 1:]), (labels[:-1], labels[1:])):
        differ = one != other
        one, other = one[differ], other[differ]
        keys.append(np.minimum(one, other) * count + np.maximum(one, other))
    pairs, lengths = np.unique(np.concatenate(keys), return_counts=True)
    return np.stack(np.divmod(pairs, count), axis=1).astype(np.int32), lengths.astype(np.float32)


@njit(cache=True, nogil=True)
def measure(labels: np.ndarray, lab: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each superpixel's area, box (S x 4) and mean colour (S x 3)."""
    count = labels.max() + 1
    areas, colours = np.zeros(count, np.float32), np.zeros((count, 3), np.float32)
    boxes = np.zeros((count, 4), np.float32)
    boxes[:, :2] = np.inf
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            areas[label] += 1
            boxes[label, 0], boxes[label, 1] = min(boxes[label, 0], x), min(boxes[label, 1], y)
            boxes[label, 2], boxes[label, 3] = max(boxes[label, 2], x + 1), y + 1
            for channel in range(3):
                colours[label, channel] += lab[y, x, channel]
    return areas, boxes, colours / areas.reshape(-1, 1)


@njit(cache=True, nogil=True)
def extent(labels: np.ndarray, chosen: np.ndarray) -> tuple[int, int, int, int]:
    """The box around the chosen superpixels, of which there must be one."""
    rows, columns = np.zeros(labels.shape[0], np.bool_), np.zeros(labels.shape[1], np.bool_)
    for y in range(labels.shape[0]):
        found = False
        for x in range(labels.shape[1]):
            inside = chosen[np.uint32(labels[y, x])]
            columns[x] |= inside
            found |= inside
        rows[y] = found
    ys, xs = np.flatnonzero(rows), np.flatnonzero(columns)
    return xs[0], ys[0], xs[-1] + 1, ys[-1] + 1


@njit(cache=True, nogil=True)
def components(pairs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each superpixel, the lowest one that it reaches through chosen neighbours.

    SciPy's sparse graphs cost more to set up than to search at this size, and hold the GIL.
    """
    roots = np.arange(len(chosen))
    for pair in range(len(pairs)):
        one, other = pairs[pair, 0], pairs[pair, 1]
        if chosen[one] and chosen[other]:
            while roots[one] != one:
                one = roots[one]
            while roots[other] != other:
                other = roots[other]
            roots[max(one, other)] = min(one, other)
    for each in range(len(roots)):
        roots[each] = roots[roots[each]]
    return roots


@njit(cache=True, nogil=True)
def _between_cells(pixels: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel along an axis: the cell before its centre, and the weight of the cell after."""
    position = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
    before = position.astype(np.int64)
    return before, (position - before).astype(np.float32)


@njit(cache=True, nogil=True)
def bilinear_means(labels: np.ndarray, areas: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """S x K: the mean over each superpixel of an h x w x K grid, stretched bilinearly over the image.

    The stretched grid is never made: a run of pixels with one label, between the same two columns of the grid,
    costs one pass over the K channels.
    """
    height, width = labels.shape
    rows, columns, depth = grid.shape
    above, down = _between_cells(height, rows)
    before, across = _between_cells(width, columns)
    totals = np.zeros((len(areas), depth), np.float32)
    for y in range(height):
        line = grid[above[y]] + down[y] * (grid[min(above[y] + 1, rows - 1)] - grid[above[y]])
        left_weight = right_weight = np.float32(0)
        for x in range(width):
            left_weight += np.float32(1) - across[x]
            right_weight += across[x]
            label, left = labels[y, x], before[x]
            if x + 1 == width or labels[y, x + 1] != label or before[x + 1] != left:
                right = min(left + 1, columns - 1)
                for channel in range(depth):
                    totals[label, channel] += left_weight * line[left, channel] + right_weight * line[right, channel]
                left_weight = right_weight = np.float32(0)
    return totals / areas.reshape(-1, 1)
