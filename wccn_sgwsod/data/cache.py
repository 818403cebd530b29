"""Each image's features and regions: computed once, and kept under a key of its content and every setting."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from detectron2.utils import comm
from torch import Tensor

from ..parallel import map_batches, own_share, parallel_map
from ..proposals.regions import ALGORITHM_VERSION, Regions
from ..proposals.store import pack_regions, unpack_regions
from .analyzer import ImageAnalyzer
from .images import Photo, Record
from .shelves import Shelf, cache_folder, check_room


class Analysis(NamedTuple):
    record: Record
    photo: Photo
    features: Tensor
    regions: Regions


class ImageCache:
    """Reads what is stored and computes what is missing or damaged. With `store`, it also keeps what it computes.

    The features of a backbone that is being trained are never stored; they only serve to find the regions. Nor
    are those regions stored, unless the same backbone will be met again: that is `lasting_backbone`.
    """

    def __init__(self, analyzer: ImageAnalyzer, store: bool = True, lasting_backbone: bool = True) -> None:
        self.analyzer = analyzer
        self.store_features = store and analyzer.extractor.frozen
        settings = (analyzer.extractor.fingerprint(), analyzer.long_side, analyzer.channel_order, *analyzer.tiling())
        backbone = f"{analyzer.extractor.description} at {analyzer.long_side} px"
        self.feature_shelf = Shelf("features", settings, backbone)
        from_backbone = analyzer.method == "regions"
        self.store_regions = store and (lasting_backbone or not from_backbone)
        origin = settings if from_backbone else analyzer.method_fingerprint()
        regions, source = (analyzer.region_settings, ALGORITHM_VERSION), backbone if from_backbone else analyzer.method
        self.region_shelf = Shelf("regions", (origin, *regions), f"{analyzer.region_settings.proposals} from {source}")
        self._imported_shelf = Shelf("regions", ("imported", *regions), "from proposal files")

    def _region_place(self, record: Record) -> tuple[Shelf, str]:
        if "imported" in record:
            return self._imported_shelf, record["digest"] + record["imported"].digest
        return self.region_shelf, record["digest"]

    def _features(self, records: list[Record], photos: list[Photo]) -> list[Tensor]:
        """D x h x w for each of a batch. Files are mapped, so a step that samples cells reads only those."""
        entries = [self.feature_shelf.read(record["digest"]) for record in records]
        if missing := [index for index, entry in enumerate(entries) if entry is None]:
            for index, features in zip(missing, self.analyzer.features([photos[i] for i in missing]), strict=True):
                entries[index] = entry = {"features": features.permute(1, 2, 0).contiguous()}
                if self.store_features:
                    self.feature_shelf.write(records[index]["digest"], entry)
        return [entry["features"].permute(2, 0, 1) for entry in entries if entry]

    def features(self, record: Record, photo: Photo | None = None) -> Tensor:
        return self._features([record], [photo or self.analyzer.open(record)])[0]

    def regions(self, record: Record, features: Tensor | None = None, photo: Photo | None = None) -> Regions:
        """Pass the image's features and photo if they are at hand."""
        shelf, digest = self._region_place(record)
        if entry := shelf.read(digest):
            return unpack_regions(entry)
        regions = self.analyzer.regions(photo or self.analyzer.open(record), features, record.get("imported"))
        if self.store_regions:
            shelf.write(digest, pack_regions(regions))
        return regions

    def batches(self, records: list[Record]) -> list[list[Record]]:
        """The records in groups that the backbone can take at once."""
        by_size, most = defaultdict(list), self.analyzer.extractor.batch_size
        for record in records:
            by_size[self.analyzer.input_size_of(record)].append(record)
        return [alike[start : start + most] for alike in by_size.values() for start in range(0, len(alike), most)]

    def analyze(self, batch: list[Record], long_side: int = 0) -> Iterator[Analysis]:
        """All about one of `batches`. The photos have the detail for an input of `long_side`."""
        photos = [self.analyzer.open(record, long_side) for record in batch]
        for record, photo, features in zip(batch, photos, self._features(batch, photos), strict=True):
            yield Analysis(record, photo, features, self.regions(record, features, photo))

    def bytes_needed(self, records: list[Record]) -> int:
        """About what these records would add to the cache."""
        total = 0
        for record in {record["digest"]: record for record in records}.values():
            (shelf, digest), size = self._region_place(record), self.analyzer.input_size_of(record)
            if self.store_features and not self.feature_shelf.path(record["digest"]).exists():
                total += self.analyzer.feature_bytes(size)
            if self.store_regions and not shelf.path(digest).exists():
                total += self.analyzer.region_bytes(size)
        return total

    def fill(self, records: list[Record], with_features: bool = True, label: str = "Features and regions") -> None:
        """Compute all that is missing now, on every core and process, instead of when it is first needed."""
        with_features &= self.store_features

        def is_missing(record: Record) -> bool:
            shelf, digest = self._region_place(record)
            return not shelf.read(digest) or (with_features and not self.feature_shelf.read(record["digest"]))

        def compute(batch: list[Record]) -> list[None]:
            for _ in self.analyze(batch) if with_features else map(self.regions, batch):
                pass
            return [None] * len(batch)

        distinct = list({self._region_place(record): record for record in records}.values())
        check_room({cache_folder(): self.bytes_needed(distinct)})
        share = own_share(distinct)
        missing = [record for record, lacks in zip(share, parallel_map(is_missing, share), strict=True) if lacks]
        list(map_batches(compute, self.batches(missing), label))
        comm.synchronize()

    def forget(self, records: list[Record]) -> None:
        for record in records:
            self.feature_shelf.remove(record["digest"])
            self.region_shelf.remove(record["digest"])
