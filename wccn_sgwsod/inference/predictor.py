"""A model over a list of records."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.structures import Instances

from ..checkpoint import StrictCheckpointer, read_checkpoint
from ..data.boxes import BoxSet, ImageBoxes
from ..data.cache import ImageAnalyzer, ImageCache
from ..data.images import Record
from ..data.mapper import WeakMapper
from ..hardware import shared_map
from ..modeling import build_detector
from ..modeling.meta_arch.base import FeatureRCNN
from ..ops.boxes import rescale_boxes
from ..ops.postprocess import select_pseudo_labels


def _run(
    cfg: CfgNode,
    model: FeatureRCNN,
    records: list[Record],
    select: Callable[[Record, dict[str, Any]], Instances],
    label: str,
    store: bool,
) -> BoxSet:
    # Nothing that depends on a trained backbone will be asked for again.
    cache = ImageCache(ImageAnalyzer(cfg, model.extractor), store=store and model.extractor.frozen)
    mapper = WeakMapper(cfg, cache, is_train=False)

    def boxes_of(record: Record) -> ImageBoxes:
        (output,) = model([mapper(record)])
        return ImageBoxes.from_instances(select(record, output), cfg.WSOD.CLASS_NAMES)

    with inference_context(model):
        if cache.store_features:
            cache.fill(records)
        found = shared_map(boxes_of, records, label)
    return BoxSet(cfg.WSOD.CLASS_NAMES, {record["name"]: boxes for record, boxes in zip(records, found, strict=True)})


def propose_all(cfg: CfgNode, records: list[Record]) -> list[np.ndarray]:
    """Each image's proposals in its own pixels, best first, as a training with this config would find them."""
    model = build_detector(cfg).eval()
    if cfg.MODEL.WEIGHTS:
        checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS)
        StrictCheckpointer(model).load_weights(checkpoint, cfg.MODEL.WEIGHTS, only_backbone_required=True)
    cache = ImageCache(ImageAnalyzer(cfg, model.extractor))
    cache.fill(records)

    def boxes_of(record: Record) -> np.ndarray:
        regions = cache.regions(record)
        return rescale_boxes(torch.from_numpy(regions.boxes), regions.size, (record["height"], record["width"])).numpy()

    return shared_map(boxes_of, records, "")


def detect_all(cfg: CfgNode, model: FeatureRCNN, records: list[Record], store: bool = False) -> BoxSet:
    """Detections in each image. The cache is read; with `store`, it is filled too."""
    return _run(cfg, model, records, lambda _, output: output["instances"], "Detecting", store)


def pseudo_label_all(cfg: CfgNode, model: FeatureRCNN, records: list[Record]) -> BoxSet:
    """At least one box for each tag of each image, from a weak model, and none for any other class."""

    def select(record: Record, output: dict[str, Any]) -> Instances:
        return select_pseudo_labels(output["scored_boxes"], (record["height"], record["width"]), record["tags"])

    return _run(cfg, model, records, select, "Pseudo labels", store=True)
