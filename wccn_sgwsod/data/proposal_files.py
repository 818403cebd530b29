"""Giving each record the proposals that DATASETS.PROPOSAL_FILES_* hold for its image."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..config import choose
from ..errors import InputError, listing
from ..fileio.reading import file_digest
from ..parallel import parallel_map
from ..proposals.importers import (
    Convention,
    StoredBoxes,
    StoredSegments,
    read_image_proposals,
    read_proposal_file,
    to_corners,
)
from .images import Record
from .names import NameIndex, without_suffix


class ImportedProposals(NamedTuple):
    digest: str  # of the source's content
    source: tuple[np.ndarray, np.ndarray] | Path  # boxes in the image's pixels with their scores, or a file of regions


def _numbers(name: str) -> set[int]:
    """The integers that other programs make of a name: 2008_000002 is 2008000002 or 2."""
    groups = re.findall(r"\d+", Path(without_suffix(name)).name)
    return {int("".join(groups)), int(groups[-1])} if groups else set()


def _match_ids(ids: list[str], names: list[str]) -> dict[str, list[int]]:
    """For each image, the positions of the ids that name it: as text or, failing that, as a number."""
    index, by_number = NameIndex(names), defaultdict(list)
    for name in names:
        for number in _numbers(name):
            by_number[number].append(name)
    matches = defaultdict(list)
    for position, text in enumerate(ids):
        found = index.candidates(text) or (by_number[int(text)] if text.isdecimal() else [])
        if len(found) > 1:
            raise InputError(f"the id {text} could be {' or '.join(found[:3])}")
        if found:
            matches[found[0]].append(position)
    return matches


def _entries(path: Path, names: list[str]) -> list[StoredBoxes | Path]:
    """What a file, or a folder of one `.mat` for each image, holds for each name."""
    entries: Sequence[StoredBoxes | Path]
    ids: list[str] | None
    if path.is_dir():
        entries = files = sorted(path.rglob("*.mat"))
        ids = [file.relative_to(path).as_posix().removesuffix(".mat").removesuffix("_boxes") for file in files]
    elif path.is_file():
        ids, entries = read_proposal_file(path)
    else:
        raise InputError(f"there is no proposal file {path}")
    if ids is None and len(entries) != len(names):
        raise InputError(f"{path} has no ids, and boxes for {len(entries)} images, not for {len(names)}")
    matches = _match_ids(names if ids is None else ids, names)
    if faults := [f"{name} has {len(matches[name])} entries" for name in names if len(matches[name]) != 1]:
        raise InputError(
            f"the ids in {path}, such as {(ids or names)[:3]}, do not match the images:{listing(faults, 5)}"
        )
    return [entries[matches[name][0]] for name in names]


def _import(entry: StoredBoxes | Path, record: Record, override: Convention) -> ImportedProposals:
    size = record["height"], record["width"]
    stored = read_image_proposals(entry) if isinstance(entry, Path) else entry
    if not isinstance(stored, StoredSegments):
        boxes, scores = to_corners(stored, size, override)
        return ImportedProposals(hashlib.sha256(boxes.tobytes() + scores.tobytes()).hexdigest(), (boxes, scores))
    if stored.labels.shape != size:
        raise InputError(f"the superpixels have the shape {stored.labels.shape}, and the image {size}")
    assert isinstance(entry, Path)  # a data set's superpixels would not fit in memory, so they are read again
    return ImportedProposals(file_digest(entry), entry)


def attach_proposals(cfg: CfgNode, path: Path, records: dict[str, Record]) -> None:
    """Set `imported` in each record. They come under their names, in the order of their data set."""
    override = Convention(
        choose(cfg, "WSOD.REGIONS.FILE_AXES", ["", "xy", "yx"]),
        choose(cfg, "WSOD.REGIONS.FILE_ORIGIN", ["", "0", "1", "edge"]),
    )

    def attach(pair: tuple[StoredBoxes | Path, Record]) -> None:
        try:
            pair[1]["imported"] = _import(*pair, override)
        except InputError as error:
            raise InputError(f"{path}, for {pair[1]['name']}: {error}") from error

    pairs = list(zip(_entries(path, list(records)), records.values(), strict=True))
    list(parallel_map(attach, pairs, "Reading proposals"))


def proposal_paths(cfg: CfgNode, key: str, count: int) -> list[Path]:
    """The files that a key of DATASETS names for `count` data sets: one for each, or none."""
    files = cfg.DATASETS[key]
    if files and len(files) != count:
        raise InputError(f"DATASETS.{key} names {len(files)} files for {count} data sets")
    return [Path(file) for file in files]
