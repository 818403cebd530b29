"""PASCAL VOC trees, and VOC XML files that lie beside their images."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from ..errors import InputError, listing
from ..fileio.folders import file_names, image_names
from ..fileio.reading import read_text
from ..limits import XML_FILE
from .boxes import ImageBoxes, LabelledBox
from .names import NameIndex, fold, without_suffix


def find_tree(root: Path) -> Path | None:
    """The folder with JPEGImages: `root` itself, or the only one like VOC2007 or VOCdevkit/VOC2007 below it."""
    for pattern in ("JPEGImages", "VOC*/JPEGImages", "VOCdevkit/*/JPEGImages"):
        trees = sorted(images.parent for images in root.glob(pattern))
        if len(trees) > 1:
            raise InputError(f"{root} holds several VOC trees; name one:{listing([str(tree) for tree in trees])}")
        if trees:
            return trees[0]
    return None


def split_file(tree: Path, split: str) -> Path:
    return tree / "ImageSets" / "Main" / f"{split}.txt"


def split_images(tree: Path, split: str) -> tuple[list[str], list[str]]:
    """The names of a split's images below JPEGImages, or with no split of all, and a message for each missing."""
    names = image_names(tree / "JPEGImages")
    if not split:
        return names, []
    path = split_file(tree, split)
    if not path.is_file():
        known = sorted(each.stem for each in path.parent.glob("*.txt") if "_" not in each.stem)
        raise InputError(f"there is no split {split!r}: {path} does not exist. Splits: {', '.join(known) or 'none'}")
    found, faults = NameIndex(names).find_each(filter(None, map(str.strip, read_text(path).splitlines())))
    return list(dict.fromkeys(found.values())), [f"{path}: {fault}" for fault in faults]


def annotation_files(folder: Path, names: list[str]) -> dict[str, Path]:
    """The XML file below `folder` of each image that has one."""
    candidates = ((name, folder / f"{without_suffix(name)}.{suffix}") for name in names for suffix in ("XML", "xml"))
    return {name: path for name, path in candidates if path.is_file()}


def orphaned_files(folder: Path, used: Iterable[Path]) -> list[str]:
    """A message for each annotation below `folder` that is not among the used, and so has lost its image."""
    known = {fold(str(path)) for path in used}
    faults = []
    for name in file_names(folder, {".xml"}):
        if fold(str(folder / name)) not in known:
            with suppress(InputError):  # some other program's XML
                _read_objects(folder / name)
                faults.append(f"{folder / name} has no image of the same name beside it")
    return faults


def _read_objects(path: Path) -> tuple[ElementTree.Element, list[tuple[str, bool, ElementTree.Element]]]:
    """The file's root, and each object's name, whether it is difficult, and its element."""
    try:
        root = ElementTree.fromstring(XML_FILE.read(path))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    if root.tag != "annotation":
        raise InputError(f"{path} is not a VOC annotation: its root is <{root.tag}>, not <annotation>")
    objects = [
        (each.findtext("name", "").strip(), each.findtext("difficult", "").strip().lower() in ("1", "true"), each)
        for each in root.findall("object")
    ]
    if not all(name for name, _, _ in objects):
        raise InputError(f"{path} has an <object> without a <name>")
    return root, objects


def read_xml_tags(path: Path) -> set[str]:
    """The classes of the objects that are not difficult. Boxes are not looked at, and need not be there."""
    return {name for name, difficult, _ in _read_objects(path)[1] if not difficult}


def read_xml_boxes(path: Path, origin: int = 1) -> ImageBoxes:
    """The objects that have a box. VOC counts pixels from 1 and ILSVRC from 0; both include the last."""
    root, objects = _read_objects(path)

    def number(element: ElementTree.Element, tag: str, default: str = "") -> float:
        text = element.findtext(tag) or default
        try:
            if math.isfinite(value := float(text)):
                return value
        except ValueError:
            pass
        raise InputError(f"{path}: <{tag}> holds {text!r}, not a number")

    boxes = []
    for name, difficult, element in objects:
        if (box := element.find("bndbox")) is not None:
            x0, y0, x1, y1 = (number(box, tag) + 1 - origin for tag in ("xmin", "ymin", "xmax", "ymax"))
            corners = min(x0, x1) - 1, min(y0, y1) - 1, max(x0, x1), max(y0, y1)
            boxes.append(LabelledBox(name, corners, difficult=difficult))
    return ImageBoxes((int(number(root, "size/height", "0")), int(number(root, "size/width", "0"))), boxes)
