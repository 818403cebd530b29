"""Progress bars for training."""

from detectron2.engine import HookBase
from tqdm import tqdm

from ..parallel import progress_bar


class StageProgress(HookBase):
    """One bar for each stage."""

    def __init__(self) -> None:
        self.bar: tqdm | None = None

    def before_step(self) -> None:
        if self.bar is None:
            name, _, iterations = self.trainer.stage
            self.bar = progress_bar(f"Stage: {name}", len(iterations), "step", self.trainer.iter - iterations.start)

    def after_step(self) -> None:
        assert self.bar is not None
        self.bar.update()
        if self.trainer.iter == self.trainer.stage.iterations[-1]:
            self.after_train()

    def after_train(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None
