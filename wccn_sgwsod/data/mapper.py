"""From a record to what a model takes."""

import random
from collections.abc import Iterator
from itertools import islice

import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import TrainingSampler
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..config import choose, trains_from_cache
from ..modeling.meta_arch.base import Inputs
from ..ops.boxes import Size, mirror_boxes, rescale_boxes
from ..proposals.regions import ListedRegions, Regions
from ..proposals.store import rank_logits
from .cache import ImageCache
from .images import Record


def proposal_inputs(regions: Regions, size: Size, limit: int) -> Inputs:
    """The best `limit` regions, and their boxes in the same order for a network input of `size`."""
    regions = regions.best(limit)
    boxes = rescale_boxes(torch.from_numpy(regions.boxes), regions.size, size)
    proposals = Instances(
        size, proposal_boxes=Boxes(boxes), objectness_logits=torch.from_numpy(rank_logits(len(boxes)))
    )
    if isinstance(regions, ListedRegions):
        proposals.box_scores = torch.from_numpy(regions.scores)
    return {"regions": regions, "proposals": proposals}


class WeakMapper:
    """Records hold no true box, so no model can be given one. The keys that come out:

    features    D x h x w; or instead `image`, 3 x H x W, where training changes the pixels or the backbone
    proposals   Instances with `proposal_boxes`, best first, whose `image_size` is that of the network's input
    regions     the region of each proposal
    tags        the indices of the classes that are present; or instead `instances`, Fast R-CNN's pseudo labels

    The record's other keys pass through, among them `height` and `width`, the original size, and any `seeds`.
    """

    def __init__(self, cfg: CfgNode, cache: ImageCache, is_train: bool, with_proposals: bool = True) -> None:
        self.cache = cache
        self.with_proposals = with_proposals
        self.gives_pixels = is_train and not trains_from_cache(cfg)
        self.long_sides = cfg.WSOD.TRAIN_LONG_SIDES or [cfg.WSOD.LONG_SIDE]
        self.flips = choose(cfg, "INPUT.RANDOM_FLIP", ["horizontal", "none"]) == "horizontal"
        datasets = cfg.DATASETS
        self.limit = datasets.PRECOMPUTED_PROPOSAL_TOPK_TRAIN if is_train else datasets.PRECOMPUTED_PROPOSAL_TOPK_TEST

    def __call__(self, record: Record, seed: str | None = None) -> Inputs:
        """`seed` decides the scale and flip, whichever worker draws them, and when. With none, they are not drawn."""
        inputs, analyzer = dict(record), self.cache.analyzer
        long_side, mirrored = analyzer.long_side, False
        if self.gives_pixels and seed is not None:
            draw = random.Random(seed)
            long_side, mirrored = draw.choice(self.long_sides), self.flips and draw.random() < 0.5
        photo = analyzer.open(record)
        size = analyzer.input_size(photo.size, long_side)

        def carried(boxes: torch.Tensor, source: Size) -> torch.Tensor:
            boxes = rescale_boxes(boxes, source, size)
            return mirror_boxes(boxes, size[1]) if mirrored else boxes

        if self.gives_pixels:
            inputs["image"] = analyzer.pixels(analyzer.open(record, long_side), long_side, mirrored)
        else:
            inputs["features"] = self.cache.features(record, photo)
        if self.with_proposals:
            regions = self.cache.regions(record, inputs.get("features"), photo)
            inputs |= proposal_inputs(regions.mirrored() if mirrored else regions, size, self.limit)
        if "tags" in record:
            inputs["tags"] = torch.tensor(record["tags"], dtype=torch.long)
        if seeds := record.get("seeds"):
            boxes = carried(seeds.boxes, analyzer.input_size(photo.size))
            inputs["seeds"] = seeds._replace(boxes=boxes, masks=seeds.masks.flip(2) if mirrored else seeds.masks)
        if (labels := inputs.pop("annotations", None)) is not None:
            boxes = carried(torch.tensor([label["bbox"] for label in labels]).view(-1, 4), photo.size)
            classes = torch.tensor([label["category_id"] for label in labels], dtype=torch.long)
            instances = Instances(size, gt_boxes=Boxes(boxes), gt_classes=classes)
            inputs["instances"] = instances[instances.gt_boxes.nonempty()]
        return inputs


class _Draws(Dataset):
    def __init__(self, records: list[Record], mapper: WeakMapper, seed: int) -> None:
        self.records, self.mapper, self.seed = records, mapper, seed

    def __getitem__(self, draw: tuple[int, int]) -> Inputs:
        position, index = draw
        return self.mapper(self.records[index], f"{self.seed} {position}")


def training_batches(
    cfg: CfgNode, records: list[Record], mapper: WeakMapper, seed: int, first_step: int
) -> Iterator[list[Inputs]]:
    """This process's share of each batch, from any step on, exactly as an unbroken run would see it."""
    rank, processes = comm.get_rank(), comm.get_world_size()
    batch_size = cfg.SOLVER.IMS_PER_BATCH // processes
    order = TrainingSampler(len(records), seed=seed)
    draws = ((turn * processes + rank, index) for turn, index in enumerate(order))
    remaining = islice(draws, first_step * batch_size, None)
    dataset = _Draws(records, mapper, seed)
    return iter(
        DataLoader(dataset, batch_size, sampler=remaining, collate_fn=list, num_workers=cfg.DATALOADER.NUM_WORKERS)
    )
