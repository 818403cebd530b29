"""Selective Search and EdgeBoxes, from OpenCV's contrib build. Each gives R x 4 boxes, best first, and R scores."""

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from .regions import smooth_lab

_EDGE_BLUR = 1.5
_CANNY_THRESHOLDS = (20, 40)
_STRONG_GRADIENT = 150.0


def contrib() -> Any:
    module = getattr(cv2, "ximgproc", None)
    if not hasattr(module, "createEdgeBoxes"):
        raise InputError(
            "Selective Search and EdgeBoxes need OpenCV's contrib build, which cannot stand beside the plain one:\n"
            "  pip uninstall opencv-python opencv-python-headless\n  pip install opencv-contrib-python-headless"
        )
    return module


def _corners(rectangles: Any) -> np.ndarray:
    boxes = np.array(rectangles, np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def selective_search(image: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The fast mode, largest first and with no scores. OpenCV's own order is random, and cannot be repeated."""
    search = contrib().segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(image[..., ::-1]))
    search.switchToSelectiveSearchFast()
    boxes = np.unique(_corners(search.process()), axis=0)
    boxes = boxes[np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")[:count]]
    return boxes, np.zeros(len(boxes))


@cache
def edge_detector(model: Path) -> Any:
    try:
        return contrib().createStructuredEdgeDetection(str(model))
    except (cv2.error, SystemError) as error:
        raise InputError(f"WSOD.REGIONS.EDGE_MODEL: {model} is not OpenCV's structured-edge model") from error


def _learned_edges(image: np.ndarray, model: Path) -> tuple[np.ndarray, np.ndarray]:
    detector = edge_detector(model)
    edges = detector.detectEdges(image.astype(np.float32) / 255)
    orientations = detector.computeOrientation(edges)
    return detector.edgesNms(edges, orientations), orientations


def _gradient_edges(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin edges from 0 to 1 and the angle of their normals, from the Lab channel that changes most."""
    lab = cv2.GaussianBlur(smooth_lab(image), (0, 0), _EDGE_BLUR)
    gradients = np.stack([cv2.Sobel(lab, cv2.CV_32F, 1, 0), cv2.Sobel(lab, cv2.CV_32F, 0, 1)])
    strongest = np.hypot(*gradients).argmax(axis=2)[None, ..., None]
    across, down = np.take_along_axis(gradients, strongest, axis=3)[..., 0]
    thin = cv2.Canny(lab, *_CANNY_THRESHOLDS, L2gradient=True) > 0
    return thin * np.sqrt(np.hypot(across, down) / _STRONG_GRADIENT).clip(max=1), np.arctan2(down, across) % np.pi


def edge_boxes(image: np.ndarray, count: int, model: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """On the edges of OpenCV's structured-edge model, or without one on colour gradients."""
    edges, orientations = _learned_edges(image, model) if model else _gradient_edges(image)
    finder = contrib().createEdgeBoxes(maxBoxes=count)
    rectangles, scores = finder.getBoundingBoxes(edges.astype(np.float32), orientations.astype(np.float32))
    boxes = _corners(rectangles)
    boxes[:, :2] -= 1  # OpenCV keeps the MATLAB original's count from 1
    return boxes.clip(0, image.shape[1::-1] * 2), np.ravel(scores) if len(boxes) else np.zeros(0)
