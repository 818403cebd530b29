"""Checks of a config's values, which yacs knows only by their type."""

from collections.abc import Collection
from fnmatch import fnmatch
from operator import attrgetter

from detectron2.config import CfgNode

from ..errors import InputError
from ..limits import CLASSES, PROPOSALS
from .keys import flatten

_SIDE, _WIDTH, _MANY = 16_384, 65_536, 1e9
_RANGES: dict[tuple[float, float], list[str]] = {
    (16, _SIDE): ["WSOD.*LONG_SIDE", "WSOD.*LONG_SIDES"],
    (0, _SIDE): ["WSOD.TILE_SIDE"],
    (2, _SIDE): ["WSOD.REGIONS.CELL"],
    (1, 64): ["WSOD.MAX_ZOOM", "WSOD.HEAD.COUNT", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION"],
    (0, 64): ["MODEL.ROI_BOX_HEAD.NUM_*", "DATALOADER.NUM_WORKERS"],
    (1, CLASSES.most): ["MODEL.ROI_HEADS.NUM_CLASSES"],
    (1, PROPOSALS.most): [
        "WSOD.REGIONS.COUNT",
        "WSOD.REFINEMENT.SAMPLES",
        "WSOD.SEEDS.MAX_INSTANCES",
        "WSOD.SEEDS.BAG_SIZE",
        "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_*",
        "TEST.DETECTIONS_PER_IMAGE",
    ],
    (0, PROPOSALS.most): ["WSOD.HEAD.SAMPLES", "WSOD.REFINEMENT.SECOND_LOOK"],
    (1, _WIDTH): ["MODEL.ROI_BOX_HEAD.FC_DIM", "WSOD.CONTEXT.NECK", "WSOD.S*.HIDDEN", "*SOLVER.IMS_PER_BATCH"],
    (0, _WIDTH): ["WSOD.LOCATION.HIDDEN", "SOLVER.IMS_PER_PASS"],
    (1, _MANY): ["SOLVER.CHECKPOINT_PERIOD"],
    (0, _MANY): ["*SOLVER.EPOCHS", "*SOLVER.M??_ITER", "WSOD.*WEIGHT", "WSOD.COLLAGES.*"],
    (0, float("inf")): ["*SOLVER.BASE_LR", "SOLVER.WEIGHT_DECAY", "SOLVER.MAX_GRADIENT_NORM"],
    (0.001, 1): ["WSOD.*.TOKEN_SHARE"],
    (0, 1): [
        "WSOD.*PROBABILITY",
        "WSOD.*THRESHOLD*",
        "WSOD.*PENALTY",
        "*_SHARE",
        "*_SHARES",
        "MODEL.ROI_HEADS.*_THRESH_TEST",
    ],
}


def check_ranges(cfg: CfgNode) -> None:
    for key, value in flatten(cfg):
        for (low, high), patterns in _RANGES.items():
            numbers = value if isinstance(value, list | tuple) else [value]
            if any(fnmatch(key, pattern) for pattern in patterns) and not all(
                isinstance(number, int | float) and low <= number <= high for number in numbers
            ):
                raise InputError(f"{key} must be from {low:g} to {high:g}, not {value}")


def choose(cfg: CfgNode, key: str, options: Collection[str]) -> str:
    """The value of a key that must be one of a few names."""
    value = attrgetter(key)(cfg)
    if value not in options:
        raise InputError(f"{key} must be one of {', '.join(sorted(filter(None, options)))}, not {value!r}")
    return value
