"""A run's folder: what it holds, and that one training at a time owns it."""

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
from detectron2.config import CfgNode

from ..checkpoint import FINAL_CHECKPOINT, PERIODIC_CHECKPOINTS
from ..config import RUN_CONFIG, dump_config, flatten, load_config
from ..errors import InputError, listing
from ..fileio.writing import UNFINISHED, write_bytes
from ..report.page import PICTURES, read_metrics
from .provenance import environment

PSEUDO_LABELS = "pseudo_labels.json"
REPORT = "report.html"
METRICS = "metrics.json"
ENVIRONMENT = "environment.jsonl"

# In the order of deletion: after a kill in between, what is left must not pass for a finished run's.
_RESULTS = (
    REPORT,
    PSEUDO_LABELS,
    "last_checkpoint",
    PERIODIC_CHECKPOINTS,
    FINAL_CHECKPOINT,
    f"{PICTURES}/[0-9]*",
    METRICS,
    ENVIRONMENT,
    "events.out.tfevents.*",
    "inference/*/detections.json",
    "inference/*/results/*/Main/comp*.txt",
)
# Keys that do not change what is learned. Paths are among them where a fingerprint covers the content.
_INCIDENTAL = (
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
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
    "WSOD.REGIONS.EDGE_MODEL",
)
_FINGERPRINTS = {
    "WSOD.DATA.FINGERPRINT": "the images or their labels differ",
    "WSOD.WEIGHTS_FINGERPRINT": "the files of weights that it started from differ",
}
_ADVICE = "Choose another folder, or pass --overwrite to replace it"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock goes with its process, however that ends."""
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"{self.path} is in use by another training") from error
        with lock:
            for path in [*self.path.glob(UNFINISHED), *self.path.glob(f"{PICTURES}/{UNFINISHED}")]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            try:
                yield
            finally:
                if is_new and all(path.name == ".lock" for path in self.path.iterdir()):  # it never started
                    shutil.rmtree(self.path, ignore_errors=True)

    def checkpoint(self) -> Path | None:
        """The one to continue from."""
        found = [*self.path.glob(FINAL_CHECKPOINT), *sorted(self.path.glob(PERIODIC_CHECKPOINTS), reverse=True)]
        return next(iter(found), None)

    def stored_config(self) -> CfgNode | None:
        with suppress(InputError):
            if (stored := load_config(self.path / RUN_CONFIG)).WSOD.DATA.FINGERPRINT:
                return stored
        return None

    def differences(self, cfg: CfgNode, may_change: Collection[str] = ()) -> list[str]:
        """Between a config and the stored one."""
        stored, ignored = self.stored_config(), {*_INCIDENTAL, *may_change}
        assert stored is not None
        before, now = (json.loads(json.dumps(dict(flatten(each)))) for each in (stored, cfg))  # tuples become lists
        return [
            _FINGERPRINTS.get(key) or f"{key} was {before[key]}, and is now {value}"
            for key, value in now.items()
            if value != before[key] and key not in ignored
        ]

    def check_holds_no_other(self, cfg: CfgNode, may_change: Collection[str]) -> None:
        present = [path.name for pattern in (RUN_CONFIG, *_RESULTS) for path in self.path.glob(pattern)]
        if present and not self.stored_config():
            raise InputError(f"{self.path} holds a {present[0]} that no run of ours wrote. {_ADVICE}")
        has_results = self.checkpoint() or PSEUDO_LABELS in present
        if has_results and (differences := self.differences(cfg, may_change)):
            raise InputError(f"{self.path} holds a different run:{listing(differences, 5)}\n{_ADVICE}")

    def check_nothing_is_lost(self, cfg: CfgNode, overwrite: bool) -> None:
        """Before a new run clears the folder."""
        results = {path.resolve() for pattern in _RESULTS for path in self.path.glob(pattern)}
        for name in filter(None, (cfg.MODEL.WEIGHTS, cfg.WSOD.PSEUDO_LABELS)):
            if Path(name).resolve() in results:
                raise InputError(f"a new run in {self.path} would delete its own input {name}; choose another folder")
        if not overwrite and (self.path / PSEUDO_LABELS).exists():
            raise InputError(f"{self.path} holds a finished run that has lost its {FINAL_CHECKPOINT}. {_ADVICE}")

    def clear(self) -> None:
        for pattern in _RESULTS:
            for path in self.path.glob(pattern):
                path.unlink()

    def record_config(self, cfg: CfgNode) -> None:
        write_bytes(self.path / RUN_CONFIG, dump_config(cfg).encode(), durable=True)

    def begin(self, cfg: CfgNode, iteration: int) -> None:
        """Note that training goes on from an iteration. What was made of later ones, or of a shorter run, goes."""
        final = self.path / FINAL_CHECKPOINT
        for name in (REPORT, PSEUDO_LABELS):
            (self.path / name).unlink(missing_ok=True)
        if final.exists():
            final.replace(self.path / f"model_{iteration - 1:07}.pth")
        self.record_config(cfg)
        rows = [row for row in read_metrics(self.path / METRICS) if row["iteration"] < iteration]
        write_bytes(self.path / METRICS, "".join(f"{json.dumps(row)}\n" for row in rows).encode())
        earlier = b"".join(path.read_bytes() for path in self.path.glob(ENVIRONMENT))
        line = json.dumps({"from_iteration": iteration} | environment(cfg))
        write_bytes(self.path / ENVIRONMENT, earlier + f"{line}\n".encode())
