"""Where images, tags and true boxes come from: a user's folder, or a data set in Detectron2's catalogue."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputError, listing
from ..fileio import image_names
from . import voc
from .boxes import BoxSet, ImageBoxes, LabelledBox
from .coco import read_coco, read_coco_tags
from .names import NameIndex, fold
from .tables import read_table

_SPLIT_FOLDERS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})


class ImageFiles(NamedTuple):
    folder: Path
    names: list[str]  # paths below the folder


class TagSet(NamedTuple):
    folder: Path
    tags: dict[str, set[str]]  # by path below the folder; an empty set marks a negative
    class_names: list[str]
    left_out: Sequence[str] = ()  # images in the folder about which nothing is said


class Source(Protocol):
    """Tags and true boxes are read by separate calls, so that training never holds a box."""

    def images(self) -> ImageFiles: ...

    def tags(self) -> TagSet: ...

    def truth(self) -> BoxSet: ...


def _tag_set(folder: Path, tags: Mapping[str, set[str]], all_names: Sequence[str] = ()) -> TagSet:
    """Sort the images, and give tags that differ only in case or spacing their commonest spelling."""
    spellings = defaultdict(list)
    counts = Counter(tag for each in tags.values() for tag in each)
    for tag in sorted(counts, key=lambda tag: (-counts[tag], tag.swapcase())):
        spellings[fold(tag)].append(tag)
    unified = {name: {spellings[fold(tag)][0] for tag in tags[name]} for name in sorted(tags)}
    class_names = [spellings[key][0] for key in sorted(spellings)]
    return TagSet(folder, unified, class_names, [name for name in all_names if name not in tags])


@dataclass(frozen=True)
class FolderSource:
    """A VOC tree, images with a tags file, images with XML files beside them, or one folder per class."""

    root: Path
    tags_file: Path | None = None
    split: str = ""  # of a VOC tree, or a folder below the root

    def __post_init__(self) -> None:
        if not self.root.is_dir():
            raise InputError(
                f"{self.root} is not a folder" if self.root.exists() else f"there is no folder {self.root}"
            )
        if self.tags_file and not self.tags_file.is_file():
            raise InputError(f"there is no tags file {self.tags_file}")

    def images(self, default_split: str = "") -> ImageFiles:
        if tree := voc.find_tree(self.root):
            split = self.split or (default_split if voc.split_file(tree, default_split).is_file() else "")
            files = ImageFiles(tree / "JPEGImages", voc.split_images(tree, split))
        elif (self.root / self.split).is_dir():
            files = ImageFiles(self.root / self.split, image_names(self.root / self.split))
        else:
            raise InputError(f"there is no split {self.split!r}: {self.root} is no VOC tree and has no such folder")
        if not files.names:
            raise InputError(f"there are no images in {files.folder}")
        return files

    def _annotation_files(self, files: ImageFiles) -> dict[str, Path]:
        tree = voc.find_tree(self.root)
        return voc.annotation_files(tree / "Annotations" if tree else files.folder, files.names)

    def tags(self) -> TagSet:
        if self.tags_file:
            folder, names = self.images()
            tags = _read_tags_file(self.tags_file, NameIndex(image_names(folder)))
            return _tag_set(folder, {name: tags[name] for name in names if name in tags}, names)
        folder, names = files = self.images(default_split="trainval")
        top = {name.partition("/")[0] for name in names if "/" in name}
        is_tree = voc.find_tree(self.root) is not None
        if len({fold(name) for name in top} & _SPLIT_FOLDERS) > 1:  # test images would be trained on
            raise InputError(f"{folder} holds the splits {', '.join(sorted(top))}; choose one with --split")
        if xml_files := self._annotation_files(files):
            return _tag_set(folder, {name: voc.read_xml_tags(path) for name, path in xml_files.items()}, names)
        if len(top) < 2 or is_tree:
            raise InputError(f"{folder} has neither XML files nor a folder for each class; give a table with --tags")
        classes = {name: name.partition("/")[0] for name in names if "/" in name}
        return _tag_set(folder, {name: set() if tag.startswith("_") else {tag} for name, tag in classes.items()}, names)

    def truth(self) -> BoxSet:
        xml_files = self._annotation_files(self.images())
        images = {name: voc.read_xml_boxes(path) for name, path in xml_files.items()}
        return BoxSet(sorted({box.label for image in images.values() for box in image.boxes}), images)


def _read_tags_file(path: Path, images: NameIndex) -> dict[str, set[str]]:
    if path.suffix.lower() != ".json":
        return read_table(path, images)
    listed = read_coco_tags(path)
    found, faults = images.find_each(listed)
    if faults:
        raise InputError(f"{path} does not match the image folder:{listing(faults)}")
    tags: defaultdict[str, set[str]] = defaultdict(set)
    for typed, name in found.items():
        tags[name] |= listed[typed]
    return dict(tags)


@dataclass(frozen=True)
class CatalogSource:
    """A data set in Detectron2's standard format. Annotations need only a `category_id` to give tags."""

    name: str

    def _load(self) -> tuple[Path, dict[str, dict], list[str]]:
        try:
            records = DatasetCatalog.get(self.name)
        except OSError as error:
            raise InputError(f"cannot load the data set {self.name}: {error}; is DETECTRON2_DATASETS set?") from error
        metadata = MetadataCatalog.get(self.name)
        if not records or not metadata.get("thing_classes"):
            raise InputError(f"the data set {self.name} needs images, and `thing_classes` in its metadata")
        class_names = list(metadata.thing_classes)
        used = {entry["category_id"] for record in records for entry in record.get("annotations", ())}
        if unknown := used - set(range(len(class_names))):
            raise InputError(f"the data set {self.name} has {len(class_names)} classes, but category_id {min(unknown)}")
        folder, names = relative_to_common_folder([Path(record["file_name"]) for record in records])
        return folder, dict(zip(names, records, strict=True)), class_names

    def images(self) -> ImageFiles:
        folder, records, _ = self._load()
        return ImageFiles(folder, list(records))

    def tags(self) -> TagSet:
        folder, records, class_names = self._load()
        entries = {name: record.get("annotations", ()) for name, record in records.items()}
        tags = {name: {class_names[entry["category_id"]] for entry in each} for name, each in entries.items()}
        return TagSet(folder, tags, class_names)

    def truth(self) -> BoxSet:
        _, records, class_names = self._load()

        def read(entry: dict) -> LabelledBox:
            corners = BoxMode.convert(tuple(entry["bbox"]), entry["bbox_mode"], BoxMode.XYXY_ABS)
            return LabelledBox(class_names[entry["category_id"]], corners, difficult=bool(entry.get("iscrowd")))

        images = {
            name: ImageBoxes(
                (record.get("height", 0), record.get("width", 0)),
                [read(entry) for entry in record.get("annotations", ()) if "bbox" in entry],
            )
            for name, record in records.items()
        }
        return BoxSet(class_names, images)


def named_source(name: str) -> Source:
    """The data set that Detectron2 knows by a name. Its VOC loader drops the difficult flag, and fails on 0.6."""
    if name not in DatasetCatalog:
        raise InputError(f"no data set named {name!r} is registered with Detectron2")
    metadata = MetadataCatalog.get(name)
    if not (metadata.get("dirname") and metadata.get("split")):
        return CatalogSource(name)
    if not Path(metadata.dirname).is_dir():
        raise InputError(f"the data set {name} is not in {metadata.dirname}; set DETECTRON2_DATASETS to its parent")
    return FolderSource(Path(metadata.dirname), split=metadata.split)


def relative_to_common_folder(files: list[Path], folders: Sequence[Path] = ()) -> ImageFiles:
    """Name files by their paths below the deepest folder that holds them all, and `folders` too."""
    absolute = [Path(os.path.abspath(path)) for path in files]  # noqa: PTH100, as `resolve` would follow links
    common = Path(os.path.commonpath([*(path.parent for path in absolute), *map(os.path.abspath, folders)]))
    return ImageFiles(common, [path.relative_to(common).as_posix() for path in absolute])


def gather_images(paths: Sequence[Path], split: str = "") -> ImageFiles:
    """The images that a command line names: files, folders and VOC trees."""
    if missing := [str(path) for path in paths if not path.exists()]:
        raise InputError(f"there is no such file or folder:{listing(missing)}")
    listed = [FolderSource(path, split=split).images() for path in paths if path.is_dir()]
    files = [folder / name for folder, names in listed for name in names] + [path for path in paths if path.is_file()]
    folder, names = relative_to_common_folder(files, [folder for folder, _ in listed])
    return ImageFiles(folder, list(dict.fromkeys(names)))


def read_truth(path: Path, split: str = "") -> BoxSet:
    """True boxes from a COCO file, a VOC tree, or XML files beside images."""
    return read_coco(path) if path.is_file() else FolderSource(path, split=split).truth()
