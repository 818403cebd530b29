"""Other programs' proposal files: Fast R-CNN's, WSDDN's, MCG's and COB's `.mat`, and Detectron's `.pkl`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.structures import BoxMode

from ..errors import InputError
from ..fileio.matlab import read_mat
from ..fileio.reading import read_pickle
from ..limits import PROPOSALS
from ..ops.boxes import Size
from ..version import FORMAT_KEY, check_format

_OVERHANG = 1.0  # pixels by which a box may pass its image's edge


class Convention(NamedTuple):
    axes: str  # "xy" or "yx"
    origin: str  # "0" or "1" number the pixels, and a box includes its last; "edge" measures from the image's corner


_MATLAB, _DETECTRON, _DETECTRON2 = Convention("yx", "1"), Convention("xy", "0"), Convention("xy", "edge")


class StoredBoxes(NamedTuple):
    boxes: np.ndarray  # R x 4, as in the file
    scores: np.ndarray  # R; zeros if the file has none
    convention: Convention  # as the file's layout documents it
    ranks: np.ndarray | None = None  # R, the highest best, where the order is not that of the scores


class StoredSegments(NamedTuple):
    labels: np.ndarray  # H x W superpixels
    members: np.ndarray  # R x S, best first
    scores: np.ndarray  # R


class ProposalFile(NamedTuple):
    ids: list[str] | None  # None if the images are known only by their position
    images: list[StoredBoxes]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error if str(path) in str(error) else f"{path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a proposal file in a known layout: {error!r}") from error


def _first(content: dict[str, Any], *keys: str) -> Any:
    return next((content[key] for key in keys if key in content), None)


def _stored_boxes(boxes: Any, scores: Any, convention: Convention) -> StoredBoxes:
    boxes = np.asarray(boxes, np.float32)
    if boxes.size and boxes.shape[-1] != 4:
        raise ValueError(f"boxes have the shape {boxes.shape}, not N x 4")
    boxes = boxes.reshape(-1, 4)
    PROPOSALS.check(len(boxes), "an image")
    scores = np.zeros(len(boxes), np.float32) if scores is None else np.ravel(scores).astype(np.float32)
    if len(scores) != len(boxes) or not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ValueError(f"{len(boxes)} boxes need as many scores, all finite")
    return StoredBoxes(boxes, scores, convention)


def _cells(value: Any) -> list:
    """A MATLAB cell array. SciPy hands over one of a single cell as that cell."""
    return list(value) if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object) else [value]


def read_proposal_file(path: Path) -> ProposalFile:
    """A file that holds a whole data set's boxes."""
    with _reading(path):
        if path.suffix.lower() == ".mat":
            content, convention = {key: _cells(value) for key, value in read_mat(path).items()}, _MATLAB
        else:
            content = read_pickle(path)
            check_format(content.get(FORMAT_KEY, 0), path)
            convention = _DETECTRON2 if "objectness_logits" in content else _DETECTRON
        boxes, ids = content["boxes"], _first(content, "names", "ids", "indexes", "images")
        if (mode := BoxMode(content.get("bbox_mode", BoxMode.XYXY_ABS))) != BoxMode.XYXY_ABS:
            boxes = [BoxMode.convert(np.array(each, float).reshape(-1, 4), mode, BoxMode.XYXY_ABS) for each in boxes]
        scores = _first(content, "objectness_logits", "scores", "boxScores")
        pairs = zip(boxes, [None] * len(boxes) if scores is None else scores, strict=True)
        images = [_stored_boxes(*pair, convention) for pair in pairs]
        if convention == _DETECTRON2:  # logits order the boxes, but are no factors for their features
            images = [each._replace(scores=np.zeros_like(each.scores), ranks=each.scores) for each in images]
        if ids is not None and len(ids) != len(images):
            raise ValueError(f"it has {len(ids)} ids for the boxes of {len(images)} images")
        return ProposalFile(None if ids is None else [str(each) for each in ids], images)


def read_image_proposals(path: Path) -> StoredBoxes | StoredSegments:
    """One image's `.mat`. COB's own boxes are not those of its regions, so where there are regions they are taken."""
    with _reading(path):
        content = read_mat(path)
        content = content.get("proposals", content)
        if "superpixels" not in content:
            convention = _DETECTRON if path.stem.endswith("_boxes") else _MATLAB  # Fast R-CNN's demo files
            prefix = "bboxes" if "bboxes" in content else "boxes"
            return _stored_boxes(content[prefix], _first(content, f"{prefix}_scores", "scores"), convention)
        labels, regions = np.asarray(content["superpixels"], np.int32), _cells(content["labels"])
        PROPOSALS.check(len(regions), "the image")
        if labels.max() > labels.size:
            raise ValueError("there are more superpixels than pixels")
        members = np.zeros((len(regions), labels.max() + 1), bool)
        for row, region in zip(members, regions, strict=True):
            row[np.asarray(region, int)] = True
        scores = np.reshape(content.get("scores", np.zeros(len(regions))), len(regions)).astype(np.float32)
        if labels.min() < 0 or not members[:, np.unique(labels)].any():
            raise ValueError("no region holds a pixel")
        order = np.argsort(-scores, kind="stable")
        return StoredSegments(labels, members[order], scores[order])


def _convert(boxes: np.ndarray, convention: Convention) -> np.ndarray:
    shift = {"0": [0, 0, 1, 1], "1": [-1, -1, 0, 0], "edge": [0] * 4}[convention.origin]
    return boxes[:, [0, 1, 2, 3] if convention.axes == "xy" else [1, 0, 3, 2]] + np.array(shift, np.float32)


def _fault(boxes: np.ndarray, convention: Convention, size: Size) -> str:
    """Why boxes cannot be what the convention says, if they cannot."""
    converted, extent = _convert(boxes, convention), np.array(size[::-1])
    low, reach = converted[:, :2].min(), converted[:, 2:].max(axis=0)
    if (converted[:, 2:] < converted[:, :2]).any():
        return "a box ends before it starts; are they x, y, width, height?"
    if (reach > extent + _OVERHANG).any() and (reach[::-1] <= extent + _OVERHANG).all():
        return f"the boxes fit only with x and y swapped; set WSOD.REGIONS.FILE_AXES {convention.axes[::-1]}"
    if (reach > extent + _OVERHANG).any() or low < -_OVERHANG:
        return f"the boxes reach {reach[0]:g}x{reach[1]:g}, and the image is {size[1]}x{size[0]}"
    if convention.origin == "1" and low < 0:
        return "a box starts at 0 where pixels count from 1; set WSOD.REGIONS.FILE_ORIGIN 0"
    if convention.origin == "0" and (reach > extent).any():
        origin = "1" if low >= 1 else "edge"
        return f"a box ends one past the last pixel; set WSOD.REGIONS.FILE_ORIGIN {origin}"
    if convention.origin == "edge" and low == 1 and (reach == extent).all():
        return "the boxes span the image but start at 1, not 0; set WSOD.REGIONS.FILE_ORIGIN 1, or edge"
    return ""


def to_corners(stored: StoredBoxes, size: Size, override: Convention) -> tuple[np.ndarray, np.ndarray]:
    """Our boxes, best first, and their scores. Fields of `override` that are not empty replace the layout's."""
    convention = Convention(*(given or own for given, own in zip(override, stored.convention, strict=True)))
    fault = _fault(stored.boxes, convention, size) if len(stored.boxes) else ""
    if fault and not (override.origin and "FILE_ORIGIN" in fault):
        raise InputError(fault)
    order = np.argsort(-(stored.scores if stored.ranks is None else stored.ranks), kind="stable")
    return _convert(stored.boxes, convention).clip(0, size[::-1] * 2)[order].astype(np.float32), stored.scores[order]
