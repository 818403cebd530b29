"""Each image's features and regions: computed once, and kept under a key of its content and every setting."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from detectron2.config import CfgNode
from detectron2.utils import comm
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ..config import choose
from ..errors import InputError
from ..fileio import check_writable, read_image, write_bytes
from ..hardware import parallel_map
from ..modeling.backbone.extractor import FeatureExtractor
from ..ops.boxes import Size, fit_long_side
from ..proposals.regions import ALGORITHM_VERSION, Regions, find_regions
from ..proposals.store import load_regions, save_regions
from .images import Record, network_input

_UNUSABLE_ENTRY = (FileNotFoundError, SafetensorError, KeyError)
_BYTES_PER_FEATURE = 2


def cache_folder() -> Path:
    return Path(os.environ.get("WSOD_CACHE") or platformdirs.user_cache_dir("wccn_sgwsod")).expanduser()


class ImageAnalyzer:
    """From RGB pixels to features, and from both to regions, as a config says."""

    def __init__(self, cfg: CfgNode, extractor: FeatureExtractor) -> None:
        self.extractor = extractor
        self.long_side: int = cfg.WSOD.LONG_SIDE
        self.channel_order = choose(cfg, "INPUT.FORMAT", ["RGB", "BGR"])
        regions = cfg.WSOD.REGIONS
        self.region_settings: tuple[int, int, int] = (regions.LONG_SIDE, regions.CELL, regions.COUNT)

    def input_size(self, size: Size, long_side: int | None = None) -> Size:
        return fit_long_side(size, long_side or self.long_side, self.extractor.stride)

    def features(self, image: np.ndarray) -> Tensor:
        return self.extractor(network_input(image, self.input_size(image.shape[:2]), self.channel_order)).cpu()

    def regions(self, image: np.ndarray, features: Tensor) -> Regions:
        return find_regions(image, features, *self.region_settings)


class ImageCache:
    """Reads what is stored and computes what is missing or damaged. With `store`, it also keeps what it computes.

    The features of a backbone that is being trained are never stored; they only serve to find the regions.
    """

    def __init__(self, analyzer: ImageAnalyzer, store: bool = True) -> None:
        self.analyzer = analyzer
        self.store_regions = store
        self.store_features = store and analyzer.extractor.frozen
        settings = (analyzer.extractor.fingerprint(), analyzer.long_side, analyzer.channel_order)
        self.feature_folder = _folder("features", settings)
        self.region_folder = _folder("regions", (settings, analyzer.region_settings, ALGORITHM_VERSION))

    def features(self, record: Record) -> Tensor:
        """D x h x w. The file is mapped into memory, so a step that samples cells reads only those."""
        path = _entry(self.feature_folder, record)
        with suppress(*_UNUSABLE_ENTRY):
            return load_file(path)["features"].permute(2, 0, 1)
        cells = self.analyzer.features(read_image(Path(record["file_name"]))).permute(1, 2, 0).contiguous()
        if self.store_features:
            write_bytes(path, save({"features": cells}))
        return cells.permute(2, 0, 1)

    def regions(self, record: Record, features: Tensor | None = None) -> Regions:
        """Pass the image's features if they are at hand."""
        path = _entry(self.region_folder, record)
        with suppress(*_UNUSABLE_ENTRY):
            return load_regions(path)
        image = read_image(Path(record["file_name"]))
        regions = self.analyzer.regions(image, self.features(record) if features is None else features)
        if self.store_regions:
            save_regions(regions, path)
        return regions

    def fill(self, records: list[Record]) -> None:
        """Compute all that is missing now, on every core, instead of one image at a time when it is needed."""
        folders = [self.region_folder, *([self.feature_folder] if self.store_features else [])]
        distinct = {record["digest"]: record for record in records}.values()
        own_share = list(distinct)[comm.get_rank() :: comm.get_world_size()]
        missing = [record for record in own_share if not all(_entry(folder, record).exists() for folder in folders)]
        if missing:
            self._check_room(missing)
        for _ in parallel_map(lambda each: self.regions(each, self.features(each)), missing, "Features and regions"):
            pass
        comm.synchronize()

    def _check_room(self, records: list[Record]) -> None:
        check_writable(self.region_folder / "entry")
        self.region_folder.mkdir(parents=True, exist_ok=True)
        extractor = self.analyzer.extractor
        sizes = [
            self.analyzer.input_size((record["height"], record["width"]))
            for record in records
            if self.store_features and not _entry(self.feature_folder, record).exists()
        ]
        cells = sum(height * width for height, width in sizes) / extractor.stride**2
        needed, free = cells * extractor.channels * _BYTES_PER_FEATURE, shutil.disk_usage(self.region_folder).free
        if needed > free:
            raise InputError(
                f"the features need {needed / 1e9:.1f} GB in {cache_folder()}, where {free / 1e9:.1f} GB are free; "
                "make room, or set WSOD_CACHE to a folder on another disk"
            )


def _folder(kind: str, settings: tuple) -> Path:
    return cache_folder() / kind / hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def _entry(folder: Path, record: Record) -> Path:
    return folder / record["digest"][:2] / f"{record['digest']}.safetensors"
