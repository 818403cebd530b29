"""Everything that can be known about tagged images before training: what `wsod check` prints and `fit` insists on."""

from typing import NamedTuple

from ..errors import InputError, listing
from .advice import advise
from .images import Record, probe_images
from .sources import TagSet


class Inspection(NamedTuple):
    tag_set: TagSet
    records: list[Record]  # of the images that can be read
    faults: list[str]  # each stops a fit
    warnings: list[str]

    def raise_faults(self) -> None:
        if self.faults:
            raise InputError(f"the data cannot be used as it is; `wsod check` lists every fault:{listing(self.faults)}")


def inspect(tag_set: TagSet) -> Inspection:
    records, unreadable = probe_images(tag_set.folder, list(tag_set.tags))
    faults = [*tag_set.faults, *unreadable]
    if not faults and not any(tag_set.tags.values()):
        faults.append(f"no image in {tag_set.folder} has a tag")
    return Inspection(tag_set, records, faults, advise(tag_set) + _conflicting_copies(tag_set, records))


def _conflicting_copies(tag_set: TagSet, records: list[Record]) -> list[str]:
    first: dict[str, str] = {}
    pairs = [(first.setdefault(record["digest"], record["name"]), record["name"]) for record in records]
    conflicts = [f"{one} / {other}" for one, other in pairs if tag_set.tags[one] != tag_set.tags[other]]
    return [f"these files are the same image, with different tags:{listing(conflicts, 5)}"] if conflicts else []
