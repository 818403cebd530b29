"""The images that a config trains on, with their tags or, for Fast R-CNN, their pseudo labels."""

import hashlib
import json
import logging
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from ..errors import InputError, listing
from .advice import advise
from .coco import read_coco
from .images import Record, make_records
from .names import NameIndex
from .sources import FolderSource, Source, TagSet, named_source, relative_to_common_folder

logger = logging.getLogger(__name__)


class TrainingSet(NamedTuple):
    class_names: list[str]
    records: list[Record]

    def fingerprint(self) -> str:
        """A hash of all that training sees, wherever the files lie."""
        seen = [[record.get(key) for key in ("name", "digest", "tags", "annotations")] for record in self.records]
        return hashlib.sha256(json.dumps([self.class_names, seen]).encode()).hexdigest()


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
    folder, names = relative_to_common_folder(list(tags))
    class_names = list(dict.fromkeys(name for each in tag_sets for name in each.class_names))
    return TagSet(folder, dict(zip(names, tags.values(), strict=True)), class_names)


def load_tagged(cfg: CfgNode, class_names: list[str] | None = None) -> TrainingSet:
    """Records with `tags`, as sorted indices into the data's own classes or into a trained model's `class_names`."""
    tag_set = _join([source.tags() for source in _sources(cfg)])
    used = set().union(*tag_set.tags.values())
    if not used:
        raise InputError(f"no image in {tag_set.folder} has a tag")
    index = {name: number for number, name in enumerate(class_names or tag_set.class_names)}
    if unknown := sorted(used - set(index)):
        raise InputError(f"the model was not trained on these tags:{listing(unknown)}")
    records = make_records(tag_set.folder, list(tag_set.tags))
    for record in records:
        record["tags"] = sorted(index[tag] for tag in tag_set.tags[record["name"]])
    for message in advise(tag_set):
        logger.warning(message)
    return TrainingSet(list(index), records)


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
    listed = [source.images() for source in _sources(cfg)]
    folder, names = relative_to_common_folder(
        [folder / name for folder, names in listed for name in names], [folder for folder, _ in listed]
    )
    found, faults = NameIndex(names).find_each(labels.images)
    records = [] if faults else make_records(folder, list(found.values()))
    for record, (size, boxes) in zip(records, labels.images.values(), strict=False):
        if size != (record["height"], record["width"]):
            faults.append(f"{record['name']} is {record['width']}x{record['height']}, not {size[1]}x{size[0]}")
        record["annotations"] = [
            {"bbox": box.corners, "category_id": labels.class_names.index(box.label)}
            for box in boxes
            if not box.difficult
        ]
    if faults:
        raise InputError(
            f"{path} does not match the training images in {folder}; DATASETS.TRAIN or WSOD.DATA.ROOT must name "
            f"the images that it labels:{listing(faults, 5)}"
        )
    return TrainingSet(labels.class_names, records)
