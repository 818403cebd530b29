"""Data sets by name: those in Detectron2's catalogue, and the papers' that it lacks."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputError
from .boxes import BoxSet, ImageBoxes, LabelledBox
from .ilsvrc import IlsvrcSource
from .sources import FolderSource, ImageFiles, Source, TagSet, relative_to_common_folder

_VOC = re.compile(r"voc_(20\d\d)_(\w+)")
_ILSVRC = re.compile(r"ilsvrc_(2013_det|2014_loc)_(train|val)")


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


def _existing(folder: Path, name: str) -> Path:
    if not folder.is_dir():
        raise InputError(f"the data set {name} is not in {folder}; set DETECTRON2_DATASETS to its parent")
    return folder


def named_source(name: str) -> Source:
    """We read VOC trees ourselves: Detectron2's loader drops the difficult flag, and fails on 0.6."""
    root, metadata = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser(), MetadataCatalog.get(name)
    if metadata.get("dirname") and metadata.get("split"):
        return FolderSource(_existing(Path(metadata.dirname), name), split=metadata.split)
    if name in DatasetCatalog:
        return CatalogSource(name)
    if found := _VOC.fullmatch(name):
        return FolderSource(_existing(root / f"VOC{found[1]}", name), split=found[2])
    if found := _ILSVRC.fullmatch(name):
        return IlsvrcSource(_existing(root / "ILSVRC", name), "DET" if "det" in found[1] else "CLS-LOC", found[2])
    raise InputError(f"no data set named {name!r} is registered with Detectron2")


def benchmark_rule(name: str) -> str:
    """The AP rule by which a data set's results are published."""
    metadata, voc = MetadataCatalog.get(name), _VOC.fullmatch(name)
    if _ILSVRC.fullmatch(name):
        return "ilsvrc" if "det" in name else "area"
    if metadata.get("evaluator_type") == "coco":
        return "coco"
    return "area" if int(metadata.get("year") or (voc[1] if voc else 2007)) > 2009 else "11-point"
