"""One trainer for the weak models and for Fast R-CNN."""

import copy
import math
import time
import weakref
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint import StrictCheckpointer, read_checkpoint
from ..config import choose, with_classes
from ..data.analyzer import ImageAnalyzer
from ..data.cache import ImageCache
from ..data.images import Record
from ..data.mapper import WeakMapper, training_batches
from ..data.training_set import TrainingSet, load_pseudo_labelled, load_tagged
from ..errors import InputError
from ..hardware import shared_map
from ..inference.predictor import Predictor
from ..modeling.build import build_detector, is_weak
from ..modeling.meta_arch.base import FeatureRCNN, Inputs
from ..modeling.seeds import Seeds
from ..ops.postprocess import LABEL_SELECTIONS
from .stages import Stage, build_optimizer, plan_stages
from .testing import load_scoring_sets, score_model


class Trainer(DefaultTrainer):
    """Detectron2's loop, hooks and writers, over every stage that a config turns on.

    The constructor checks the config and the data, and does no long work. A step's batch, random numbers and
    learning rate follow from its iteration alone, so a resumed run ends with the weights of an unbroken one.
    """

    # DefaultTrainer forwards these to an inner trainer, whose step knows neither stages nor accumulation.
    model: Any = None
    optimizer: Any = None
    data_loader: Any = None
    _hooks: list[HookBase]

    def __init__(self, cfg: CfgNode, data: TrainingSet | None = None) -> None:
        """`data` stands in for the config's, so that it need not be read again."""
        TrainerBase.__init__(self)
        if cfg.SOLVER.AMP.ENABLED:
            raise InputError(
                "SOLVER.AMP is not used; WSOD.PRECISION chooses bf16, by default where the hardware has it"
            )
        if cfg.WSOD.ENSEMBLE:
            raise InputError("WSOD.ENSEMBLE joins finished runs: use it with --eval-only or --export-pseudo-labels")
        choose(cfg, "WSOD.LABEL_SELECTION", LABEL_SELECTIONS)
        self.seed: int = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
        self.data = data or (load_tagged(cfg) if is_weak(cfg) else load_pseudo_labelled(cfg))
        self.cfg = with_classes(self.auto_scale_workers(cfg, comm.get_world_size()), self.data.class_names)
        self.cfg.WSOD.DATA.FINGERPRINT = self.data.fingerprint()
        self.cfg.WSOD.DATA.UBIQUITOUS_CLASSES = self.data.ubiquitous_classes()
        self.cfg.freeze()
        self.scoring_sets = load_scoring_sets(self.cfg)

        torch.manual_seed(self.seed)
        self.model = self.build_model(self.cfg)
        self.checkpointer = StrictCheckpointer(self.model, self.cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        self.checkpointer.class_names = self.data.class_names
        if weights := self.cfg.MODEL.WEIGHTS:
            self.checkpointer.start_from(read_checkpoint(weights), weights)
        # Regions come from the backbone as it is now, even if training changes it.
        extractor = self.model.extractor if self.model.extractor.frozen else copy.deepcopy(self.model.extractor)
        extractor.backbone.eval()
        self.cache = ImageCache(ImageAnalyzer(self.cfg, extractor))

        self.stages = plan_stages(self.cfg, self.model.stages, len(self.data.records))
        self.stage: Stage | None = None
        self.start_iter, self.max_iter = 0, self.stages[-1].iterations.stop
        self._resumed_optimizer: dict | None = None

    @classmethod
    def build_model(cls, cfg: CfgNode) -> FeatureRCNN:
        return build_detector(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def test(cls, cfg: CfgNode, model: FeatureRCNN) -> dict[str, dict]:
        return score_model(Predictor(cfg, model), load_scoring_sets(cfg))

    def build_hooks(self) -> list[HookBase]:
        def test_and_keep_results() -> dict[str, dict]:
            self._last_eval_results = score_model(Predictor(self.cfg, self.model), self.scoring_sets)
            return self._last_eval_results

        evaluation = hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, test_and_keep_results)
        if not comm.is_main_process():
            return [hooks.IterationTimer(), evaluation]
        return [
            hooks.IterationTimer(),
            hooks.PeriodicCheckpointer(self.checkpointer, self.cfg.SOLVER.CHECKPOINT_PERIOD, max_to_keep=1),
            evaluation,
            hooks.PeriodicWriter(self.build_writers(), period=20),
        ]

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from OUTPUT_DIR's last checkpoint, if there is one. The constructor has loaded MODEL.WEIGHTS."""
        if resume and self.checkpointer.has_checkpoint():
            path = self.checkpointer.get_checkpoint_file()
            checkpoint = read_checkpoint(path)
            self.checkpointer.load_weights(checkpoint, path)
            self.load_state_dict(checkpoint["trainer"])

    def state_dict(self) -> dict[str, Any]:
        return TrainerBase.state_dict(self) | {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state_dict)
        self.start_iter = self.iter + 1
        self._resumed_optimizer = state_dict["optimizer"]

    def train(self) -> Any:
        results = None
        if self.start_iter < self.max_iter:
            self.cache.fill(self.data.records)
            # The writers create files, so they wait until training starts. Hooks that a caller registered run last.
            extra, self._hooks = self._hooks, []
            self.register_hooks([*self.build_hooks(), *extra])
            results = super().train()
        if comm.is_main_process():
            for path in Path(self.cfg.OUTPUT_DIR).glob("model_" + "[0-9]" * 7 + ".pth"):
                path.unlink()
        return results

    def find_seeds(self) -> list[Seeds]:
        """Train the stages before the last, without hooks or files, and return each image's seeds."""
        self.cache.fill(self.data.records)
        with EventStorage() as self.storage:
            for self.iter in range(self.stages[-1].iterations.start):  # noqa: B020, as in Detectron2's own loop
                self.before_step()
                self.run_step()
        return [record["seeds"] for record in self._with_guidance(self.stages[-1])]

    def before_step(self) -> None:
        if self.stage is None or self.iter not in self.stage.iterations:
            self._enter(next(stage for stage in self.stages if self.iter in stage.iterations))
        super().before_step()

    def _enter(self, stage: Stage) -> None:
        self.stage, self._parallel_model = stage, None
        steps_done = self.iter - stage.iterations.start
        self.model.enter_stage(stage.name)
        records = self.data.records if stage is self.stages[0] else self._with_guidance(stage)
        mapper = WeakMapper(stage.cfg, self.cache, is_train=True, with_proposals=stage is self.stages[-1])
        self.data_loader = training_batches(stage.cfg, records, mapper, self.seed + stage.iterations.start, steps_done)
        self.optimizer = self.build_optimizer(stage.cfg, self.model.train())
        self.scheduler = self.build_lr_scheduler(stage.cfg, self.optimizer)
        if steps_done and self._resumed_optimizer:
            self.optimizer.load_state_dict(self._resumed_optimizer)
        self._resumed_optimizer = None
        if comm.get_world_size() > 1:
            device_ids = [torch.cuda.current_device()] if self.model.device.type == "cuda" else None
            self._parallel_model = DistributedDataParallel(self.model, device_ids, broadcast_buffers=False)

    def _with_guidance(self, stage: Stage) -> list[Record]:
        """The records, each with what the finished stages say about its image."""
        is_last, records, model = stage is self.stages[-1], self.data.records, self.model.eval()
        mapper = WeakMapper(self.stages[0].cfg, self.cache, is_train=True, with_proposals=is_last)
        label = "Seeds" if is_last else "Class maps"
        guidance = shared_map(lambda record: model.guidance(stage.name, mapper(record)), records, label)
        return [record | extra for record, extra in zip(records, guidance, strict=True)]

    def run_step(self) -> None:
        assert self.stage is not None
        start = time.perf_counter()
        batch = next(self.data_loader)
        data_time = time.perf_counter() - start

        torch.manual_seed(hash((self.seed, self.iter, comm.get_rank())) % 2**32)
        self.optimizer.zero_grad()
        self._record(self._add_gradients(batch), data_time)
        if limit := self.cfg.SOLVER.MAX_GRADIENT_NORM:
            trained = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
            nn.utils.clip_grad_norm_(trained, limit, foreach=True)
        self.scheduler.last_epoch = self.iter - self.stage.iterations.start
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate
        self.storage.put_scalar("lr", self.optimizer.param_groups[0]["lr"], smoothing_hint=False)
        self.optimizer.step()

    def _add_gradients(self, batch: list[Inputs]) -> Counter:
        """Back-propagate a batch, in parts of SOLVER.IMS_PER_PASS images, and return its losses."""
        size, parallel = self.cfg.SOLVER.IMS_PER_PASS or len(batch), self._parallel_model
        totals: Counter = Counter()
        for start in range(0, len(batch), size):
            part, is_last = batch[start : start + size], start + size >= len(batch)
            with nullcontext() if parallel is None or is_last else parallel.no_sync():
                losses = (parallel or self.model)(part)
                values = torch.stack(list(losses.values())) * (len(part) / len(batch))
                values.sum().backward()
            totals.update(dict(zip(losses, values.tolist(), strict=True)))
        return totals

    def _record(self, losses: Counter, data_time: float) -> None:
        everyone = comm.all_gather(losses)
        means = {name: sum(each[name] for each in everyone) / len(everyone) for name in losses}
        if broken := [f"{name} is {value}" for name, value in means.items() if not math.isfinite(value)]:
            raise InputError(
                f"training diverged at iteration {self.iter}: {', '.join(broken)}. "
                "Lower the stage's BASE_LR, or set SOLVER.MAX_GRADIENT_NORM"
            )
        self.storage.put_scalars(**means, total_loss=sum(means.values()), data_time=data_time)
