"""Run one command in this process, and write down each of its stages' time, peak memory and matrix work.

`measure` starts it as:  python probe.py RESULT.json time|count SCRIPT ARGUMENT...
"""

import json
import logging
import math
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple


class Stage(NamedTuple):
    label: str
    amount: int
    unit: str
    seconds: float
    gigabytes: float  # the peak since the stage before
    flops: float  # if they were counted


class Measurement(NamedTuple):
    seconds: float
    stages: list[Stage]

    @property
    def gigabytes(self) -> float:
        return max(stage.gigabytes for stage in self.stages)


def measure(command: list[Any], cache: Path, count_flops: bool = False) -> Measurement:
    """Counting slows a command, and sees only one thread, so it needs a run of its own."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1") if count_flops else {}
    environment = os.environ | {"WSOD_CACHE": str(cache)} | threads
    with tempfile.TemporaryDirectory() as folder:
        result, start = Path(folder, "stages.json"), time.perf_counter()
        arguments = [sys.executable, __file__, result, "count" if count_flops else "time", *command]
        done = subprocess.run(list(map(str, arguments)), env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
        return Measurement(time.perf_counter() - start, [Stage(*row) for row in json.loads(result.read_text())])


def _peak_gigabytes() -> float:
    """Resident memory, with the cached files that are mapped. Asking starts a new peak."""
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    Path("/proc/self/clear_refs").write_text("5")
    return int(kilobytes) * 1024 / 1e9


class _Recorder(logging.Handler):
    def __init__(self, counter: Any) -> None:
        super().__init__()
        self.counter, self.flops = counter, 0
        self.stages: list[Stage] = []

    def note(self, label: str, amount: int, unit: str, seconds: float) -> None:
        before, self.flops = self.flops, self.counter.get_total_flops() if self.counter else 0
        self.stages.append(Stage(label, amount, unit, seconds, _peak_gigabytes(), self.flops - before))

    def emit(self, record: Any) -> None:
        self.note(*record.args)


def _flop_counter() -> Any:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def linear(inputs: tuple[int, ...], *_: Any, out_shape: tuple[int, ...], **__: Any) -> int:
        return 2 * math.prod(inputs) * out_shape[-1]

    def attention(query: tuple[int, ...], key: tuple[int, ...], *_: Any, **__: Any) -> int:
        return 4 * math.prod(query) * key[-2]

    unknown: dict = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    if torch.backends.mkldnn.is_available():
        unknown[torch.ops.mkldnn._linear_pointwise] = linear
    return FlopCounterMode(display=False, custom_mapping=unknown)


def main() -> None:
    result, mode, *sys.argv = sys.argv[1:]
    recorder, start = _Recorder(_flop_counter() if mode == "count" else None), time.perf_counter()
    logger = logging.getLogger("wccn_sgwsod.parallel")
    logger.setLevel(logging.INFO)
    logger.addHandler(recorder)
    with recorder.counter or nullcontext():
        runpy.run_path(sys.argv[0], run_name="__main__")
    recorder.note("All else", 0, "", time.perf_counter() - start - sum(stage.seconds for stage in recorder.stages))
    Path(result).write_text(json.dumps(recorder.stages))


if __name__ == "__main__":
    main()
