"""The images that a config trains on, with their tags or, for Fast R-CNN, their pseudo labels."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from ..errors import InputError, listing
from ..modeling.build import is_weak
from .boxes import BoxSet, LabelledBox
from .catalog import named_source
from .coco import read_coco
from .images import Record, make_records
from .inspection import inspect
from .names import NameIndex
from .proposal_files import attach_proposals, proposal_paths
from .sources import FolderSource, ImageFiles, Source, TagSet, absolute_path, relative_to_common_folder

logger = logging.getLogger(__name__)

_UBIQUITOUS_SHARE = 0.9


class TrainingSet(NamedTuple):
    class_names: list[str]
    records: list[Record]
    warnings: Sequence[str] = ()

    def fingerprint(self) -> str:
        """A hash of all that training sees, wherever the files lie."""
        seen = [[record.get(key) for key in ("name", "digest", "tags", "annotations")] for record in self.records]
        proposals = [record["imported"].digest for record in self.records if "imported" in record]
        return hashlib.sha256(json.dumps([self.class_names, seen, *proposals]).encode()).hexdigest()

    def ubiquitous_classes(self) -> list[int]:
        counts = Counter(tag for record in self.records for tag in record.get("tags", ()))
        return sorted(tag for tag, count in counts.items() if count > _UBIQUITOUS_SHARE * len(self.records))


def _sources(cfg: CfgNode) -> list[Source]:
    data = cfg.WSOD.DATA
    if data.ROOT:
        return [FolderSource(Path(data.ROOT), Path(data.TAGS) if data.TAGS else None, data.SPLIT)]
    if not cfg.DATASETS.TRAIN:
        raise InputError("the config names no training data: set DATASETS.TRAIN or WSOD.DATA.ROOT")
    return [named_source(name) for name in cfg.DATASETS.TRAIN]


def _join(tag_sets: list[TagSet]) -> TagSet:
    if len(tag_sets) == 1:
        return tag_sets[0]
    tags = {each.folder / name: tags for each in tag_sets for name, tags in each.tags.items()}
    folder, names = relative_to_common_folder(list(tags), [each.folder for each in tag_sets])
    class_names = list(dict.fromkeys(name for each in tag_sets for name in each.class_names))
    faults = [fault for each in tag_sets for fault in each.faults]
    return TagSet(folder, dict(zip(names, tags.values(), strict=True)), class_names, faults=faults)


def _with_proposals(cfg: CfgNode, records: list[Record]) -> list[Record]:
    sources = _sources(cfg)
    for source, path in zip(sources, proposal_paths(cfg, "PROPOSAL_FILES_TRAIN", len(sources)), strict=False):
        by_file = {absolute_path(Path(record["file_name"])): record for record in records}
        folder, names = source.images()
        files = {name: absolute_path(folder / name) for name in names}
        attach_proposals(cfg, path, {name: by_file[file] for name, file in files.items() if file in by_file})
    return records


def load_tagged(cfg: CfgNode, class_names: list[str] | None = None) -> TrainingSet:
    """Records with `tags`, as sorted indices into the data's own classes or into a trained model's `class_names`."""
    tag_set = _join([source.tags() for source in _sources(cfg)])
    index = {name: number for number, name in enumerate(class_names or tag_set.class_names)}
    if unknown := sorted(set().union(*tag_set.tags.values()) - set(index)):
        raise InputError(f"the model was not trained on these tags:{listing(unknown)}")
    inspection = inspect(tag_set)
    inspection.raise_faults()
    for record in inspection.records:
        record["tags"] = sorted(index[tag] for tag in tag_set.tags[record["name"]])
    for message in inspection.warnings:
        logger.warning(message)
    return TrainingSet(list(index), _with_proposals(cfg, inspection.records), inspection.warnings)


def training_images(cfg: CfgNode) -> ImageFiles:
    """Every image of the config's training data, with or without tags."""
    listed = [source.images() for source in _sources(cfg)]
    files = [folder / name for folder, names in listed for name in names]
    return relative_to_common_folder(files, [folder for folder, _ in listed])


def records_of_boxes(boxes: BoxSet, images: ImageFiles, advice: str) -> list[Record]:
    """The record of each image that has an entry in `boxes`, in that order. Each must still have its size."""
    found, faults = NameIndex(images.names).find_each(boxes.images)
    records = [] if faults else make_records(images.folder, list(found.values()))
    for record, (size, *_) in zip(records, boxes.images.values(), strict=False):
        if size != (record["height"], record["width"]):
            faults.append(f"{record['name']} is {record['width']}x{record['height']}, not {size[1]}x{size[0]}")
    if faults:
        raise InputError(f"the boxes do not match the images in {images.folder}; {advice}:{listing(faults, 5)}")
    return records


def _believed(boxes: list[LabelledBox], threshold: float) -> list[LabelledBox]:
    """A tag vouches for its class's best box, however low that scores. Any other needs the threshold."""
    boxes = [box for box in boxes if not box.difficult]
    best = {box.label: box.score for box in sorted(boxes, key=lambda box: box.score)}
    return [box for box in boxes if box.score >= min(threshold, best[box.label])]


def load_pseudo_labelled(cfg: CfgNode) -> TrainingSet:
    """Records with `annotations` from WSOD.PSEUDO_LABELS. The config's training data only supplies the images."""
    path = Path(cfg.WSOD.PSEUDO_LABELS)
    if not path.is_file():
        raise InputError(
            f"{cfg.MODEL.META_ARCHITECTURE} learns from boxes: set WSOD.PSEUDO_LABELS to a file that "
            "--export-pseudo-labels wrote" + (f"; there is no {path}" if cfg.WSOD.PSEUDO_LABELS else "")
        )
    labels = read_coco(path)
    if not labels.num_boxes:
        raise InputError(f"{path} holds no box")
    advice = f"DATASETS.TRAIN or WSOD.DATA.ROOT must name the images that {path} labels"
    records = records_of_boxes(labels, training_images(cfg), advice)
    index = {name: number for number, name in enumerate(labels.class_names)}
    for record, image in zip(records, labels.images.values(), strict=True):
        believed = _believed(image.boxes, cfg.WSOD.PSEUDO_LABEL_THRESHOLD)
        record["annotations"] = [{"bbox": box.corners, "category_id": index[box.label]} for box in believed]
    return TrainingSet(labels.class_names, _with_proposals(cfg, records))


def load_training_set(cfg: CfgNode) -> TrainingSet:
    return load_tagged(cfg) if is_weak(cfg) else load_pseudo_labelled(cfg)
