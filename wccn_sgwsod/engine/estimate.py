"""What a fit will cost on this machine, before it starts."""

import time
from pathlib import Path
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import nn

from ..config import with_classes
from ..data.analyzer import ImageAnalyzer
from ..data.images import Record
from ..data.shelves import cache_folder
from ..modeling import build_detector
from ..parallel import one_thread
from .stages import makes_collages, plan_stages
from .trainer import Trainer
from .zoom import useful_zoom

# Measured with the default recipe on a CPU, in units of one image's pass through the backbone on one core.
_PASSES_PER_IMAGE = 1.6  # features, regions, seeds, pseudo labels and the report
_PASSES_PER_STEP = {"location": 0.08, "segmentation": 0.15, "detection": 0.45}
_PASSES_PER_COLLAGE = 0.6
_START_SECONDS = 15
_REPORT_BYTES = 30_000  # per image


class Estimate(NamedTuple):
    seconds: float  # with nothing in the cache
    cache_bytes: int
    run_bytes: int
    possible_zoom: int  # if the objects turn out to be small; time and cache then grow by its square


def _run_bytes(model: nn.Module, num_images: int) -> int:
    """A checkpoint holds each weight, and for those that train the optimiser's two moments."""
    return sum(each.nbytes * (3 if each.requires_grad else 1) for each in model.parameters()) + (
        _REPORT_BYTES * num_images
    )


def _collage_bytes(cfg: CfgNode, analyzer: ImageAnalyzer, num_stages: int) -> int:
    side = cfg.WSOD.COLLAGES.LONG_SIDE
    largest = {"render": None, "height": side * 3 // 4, "width": side}
    count = cfg.WSOD.COLLAGES.COUNT if makes_collages(cfg, num_stages) else 0
    return count * (analyzer.feature_bytes(largest) + analyzer.region_bytes(largest))


def disk_needs(trainer: Trainer) -> dict[Path, int]:
    """The bytes that a training will add to each folder, at most. For a moment there are two checkpoints."""
    collages = _collage_bytes(trainer.cfg, trainer.cache.analyzer, len(trainer.stages))
    run = _run_bytes(trainer.model, len(trainer.data.records)) + _run_bytes(trainer.model, 0)
    return {
        cache_folder(): trainer.cache.bytes_needed(trainer.data.records) + collages,
        Path(trainer.cfg.OUTPUT_DIR): run,
    }


def estimate_fit(cfg: CfgNode, class_names: list[str], records: list[Record]) -> Estimate:
    """Time the backbone with random weights, which needs no download, and scale that to the whole fit."""
    cfg = with_classes(cfg, class_names)
    cfg.MODEL.BACKBONE.PRETRAINED = False
    model = build_detector(cfg).eval()
    analyzer = ImageAnalyzer(cfg, model.extractor)
    timings = []
    with one_thread() as cores, torch.no_grad():
        for _ in range(3):
            start = time.perf_counter()
            model.extractor(torch.zeros(3, *analyzer.input_size((3, 4)))).cpu()
            timings.append(time.perf_counter() - start)
    stages = plan_stages(cfg, model.stages, len(records))
    passes = _PASSES_PER_IMAGE * len(records) + sum(
        _PASSES_PER_STEP[each.name] * len(each.iterations) for each in stages
    )
    passes += _PASSES_PER_COLLAGE * cfg.WSOD.COLLAGES.COUNT * makes_collages(cfg, len(stages))
    return Estimate(
        _START_SECONDS + min(timings) * passes / cores,
        sum(analyzer.feature_bytes(record) + analyzer.region_bytes(record) for record in records),
        _run_bytes(model, len(records)),
        useful_zoom(cfg, records, cfg.WSOD.MAX_ZOOM),
    )
