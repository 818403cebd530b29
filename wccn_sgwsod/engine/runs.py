"""What the commands do: train a run, score one, export its pseudo labels."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint import FINAL_CHECKPOINT
from ..data.boxes import BoxSet
from ..data.coco import read_coco, write_coco
from ..data.images import Record
from ..data.mapper import WeakMapper
from ..data.shelves import check_room
from ..data.training_set import TrainingSet, load_tagged, load_training_set
from ..errors import InputError
from ..fileio.writing import check_writable
from ..inference.detector import Detector
from ..inference.predictor import Predictor
from ..modeling.build import is_weak
from ..report.page import ClassMaps, write_report
from .estimate import disk_needs
from .run_folder import METRICS, PSEUDO_LABELS, REPORT, RunFolder
from .trainer import Trainer
from .zoom import choose_zoom, with_zoom


def train_run(
    cfg: CfgNode, overwrite: bool = False, may_change: Collection[str] = (), hooks: Sequence[HookBase] = ()
) -> BoxSet | None:
    """Train every stage into OUTPUT_DIR, or go on with the same run there. `may_change` names keys that may differ.

    A weak model also gets a report and pseudo labels, which are returned.
    """
    folder, is_main = RunFolder(Path(cfg.OUTPUT_DIR)), comm.is_main_process()
    check_writable(folder.path / PSEUDO_LABELS)
    data = load_training_set(cfg)
    with folder.locked() if is_main else nullcontext():
        trainer = _resumed(cfg, data, folder, overwrite, may_change) or _started(cfg, data, folder, overwrite)
        comm.synchronize()  # every process has looked at the folder before one changes it
        if is_main and trainer.start_iter < trainer.max_iter:
            if not trainer.start_iter:
                folder.clear()
            folder.begin(trainer.cfg, trainer.start_iter)
        elif is_main:
            folder.record_config(trainer.cfg)  # the images may have moved
        trainer.register_hooks(list(hooks))
        trainer.train()
        return _label_and_report(trainer, folder.path) if is_weak(cfg) else None


def _resumed(
    cfg: CfgNode, data: TrainingSet, folder: RunFolder, overwrite: bool, may_change: Collection[str]
) -> Trainer | None:
    """The folder's own run, with the zoom and any random seed that it chose. None if a new one is to start."""
    stored, checkpoint = folder.stored_config(), folder.checkpoint()
    finished = (folder.path / (REPORT if is_weak(cfg) else FINAL_CHECKPOINT)).exists()
    if not stored or not checkpoint or (overwrite and finished):
        return None
    cfg = with_zoom(cfg, max(1, min(stored.WSOD.LONG_SIDE // max(1, cfg.WSOD.LONG_SIDE), cfg.WSOD.MAX_ZOOM)))
    cfg.SEED = stored.SEED if cfg.SEED < 0 else cfg.SEED
    trainer = Trainer(cfg, data)
    if overwrite and folder.differences(trainer.cfg):
        return None
    folder.check_holds_no_other(trainer.cfg, may_change)
    trainer.resume_from(checkpoint)
    return trainer


def _started(cfg: CfgNode, data: TrainingSet, folder: RunFolder, overwrite: bool) -> Trainer:
    trainer = Trainer(with_zoom(cfg, 1), data)
    if not overwrite:
        folder.check_holds_no_other(trainer.cfg, ())
    folder.check_nothing_is_lost(cfg, overwrite)
    check_room(disk_needs(trainer))
    if (zoom := choose_zoom(trainer, cfg.WSOD.MAX_ZOOM)) > 1:
        trainer = Trainer(with_zoom(cfg, zoom), data)
        check_room(disk_needs(trainer))
    return trainer


def _label_and_report(trainer: Trainer, folder: Path) -> BoxSet:
    data, labels_file = trainer.data, folder / PSEUDO_LABELS
    stored = read_coco(labels_file) if comm.is_main_process() and labels_file.exists() else None
    if not (labels := comm.all_gather(stored)[0]):
        labels = _write_labels(Predictor(trainer.cfg, trainer.model), data.records, labels_file)
    if comm.is_main_process() and not (folder / REPORT).exists():
        write_report(folder / REPORT, labels, data.records, _class_maps(trainer), folder / METRICS, data.warnings)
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
