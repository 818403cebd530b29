"""A backbone, proposals and a weak head."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_roi_heads
from torch import Tensor, nn

from ...errors import InputError
from ...hardware import send
from ...ops.boxes import Size, rescale_boxes
from ...ops.postprocess import ScoredBoxes, detect
from ..roi_heads.base import WeakROIHeads, WeakTarget
from ..roi_heads.views import View, predict
from ..seeds import SeedFinder, Seeds
from ..tag_classifier import TagClassifier
from .base import FeatureRCNN, Inputs, draw_of


@META_ARCH_REGISTRY.register()
class WeakRCNN(FeatureRCNN):
    """Learns from each input's `tags`.

    With WSOD.CLASSIFIER.ENABLED, a head that uses seeds gets them from a tag classifier's saliency maps, as in
    SGWSOD. With no maps to guide it, such a head takes its own best boxes as seeds.
    """

    makes_class_maps = False  # without a tag classifier

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        if not isinstance(self.roi_heads, WeakROIHeads):
            raise InputError(
                f"{type(self).__name__} needs a weak head, and {cfg.MODEL.ROI_HEADS.NAME} learns from boxes"
            )
        shape = self.backbone.output_shape()
        self.other_heads = nn.ModuleList(build_roi_heads(cfg, shape) for _ in range(cfg.WSOD.HEAD.COUNT - 1))
        guided = cfg.WSOD.CLASSIFIER.ENABLED and self.roi_heads.uses_seeds and not self.makes_class_maps
        self.tag_classifier = TagClassifier(cfg) if guided else None
        self.seed_finder = SeedFinder.from_config(cfg)

    @property
    def heads(self) -> list[Any]:
        """WSOD.HEAD.COUNT of them, which start and are augmented differently. Their scores are averaged."""
        return [self.roi_heads, *self.other_heads]

    @property
    def stages(self) -> dict[str, list[nn.Module]]:
        if self.tag_classifier is None:
            return super().stages
        return {"classifier": [self.tag_classifier], "detection": [self.backbone, *self.heads]}

    def class_maps(self, inputs: Inputs) -> Tensor:
        """h x w x T maps of an image's tags, from 0 to 1."""
        assert self.tag_classifier is not None, "this model has no class maps"
        return self.tag_classifier.maps(inputs["image"], inputs["tags"].to(self.device))

    def seeds_on(self, maps: Tensor, inputs: Inputs) -> Seeds:
        return self.seed_finder(maps, inputs["tags"], inputs["regions"], inputs["proposals"].image_size)

    def guidance(self, stage: str, inputs: Inputs) -> dict[str, Tensor]:
        """What a later stage needs for one image from the finished ones. Its training inputs bring that along."""
        return self.seeds_on(self.class_maps(inputs), inputs)._asdict()

    def forward(self, batched_inputs: list[Inputs]) -> Any:
        return self.losses(batched_inputs) if self.training else self.inference(batched_inputs)

    def losses(self, batched_inputs: list[Inputs]) -> dict[str, Tensor]:
        if self.tag_classifier is not None and self.stage == "classifier":
            tags = [send(inputs["tags"], self.device) for inputs in batched_inputs]
            return {"loss_classifier": self.tag_classifier.loss([inputs["image"] for inputs in batched_inputs], tags)}
        seeds = [inputs.get("seeds") for inputs in batched_inputs]
        return self.head_losses(batched_inputs, list(map(self.features_of, batched_inputs)), seeds)

    def head_losses(
        self, batched_inputs: list[Inputs], features: list[Tensor], seeds: Sequence[Seeds | None]
    ) -> dict[str, Tensor]:
        targets = [
            WeakTarget(inputs["tags"], found, draw_of(inputs), inputs.get("groups"))
            for inputs, found in zip(batched_inputs, seeds, strict=True)
        ]
        proposals = [inputs["proposals"] for inputs in batched_inputs]
        losses = [head(None, {self.extractor.feature: features}, proposals, targets)[1] for head in self.heads]
        return {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}

    def views_of(self, features: Tensor, size: Size, mirrored: bool = False, weight: float = 1.0) -> list[View]:
        return [View(head.look, features, size, mirrored, weight / len(self.heads)) for head in self.heads]

    def among_candidates(self, scores: Tensor, inputs: Inputs) -> Tensor:
        """A head's R x C scores at test, after the earlier stages have had their say."""
        return scores

    def score_boxes(self, inputs: Inputs) -> ScoredBoxes:
        """One image's boxes, in its original pixels, before any threshold. It may bring `views` to average over."""
        proposals = inputs["proposals"]
        views = inputs.get("views") or self.views_of(self.features_of(inputs), proposals.image_size)
        boxes, scores = predict(views, proposals, self.roi_heads.second_look)
        boxes = rescale_boxes(boxes, proposals.image_size, (inputs["height"], inputs["width"]))
        return ScoredBoxes(boxes, self.among_candidates(scores, inputs))

    def inference(self, batched_inputs: list[Inputs]) -> list[dict[str, Any]]:
        """For each image: `instances`, its `scored_boxes`, and the C `class_scores` of the whole image."""
        outputs = []
        for inputs in batched_inputs:
            scored, size = self.score_boxes(inputs), (inputs["height"], inputs["width"])
            instances = detect(scored, size, self.rules)
            class_scores = self.roi_heads.class_scores(scored.scores)
            outputs.append({"instances": instances, "scored_boxes": scored, "class_scores": class_scores})
        return outputs
