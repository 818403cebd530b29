"""Scoring a model on DATASETS.TEST."""

import logging
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.evaluation import print_csv_format
from detectron2.utils import comm

from ..data.boxes import BoxSet
from ..data.catalog import benchmark_rule, named_source
from ..data.coco import write_coco
from ..data.images import Record, make_records
from ..data.proposal_files import attach_proposals, proposal_paths
from ..data.sources import FolderSource, Source
from ..evaluation.benchmarks import write_voc_submission
from ..evaluation.scoring import Scores, score
from ..inference.predictor import Predictor

logger = logging.getLogger(__name__)


class ScoringSet(NamedTuple):
    name: str
    source: Source
    records: list[Record]
    truth: BoxSet


def load_scoring_sets(cfg: CfgNode) -> list[ScoringSet]:
    if cfg.WSOD.DATA.ROOT and cfg.DATASETS.TRAIN:  # TEST belongs to the training set that the root replaces
        return []
    sources = {name: named_source(name) for name in cfg.DATASETS.TEST}
    sets = [ScoringSet(name, each, make_records(*each.images()), each.truth()) for name, each in sources.items()]
    for each, path in zip(sets, proposal_paths(cfg, "PROPOSAL_FILES_TEST", len(sets)), strict=False):
        attach_proposals(cfg, path, {record["name"]: record for record in each.records})
    return sets


def _as_detectron2_results(scores: Scores) -> dict[str, dict]:
    """AP50 is VOC's mAP, except under COCO's rule."""
    per_class = {f"AP50-{label}": each.average_precision for label, each in scores.classes.items()}
    boxes = {"AP50": scores.mean("average_precision"), "CorLoc": scores.mean("corloc")} | scores.coco
    errors = {f"top1_{name}_error": value for name, value in (scores.summary()["top1_errors"] or {}).items()}
    return {"bbox": boxes | per_class, "image": {"AP": scores.mean("classification"), **errors}}


def _write_submission(detections: BoxSet, unscored: ScoringSet, folder: Path) -> None:
    write_coco(detections, folder / "detections.json")
    if isinstance(source := unscored.source, FolderSource):
        write_voc_submission(detections, folder / "results" / source.root.name / "Main", source.split)
    logger.warning("%s lacks true boxes, so it is not scored; its detections are in %s", unscored.name, folder)


def score_model(predictor: Predictor, sets: list[ScoringSet]) -> dict[str, dict]:
    """Each set's results under its name; as in Detectron2, a single set's stand alone."""
    results = {}
    for each in sets:
        detections = predictor.detect_all(each.records, store=True)
        if not comm.is_main_process():
            continue
        # VOC 2012's test set has XML files for some images, but they are those of other tasks.
        if not each.truth.num_boxes or len(each.truth.images) < len(each.records):
            _write_submission(detections, each, Path(predictor.cfg.OUTPUT_DIR, "inference", each.name))
            continue
        scores = score(detections, each.truth, benchmark_rule(each.name))
        logger.info("Results on %s:\n%s", each.name, scores.table())
        results[each.name] = _as_detectron2_results(scores)
        print_csv_format(results[each.name])
    return next(iter(results.values())) if len(results) == 1 else results
