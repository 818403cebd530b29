"""What the commands do: train a run, score one, export its pseudo labels."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from ..data.boxes import BoxSet
from ..data.coco import read_coco, write_coco
from ..data.images import Record
from ..data.mapper import WeakMapper
from ..data.training_set import load_tagged
from ..errors import InputError
from ..fileio import check_writable
from ..inference.detector import Detector
from ..inference.predictor import Predictor
from ..modeling.build import is_weak
from ..report.page import ClassMaps, write_report
from .run_folder import METRICS, PSEUDO_LABELS, REPORT, claim, record_config
from .trainer import Trainer
from .zoom import choose_zoom, with_zoom, zoom_of_run


def train_run(
    cfg: CfgNode,
    resume: bool,
    overwrite: bool = False,
    may_change: Collection[str] = (),
    hooks: Sequence[HookBase] = (),
) -> BoxSet | None:
    """Train every stage into OUTPUT_DIR. A weak model also gets a report and pseudo labels, which are returned."""
    labels_file, report_file = Path(cfg.OUTPUT_DIR, PSEUDO_LABELS), Path(cfg.OUTPUT_DIR, REPORT)
    check_writable(labels_file)
    known_zoom = None if overwrite else zoom_of_run(cfg)
    trainer = Trainer(with_zoom(cfg, known_zoom or 1))
    comm.synchronize()  # every process has looked at the folder before one changes it
    with claim(trainer.cfg, resume, overwrite, may_change) if comm.is_main_process() else nullcontext():
        if not known_zoom and (zoom := choose_zoom(trainer, cfg.WSOD.MAX_ZOOM)) > 1:
            trainer = Trainer(with_zoom(cfg, zoom), trainer.data)
            if comm.is_main_process():
                record_config(trainer.cfg)
        trainer.register_hooks(list(hooks))
        comm.synchronize()
        trainer.resume_or_load(resume)
        if comm.is_main_process() and trainer.start_iter < trainer.max_iter:
            for path in (report_file, labels_file):  # those of a shorter schedule
                path.unlink(missing_ok=True)
        trainer.train()
        if not is_weak(cfg):
            return None
        if comm.all_gather(labels_file.exists())[0]:
            labels = read_coco(labels_file)
        else:
            labels = _write_labels(Predictor(trainer.cfg, trainer.model), trainer.data.records, labels_file)
        if comm.is_main_process() and not report_file.exists():
            data, metrics = trainer.data, report_file.with_name(METRICS)
            write_report(report_file, labels, data.records, _class_maps(trainer), metrics, data.warnings)
        return labels


def _class_maps(trainer: Trainer) -> ClassMaps | None:
    """SGWSOD's saliency maps cost too much to be made again for a report."""
    model, mapper = trainer.model.eval(), WeakMapper(trainer.cfg, trainer.cache, is_train=True, with_proposals=False)
    return (lambda record: model.class_maps(mapper(record)).cpu().numpy()) if model.makes_class_maps else None


def export_pseudo_labels(cfg: CfgNode, path: Path) -> BoxSet:
    """Label the config's training images with MODEL.WEIGHTS."""
    if not is_weak(cfg):
        raise InputError(f"pseudo labels come from a weak model, not from {cfg.MODEL.META_ARCHITECTURE}")
    check_writable(path)
    detector = Detector(cfg)
    return _write_labels(detector.predictor, load_tagged(cfg, detector.class_names).records, path)


def _write_labels(predictor: Predictor, records: list[Record], path: Path) -> BoxSet:
    labels = predictor.pseudo_label_all(records)
    if comm.is_main_process():
        write_coco(labels, path)
    return labels
