"""What a fit will cost on this machine, before it starts."""

import time
from collections.abc import Iterable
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
from ..ops.boxes import Size
from ..parallel import one_thread
from .stages import count_collages, plan_stages
from .trainer import Trainer
from .zoom import useful_zoom

# Measured with the default recipe on a CPU, in units of one image's pass through the backbone on one core.
_PASSES_PER_IMAGE = 1.5  # features, regions, seeds, pseudo labels and the report
_PASSES_PER_STEP = {"location": 0.05, "segmentation": 0.12, "detection": 0.38}
_PASSES_PER_COLLAGE = 0.7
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


def _cache_bytes(analyzer: ImageAnalyzer, input_sizes: Iterable[Size]) -> int:
    return sum(analyzer.feature_bytes(size) + analyzer.region_bytes(size) for size in input_sizes)


def disk_needs(trainer: Trainer) -> dict[Path, int]:
    """The bytes that a training will add to each folder, at most. For a moment there are two checkpoints."""
    cfg, cache, records = trainer.cfg, trainer.cache, trainer.data.records
    collages = [(cfg.WSOD.COLLAGES.LONG_SIDE,) * 2] * count_collages(cfg, len(trainer.stages), len(records))
    return {
        cache_folder(): cache.bytes_needed(records) + _cache_bytes(cache.analyzer, collages),
        Path(cfg.OUTPUT_DIR): _run_bytes(trainer.model, len(records)) + _run_bytes(trainer.model, 0),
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
    passes += _PASSES_PER_COLLAGE * count_collages(cfg, len(stages), len(records))
    return Estimate(
        _START_SECONDS + min(timings) * passes / cores,
        _cache_bytes(analyzer, map(analyzer.input_size_of, records)),
        _run_bytes(model, len(records)),
        useful_zoom(cfg, records, cfg.WSOD.MAX_ZOOM),
    )
