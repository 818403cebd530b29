"""WCCN's cascade (Diba et al., 2017): class maps, optionally a segmentation, then a weak head."""

from functools import cache, partial

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ...config import trains_from_cache
from ...errors import InputError
from ...hardware import send
from ..map_heads import LocationHead, SegmentationHead
from ..roi_heads.mil import MILROIHeads
from ..seeds import Seeds
from .base import JOINT, Inputs, draw_of
from .weak_rcnn import WeakRCNN

_TEST_CLASSES = 20  # the likeliest classes of a test image get bags
_OUTSIDE_BAG = 1e-9  # not zero, so that any other class still has a best box


class _Cascade:
    """One image on its way through the stages. Each runs at most once, and only if its result is not in the inputs."""

    def __init__(self, model: "WCCN", inputs: Inputs) -> None:
        self.model, self.inputs = model, inputs
        self.features, self.tags = model.features_of(inputs), send(inputs["tags"], model.device)
        self.located = cache(partial(model.location, self.features))
        self.segmented = cache(partial(model.segmentation or model.location, self.features))

    def lesson(self) -> Tensor:
        assert self.model.segmentation is not None
        if "lesson" in self.inputs:
            return send(self.inputs["lesson"], self.model.device)
        return self.model.segmentation.lesson(self.model.location, self.located(), self.tags)

    def maps(self) -> Tensor:
        if self.model.segmentation is None:
            return self.model.location.maps(self.located(), self.tags)
        return self.model.segmentation.maps(self.segmented(), self.tags)

    def seeds(self) -> Seeds:
        return self.inputs["seeds"] if "seeds" in self.inputs else self.model.seeds_on(self.maps(), self.inputs)


@META_ARCH_REGISTRY.register()
class WCCN(WeakRCNN):
    """Trains on the sum of its stages' losses (Eq. 2 and 4), or with WSOD.STAGED on one after another."""

    makes_class_maps = True

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.staged: bool = cfg.WSOD.STAGED
        if self.staged and not trains_from_cache(cfg):
            raise InputError(
                "WSOD.STAGED hands each stage's results on, so an image's features must not change: it needs "
                "WSOD.FROZEN_BACKBONE True, INPUT.RANDOM_FLIP none and no WSOD.TRAIN_LONG_SIDES. Or set it to False"
            )
        channels = self.extractor.channels
        self.location = LocationHead(cfg, channels)
        self.segmentation = SegmentationHead(cfg, channels) if cfg.WSOD.SEGMENTATION.ENABLED else None

    @property
    def stages(self) -> dict[str, list[nn.Module]]:
        if not self.staged:
            return super().stages
        modules: dict[str, list] = {
            "location": [self.location],
            "segmentation": [self.segmentation],
            "detection": self.heads,
        }
        return {name: each for name, each in modules.items() if each != [None]}

    def class_maps(self, inputs: Inputs) -> Tensor:
        return _Cascade(self, inputs).maps()

    def guidance(self, stage: str, inputs: Inputs) -> dict[str, Tensor]:
        if stage == "segmentation":
            return {"lesson": _Cascade(self, inputs).lesson()}
        return super().guidance(stage, inputs)

    def among_candidates(self, scores: Tensor, inputs: Inputs) -> Tensor:
        """MIL has seen only boxes from the bags, so at test too it picks among those that the maps put forward."""
        if not isinstance(self.roi_heads, MILROIHeads) or self.roi_heads.refinement is not None:
            return scores
        likely = scores.amax(dim=0).topk(min(_TEST_CLASSES, scores.shape[1])).indices
        inputs = inputs | {"tags": likely}
        seeds = self.seeds_on(self.class_maps(inputs), inputs)
        weights = torch.full_like(scores, _OUTSIDE_BAG)
        weights[seeds.bags, seeds.classes[:, None]] = 1
        return scores * weights

    def losses(self, batched_inputs: list[Inputs]) -> dict[str, Tensor]:
        images = [_Cascade(self, inputs) for inputs in batched_inputs]
        tags, draws, losses = [image.tags for image in images], list(map(draw_of, batched_inputs)), {}
        if self.stage in (JOINT, "location"):
            losses["loss_location"] = self.location.loss([image.located() for image in images], tags, draws)
        if self.stage in (JOINT, "segmentation") and self.segmentation is not None:
            cells, lessons = [image.segmented() for image in images], [image.lesson() for image in images]
            losses["loss_segmentation"] = self.segmentation.loss(cells, tags, lessons, draws)
        if self.stage in (JOINT, "detection"):
            features, seeds = [image.features for image in images], [image.seeds() for image in images]
            losses |= self.head_losses(batched_inputs, features, seeds)
        return losses
