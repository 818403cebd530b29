"""Choosing the device and the precision, and keeping every core busy."""

import ctypes
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch
from detectron2.utils import comm
from tqdm import tqdm

T = TypeVar("T")
U = TypeVar("U")

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Apply WSOD.PRECISION to a device."""
    return has_bf16(device) if precision == "auto" else precision == "bf16"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """The context for large layers. Boxes, scores and losses are computed outside it, in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(precision, device))


def keep_freed_memory() -> None:
    """Stop glibc from returning each layer's buffers to the kernel, which must then zero them again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)


@contextmanager
def one_thread() -> Iterator[int]:
    """Run torch on a single thread. Yields the number that it had before."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield cores
    finally:
        torch.set_num_threads(cores)


def progress_bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar on standard error: lively in a terminal, sparing in a log file, and absent if there is no work."""
    interval = 0.2 if sys.stderr.isatty() else 30.0
    hidden = not label or done >= total or not comm.is_main_process()
    return tqdm(desc=f"{label:<22}", total=total, initial=done, unit=unit, mininterval=interval, disable=hidden)


def parallel_map(function: Callable[[T], U], items: Sequence[T], label: str = "") -> Iterator[U]:
    """Yield `function(item)` for each image in order, without gradients, under a progress bar if it has a label.

    Each core takes one item at a time, which is faster than sharing each operation among the cores, and gives
    the same bits on any number of them. Threads suffice, since torch, Numba and Pillow release the GIL.
    """
    work = torch.no_grad()(function)
    pending: deque[Future[U]] = deque()
    with (
        one_thread() as cores,
        ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool,
        progress_bar(label, len(items), "image") as bar,
    ):
        for index in range(len(items)):
            pending.extend(pool.submit(work, item) for item in items[index + len(pending) : index + 4 * cores])
            result = pending.popleft().result()
            bar.update()
            yield result


def shared_map(function: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
    """`parallel_map` over all processes: each item is computed by one, and all get every result."""
    processes = comm.get_world_size()
    shares = comm.all_gather(list(parallel_map(function, items[comm.get_rank() :: processes], label)))
    return [shares[index % processes][index // processes] for index in range(len(items))]
