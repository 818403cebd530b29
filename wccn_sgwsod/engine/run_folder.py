"""A run's folder: what it holds, and that one training at a time owns it."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from detectron2.config import CfgNode

from ..checkpoint import FINAL_CHECKPOINT
from ..config import RUN_CONFIG, dump_config, flatten, load_config
from ..errors import InputError, listing
from ..fileio import write_bytes
from ..report.page import PICTURES

PSEUDO_LABELS = "pseudo_labels.json"
REPORT = "report.html"
METRICS = "metrics.json"

# In the order of deletion: a kill in between must not leave a pointer to a checkpoint that is gone.
_RESULTS = (
    "last_checkpoint",
    FINAL_CHECKPOINT,
    "model_" + "[0-9]" * 7 + ".pth",
    PSEUDO_LABELS,
    REPORT,
    f"{PICTURES}/[0-9]*",
    METRICS,
    "events.out.tfevents.*",
)
# Keys that do not change what is learned. Paths to data are among them, since its fingerprint is compared.
_INCIDENTAL = (
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "MODEL.BACKBONE.WEIGHTS",
    "DATALOADER.NUM_WORKERS",
    "DATASETS.TEST",
    "DATASETS.PROPOSAL_FILES_TEST",
    "DATASETS.PROPOSAL_FILES_TRAIN",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.EVAL_PERIOD",
    "WSOD.DATA.ROOT",
    "WSOD.DATA.TAGS",
    "WSOD.DATA.SPLIT",
    "WSOD.PSEUDO_LABELS",
)


def _differences(stored: CfgNode, wanted: CfgNode, ignored: Collection[str]) -> list[str]:
    before, now = (json.loads(json.dumps(dict(flatten(each)))) for each in (stored, wanted))  # tuples become lists
    changed = {key: value for key, value in now.items() if value != before[key] and key not in ignored}
    return [
        "the images or their labels differ"
        if key == "WSOD.DATA.FINGERPRINT"
        else f"{key} was {before[key]}, and is now {value}"
        for key, value in changed.items()
    ]


@contextmanager
def claim(cfg: CfgNode, resume: bool, overwrite: bool, may_change: Collection[str] = ()) -> Iterator[None]:
    """Lock OUTPUT_DIR and record the config there. A different run's results go only with `overwrite`."""
    folder = Path(cfg.OUTPUT_DIR)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"{folder} is in use by another training") from error
    with lock:
        if not overwrite:
            _check_same_run(cfg, folder, may_change)
        if overwrite or not resume or not (folder / "last_checkpoint").exists():
            _clear(folder, keep_model=resume and not overwrite)
        record_config(cfg)
        yield


def record_config(cfg: CfgNode) -> None:
    write_bytes(Path(cfg.OUTPUT_DIR, RUN_CONFIG), dump_config(cfg).encode())


def _check_same_run(cfg: CfgNode, folder: Path, may_change: Collection[str]) -> None:
    advice = "Choose another folder, or pass --overwrite to replace it"
    present = [path.name for pattern in (RUN_CONFIG, *_RESULTS) for path in folder.glob(pattern)]
    try:
        stored = load_config(folder / RUN_CONFIG)
    except InputError:
        stored = None
    if present and not (stored and stored.WSOD.DATA.FINGERPRINT):
        raise InputError(f"{folder} holds a {present[0]} that no run of ours wrote. {advice}")
    has_model = any(name.endswith(".pth") for name in present)
    if stored and has_model and (differences := _differences(stored, cfg, [*_INCIDENTAL, *may_change])):
        raise InputError(f"{folder} holds a different run:{listing(differences, 5)}\n{advice}")


def _clear(folder: Path, keep_model: bool) -> None:
    if keep_model and (folder / FINAL_CHECKPOINT).exists():  # a finished run that was copied without its pointer
        write_bytes(folder / "last_checkpoint", FINAL_CHECKPOINT.encode())
        return
    for pattern in _RESULTS:
        for path in folder.glob(pattern):
            path.unlink()
