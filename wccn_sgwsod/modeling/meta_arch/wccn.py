"""WCCN's cascade (Diba et al., 2017): class maps, optionally a segmentation, then a weak head."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..map_heads import LocationHead, SegmentationHead
from ..roi_heads.base import WeakTarget
from ..seeds import SeedFinder, Seeds
from .base import Inputs
from .weak_rcnn import WeakRCNN


@META_ARCH_REGISTRY.register()
class WCCN(WeakRCNN):
    """Trains all its stages jointly (Eq. 2 and 4), or only the one that `train_only` names.

    A stage learns from the result of the one before. An input may bring that result along, as `guidance`
    returns it; otherwise it is computed in the step.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        channels = self.extractor.channels
        self.location = LocationHead(cfg, channels)
        self.segmentation = SegmentationHead(cfg, channels) if cfg.WSOD.SEGMENTATION.ENABLED else None
        self.seed_finder = SeedFinder.from_config(cfg)
        self.active_stages = set(self.stages)

    @property
    def stages(self) -> dict[str, nn.Module]:
        modules = {"location": self.location, "segmentation": self.segmentation, "detection": self.roi_heads}
        return {name: module for name, module in modules.items() if module is not None}

    def train_only(self, stage: str) -> None:
        self.active_stages = {stage}
        for name, module in self.stages.items():
            module.requires_grad_(name == stage)

    def guidance(self, stage: str, inputs: Inputs) -> Inputs:
        """What the segmentation or the detection stage needs for one image from the stages before it."""
        features, tags = self.features_of(inputs), inputs["tags"].to(self.device)
        if stage == "segmentation":
            return {"location_maps": self._location_maps(inputs, features, tags).cpu()}
        return {"seeds": self._seeds(inputs, features, tags)}

    def _location_maps(self, inputs: Inputs, features: Tensor, tags: Tensor) -> Tensor:
        return (
            inputs["location_maps"].to(self.device) if "location_maps" in inputs else self.location.maps(features, tags)
        )

    def _seeds(self, inputs: Inputs, features: Tensor, tags: Tensor) -> Seeds:
        if "seeds" in inputs:
            return inputs["seeds"]
        maps = (self.segmentation or self.location).maps(features, tags)
        return self.seed_finder(maps, tags, inputs["regions"], inputs["proposals"].image_size)

    def losses(self, batched_inputs: list[Inputs], features: list[Tensor], tags: list[Tensor]) -> dict[str, Tensor]:
        images = list(zip(batched_inputs, features, tags, strict=True))
        losses = {}
        if "location" in self.active_stages:
            losses["loss_location"] = self.location.loss(features, tags)
        if self.segmentation is not None and "segmentation" in self.active_stages:
            maps = [self._location_maps(*image) for image in images]
            losses["loss_segmentation"] = self.segmentation.loss(features, tags, maps)
        if "detection" in self.active_stages:
            targets = [WeakTarget(image[2], self._seeds(*image).to(self.device)) for image in images]
            losses |= self.run_head(batched_inputs, features, targets)[1]
        return losses
