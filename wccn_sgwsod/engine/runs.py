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
from ..data.training_set import load_tagged
from ..errors import InputError
from ..fileio import check_writable
from ..inference.detector import Detector
from ..inference.predictor import pseudo_label_all
from ..modeling.build import is_weak
from ..modeling.meta_arch.base import FeatureRCNN
from .run_folder import PSEUDO_LABELS, claim
from .trainer import Trainer


def train_run(
    cfg: CfgNode,
    resume: bool,
    overwrite: bool = False,
    may_change: Collection[str] = (),
    hooks: Sequence[HookBase] = (),
) -> BoxSet | None:
    """Train every stage into OUTPUT_DIR. A weak model's pseudo labels are written there too, and returned."""
    labels_file = Path(cfg.OUTPUT_DIR, PSEUDO_LABELS)
    check_writable(labels_file)
    trainer = Trainer(cfg)
    trainer.register_hooks(list(hooks))
    with claim(trainer.cfg, resume, overwrite, may_change) if comm.is_main_process() else nullcontext():
        comm.synchronize()
        trainer.resume_or_load(resume)
        if trainer.start_iter >= trainer.max_iter and labels_file.exists():
            return read_coco(labels_file)
        if comm.is_main_process():
            labels_file.unlink(missing_ok=True)  # those of a shorter schedule
        trainer.train()
        return _write_labels(trainer.cfg, trainer.model, trainer.data.records, labels_file) if is_weak(cfg) else None


def export_pseudo_labels(cfg: CfgNode, path: Path) -> BoxSet:
    """Label the config's training images with MODEL.WEIGHTS."""
    if not is_weak(cfg):
        raise InputError(f"pseudo labels come from a weak model, not from {cfg.MODEL.META_ARCHITECTURE}")
    check_writable(path)
    detector = Detector(cfg)
    return _write_labels(detector.cfg, detector.model, load_tagged(cfg, detector.class_names).records, path)


def _write_labels(cfg: CfgNode, model: FeatureRCNN, records: list[Record], path: Path) -> BoxSet:
    labels = pseudo_label_all(cfg, model, records)
    if comm.is_main_process():
        write_coco(labels, path)
    return labels
