"""Single pieces of work, ours and the peers'. Each function gives the wall seconds for one image on all cores."""

import json
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import timm
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

from wccn_sgwsod.config import CONFIGS, load_config, with_classes
from wccn_sgwsod.data.analyzer import ImageAnalyzer
from wccn_sgwsod.data.boxes import BoxSet
from wccn_sgwsod.data.images import Photo, Record, network_input
from wccn_sgwsod.engine.stages import build_optimizer
from wccn_sgwsod.fileio.images import read_image
from wccn_sgwsod.hardware import uses_bf16
from wccn_sgwsod.inference.predictor import propose_all
from wccn_sgwsod.modeling import build_detector
from wccn_sgwsod.parallel import map_batches, parallel_map

_VGG_SIZE, _VGG_BOXES = (516, 688), 2000


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median, after one call to warm up."""
    timings = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        timings.append(time.perf_counter() - start)
    return median(timings[1:])


def matrix_ceiling(cfg: CfgNode) -> float:
    """FLOP/s: the better of a large matrix product and a large convolution, in the config's precision."""
    device = torch.device(cfg.MODEL.DEVICE)
    dtype = torch.bfloat16 if uses_bf16(cfg.WSOD.PRECISION, device) else torch.float32
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side).to(device, dtype)
    maps, kernel = (
        torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)
        for shape in ((4, 512, 48, 48), (512, 512, 3, 3))
    )
    return max(
        2 * side**3 / seconds(lambda: matrix @ matrix, 9),
        2 * kernel.numel() * 4 * 48 * 48 / seconds(lambda: torch.conv2d(maps, kernel, padding=1), 9),
    )


def selective_search(records: Sequence[Record]) -> float:
    """OpenCV's fast mode, with an image on each core, which is its quickest way."""

    def search(record: Record) -> None:
        method = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        method.setBaseImage(read_image(Path(record["file_name"]))[..., ::-1].copy())
        method.switchToSelectiveSearchFast()
        method.process()

    cv2.setNumThreads(1)
    start = time.perf_counter()
    list(parallel_map(search, records))
    return (time.perf_counter() - start) / len(records)


def _decoded(analyzer: ImageAnalyzer, records: Sequence[Record]) -> list[Photo]:
    photos = [analyzer.open(record) for record in records]
    for photo in photos:
        photo.pixels()
    return photos


def our_features(analyzer: ImageAnalyzer, batches: list[list[Record]]) -> float:
    def run(batch: list[torch.Tensor]) -> list[torch.Tensor]:
        return list(analyzer.extractor(torch.stack(batch)).cpu())

    pixels = [list(map(analyzer.pixels, _decoded(analyzer, batch))) for batch in batches]
    return seconds(lambda: list(map_batches(run, pixels))) / sum(map(len, batches))


@torch.no_grad()
def stock_features(cfg: CfgNode, analyzer: ImageAnalyzer, records: Sequence[Record]) -> float:
    """The same network, for as many tokens, on one image at a time with torch's own threads."""
    model: Any = timm.create_model(cfg.MODEL.TIMM.NAME, dynamic_img_size=True).eval().to(cfg.MODEL.DEVICE)
    scale = model.patch_embed.patch_size[0] / analyzer.extractor.stride
    images = [torch.randn(1, 3, *(round(scale * side) for side in analyzer.input_size_of(each))) for each in records]
    total = seconds(lambda: [model.forward_features(each.to(cfg.MODEL.DEVICE)).cpu() for each in images], repeats=1)
    return total / len(images)


def our_proposals(analyzer: ImageAnalyzer, records: Sequence[Record]) -> float:
    """Given the features."""
    pairs = list(parallel_map(lambda photo: (photo, analyzer.features([photo])[0]), _decoded(analyzer, records)))
    return seconds(lambda: list(parallel_map(lambda pair: analyzer.regions(*pair), pairs))) / len(pairs)


def proposal_recall(analyzer: ImageAnalyzer, records: list[Record], truth: BoxSet) -> dict[int, float]:
    """The percentage of objects, difficult ones aside, that one of the first 100 or 600 boxes meets at IoU 0.5."""
    hits = []
    for record, boxes in zip(records, propose_all(analyzer, records), strict=True):
        objects = [box.corners for box in truth.images[record["name"]].boxes if not box.difficult]
        met = box_iou(torch.tensor(objects).view(-1, 4), torch.from_numpy(boxes)) >= 0.5
        hits += [(row[:100].any(), row[:600].any()) for row in met.numpy()]
    return dict(zip((100, 600), (100 * np.mean(hits, axis=0)).tolist(), strict=True))


def write_wsddn_input(record: Record, path: Path) -> None:
    """One image and random boxes, for us and for a peer."""
    image = network_input(read_image(Path(record["file_name"])), _VGG_SIZE, "RGB")
    corners = torch.rand(_VGG_BOXES, 2, 2, generator=torch.Generator().manual_seed(0)).sort(dim=1).values
    boxes = corners.flatten(1) * (torch.tensor(_VGG_SIZE[::-1] * 2) - 20) + torch.tensor([0, 0, 20, 20])
    torch.save({"image": image, "boxes": boxes}, path)


def our_wsddn(path: Path, settings: list[str]) -> dict[str, float]:
    """An SGD step, and inference at one scale, of WSDDN on VGG16 with its first two blocks frozen."""
    changes = ["MODEL.BACKBONE.FREEZE_AT", "2", "MODEL.BACKBONE.PRETRAINED", "False", *settings]
    cfg = with_classes(load_config(CONFIGS / "voc07" / "wsddn_vgg16.yaml", changes), list(map(str, range(20))))
    model, stored = build_detector(cfg), torch.load(path, weights_only=True)
    optimizer, proposals = build_optimizer(cfg, model), Instances(_VGG_SIZE, proposal_boxes=Boxes(stored["boxes"]))
    inputs = {"image": stored["image"], "proposals": proposals, "tags": torch.tensor([3])}
    inputs["height"], inputs["width"] = _VGG_SIZE

    def step() -> None:
        optimizer.zero_grad()
        model([inputs])["loss_image"].backward()
        optimizer.step()

    timings = {"step": seconds(step)}
    model.eval().requires_grad_(False)  # as `Detector` holds it
    with torch.no_grad():
        return timings | {"inference": seconds(lambda: model([inputs]))}


def peer_wsddn(path: Path, command: str) -> dict[str, float]:
    """The command gets the input's path, and prints a last line like {"step": 9.1, "inference": 3.2}."""
    done = subprocess.run([*shlex.split(command), str(path)], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
