"""What every weak head shares: encoding boxes, choosing which to train on, and the refinement branch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from ...errors import InputError
from ...hardware import autocast
from ...ops.postprocess import ScoredBoxes
from ..seeds import Seeds, best_scoring_seeds
from .box_encoders import Prepared, build_box_encoder
from .refinement import RefinementBranch
from .scene import Scene, chance, clone_seed, mirror_scene, paste_seed
from .views import View, box_scores_of, predict


class WeakTarget(NamedTuple):
    """All that a head may know about a training image."""

    tags: Tensor  # the indices of the classes that are present
    seeds: Seeds | None  # None where the model has no class maps


class Bag(NamedTuple):
    """The R boxes of one image that a weak loss looks at. The seeds' indices refer to these rows."""

    boxes: Tensor  # R x 4
    pooled: Tensor  # R x pooled size
    embeddings: Tensor  # R x embedding size
    log_scores: Tensor  # R x C
    tags: Tensor
    seeds: Seeds


class WeakROIHeads(nn.Module):
    """Subclass this with `log_scores` and `weak_losses`, and register the result in ROI_HEADS_REGISTRY.

    It is no subclass of Detectron2's ROIHeads, whose sampler exists to match proposals with true boxes.
    """

    has_weak_losses = True

    def __init__(self, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> None:
        super().__init__()
        self.in_feature: str = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        self.stride: int = input_shape[self.in_feature].stride
        self.num_classes: int = cfg.MODEL.ROI_HEADS.NUM_CLASSES
        self.precision: str = cfg.WSOD.PRECISION
        self.loss_weight: float = cfg.WSOD.HEAD.LOSS_WEIGHT
        self.samples: int = cfg.WSOD.HEAD.SAMPLES
        self.mirror_features: bool = cfg.WSOD.HEAD.MIRROR_FEATURES
        self.clone_probability: float = cfg.WSOD.REFINEMENT.CLONE_PROBABILITY
        self.paste_probability: float = cfg.WSOD.REFINEMENT.PASTE_PROBABILITY
        self.second_look: int = cfg.WSOD.REFINEMENT.SECOND_LOOK if cfg.WSOD.REFINEMENT.ENABLED else 0
        self.box_score_scale: float = cfg.WSOD.HEAD.BOX_SCORE_SCALE
        if self.box_score_scale and cfg.WSOD.REFINEMENT.ENABLED:
            raise InputError("WSOD.HEAD.BOX_SCORE_SCALE cannot go with WSOD.REFINEMENT, whose own boxes have no score")
        self.encoder = build_box_encoder(cfg, input_shape[self.in_feature])
        self.refinement = RefinementBranch(cfg, self.encoder.embedding_size) if cfg.WSOD.REFINEMENT.ENABLED else None

    def log_scores(self, embeddings: Tensor) -> Tensor:
        """The logarithms of the R x C scores of one image's boxes."""
        raise NotImplementedError

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        """One image's losses, under the same keys for every image."""
        raise NotImplementedError

    @property
    def uses_seeds(self) -> bool:
        return True

    def class_scores(self, scores: Tensor) -> Tensor:
        """The C scores of a whole image, from those of its boxes."""
        return scores.amax(dim=0)

    def embed(self, pooled: Tensor) -> Tensor:
        return self.encoder.embed(pooled)

    def bag_rows(self, num_proposals: int, seeds: Seeds) -> Tensor:
        """The sorted proposals that the weak losses look at in an image with seeds. They include the seeds' own."""
        drawn = torch.randperm(num_proposals, device=seeds.bags.device)[: self.samples or None]
        return torch.cat([drawn, seeds.bags[:, 0], seeds.backgrounds]).unique()

    def score_layer(self) -> nn.Linear:
        """A new layer from embeddings to C logits."""
        layer = nn.Linear(self.encoder.embedding_size, self.num_classes)
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(layer.bias)
        return layer

    def forward(
        self,
        images: Any,
        features: Mapping[str, Sequence[Tensor]],
        proposals: list[Instances],
        targets: list[WeakTarget] | None = None,
    ) -> tuple[list[ScoredBoxes], dict[str, Tensor]]:
        """Detectron2's signature. `features` holds an unpadded D x h x w map for each image, and `images` is unused.

        Returns the losses in training, and each image's boxes and score matrix otherwise.
        """
        pairs = list(zip(features[self.in_feature], proposals, strict=True))
        if not self.training:
            return [
                predict([View(self.look, maps, each.image_size)], each, self.second_look) for maps, each in pairs
            ], {}
        assert targets is not None, "training needs targets"
        scenes = []
        for (feature_map, each), target in zip(pairs, targets, strict=True):
            boxes = each.proposal_boxes.tensor
            scenes.append(self._augment(Scene(feature_map, self.stride, boxes, target.seeds, boxes[:0])))
        return [], self._losses(scenes, list(map(box_scores_of, proposals)), [target.tags for target in targets])

    def look(self, features: Tensor, boxes: Tensor, box_scores: Tensor) -> ScoredBoxes:
        """Score boxes on one D x h x w map. The refinement branch, if there is one, also moves them."""
        ((_, embeddings),) = self._encode([self._prepare(features)], [boxes], [box_scores])
        if self.refinement is None:
            return ScoredBoxes(boxes, self.log_scores(embeddings).exp())
        return self.refinement(embeddings, boxes, (features.shape[1] * self.stride, features.shape[2] * self.stride))

    def _augment(self, scene: Scene) -> Scene:
        if self.paste_probability and chance(self.paste_probability):
            scene = paste_seed(scene)
        if self.mirror_features and chance(0.5):
            scene = mirror_scene(scene)
        return clone_seed(scene) if chance(self.clone_probability) else scene

    def _prepare(self, features: Tensor) -> Prepared:
        with autocast(self.precision, features.device):
            return self.encoder.prepare(features)

    def _encode(
        self, prepared: list[Prepared], boxes: list[Tensor], box_scores: Sequence[Tensor] = ()
    ) -> list[tuple[Tensor, Tensor]]:
        """Each image's pooled features and float32 embeddings. One matrix product serves all images."""
        with autocast(self.precision, boxes[0].device):
            pooled = [self.encoder.pool(*image) for image in zip(prepared, boxes, strict=True)]
            if self.box_score_scale:
                factors = [1 + self.box_score_scale * each[:, None] for each in box_scores]
                pooled = [each * factor for each, factor in zip(pooled, factors, strict=True)]
            embeddings = self.embed(torch.cat(pooled))
        return list(zip(pooled, embeddings.float().split([len(each) for each in boxes]), strict=True))

    def _losses(self, scenes: list[Scene], box_scores: list[Tensor], tags: list[Tensor]) -> dict[str, Tensor]:
        prepared = [self._prepare(scene.features) for scene in scenes]
        losses, seeds = {}, [scene.seeds for scene in scenes if scene.seeds is not None]
        if self.has_weak_losses or len(seeds) < len(scenes):
            bags = self._bags(prepared, scenes, box_scores, tags)
            seeds, weak = [bag.seeds for bag in bags], _mean([self.weak_losses(bag) for bag in bags])
            losses = {name: self.loss_weight * loss for name, loss in weak.items()}
        if self.refinement is not None:
            boxes = [self.refinement.sample_boxes(*image) for image in zip(scenes, seeds, strict=True)]
            embeddings = [embedded for _, embedded in self._encode(prepared, boxes)]
            losses |= _mean([self.refinement.losses(*image) for image in zip(embeddings, boxes, seeds, strict=True)])
        return losses

    def _bags(
        self, prepared: list[Prepared], scenes: list[Scene], box_scores: list[Tensor], tags: list[Tensor]
    ) -> list[Bag]:
        rows, seeds = zip(*map(self._narrow, scenes), strict=True)
        boxes = [scene.proposals[each] for scene, each in zip(scenes, rows, strict=True)]
        encoded = self._encode(prepared, boxes, [scores[each] for scores, each in zip(box_scores, rows, strict=True)])
        bags = []
        for (pooled, embeddings), each, given, present in zip(encoded, boxes, seeds, tags, strict=True):
            log_scores = self.log_scores(embeddings)
            found = given or best_scoring_seeds(each, log_scores, present)
            bags.append(Bag(each, pooled, embeddings, log_scores, present, found))
        return bags

    def _narrow(self, scene: Scene) -> tuple[Tensor | slice, Seeds | None]:
        """Which proposals make an image's bag, and its seeds with indices into that."""
        seeds = scene.seeds
        if seeds is None:
            return slice(None), None
        rows = self.bag_rows(len(scene.proposals), seeds)
        own, backgrounds = (
            torch.searchsorted(rows, each.contiguous()) for each in (seeds.bags[:, :1], seeds.backgrounds)
        )
        return rows, seeds._replace(bags=own, backgrounds=backgrounds)


def _mean(losses: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([image[name] for image in losses]).mean() for name in losses[0]}
