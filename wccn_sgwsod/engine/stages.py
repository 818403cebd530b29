"""A training as a row of stages on one count of iterations, each with its own optimiser and schedule."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from detectron2.utils import comm
from torch import nn

from ..config import choose, editable, trains_from_cache
from ..errors import InputError


class Stage(NamedTuple):
    name: str  # one of the model's `stages`
    cfg: CfgNode  # with this stage's SOLVER, and its length in SOLVER.MAX_ITER
    iterations: range


def count_collages(cfg: CfgNode, num_stages: int, num_images: int) -> int:
    """Collages need seeds from finished stages, a branch that learns from boxes, and features that are kept."""
    possible = num_stages > 1 and cfg.WSOD.REFINEMENT.ENABLED and trains_from_cache(cfg)
    return max(0, min(cfg.WSOD.COLLAGES.COUNT, cfg.WSOD.COLLAGES.FILL_TO - num_images)) if possible else 0


def plan_stages(cfg: CfgNode, names: Collection[str], num_images: int) -> list[Stage]:
    stages: list[Stage] = []
    for number, name in enumerate(names, start=1):
        if number == len(names):
            num_images += count_collages(cfg, len(names), num_images)
        own = _stage_config(cfg, name, num_images)
        start = stages[-1].iterations.stop if stages else 0
        stages.append(Stage(name, own, range(start, start + own.SOLVER.MAX_ITER)))
    return stages


def _stage_config(cfg: CfgNode, name: str, num_images: int) -> CfgNode:
    cfg = editable(cfg)
    solver = cfg.SOLVER
    if name.upper() in cfg.WSOD:
        solver.update(cfg.WSOD[name.upper()].SOLVER)
    if name == "classifier":  # it has a backbone of its own, which sees pixels
        cfg.WSOD.TRAIN_LONG_SIDES = cfg.WSOD.CLASSIFIER.LONG_SIDES
    if solver.IMS_PER_BATCH < 1 or solver.IMS_PER_BATCH % comm.get_world_size():
        raise InputError(
            f"IMS_PER_BATCH must be a multiple of the {comm.get_world_size()} processes, not {solver.IMS_PER_BATCH}"
        )
    if solver.MAX_ITER <= 0:
        solver.MAX_ITER = max(1, solver.MIN_ITER, math.ceil(solver.EPOCHS * num_images / solver.IMS_PER_BATCH))
    if solver.WARMUP_SHARE > 0:
        solver.WARMUP_ITERS = math.ceil(solver.WARMUP_SHARE * solver.MAX_ITER)
    if solver.STEP_SHARES:
        solver.STEPS = tuple(sorted({math.ceil(share * solver.MAX_ITER) for share in solver.STEP_SHARES}))
    # Detectron2's schedulers fail on a warm-up or a step that reaches the end of a short training.
    solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER - 1)
    solver.STEPS = tuple(step for step in solver.STEPS if step < solver.MAX_ITER)
    choose(cfg, "SOLVER.OPTIMIZER", ["SGD", "AdamW"])
    choose(cfg, "SOLVER.LR_SCHEDULER_NAME", ["WarmupCosineLR", "WarmupMultiStepLR"])
    return cfg


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Detectron2's parameter groups and clipping, for SGD or AdamW."""
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    options = {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV} if solver.OPTIMIZER == "SGD" else {}
    optimizer = maybe_add_gradient_clipping(cfg, getattr(torch.optim, solver.OPTIMIZER))
    return optimizer(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True, **options)
