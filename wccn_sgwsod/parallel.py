"""Sharing work among the cores and among processes."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import TypeVar

import torch
import torch.distributed
from detectron2.utils import comm
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

logger = logging.getLogger(__name__)

T = TypeVar("T")
U = TypeVar("U")

PATIENCE = timedelta(days=1)  # of a process that waits for the others, as during the first one's report


def torchrun_processes() -> int:
    return int(os.environ["WORLD_SIZE"]) if torch.distributed.is_torchelastic_launched() else 1


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other processes that `torchrun` started, if it did. With GPUs, each process takes one."""
    if torchrun_processes() == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # NCCL refuses two processes on one GPU, and Gloo serves any device.
    own_gpu = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
    torch.distributed.init_process_group("nccl" if own_gpu else "gloo", timeout=PATIENCE)
    yield
    comm.synchronize()
    torch.distributed.destroy_process_group()


def distributed_model(model: torch.nn.Module, device: torch.device) -> DistributedDataParallel:
    """Without the `device_ids` of Detectron2's `create_ddp_model`, which fail on a CPU and move seeds to a GPU."""
    needs_gloo = device.type == "cpu" and torch.distributed.get_backend() != "gloo"
    group = torch.distributed.new_group(backend="gloo", timeout=PATIENCE) if needs_gloo else None
    return DistributedDataParallel(model, broadcast_buffers=False, process_group=group)


def gather_work(result: T) -> list[T]:
    """Each process's result. Beside NCCL, Detectron2's gather would give up on a slow one after half an hour."""
    comm.synchronize()
    return comm.all_gather(result)


@contextmanager
def one_thread() -> Iterator[int]:
    """Run torch on a single thread. Yields the number that it had before."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield cores
    finally:
        torch.set_num_threads(cores)


@contextmanager
def progress_bar(label: str, total: int, unit: str, done: int = 0, shown: bool = True) -> Iterator[tqdm]:
    """A bar on standard error: lively in a terminal, sparing in a log file, and absent if there is no work.

    The work's time goes to the log, where the benchmark reads it.
    """
    interval, start = 0.2 if sys.stderr.isatty() else 30.0, time.perf_counter()
    listed = label and done < total and comm.is_main_process()
    options = {"total": total, "initial": done, "unit": unit, "mininterval": interval}
    with tqdm(desc=f"{label:<22}", disable=not (listed and shown), **options) as bar:  # type: ignore[call-overload]
        yield bar
    if listed:
        logger.info("%s: %d %ss in %.1f s", label, total - done, unit, time.perf_counter() - start)


def in_threads(function: Callable[[T], U], items: Iterable[T], threads: int, ahead: int) -> Iterator[U]:
    """Yield `function(item)` in order, with up to `ahead` items under way. Each thread runs torch on one core."""
    pending: deque[Future[U]] = deque()
    remaining = iter(items)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        while True:
            pending.extend(pool.submit(function, item) for item in islice(remaining, ahead - len(pending)))
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_batches(function: Callable[[list[T]], list[U]], batches: Sequence[list[T]], label: str = "") -> Iterator[U]:
    """Yield each image's result in order, without gradients, under a progress bar if it has a label.

    Each core takes one batch at a time, which is faster than sharing each operation among the cores, and gives
    the same bits on any number of them. Threads suffice, since torch, Numba and Pillow release the GIL.
    """
    with one_thread() as cores, progress_bar(label, sum(map(len, batches)), "image") as bar:
        work = torch.no_grad()(function)
        for results in in_threads(work, batches, cores, ahead=4 * cores) if cores > 1 else map(work, batches):
            bar.update(len(results))
            yield from results


def parallel_map(function: Callable[[T], U], items: Sequence[T], label: str = "") -> Iterator[U]:
    """`map_batches` for a function of one image."""
    return map_batches(lambda batch: [function(batch[0])], [[item] for item in items], label)


def own_share(items: Sequence[T]) -> Sequence[T]:
    """Every item is in the share of exactly one process."""
    return items[comm.get_rank() :: comm.get_world_size()]


def shared_map(function: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
    """`parallel_map` over all processes: each item is computed by one, and all get every result."""
    shares = gather_work(list(parallel_map(function, own_share(items), label)))
    return [shares[index % len(shares)][index // len(shares)] for index in range(len(items))]
