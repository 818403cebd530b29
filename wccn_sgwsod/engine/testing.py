"""Scoring a model on DATASETS.TEST."""

import logging
from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.evaluation import print_csv_format
from detectron2.utils import comm

from ..data.boxes import BoxSet
from ..data.images import Record, make_records
from ..data.sources import named_source
from ..evaluation.scoring import score
from ..inference.predictor import detect_all
from ..modeling.meta_arch.base import FeatureRCNN

logger = logging.getLogger(__name__)


class ScoringSet(NamedTuple):
    name: str
    records: list[Record]
    truth: BoxSet


def load_scoring_sets(cfg: CfgNode) -> list[ScoringSet]:
    sources = {name: named_source(name) for name in (() if cfg.WSOD.DATA.ROOT else cfg.DATASETS.TEST)}
    return [ScoringSet(name, make_records(*source.images()), source.truth()) for name, source in sources.items()]


def score_model(cfg: CfgNode, model: FeatureRCNN, sets: list[ScoringSet]) -> dict[str, dict]:
    """Each set's results under its name; as in Detectron2, a single set's stand alone. AP50 is VOC's mAP."""
    results = {}
    for name, records, truth in sets:
        if not truth.num_boxes:
            logger.warning("%s has no true boxes, so it is not scored", name)
            continue
        detections = detect_all(cfg, model, records, store=True)
        if comm.is_main_process():
            rule = "area" if MetadataCatalog.get(name).get("year", 2007) > 2007 else "11-point"
            scores = score(detections, truth, rule)
            logger.info("Results on %s:\n%s", name, scores.table())
            per_class = {f"AP50-{label}": each.average_precision for label, each in scores.classes.items()}
            results[name] = {"bbox": {"AP50": scores.mean_average_precision, "CorLoc": scores.corloc, **per_class}}
            print_csv_format(results[name])
    return next(iter(results.values())) if len(results) == 1 else results
