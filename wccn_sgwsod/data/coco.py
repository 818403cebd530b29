"""COCO JSON files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..fileio.reading import read_json
from ..fileio.writing import write_json
from ..limits import CLASSES
from ..version import FORMAT_KEY, FORMAT_VERSION, check_format
from .boxes import BoxSet, ImageBoxes, LabelledBox

_Entry = dict[str, Any]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is not a complete COCO data set: an entry lacks {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a COCO data set with images, categories and annotations: {error}") from error


def _by_id(entries: list[_Entry], kind: str) -> dict[str, _Entry]:
    found = {str(entry["id"]): entry for entry in entries}
    if len(found) < len(entries):
        raise ValueError(f"two {kind} have the same id")
    return found


def _read(path: Path) -> tuple[list[str], list[tuple[_Entry, list[tuple[str, _Entry]]]]]:
    """The class names, and each image with the class and entry of each of its annotations."""
    content = read_json(path)
    check_format(content.get(FORMAT_KEY, 0), path)
    names = {key: str(entry["name"]).strip() for key, entry in _by_id(content["categories"], "categories").items()}
    CLASSES.check(len(names), path)
    if nameless := [entry["id"] for entry in content["categories"] if entry["name"] in (None, "")]:
        raise ValueError(f"the category {nameless[0]} has no name")
    images: dict[str, tuple] = {key: (entry, []) for key, entry in _by_id(content["images"], "images").items()}
    if len({image["file_name"] for image, _ in images.values()}) < len(images):
        raise ValueError("two images have the same file_name")
    for entry in content["annotations"]:
        image, category = str(entry["image_id"]), str(entry["category_id"])
        if image not in images or category not in names:
            raise ValueError(f"an annotation has image_id {image} and category_id {category}, and one is not listed")
        images[image][1].append((names[category], entry))
    return list(dict.fromkeys(names.values())), list(images.values())


def read_coco_tags(path: Path) -> dict[str, set[str]]:
    """Each image's classes. Boxes are not looked at, and need not be there."""
    with _reading(path):
        return {str(image["file_name"]): {label for label, _ in entries} for image, entries in _read(path)[1]}


def read_coco(path: Path) -> BoxSet:
    """A box with no score has the score 1, and a crowd is difficult."""
    with _reading(path):
        class_names, images = _read(path)
        boxes = {
            str(image["file_name"]): ImageBoxes(
                (int(image["height"]), int(image["width"])), [_read_box(*each) for each in entries]
            )
            for image, entries in images
        }
    return BoxSet(class_names, boxes)


def _read_box(label: str, entry: _Entry) -> LabelledBox:
    x, y, width, height, score = map(float, [*entry["bbox"], entry.get("score", 1)])
    if not math.isfinite(x + y + width + height + score) or min(width, height) < 0:
        raise ValueError(f"an annotation has the bbox {entry['bbox']} and the score {score}")
    return LabelledBox(label, (x, y, x + width, y + height), score, bool(int(entry.get("iscrowd") or 0)))


def write_coco(boxes: BoxSet, path: Path) -> None:
    write_json(path, coco_content(boxes))


def coco_content(boxes: BoxSet) -> dict[str, Any]:
    """A complete data set. Ids count from 1, since pycocotools takes an annotation with id 0 for no match."""
    category_ids = {name: number for number, name in enumerate(boxes.class_names, start=1)}
    images, annotations = [], []
    for image_id, (name, ((height, width), labelled, _)) in enumerate(boxes.images.items(), start=1):
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        for box in labelled:
            # Sixteenths of a pixel are exact in binary, so x + width never passes the image's edge by rounding.
            x0, y0, x1, y1 = (round(value * 16) / 16 for value in box.corners)
            entry = {"image_id": image_id, "category_id": category_ids[box.label], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            annotations.append(
                entry | {"area": (x1 - x0) * (y1 - y0), "iscrowd": int(box.difficult), "score": box.score}
            )
    for number, annotation in enumerate(annotations, start=1):
        annotation["id"] = number
    categories = [{"id": number, "name": name} for name, number in category_ids.items()]
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "info": {},
        "images": images,
        "categories": categories,
        "annotations": annotations,
    }
