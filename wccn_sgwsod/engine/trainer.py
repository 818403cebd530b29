"""One trainer for the weak models and for Fast R-CNN."""

import copy
import math
import time
import weakref
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from ..checkpoint import FINAL_CHECKPOINT, PERIODIC_CHECKPOINTS, StrictCheckpointer, read_checkpoint
from ..compat import schedule_config
from ..config import choose, with_classes
from ..data.analyzer import ImageAnalyzer
from ..data.cache import ImageCache
from ..data.collages import plan_collages
from ..data.guidance import guidance_of, pack_guidance
from ..data.images import Record
from ..data.mapper import WeakMapper, training_batches
from ..data.training_set import TrainingSet, load_training_set
from ..errors import InputError
from ..inference.predictor import Predictor
from ..modeling.build import build_detector
from ..modeling.meta_arch.base import FeatureRCNN, Inputs
from ..modeling.seeds import Seeds
from ..ops.postprocess import LABEL_SELECTIONS
from ..parallel import distributed_model, shared_map
from .provenance import weights_fingerprint
from .stages import Stage, build_optimizer, count_collages, plan_stages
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
        self.data = data or load_training_set(cfg)
        self.cfg = with_classes(self.auto_scale_workers(cfg, comm.get_world_size()), self.data.class_names)
        self.cfg.SEED = self.seed = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
        self.cfg.WSOD.WEIGHTS_FINGERPRINT = weights_fingerprint(cfg)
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
        self._collages: list[Record] = []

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
            self.resume_from(Path(self.checkpointer.get_checkpoint_file()))

    def resume_from(self, path: Path) -> None:
        checkpoint = read_checkpoint(str(path))
        self.checkpointer.load_weights(checkpoint, str(path))
        if self.model.extractor.frozen:  # the cache's key must be that of the weights that were just loaded
            self.cache = ImageCache(self.cache.analyzer)
        if "trainer" not in checkpoint:
            raise InputError(f"{path} holds weights alone, so training cannot go on from it")
        self.load_state_dict(checkpoint["trainer"])
        if self.start_iter > self.max_iter:
            raise InputError(f"{path} has had {self.start_iter} iterations, and this schedule ends at {self.max_iter}")

    def state_dict(self) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict() if self.optimizer else self._resumed_optimizer
        return TrainerBase.state_dict(self) | {"optimizer": optimizer}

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
        elif self.scoring_sets:  # the training may have been interrupted while it scored
            results = score_model(Predictor(self.cfg, self.model), self.scoring_sets)
        if comm.is_main_process():
            if not Path(self.cfg.OUTPUT_DIR, FINAL_CHECKPOINT).exists():  # the last step also had a periodic one
                self.checkpointer.save(Path(FINAL_CHECKPOINT).stem, iteration=self.iter)
            for path in Path(self.cfg.OUTPUT_DIR).glob(PERIODIC_CHECKPOINTS):
                path.unlink()
        return results

    def find_seeds(self) -> list[Seeds]:
        """Train the stages before the last, without hooks or files, and return each image's seeds."""
        self.cache.fill(self.data.records)
        with EventStorage() as self.storage:
            for self.iter in range(self.stages[-1].iterations.start):  # noqa: B020, as in Detectron2's own loop
                self.before_step()
                self.run_step()
        return [guidance_of(record)["seeds"] for record in self._with_guidance(self.stages[-1])]

    def before_step(self) -> None:
        if self.stage is None or self.iter not in self.stage.iterations:
            self._enter(next(stage for stage in self.stages if self.iter in stage.iterations))
        super().before_step()

    def after_step(self) -> None:
        if self.iter + 1 == self.max_iter:  # before the final checkpoint, after which nothing knows the collages
            self.data_loader.close()
            comm.synchronize()
            self.cache.forget(self._collages)
        super().after_step()

    def _enter(self, stage: Stage) -> None:
        self.stage, self._parallel_model, self.data_loader = stage, None, None
        steps_done, is_last = self.iter - stage.iterations.start, stage is self.stages[-1]
        self.model.enter_stage(stage.name)
        records = self.data.records if stage is self.stages[0] else self._with_guidance(stage)
        if is_last and (count := count_collages(self.cfg, len(self.stages), len(records))):
            records = records + self._make_collages(records, count)
        mapper = WeakMapper(stage.cfg, self.cache, is_train=True, with_proposals=is_last)
        self.data_loader = training_batches(stage.cfg, records, mapper, self.seed + stage.iterations.start, steps_done)
        self.optimizer = self.build_optimizer(stage.cfg, self.model.train())
        self.scheduler = self.build_lr_scheduler(schedule_config(stage.cfg), self.optimizer)
        if steps_done and self._resumed_optimizer:
            self.optimizer.load_state_dict(self._resumed_optimizer)
        self._resumed_optimizer = None
        if comm.get_world_size() > 1:
            self._parallel_model = distributed_model(self.model, self.model.device)

    def _with_guidance(self, stage: Stage) -> list[Record]:
        """The records, each with what the finished stages say about its image."""
        is_last, records, model = stage is self.stages[-1], self.data.records, self.model.eval()
        mapper = WeakMapper(self.stages[0].cfg, self.cache, is_train=True, with_proposals=is_last)
        label = "Seeds" if is_last else "Class maps"
        found = shared_map(lambda record: pack_guidance(model.guidance(stage.name, mapper(record))), records, label)
        return [record | {"guidance": guidance} for record, guidance in zip(records, found, strict=True)]

    def _make_collages(self, records: list[Record], count: int) -> list[Record]:
        analyzer, side = self.cache.analyzer, self.cfg.WSOD.COLLAGES.LONG_SIDE
        planned = plan_collages(records, analyzer.input_size, count, side, analyzer.extractor.stride, self.seed)
        # They leave the cache with this training, so another that makes the same ones must not share them.
        owner = f"{zlib.crc32(bytes(Path(self.cfg.OUTPUT_DIR).absolute())):08x}"
        self._collages = [each | {"digest": each["digest"] + owner} for each in planned]
        self.cache.fill(self._collages, label="Collages")
        return self._collages

    def run_step(self) -> None:
        assert self.stage is not None
        start = time.perf_counter()
        batch = next(self.data_loader)
        data_time = time.perf_counter() - start

        torch.manual_seed(hash((self.seed, self.iter, comm.get_rank())) % 2**32)  # for dropout and stock samplers
        self.optimizer.zero_grad()
        values = self._add_gradients(batch)
        trained = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        values["gradient_norm"] = nn.utils.get_total_norm([each.grad for each in trained if each.grad is not None])
        if limit := self.cfg.SOLVER.MAX_GRADIENT_NORM:
            nn.utils.clip_grads_with_norm_(trained, limit, values["gradient_norm"], foreach=True)
        self._record(values, data_time)
        self.scheduler.last_epoch = self.iter - self.stage.iterations.start
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate
        self.storage.put_scalar("lr", self.optimizer.param_groups[0]["lr"], smoothing_hint=False)
        self.optimizer.step()

    def _add_gradients(self, batch: list[Inputs]) -> dict[str, Tensor]:
        """Back-propagate a batch, in parts of SOLVER.IMS_PER_PASS images, and return its losses."""
        size, parallel = self.cfg.SOLVER.IMS_PER_PASS or len(batch), self._parallel_model
        parts = []
        for start in range(0, len(batch), size):
            part, is_last = batch[start : start + size], start + size >= len(batch)
            with nullcontext() if parallel is None or is_last else parallel.no_sync():
                losses = (parallel or self.model)(part)
                values = torch.stack(list(losses.values())) * (len(part) / len(batch))
                values.sum().backward()
            parts.append(values.detach())
        return dict(zip(losses, torch.stack(parts).sum(dim=0), strict=True))

    def _record(self, values: dict[str, Tensor], data_time: float) -> None:
        """This is the one moment of a step at which the CPU waits for a GPU."""
        everyone = comm.all_gather(torch.stack(list(values.values())).tolist())
        means = dict(zip(values, (sum(each) / len(each) for each in zip(*everyone, strict=True)), strict=True))
        if broken := [f"{name} is {value}" for name, value in means.items() if not math.isfinite(value)]:
            raise InputError(
                f"training diverged at iteration {self.iter}: {', '.join(broken)}. "
                "Lower the stage's BASE_LR, or set SOLVER.MAX_GRADIENT_NORM"
            )
        norm = means.pop("gradient_norm")
        self.storage.put_scalars(**means, total_loss=sum(means.values()), gradient_norm=norm, data_time=data_time)
