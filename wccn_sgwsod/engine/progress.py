"""Progress bars for training."""

from contextlib import ExitStack

from detectron2.engine import HookBase
from tqdm import tqdm

from ..parallel import progress_bar


class StageProgress(HookBase):
    """One bar for each stage. Where they are not `shown`, the stages' times are still logged."""

    def __init__(self, shown: bool = True) -> None:
        self.shown, self.open_bars = shown, ExitStack()
        self.bar: tqdm | None = None

    def before_step(self) -> None:
        if self.bar is None:
            name, _, iterations = self.trainer.stage
            done = self.trainer.iter - iterations.start
            bar = progress_bar(f"Stage: {name}", len(iterations), "step", done, self.shown)
            self.bar = self.open_bars.enter_context(bar)

    def after_step(self) -> None:
        assert self.bar is not None
        self.bar.update()
        if self.trainer.iter == self.trainer.stage.iterations[-1]:
            self.after_train()

    def after_train(self) -> None:
        self.open_bars.close()
        self.bar = None
