"""What a fit will cost on this machine, before it starts."""

import time
from typing import NamedTuple

import torch
from detectron2.config import CfgNode

from ..config import with_classes
from ..data.analyzer import ImageAnalyzer
from ..data.images import Record
from ..hardware import one_thread
from ..modeling import build_detector
from .stages import plan_stages
from .zoom import useful_zoom

# Measured with the default recipe on a CPU, in units of one image's pass through the backbone on one core.
_PASSES_PER_IMAGE = 1.6  # features, regions, seeds, pseudo labels and the report
_PASSES_PER_STEP = {"location": 0.08, "segmentation": 0.15, "detection": 0.45}
_START_SECONDS = 15
_REGION_BYTES, _REPORT_BYTES = 300_000, 30_000  # per image


class Estimate(NamedTuple):
    seconds: float  # with nothing in the cache
    cache_bytes: int
    run_bytes: int
    possible_zoom: int  # if the objects turn out to be small; time and cache then grow by its square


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
    # A checkpoint holds each weight, and for those that train the optimiser's two moments.
    weights = sum(each.nbytes * (3 if each.requires_grad else 1) for each in model.parameters())
    return Estimate(
        _START_SECONDS + min(timings) * passes / cores,
        analyzer.feature_bytes(records) + _REGION_BYTES * len(records),
        weights + _REPORT_BYTES * len(records),
        useful_zoom(cfg, records, cfg.WSOD.MAX_ZOOM),
    )
