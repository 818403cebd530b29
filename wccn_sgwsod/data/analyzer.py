"""From one image to its features and its regions, as a config says."""

import hashlib
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..config import choose
from ..errors import InputError
from ..modeling.backbone.extractor import FeatureExtractor
from ..ops.boxes import Size, fit_long_side, rescale_boxes
from ..proposals import opencv
from ..proposals.forest import find_regions
from ..proposals.importers import StoredSegments, read_image_proposals
from ..proposals.regions import Regions, regions_of_boxes, regions_of_segments, working_image
from .images import Photo, Record, network_input, open_photo
from .proposal_files import ImportedProposals

PROPOSAL_METHODS = ("regions", "selective-search", "edgeboxes")


class ImageAnalyzer:
    def __init__(self, cfg: CfgNode, extractor: FeatureExtractor) -> None:
        self.extractor = extractor
        self.long_side: int = cfg.WSOD.LONG_SIDE
        self.channel_order = choose(cfg, "INPUT.FORMAT", ["RGB", "BGR"])
        self.method = choose(cfg, "WSOD.REGIONS.METHOD", PROPOSAL_METHODS)
        regions = cfg.WSOD.REGIONS
        self.region_settings: tuple[int, int, int] = (regions.LONG_SIDE, regions.CELL, regions.COUNT)
        self.edge_model = Path(regions.EDGE_MODEL) if regions.EDGE_MODEL and self.method == "edgeboxes" else None
        if self.method != "regions":
            opencv.contrib()
        if self.edge_model:
            opencv.edge_detector(self.edge_model)
        if cfg.WSOD.HEAD.BOX_SCORE_SCALE and self.method != "edgeboxes" and not cfg.DATASETS.PROPOSAL_FILES_TRAIN:
            raise InputError("WSOD.HEAD.BOX_SCORE_SCALE needs proposals with scores: edgeboxes, or proposal files")

    def method_fingerprint(self) -> tuple[str, str]:
        return self.method, hashlib.sha256(self.edge_model.read_bytes()).hexdigest() if self.edge_model else ""

    def tiling(self) -> list[int]:
        """The side of the tiles, if an input is large enough to be cut."""
        return [self.extractor.tile_side] if 0 < self.extractor.tile_side < self.long_side else []

    def open(self, record: Record, long_side: int = 0) -> Photo:
        """A record's image, in enough detail for features and regions, and for an input of `long_side`."""
        size = record["height"], record["width"]
        return open_photo(Path(record["file_name"]), size, max(long_side, self.long_side, self.region_settings[0]))

    def input_size(self, size: Size, long_side: int | None = None) -> Size:
        return fit_long_side(size, long_side or self.long_side, self.extractor.stride)

    def feature_bytes(self, records: list[Record]) -> int:
        sizes = [self.input_size((record["height"], record["width"])) for record in records]
        cells = sum(height * width for height, width in sizes) // self.extractor.stride**2
        return cells * self.extractor.channels * torch.bfloat16.itemsize

    def pixels(self, photo: Photo, long_side: int | None = None, mirrored: bool = False) -> Tensor:
        pixels = network_input(photo.pixels(), self.input_size(photo.size, long_side), self.channel_order)
        return pixels.flip(2) if mirrored else pixels

    def features(self, photo: Photo) -> Tensor:
        return self.extractor(self.pixels(photo)).cpu()

    def regions(self, photo: Photo, features: Tensor | None, imported: ImportedProposals | None = None) -> Regions:
        """The features are computed here if they are needed and not given."""
        long_side, cell, count = self.region_settings
        image = working_image(photo.pixels(), long_side)
        if imported:
            return _imported_regions(imported, image, photo.size, cell, count)
        if self.method == "selective-search":
            return regions_of_boxes(image, cell, *opencv.selective_search(image, count))
        if self.method == "edgeboxes":
            return regions_of_boxes(image, cell, *opencv.edge_boxes(image, count, self.edge_model))
        return find_regions(image, self.features(photo) if features is None else features, cell, count)


def _imported_regions(imported: ImportedProposals, image: np.ndarray, size: Size, cell: int, count: int) -> Regions:
    if not isinstance(imported.source, Path):
        boxes, scores = imported.source
        boxes = rescale_boxes(torch.from_numpy(boxes[:count]), size, image.shape[:2]).numpy()
        return regions_of_boxes(image, cell, boxes, scores[:count])
    stored = read_image_proposals(imported.source)
    assert isinstance(stored, StoredSegments)
    labels = cv2.resize(stored.labels, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return regions_of_segments(image, labels, stored.members[:count], stored.scores[:count])
