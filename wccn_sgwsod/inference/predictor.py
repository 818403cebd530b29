"""A model, with any others of its ensemble, over images and lists of records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context

from ..checkpoint import StrictCheckpointer, read_checkpoint
from ..config import choose
from ..data.analyzer import ImageAnalyzer
from ..data.boxes import BoxSet, ImageBoxes
from ..data.cache import ImageCache
from ..data.images import Photo, Record
from ..data.mapper import WeakMapper
from ..hardware import shared_map
from ..modeling import build_detector
from ..modeling.meta_arch.base import FeatureRCNN, Inputs
from ..modeling.roi_heads.views import View
from ..ops.boxes import rescale_boxes
from ..ops.postprocess import LABEL_SELECTIONS, select_pseudo_labels

Output = dict[str, Any]


class Predictor:
    """Averages a weak model's scores over WSOD.TEST_LONG_SIDES, flips and `others`, all on this model's proposals."""

    def __init__(self, cfg: CfgNode, model: FeatureRCNN, others: Sequence["Predictor"] = ()) -> None:
        self.cfg, self.model, self.others = cfg, model, others
        self.analyzer = ImageAnalyzer(cfg, model.extractor)
        self.class_names: list[str] = cfg.WSOD.CLASS_NAMES
        self._views = [
            (long_side, mirrored)
            for long_side in cfg.WSOD.TEST_LONG_SIDES or [cfg.WSOD.LONG_SIDE]
            for mirrored in (False, True)[: 1 + cfg.WSOD.TEST_FLIP]
        ]
        sides = [cfg.WSOD.LONG_SIDE, cfg.WSOD.REGIONS.LONG_SIDE, *cfg.WSOD.TEST_LONG_SIDES]
        self.longest_side: int = max(sides + [other.longest_side for other in others])

    def views(self, photo: Photo, plain_features: torch.Tensor | None, weight: float) -> list[View]:
        views = []
        for long_side, mirrored in self._views:
            if plain_features is not None and (long_side, mirrored) == (self.analyzer.long_side, False):
                features = plain_features.to(self.model.device)
            else:
                features = self.model.extractor(self.analyzer.pixels(photo, long_side, mirrored))
            size = self.analyzer.input_size(photo.size, long_side)
            views.append(View(self.model.roi_heads.look, features, size, mirrored, weight / len(self._views)))
        return views

    def __call__(self, inputs: Inputs, photo: Photo) -> Output:
        if self.others or self._views != [(self.analyzer.long_side, False)]:
            weight = 1 / (1 + len(self.others))
            views = self.views(photo, inputs["features"], weight)
            inputs = inputs | {
                "views": views + [view for each in self.others for view in each.views(photo, None, weight)]
            }
        return self.model([inputs])[0]

    def _run(
        self, records: list[Record], select: Callable[[Record, Output], ImageBoxes], label: str, store: bool
    ) -> BoxSet:
        cache = ImageCache(self.analyzer, store, lasting_backbone=self.model.extractor.frozen)
        mapper = WeakMapper(self.cfg, cache, is_train=False)

        def boxes_of(record: Record) -> ImageBoxes:
            photo = self.analyzer.open(record, self.longest_side)
            return select(record, self(mapper(record), photo))

        with inference_context(self.model):
            if cache.store_features:
                cache.fill(records)
            found = shared_map(boxes_of, records, label)
        return BoxSet(self.class_names, {record["name"]: boxes for record, boxes in zip(records, found, strict=True)})

    def detect_all(self, records: list[Record], store: bool = False) -> BoxSet:
        """Detections in each image. The cache is read; with `store`, it is filled too."""

        def select(_: Record, output: Output) -> ImageBoxes:
            return ImageBoxes.from_instances(output["instances"], self.class_names, output.get("class_scores"))

        return self._run(records, select, "Detecting", store)

    def pseudo_label_all(self, records: list[Record]) -> BoxSet:
        """At least one box for each tag of each image, from a weak model, and none for any other class."""
        selection = choose(self.cfg, "WSOD.LABEL_SELECTION", LABEL_SELECTIONS)

        def select(record: Record, output: Output) -> ImageBoxes:
            size = record["height"], record["width"]
            labels = select_pseudo_labels(output["scored_boxes"], size, record["tags"], selection)
            return ImageBoxes.from_instances(labels, self.class_names)

        return self._run(records, select, "Pseudo labels", store=True)


def build_analyzer(cfg: CfgNode) -> ImageAnalyzer:
    """The features and regions that a training with this config would start from."""
    model = build_detector(cfg).eval()
    if cfg.MODEL.WEIGHTS:
        StrictCheckpointer(model).start_from(read_checkpoint(cfg.MODEL.WEIGHTS), cfg.MODEL.WEIGHTS)
    return ImageAnalyzer(cfg, model.extractor)


def propose_all(analyzer: ImageAnalyzer, records: list[Record]) -> list[np.ndarray]:
    """Each image's proposals in its own pixels, best first."""
    cache = ImageCache(analyzer)
    cache.fill(records, with_features=analyzer.method == "regions")

    def boxes_of(record: Record) -> np.ndarray:
        regions = cache.regions(record)
        return rescale_boxes(torch.from_numpy(regions.boxes), regions.size, (record["height"], record["width"])).numpy()

    return shared_map(boxes_of, records, "")
