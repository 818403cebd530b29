"""Boxes with their images, laid out as the tools for COCO, VOC and YOLO expect."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from ..data.boxes import BoxSet, ImageBoxes
from ..data.coco import write_coco
from ..data.images import Record
from ..data.names import without_suffix
from ..errors import InputError
from ..fileio.folders import mark_as_output
from ..fileio.images import plain_format, read_image
from ..fileio.writing import atomic_path, check_writable, write_bytes
from ..parallel import parallel_map
from ..proposals.store import write_proposal_file

_JPEG_QUALITY = 95
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Export(NamedTuple):
    boxes: BoxSet
    records: list[Record]  # one for each of its images, in order
    proposals: list[np.ndarray]  # of each image, which only COCO takes


def _write_images(records: list[Record], targets: list[Path]) -> None:
    """Tools differ on EXIF rotation, alpha and wrong extensions, so only a file with none of them is copied."""

    def write(pair: tuple[Record, Path]) -> None:
        source, target = Path(pair[0]["file_name"]), pair[1]
        target.parent.mkdir(parents=True, exist_ok=True)
        if plain_format(source) == Image.registered_extensions()[target.suffix.lower()]:
            shutil.copyfile(source, target)
        else:
            Image.fromarray(read_image(source)).save(target, quality=_JPEG_QUALITY)

    list(parallel_map(write, list(zip(records, targets, strict=True)), "Writing images"))


def flat_ids(records: list[Record]) -> list[str]:
    """Names with no folder, extension, dot or space, which stay apart on a disk that ignores case."""
    ids: dict[str, str] = {}
    for record in records:
        stem = candidate = re.sub(r"[^\w-]", "_", without_suffix(record["name"]))[-60:]
        copies = 1
        while candidate.casefold() in ids:
            copies += 1
            candidate = f"{stem}_{copies}"
        ids[candidate.casefold()] = candidate
    return list(ids.values())


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def _write_coco(export: Export, folder: Path) -> None:
    names = [record["name"] for record in export.records]
    _write_images(export.records, [folder / "images" / name for name in names])
    images = dict(zip(names, export.boxes.images.values(), strict=True))
    write_coco(export.boxes._replace(images=images), folder / "annotations" / "instances_train.json")
    write_proposal_file(range(1, len(names) + 1), names, export.proposals, folder / "proposals.pkl")


def _element(tag: str, content: object) -> ElementTree.Element:
    """A list of (tag, content) pairs makes children, and anything else text."""
    element = ElementTree.Element(tag)
    if isinstance(content, list):
        element.extend(_element(*child) for child in content)
    else:
        element.text = _NOT_IN_XML.sub("\ufffd", str(content))
    return element


def _voc_xml(image_id: str, source: str, image: ImageBoxes) -> bytes:
    """VOC counts whole pixels from 1, and includes the last."""
    height, width = image.size
    content: list[tuple[str, object]] = [
        ("folder", "VOC2007"),
        ("filename", f"{image_id}.jpg"),
        ("source", [("image", source)]),
        ("size", [("width", width), ("height", height), ("depth", 3)]),
        ("segmented", 0),
    ]
    for label, (x0, y0, x1, y1), score, difficult in image.boxes:
        left, top = min(round(x0) + 1, width), min(round(y0) + 1, height)
        box = [("xmin", left), ("ymin", top), ("xmax", max(left, round(x1))), ("ymax", max(top, round(y1)))]
        flags = [("pose", "Unspecified"), ("truncated", 0), ("difficult", int(difficult))]
        content.append(("object", [("name", label), *flags, ("bndbox", box), ("score", score)]))
    root = _element("annotation", content)
    ElementTree.indent(root)
    return ElementTree.tostring(root)


def _write_voc(export: Export, folder: Path) -> None:
    tree, ids = folder / "VOCdevkit" / "VOC2007", flat_ids(export.records)
    _write_images(export.records, [tree / "JPEGImages" / f"{each}.jpg" for each in ids])
    for image_id, record, image in zip(ids, export.records, export.boxes.images.values(), strict=True):
        write_bytes(tree / "Annotations" / f"{image_id}.xml", _voc_xml(image_id, record["name"], image))
    for split in ("train", "trainval"):
        _write_lines(tree / "ImageSets" / "Main" / f"{split}.txt", ids)


def _write_yolo(export: Export, folder: Path) -> None:
    ids, class_names = flat_ids(export.records), export.boxes.class_names
    _write_images(export.records, [folder / "images" / "train" / f"{each}.jpg" for each in ids])
    for image_id, ((height, width), boxes, _) in zip(ids, export.boxes.images.values(), strict=True):
        lines = []
        for box in boxes:
            low, high = (np.reshape(box.corners, (2, 2)) / (width, height)).clip(0, 1)
            shares = " ".join(f"{share:.6f}" for share in (*(low + high) / 2, *(high - low)))
            lines.append(f"{class_names.index(box.label)} {shares}")
        _write_lines(folder / "labels" / "train" / f"{image_id}.txt", lines)
    description = {"train": "images/train", "val": "images/train", "nc": len(class_names), "names": class_names}
    write_bytes(folder / "data.yaml", yaml.safe_dump(description, allow_unicode=True, sort_keys=False).encode())


_WRITERS = {"coco": _write_coco, "voc": _write_voc, "yolo": _write_yolo}


def check_export_folder(folder: Path) -> None:
    """An earlier export may since have been corrected by hand, so none is ever replaced."""
    check_writable(folder / "export")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; choose a new folder")


def write_export(export: Export, layout: str, folder: Path) -> None:
    """Fill a new or empty folder, with all of the export or none of it."""
    with atomic_path(folder.resolve()) as temporary:
        mark_as_output(temporary)
        _WRITERS[layout](export, temporary)
