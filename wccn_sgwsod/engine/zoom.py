"""Working at a larger size where the objects are small and the images hold the detail."""

import logging
import math
from statistics import median

import torch
from detectron2.config import CfgNode
from torchvision.ops import box_area

from ..config import editable
from ..data.images import Record
from ..ops.boxes import rescale_boxes
from .trainer import Trainer

logger = logging.getLogger(__name__)

_OBJECT_CELLS = 10  # the side that the median object should have on the feature map
_TRIAL_IMAGES = 600


def with_zoom(cfg: CfgNode, zoom: int) -> CfgNode:
    """A copy that works at `zoom` times the size, with as many proposals for each area, and zooms no further."""
    cfg = editable(cfg)
    wsod = cfg.WSOD
    wsod.ZOOM_LIMIT, wsod.MAX_ZOOM = max(wsod.ZOOM_LIMIT, wsod.MAX_ZOOM), 1
    wsod.LONG_SIDE *= zoom
    wsod.REGIONS.LONG_SIDE *= zoom
    for key in ("TRAIN_LONG_SIDES", "TEST_LONG_SIDES"):
        wsod[key] = tuple(zoom * side for side in wsod[key])
    wsod.REGIONS.COUNT *= zoom**2
    wsod.REFINEMENT.SECOND_LOOK *= zoom**2
    cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN *= zoom**2
    cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST *= zoom**2
    cfg.TEST.DETECTIONS_PER_IMAGE *= zoom**2
    return cfg


def useful_zoom(cfg: CfgNode, records: list[Record], limit: int) -> int:
    """The largest zoom for which the median image has the pixels."""
    long_side = median(max(record["height"], record["width"]) for record in records)
    return max(1, min(limit, round(long_side / cfg.WSOD.REGIONS.LONG_SIDE)))


def _object_boxes(trainer: Trainer) -> list[torch.Tensor]:
    """In the pixels of the network's input: Fast R-CNN's labels, or the seeds of a trial on some of the images."""
    records, input_size = trainer.data.records, trainer.cache.analyzer.input_size
    if "annotations" in records[0]:
        boxes = [torch.tensor([label["bbox"] for label in record["annotations"]]).view(-1, 4) for record in records]
        sizes = [(record["height"], record["width"]) for record in records]
        return [rescale_boxes(each, size, input_size(size)) for each, size in zip(boxes, sizes, strict=True)]
    if len(trainer.stages) == 1:  # its seeds, if it has any, come only with the whole training
        return []
    sample = trainer.data._replace(records=records[:: math.ceil(len(records) / _TRIAL_IMAGES)])
    return [seeds.boxes for seeds in Trainer(trainer.cfg, sample).find_seeds()]


def choose_zoom(trainer: Trainer, limit: int) -> int:
    """For a trainer that has not started."""
    if (limit := useful_zoom(trainer.cfg, trainer.data.records, limit)) == 1:
        return 1
    areas = [area for boxes in _object_boxes(trainer) for area in box_area(boxes).tolist() if area > 0]
    cells = math.sqrt(median(areas)) / trainer.model.extractor.stride if areas else math.inf
    zoom = max(1, min(limit, round(_OBJECT_CELLS / cells)))
    if zoom > 1:
        logger.warning(
            "the objects are small (%.1f cells across), so the images are taken %d times as large", cells, zoom
        )
    return zoom
