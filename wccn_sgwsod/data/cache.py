"""Each image's features and regions: computed once, and kept under a key of its content and every setting."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import platformdirs
from detectron2.utils import comm
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ..errors import InputError
from ..fileio import check_writable, write_bytes
from ..hardware import parallel_map
from ..proposals.regions import ALGORITHM_VERSION, Regions
from ..proposals.store import load_regions, save_regions
from .analyzer import ImageAnalyzer
from .images import Photo, Record

_UNUSABLE_ENTRY = (FileNotFoundError, SafetensorError, KeyError)


def cache_folder() -> Path:
    return Path(os.environ.get("WSOD_CACHE") or platformdirs.user_cache_dir("wccn_sgwsod")).expanduser()


class ImageCache:
    """Reads what is stored and computes what is missing or damaged. With `store`, it also keeps what it computes.

    The features of a backbone that is being trained are never stored; they only serve to find the regions. Nor
    are those regions stored, unless the same backbone will be met again: that is `lasting_backbone`.
    """

    def __init__(self, analyzer: ImageAnalyzer, store: bool = True, lasting_backbone: bool = True) -> None:
        self.analyzer = analyzer
        self.store_features = store and analyzer.extractor.frozen
        settings: tuple = (
            analyzer.extractor.fingerprint(),
            analyzer.long_side,
            analyzer.channel_order,
            *analyzer.tiling(),
        )
        self.feature_folder = _folder("features", settings)
        from_backbone = analyzer.method == "regions"
        self.store_regions = store and (lasting_backbone or not from_backbone)
        origin = settings if from_backbone else analyzer.method_fingerprint()
        self.region_folder = _folder("regions", (origin, analyzer.region_settings, ALGORITHM_VERSION))

    def _region_entry(self, record: Record) -> Path:
        if "imported" not in record:
            return _entry(self.region_folder, record["digest"])
        folder = _folder("regions", ("imported", self.analyzer.region_settings, ALGORITHM_VERSION))
        return _entry(folder, record["digest"] + record["imported"].digest)

    def features(self, record: Record, photo: Photo | None = None) -> Tensor:
        """D x h x w. The file is mapped into memory, so a step that samples cells reads only those."""
        path = _entry(self.feature_folder, record["digest"])
        with suppress(*_UNUSABLE_ENTRY):
            return load_file(path)["features"].permute(2, 0, 1)
        cells = self.analyzer.features(photo or self.analyzer.open(record)).permute(1, 2, 0).contiguous()
        if self.store_features:
            write_bytes(path, save({"features": cells}))
        return cells.permute(2, 0, 1)

    def regions(self, record: Record, features: Tensor | None = None, photo: Photo | None = None) -> Regions:
        """Pass the image's features and photo if they are at hand."""
        path = self._region_entry(record)
        with suppress(*_UNUSABLE_ENTRY):
            return load_regions(path)
        regions = self.analyzer.regions(photo or self.analyzer.open(record), features, record.get("imported"))
        if self.store_regions:
            save_regions(regions, path)
        return regions

    def fill(self, records: list[Record], with_features: bool = True) -> None:
        """Compute all that is missing now, on every core, instead of one image at a time when it is needed."""
        with_features &= self.store_features

        def lacks_features(record: Record) -> bool:
            return with_features and not _entry(self.feature_folder, record["digest"]).exists()

        def compute(record: Record) -> None:
            photo = self.analyzer.open(record)
            self.regions(record, self.features(record, photo) if with_features else None, photo)

        distinct = {self._region_entry(record): record for record in records}
        own_share = list(distinct.items())[comm.get_rank() :: comm.get_world_size()]
        missing = [record for entry, record in own_share if lacks_features(record) or not entry.exists()]
        if missing:
            self._check_room(self.analyzer.feature_bytes(list(filter(lacks_features, missing))))
        list(parallel_map(compute, missing, "Features and regions"))
        comm.synchronize()

    def _check_room(self, needed: int) -> None:
        check_writable(self.region_folder / "entry")
        self.region_folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(self.region_folder).free
        if needed > free:
            raise InputError(
                f"the features need {needed / 1e9:.1f} GB in {cache_folder()}, where {free / 1e9:.1f} GB are free; "
                "make room, or set WSOD_CACHE to a folder on another disk"
            )


def _folder(kind: str, settings: tuple) -> Path:
    return cache_folder() / kind / hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def _entry(folder: Path, digest: str) -> Path:
    return folder / digest[:2] / f"{digest}.safetensors"
