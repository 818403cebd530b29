"""Time a cold `wsod fit` beside OpenCV's fast Selective Search on the same images and cores, and print its memory.

Run it on a quiet Linux machine:  python benchmarks/fit_against_selective_search.py VOC2007 --out run
"""

import argparse
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from PIL import Image


def selective_search(path: Path) -> float:
    """The seconds that one image takes on one core."""
    cv2.setNumThreads(1)
    start = time.perf_counter()
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.array(Image.open(path).convert("RGB"))[..., ::-1].copy())
    search.switchToSelectiveSearchFast()
    search.process()
    return time.perf_counter() - start


def cold_fit(arguments: list[str], cache: Path) -> tuple[float, float]:
    """Wall seconds, and peak resident gigabytes, which include the cached files that are mapped at that moment."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "wsod", "fit", *arguments], env=os.environ | {"WSOD_CACHE": str(cache)}
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the fit failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for `wsod fit`")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the run and its cache")
    parser.add_argument("--sample", type=int, help="time Selective Search on this many random images, and scale up")
    args, fit_arguments = parser.parse_known_args()
    args.out.mkdir(parents=True)
    fit_seconds, gigabytes = cold_fit([str(args.data), "--out", str(args.out), *fit_arguments], args.out / "cache")

    # Only now: a child's peak memory starts from its parent's, and these imports load torch.
    import torch

    from wccn_sgwsod.config import load_config
    from wccn_sgwsod.data.sources import FolderSource
    from wccn_sgwsod.fileio.reading import read_json
    from wccn_sgwsod.hardware import uses_bf16

    cfg, cores = load_config(args.out / "config.yaml"), torch.get_num_threads()
    folder = FolderSource(args.data, split=cfg.WSOD.DATA.SPLIT).images().folder
    paths = [folder / image["file_name"] for image in read_json(args.out / "pseudo_labels.json")["images"]]
    sample = random.Random(0).sample(paths, min(args.sample or len(paths), len(paths)))
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        search_seconds = sum(pool.map(selective_search, sample)) / cores * len(paths) / len(sample)

    precision = "bf16" if uses_bf16(cfg.WSOD.PRECISION, torch.device(cfg.MODEL.DEVICE)) else "fp32"
    print(f"{len(paths)} images, {cores} cores, {cfg.MODEL.DEVICE}, {precision}")
    print(f"cold fit          {fit_seconds:7.0f} s, peak memory {gigabytes:.2f} GB")
    print(f"Selective Search  {search_seconds:7.0f} s, from {len(sample)} images")
    print(f"the fit takes {fit_seconds / search_seconds:.2f} of Selective Search's time")


if __name__ == "__main__":
    main()
