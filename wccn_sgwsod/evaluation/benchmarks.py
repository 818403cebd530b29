"""The benchmarks' own tools: COCO's evaluator, and the files that VOC's evaluation server takes."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.boxes import BoxSet, ImageBoxes
from ..data.coco import coco_content
from ..data.names import fold, without_suffix
from ..fileio.writing import write_bytes
from .classification import Pair, image_scores


def _as_coco(images: Sequence[ImageBoxes], keys: list[str]) -> COCO:
    known = set(keys)
    renamed = {
        str(number): ImageBoxes(size, [box._replace(label=key) for box in boxes if (key := fold(box.label)) in known])
        for number, (size, boxes, _) in enumerate(images)
    }
    coco = COCO()
    coco.dataset = coco_content(BoxSet(keys, renamed))
    coco.createIndex()
    return coco


def coco_average_precisions(pairs: Sequence[Pair], class_names: list[str]) -> dict[str, float]:
    """In percent. A difficult object is taken as a crowd."""
    keys = list(dict.fromkeys(map(fold, class_names)))
    with contextlib.redirect_stdout(io.StringIO()):
        found, truth = (_as_coco(side, keys) for side in zip(*pairs, strict=True))
        evaluation = COCOeval(truth, found, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {name: 100 * float(value) for name, value in zip(("AP", "AP50", "AP75"), evaluation.stats, strict=False)}


def write_voc_submission(detections: BoxSet, folder: Path, split: str) -> None:
    """A file per class for competitions 2 (classification) and 4 (detection), which allow ImageNet's weights."""
    ids, images = [without_suffix(name) for name in detections.images], list(detections.images.values())
    scores = image_scores([(image, image) for image in images], detections.class_names)
    lines: dict[str, list[str]] = {name: [] for name in detections.class_names}
    for image_id, image in zip(ids, images, strict=True):
        for label, (x0, y0, x1, y1), score, _ in image.boxes:
            lines[label].append(f"{image_id} {score:.9g} {x0 + 1:.2f} {y0 + 1:.2f} {x1:.2f} {y1:.2f}\n")
    for name, column in zip(detections.class_names, scores.T, strict=True):
        stem = f"{split}_{name.replace('/', '_')}.txt"
        write_bytes(folder / f"comp4_det_{stem}", "".join(lines[name]).encode())
        rows = (f"{image_id} {score:.9g}\n" for image_id, score in zip(ids, column, strict=True))
        write_bytes(folder / f"comp2_cls_{stem}", "".join(rows).encode())
