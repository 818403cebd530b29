"""A model, with any others of its ensemble, over images and lists of records."""

from collections import ChainMap
from collections.abc import Callable, Sequence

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
from ..data.mapper import proposal_inputs
from ..data.shelves import cache_folder, check_room
from ..hardware import send
from ..modeling import build_detector
from ..modeling.meta_arch.base import FeatureRCNN, Inputs
from ..modeling.roi_heads.views import View
from ..ops.boxes import rescale_boxes
from ..ops.postprocess import LABEL_SELECTIONS, select_pseudo_labels
from ..parallel import gather_work, map_batches, own_share, shared_map
from ..proposals.regions import Regions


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
                features = send(plain_features, self.model.device)
            else:
                features = self.model.extractor(self.analyzer.pixels(photo, long_side, mirrored))
            size = self.analyzer.input_size(photo.size, long_side)
            views += self.model.views_of(features, size, mirrored, weight / len(self._views))
        return views

    def inputs(self, photo: Photo, features: torch.Tensor, regions: Regions) -> Inputs:
        """What the model takes for one image."""
        limit = self.cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
        inputs = proposal_inputs(regions, self.analyzer.input_size(photo.size), limit)
        inputs |= {"features": features, "height": photo.size[0], "width": photo.size[1]}
        if self.others or self._views != [(self.analyzer.long_side, False)]:
            weight = 1 / (1 + len(self.others))
            others = [view for each in self.others for view in each.views(photo, None, weight)]
            inputs["views"] = self.views(photo, features, weight) + others
        return inputs

    def _run(
        self, records: list[Record], select: Callable[[Record, Inputs], ImageBoxes], label: str, store: bool
    ) -> BoxSet:
        cache = ImageCache(self.analyzer, store, lasting_backbone=self.model.extractor.frozen)

        def boxes_of(batch: list[Record]) -> list[tuple[str, ImageBoxes]]:
            return [
                (record["name"], select(record, self.inputs(photo, features, regions)))
                for record, photo, features, regions in cache.analyze(batch, self.longest_side)
            ]

        check_room({cache_folder(): cache.bytes_needed(records)})
        with inference_context(self.model):
            own = dict(map_batches(boxes_of, cache.batches(list(own_share(records))), label))
        found = ChainMap(*gather_work(own))
        return BoxSet(self.class_names, {record["name"]: found[record["name"]] for record in records})

    def detect_all(self, records: list[Record], store: bool = False) -> BoxSet:
        """Detections in each image. The cache is read; with `store`, it is filled too."""

        def select(_: Record, inputs: Inputs) -> ImageBoxes:
            (output,) = self.model([inputs])
            return ImageBoxes.from_instances(output["instances"], self.class_names, output.get("class_scores"))

        return self._run(records, select, "Detecting", store)

    def pseudo_label_all(self, records: list[Record]) -> BoxSet:
        """At least one box for each tag of each image, from a weak model, and none for any other class."""
        selection = choose(self.cfg, "WSOD.LABEL_SELECTION", LABEL_SELECTIONS)

        def select(record: Record, inputs: Inputs) -> ImageBoxes:
            size = record["height"], record["width"]
            labels = select_pseudo_labels(self.model.score_boxes(inputs), size, record["tags"], selection)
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
