"""Time every stage through each interface, then set the results beside the peers'. Run it on a quiet Linux machine:

python benchmarks/speed.py VOC2007 --out folder [KEY VALUE ...]
"""

import argparse
import csv
import os
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import parts
import torch
from probe import Measurement, measure

from wccn_sgwsod.config import DEFAULT_CONFIG, load_config
from wccn_sgwsod.data.cache import ImageCache
from wccn_sgwsod.data.images import Record, make_records
from wccn_sgwsod.data.sources import FolderSource
from wccn_sgwsod.engine.provenance import environment
from wccn_sgwsod.hardware import keep_freed_memory
from wccn_sgwsod.inference.detector import Detector

ROOT = Path(__file__).parents[1]
WSOD, TRAIN_NET, DETECTOR = ROOT / "wsod.py", ROOT / "train_net.py", ROOT / "benchmarks" / "call_detector.py"
_FEW = 12  # images in the run that counts the matrix work, and for each core in the timings of single parts
_SMALL_SET = 60


def write_tags(path: Path, tags: Iterable[tuple[str, set[str]]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "label"), *((name, tag) for name, each in tags for tag in each or [""])])
    return path


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out, self.run = args, args.out, args.out / "run"
        self.cfg = load_config(DEFAULT_CONFIG, args.settings)
        self.tagged = FolderSource(args.data).tags()
        self.held_out = self.sample(*FolderSource(args.data, split=args.test_split).images())
        self.ceiling = parts.matrix_ceiling(self.cfg)
        self.flops: dict[str, float] = {}  # for one image or step of each stage
        os.environ["WSOD_CACHE"] = str(self.out / "cache")

    def sample(self, folder: Path, names: list[str]) -> list[Record]:
        return make_records(folder, random.Random(0).sample(names, min(self.args.sample, len(names))))

    def fit_command(self, name: str, tags: Iterable[tuple[str, set[str]]]) -> list[Any]:
        table = write_tags(self.out / f"{name}.csv", tags)
        return [WSOD, "fit", self.tagged.folder, "--tags", table, "--out", self.out / name, *self.args.settings]

    def count_flops(self) -> None:
        """On a short fit. The count is that of the CPU, which runs the same layers as a GPU."""
        short = [f"{stage}SOLVER.MAX_ITER" for stage in ("", "WSOD.LOCATION.", "WSOD.SEGMENTATION.")]
        settings = [text for key in [*short, "WSOD.COLLAGES.COUNT"] for text in (key, "8")]
        command = self.fit_command("counted", list(self.tagged.tags.items())[:_FEW])
        stages = measure([*command, *settings, "MODEL.DEVICE", "cpu"], self.out / "counted" / "cache", True).stages
        self.flops = {stage.label: stage.flops / stage.amount for stage in stages if stage.amount}
        whole = self.flops["Features and regions"] + self.flops["Pseudo labels"]
        self.flops |= dict.fromkeys(["Detecting", "One at a time", "In a list"], whole)

    def show(self, title: str, command: list[Any], cache: Path | None = None) -> Measurement:
        result = measure(command, cache or self.out / "cache")
        print(f"\n{title}: {result.seconds:.1f} s, {result.gigabytes:.2f} GB")
        for label, amount, unit, seconds, gigabytes, _ in result.stages:
            share = self.flops.get(label, 0) * amount / seconds / self.ceiling
            work, of_ceiling = f"{amount} {unit}s" if amount else "", f"{share:.1%} of the ceiling" if share else ""
            print(f"  {label:<22}{work:>13}{seconds:9.1f} s{gigabytes:6.2f} GB  {of_ceiling}", flush=True)
        return result

    def interfaces(self) -> dict[str, float]:
        """Seconds per image."""
        tags, files = list(self.tagged.tags.items()), [record["file_name"] for record in self.held_out]
        cold = self.show("wsod fit, cold", self.fit_command("run", tags))
        changed = dict(tags) | {name: set(sorted(each)[:1]) for name, each in tags[::20]}
        second = self.show("wsod fit, with changed tags", self.fit_command("second", changed.items()))
        predict = [WSOD, "predict", self.run, "--out", self.out / "detections.json"]
        self.show("wsod predict, one image", [*predict, files[0]])
        many = self.show("wsod predict", [*predict, *files])
        self.show("Detector", [DETECTOR, self.run, *files[:40]])
        few = write_tags(self.out / "small.csv", tags[:_SMALL_SET])
        data = ["WSOD.DATA.ROOT", self.tagged.folder, "WSOD.DATA.TAGS", few, "OUTPUT_DIR", self.out / "small"]
        command = [TRAIN_NET, "--config-file", DEFAULT_CONFIG, *data, *self.args.settings]
        self.show("train_net.py, cold, on a small set", command, self.out / "small" / "cache")
        fits = {"cold": cold.seconds / len(tags), "second": second.seconds / len(tags)}
        return fits | {"predict": many.seconds / len(files)}

    def comparisons(self, ours: dict[str, float]) -> None:
        analyzer, few = Detector.load(self.run).predictor.analyzer, self.held_out[: _FEW * torch.get_num_threads()]
        images = self.tagged.folder, list(self.tagged.tags)
        search = parts.selective_search(self.sample(*images)) if hasattr(cv2, "ximgproc") else 0
        parts.write_wsddn_input(few[0], path := self.out / "wsddn.pth")
        wsddn = parts.our_wsddn(path, ["WSOD.PRECISION", self.cfg.WSOD.PRECISION])
        peer = parts.peer_wsddn(path, self.args.peer) if self.args.peer else {"step": 0, "inference": 0}
        features = parts.our_features(analyzer, ImageCache(analyzer).batches(few))
        pipeline = search and peer["inference"] and search + peer["inference"]
        rows = [
            ("A cold fit / Selective Search", ours["cold"], search),
            ("Proposals, given features / Selective Search", parts.our_proposals(analyzer, few), search),
            ("Features / stock timm in fp32", features, parts.stock_features(self.cfg, analyzer, few)),
            ("A WSDDN step on VGG16 / the peer's", wsddn["step"], peer["step"]),
            ("WSDDN inference / the peer's", wsddn["inference"], peer["inference"]),
            ("wsod predict / Selective Search and the peer", ours["predict"], pipeline),
            ("A fit with changed tags / the cold fit", ours["second"], ours["cold"]),
        ]
        print(f"\n{'Seconds per image':<46}{'ours':>9}{'other':>9}")
        for title, own, other in rows:
            print(f"{title:<46}{own:9.4f}" + (f"{other:9.4f}{other / own:7.2f}x" if other else ""), flush=True)
        if (truth := FolderSource(self.args.data).truth()).num_boxes:
            recall = parts.proposal_recall(analyzer, make_records(*images), truth)
            print("Recall of the proposals: " + ", ".join(f"{share:.1f}% at {n}" for n, share in recall.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a VOC tree")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the runs and their cache")
    parser.add_argument("--test-split", default="test", help="where the images to predict come from")
    parser.add_argument("--sample", type=int, default=200, help="how many, also for Selective Search")
    parser.add_argument("--peer", metavar="COMMAND", help="times another WSDDN; see `parts.peer_wsddn`")
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE")
    args = parser.parse_intermixed_args()
    args.out.mkdir(parents=True)
    keep_freed_memory()
    benchmark = Benchmark(args)
    print(", ".join(f"{key} {value}" for key, value in environment(benchmark.cfg).items()))
    print(f"Matrix ceiling: {benchmark.ceiling / 1e9:.0f} GFLOP/s", flush=True)
    benchmark.count_flops()
    benchmark.comparisons(benchmark.interfaces())


if __name__ == "__main__":
    main()
