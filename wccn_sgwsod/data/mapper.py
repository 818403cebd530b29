"""From a record to what a model takes."""

from collections.abc import Generator
from itertools import islice

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import TrainingSampler
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm

from ..config import choose, trains_from_cache
from ..modeling.meta_arch.base import Inputs
from ..ops.boxes import Size, mirror_boxes, rescale_boxes
from ..parallel import in_threads
from ..proposals.regions import ListedRegions, Regions
from ..proposals.store import rank_logits
from .cache import ImageCache
from .guidance import guidance_of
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
    draw        in training, the source of all that is random about this image
    seeds       if a finished stage found them; a collage also has `groups`

    The record's other keys pass through, among them `height` and `width`, the original size.
    """

    def __init__(self, cfg: CfgNode, cache: ImageCache, is_train: bool, with_proposals: bool = True) -> None:
        self.cache = cache
        self.with_proposals = with_proposals
        self.gives_pixels = is_train and not trains_from_cache(cfg)
        self.long_sides = cfg.WSOD.TRAIN_LONG_SIDES or [cfg.WSOD.LONG_SIDE]
        self.flips = choose(cfg, "INPUT.RANDOM_FLIP", ["horizontal", "none"]) == "horizontal"
        datasets = cfg.DATASETS
        self.limit = datasets.PRECOMPUTED_PROPOSAL_TOPK_TRAIN if is_train else datasets.PRECOMPUTED_PROPOSAL_TOPK_TEST

    def __call__(self, record: Record, draw: np.random.Generator | None = None) -> Inputs:
        """`draw` decides the scale and flip. With none, they are not drawn."""
        inputs, analyzer = record | guidance_of(record), self.cache.analyzer
        plain_size = size = analyzer.input_size_of(record)
        photo, mirrored = analyzer.open(record), False
        if draw is not None:
            inputs["draw"] = draw
        if self.gives_pixels:
            long_side = analyzer.long_side
            if draw is not None:
                long_side, mirrored = int(draw.choice(self.long_sides)), self.flips and draw.random() < 0.5
            inputs["image"] = analyzer.pixels(analyzer.open(record, long_side), long_side, mirrored)
            size = inputs["image"].shape[1], inputs["image"].shape[2]
        else:
            inputs["features"] = self.cache.features(record, photo)

        if self.with_proposals:
            regions = self.cache.regions(record, inputs.get("features"), photo)
            inputs |= proposal_inputs(regions.mirrored() if mirrored else regions, size, self.limit)
        if "tags" in record:
            inputs["tags"] = torch.tensor(record["tags"], dtype=torch.long)
        if self.gives_pixels and (seeds := inputs.get("seeds")):
            seeds = seeds._replace(boxes=rescale_boxes(seeds.boxes, plain_size, size))
            inputs["seeds"] = seeds.mirrored(size[1]) if mirrored else seeds
        if (labels := inputs.pop("annotations", None)) is not None:
            boxes = rescale_boxes(torch.tensor([label["bbox"] for label in labels]).view(-1, 4), photo.size, size)
            boxes = mirror_boxes(boxes, size[1]) if mirrored else boxes
            classes = torch.tensor([label["category_id"] for label in labels], dtype=torch.long)
            instances = Instances(size, gt_boxes=Boxes(boxes), gt_classes=classes)
            inputs["instances"] = instances[instances.gt_boxes.nonempty()]
        return inputs


def training_batches(
    cfg: CfgNode, records: list[Record], mapper: WeakMapper, seed: int, first_step: int
) -> Generator[list[Inputs], None, None]:
    """This process's share of each batch, from any step on, exactly as an unbroken run would see it.

    An image's random numbers follow from its place in the stream, whichever process or thread takes it.
    """
    rank, processes = comm.get_rank(), comm.get_world_size()
    batch_size, on_gpu = cfg.SOLVER.IMS_PER_BATCH // processes, mapper.cache.analyzer.extractor.device.type == "cuda"
    stream = islice(enumerate(TrainingSampler(len(records), seed=seed)), first_step * batch_size, None)

    def load(turns: list[tuple[int, int]]) -> list[Inputs]:
        batch = [
            mapper(records[index], np.random.default_rng([seed, turn * processes + rank])) for turn, index in turns
        ]
        for inputs in batch if on_gpu else ():
            key = "image" if mapper.gives_pixels else "features"
            inputs[key] = inputs[key].pin_memory()
        return batch

    batches = iter(lambda: list(islice(stream, batch_size)), [])
    if threads := cfg.DATALOADER.NUM_WORKERS or int(on_gpu):
        yield from in_threads(load, batches, threads, ahead=2 * threads)
    else:
        yield from map(load, batches)
