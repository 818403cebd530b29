"""From one image to its features and its regions, as a config says."""

import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..config import choose
from ..errors import InputError
from ..fileio.reading import file_digest
from ..modeling.backbone.extractor import FeatureExtractor
from ..ops.boxes import Size, fit_long_side, rescale_boxes
from ..proposals import opencv
from ..proposals.forest import find_regions
from ..proposals.importers import StoredSegments, read_image_proposals
from ..proposals.regions import Regions, regions_of_boxes, regions_of_segments, working_image
from .images import Photo, Record, network_input, open_photo
from .proposal_files import ImportedProposals

PROPOSAL_METHODS = ("regions", "selective-search", "edgeboxes")
_GPU_TURNS = threading.Semaphore(2)  # or its memory would hold a batch for every core
_REGION_BYTES_PER_PIXEL = 1.8  # as VOC's take at the default settings


class RegionSettings(NamedTuple):
    long_side: int
    cell: int
    proposals: int


class ImageAnalyzer:
    def __init__(self, cfg: CfgNode, extractor: FeatureExtractor) -> None:
        self.extractor = extractor
        self.long_side: int = cfg.WSOD.LONG_SIDE
        self.channel_order = choose(cfg, "INPUT.FORMAT", ["RGB", "BGR"])
        self.method = choose(cfg, "WSOD.REGIONS.METHOD", PROPOSAL_METHODS)
        regions = cfg.WSOD.REGIONS
        self.region_settings = RegionSettings(regions.LONG_SIDE, regions.CELL, regions.COUNT)
        self._region_scale: float = regions.LONG_SIDE / self.long_side
        self.edge_model = Path(regions.EDGE_MODEL) if regions.EDGE_MODEL and self.method == "edgeboxes" else None
        if self.method != "regions":
            opencv.contrib()
        if self.edge_model:
            opencv.edge_detector(self.edge_model)
        if cfg.WSOD.HEAD.BOX_SCORE_SCALE and self.method != "edgeboxes" and not cfg.DATASETS.PROPOSAL_FILES_TRAIN:
            raise InputError("WSOD.HEAD.BOX_SCORE_SCALE needs proposals with scores: edgeboxes, or proposal files")

    def method_fingerprint(self) -> tuple[str, str]:
        return self.method, file_digest(self.edge_model) if self.edge_model else ""

    def tiling(self) -> list[int]:
        """The side of the tiles, if an input is large enough to be cut."""
        return [self.extractor.tile_side] if 0 < self.extractor.tile_side < self.long_side else []

    def open(self, record: Record, long_side: int = 0) -> Photo:
        """A record's image, in enough detail for features and regions, and for an input of `long_side`."""
        size = record["height"], record["width"]
        if "render" in record:
            return Photo(size, cache(record["render"]), at_scale=True)
        long_side = max(long_side, self.long_side, self.region_settings.long_side)
        return open_photo(Path(record["file_name"]), size, long_side, record["digest"])

    def input_size(self, size: Size, long_side: int | None = None) -> Size:
        return fit_long_side(size, long_side or self.long_side, self.extractor.stride)

    def input_size_of(self, record: Record) -> Size:
        size = record["height"], record["width"]
        return size if "render" in record else self.input_size(size)

    def feature_bytes(self, input_size: Size) -> int:
        return math.prod(input_size) // self.extractor.stride**2 * self.extractor.channels * torch.bfloat16.itemsize

    def region_bytes(self, input_size: Size) -> int:
        return int(math.prod(input_size) * self._region_scale**2 * _REGION_BYTES_PER_PIXEL)

    def pixels(self, photo: Photo, long_side: int | None = None, mirrored: bool = False) -> Tensor:
        size = photo.size if photo.at_scale else self.input_size(photo.size, long_side)
        pixels = network_input(photo.pixels(), size, self.channel_order)
        return pixels.flip(2) if mirrored else pixels

    def features(self, photos: Sequence[Photo]) -> Tensor:
        """B x D x h x w on the CPU, for photos of one input size."""
        pixels = torch.stack([self.pixels(photo) for photo in photos])
        with nullcontext() if self.extractor.device.type == "cpu" else _GPU_TURNS:
            return self.extractor(pixels).cpu()

    def regions(self, photo: Photo, features: Tensor | None, imported: ImportedProposals | None = None) -> Regions:
        """The features are computed here if they are needed and not given."""
        long_side, cell, count = self.region_settings
        if photo.at_scale:
            long_side = round(max(photo.size) * self._region_scale)
        image = working_image(photo.pixels(), long_side)
        if imported:
            return _imported_regions(imported, image, photo.size, cell, count)
        if self.method == "selective-search":
            return regions_of_boxes(image, cell, *opencv.selective_search(image, count))
        if self.method == "edgeboxes":
            return regions_of_boxes(image, cell, *opencv.edge_boxes(image, count, self.edge_model))
        return find_regions(image, self.features([photo])[0] if features is None else features, cell, count)


def _imported_regions(imported: ImportedProposals, image: np.ndarray, size: Size, cell: int, count: int) -> Regions:
    if not isinstance(imported.source, Path):
        boxes, scores = imported.source
        boxes = rescale_boxes(torch.from_numpy(boxes[:count]), size, image.shape[:2]).numpy()
        return regions_of_boxes(image, cell, boxes, scores[:count])
    stored = read_image_proposals(imported.source)
    assert isinstance(stored, StoredSegments)
    labels = cv2.resize(stored.labels, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return regions_of_segments(image, labels, stored.members[:count], stored.scores[:count])
