"""Where images, tags and true boxes come from: here, a user's folder."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from ..errors import InputError, listing
from ..fileio.folders import image_names
from ..limits import CLASSES
from . import voc
from .boxes import BoxSet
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
    faults: Sequence[str] = ()  # entries that cannot be used, and are not among the tags


class Source(Protocol):
    """Tags and true boxes are read by separate calls, so that training never holds a box."""

    def images(self) -> ImageFiles: ...

    def tags(self) -> TagSet: ...

    def truth(self) -> BoxSet: ...


def _tag_set(folder: Path, tags: Mapping[str, set[str]], all_names: Sequence[str], faults: list[str]) -> TagSet:
    """Sort the images, and give tags that differ only in case or spacing their commonest spelling."""
    spellings = defaultdict(list)
    counts = Counter(tag for each in tags.values() for tag in each)
    CLASSES.check(len(counts), folder)
    for tag in sorted(counts, key=lambda tag: (-counts[tag], len(tag.encode(errors="replace")), tag.swapcase())):
        spellings[fold(tag)].append(tag)
    unified = {name: {spellings[fold(tag)][0] for tag in tags[name]} for name in sorted(tags)}
    class_names = [spellings[key][0] for key in sorted(spellings)]
    return TagSet(folder, unified, class_names, [name for name in all_names if name not in tags], faults)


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

    def images(self) -> ImageFiles:
        files, missing = self._listed_images()
        if missing:
            raise InputError(f"the split names images that are not there:{listing(missing)}")
        return files

    def _listed_images(self, default_split: str = "") -> tuple[ImageFiles, list[str]]:
        """The images, and a message for each that a VOC split lists in vain."""
        missing: list[str] = []
        if tree := voc.find_tree(self.root):
            split = self.split or (default_split if voc.split_file(tree, default_split).is_file() else "")
            names, missing = voc.split_images(tree, split)
            files = ImageFiles(tree / "JPEGImages", names)
        elif (self.root / self.split).is_dir():
            files = ImageFiles(self.root / self.split, image_names(self.root / self.split))
        else:
            raise InputError(f"there is no split {self.split!r}: {self.root} is no VOC tree and has no such folder")
        if not files.names:
            raise InputError(f"there are no images in {files.folder}{listing(missing, 3)}")
        return files, missing

    def _annotation_files(self, files: ImageFiles) -> dict[str, Path]:
        tree = voc.find_tree(self.root)
        return voc.annotation_files(tree / "Annotations" if tree else files.folder, files.names)

    def tags(self) -> TagSet:
        files, faults = self._listed_images(default_split="" if self.tags_file else "trainval")
        folder, names = files
        if self.tags_file:
            tags, bad_entries = _read_tags_file(self.tags_file, NameIndex(image_names(folder)))
            return _tag_set(folder, {name: tags[name] for name in names if name in tags}, names, faults + bad_entries)
        top = {name.partition("/")[0] for name in names if "/" in name}
        is_tree = voc.find_tree(self.root) is not None
        if len({fold(name) for name in top} & _SPLIT_FOLDERS) > 1:  # test images would be trained on
            raise InputError(f"{folder} holds the splits {', '.join(sorted(top))}; choose one with --split")
        if xml_files := self._annotation_files(files):
            tags = {}
            for name, path in xml_files.items():
                try:
                    tags[name] = voc.read_xml_tags(path)
                except InputError as error:
                    faults.append(str(error))
            faults += [] if is_tree else voc.orphaned_files(folder, xml_files.values())
            return _tag_set(folder, tags, [name for name in names if name not in xml_files], faults)
        if len(top) < 2 or is_tree:
            raise InputError(f"{folder} has neither XML files nor a folder for each class; give a table with --tags")
        classes = {name: name.partition("/")[0] for name in names if "/" in name}
        tags = {name: set() if tag.startswith("_") else {tag} for name, tag in classes.items()}
        return _tag_set(folder, tags, names, faults)

    def truth(self) -> BoxSet:
        xml_files = self._annotation_files(self.images())
        images = {name: voc.read_xml_boxes(path) for name, path in xml_files.items()}
        return BoxSet(sorted({box.label for image in images.values() for box in image.boxes}), images)


def _read_tags_file(path: Path, images: NameIndex) -> tuple[dict[str, set[str]], list[str]]:
    if path.suffix.lower() != ".json":
        return read_table(path, images)
    listed = read_coco_tags(path)
    found, faults = images.find_each(listed)
    tags: defaultdict[str, set[str]] = defaultdict(set)
    for typed, name in found.items():
        tags[name] |= listed[typed]
    return dict(tags), [f"{path}: {fault}" for fault in faults]


def absolute_path(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would follow links


def relative_to_common_folder(files: list[Path], folders: Sequence[Path] = ()) -> ImageFiles:
    """Name files by their paths below the deepest folder that holds them all, and `folders` too."""
    absolute = list(map(absolute_path, files))
    common = Path(os.path.commonpath([*(path.parent for path in absolute), *map(absolute_path, folders)]))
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
