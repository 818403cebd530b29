"""What every weak head shares: encoding boxes, choosing which to train on, and the refinement branch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from ...hardware import autocast
from ...ops.boxes import mirror_boxes
from ...ops.postprocess import ScoredBoxes
from ..seeds import Seeds, best_scoring_seeds
from .box_encoders import Prepared, build_box_encoder
from .refinement import RefinementBranch
from .scene import Scene, chance, clone_seed, mirror_scene


class WeakTarget(NamedTuple):
    """All that a head may know about a training image."""

    tags: Tensor  # the indices of the classes that are present
    seeds: Seeds | None  # None where the model has no class maps


class Bag(NamedTuple):
    """The R boxes of one image that a weak loss looks at. The seeds' indices refer to these rows."""

    pooled: Tensor  # R x pooled size
    log_scores: Tensor  # R x C
    tags: Tensor
    seeds: Seeds


class WeakROIHeads(nn.Module):
    """Subclass this with `log_scores` and `weak_losses`, and register the result in ROI_HEADS_REGISTRY.

    It is no subclass of Detectron2's ROIHeads, whose sampler exists to match proposals with true boxes.
    """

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
        self.second_look: int = cfg.WSOD.REFINEMENT.SECOND_LOOK
        self.encoder = build_box_encoder(cfg, input_shape[self.in_feature])
        self.refinement = RefinementBranch(cfg, self.encoder.embedding_size) if cfg.WSOD.REFINEMENT.ENABLED else None

    def log_scores(self, embeddings: Tensor) -> Tensor:
        """The logarithms of the R x C scores of one image's boxes."""
        raise NotImplementedError

    def weak_losses(self, bag: Bag) -> dict[str, Tensor]:
        """One image's losses, under the same keys for every image."""
        raise NotImplementedError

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
        pairs = list(zip(features[self.in_feature], (each.proposal_boxes.tensor for each in proposals), strict=True))
        if not self.training:
            return [self._predict(*pair) for pair in pairs], {}
        assert targets is not None, "training needs targets"
        scenes = [
            self._augment(Scene(feature_map, self.stride, boxes, target.seeds, boxes[:0]))
            for (feature_map, boxes), target in zip(pairs, targets, strict=True)
        ]
        return [], self._losses(scenes, [target.tags for target in targets])

    def _augment(self, scene: Scene) -> Scene:
        if self.mirror_features and chance(0.5):
            scene = mirror_scene(scene)
        return clone_seed(scene) if chance(self.clone_probability) else scene

    def _prepare(self, features: Tensor) -> Prepared:
        with autocast(self.precision, features.device):
            return self.encoder.prepare(features)

    def _encode(self, prepared: list[Prepared], boxes: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each image's pooled features and float32 embeddings. One matrix product serves all images."""
        with autocast(self.precision, boxes[0].device):
            pooled = [self.encoder.pool(*image) for image in zip(prepared, boxes, strict=True)]
            embeddings = self.embed(torch.cat(pooled))
        return list(zip(pooled, embeddings.float().split([len(each) for each in boxes]), strict=True))

    def _losses(self, scenes: list[Scene], tags: list[Tensor]) -> dict[str, Tensor]:
        prepared = [self._prepare(scene.features) for scene in scenes]
        bags = self._bags(prepared, scenes, tags)
        losses = {
            name: self.loss_weight * loss for name, loss in _mean([self.weak_losses(bag) for bag in bags]).items()
        }
        if self.refinement is not None:
            boxes = [self.refinement.sample_boxes(scene, bag.seeds) for scene, bag in zip(scenes, bags, strict=True)]
            images = zip(self._encode(prepared, boxes), boxes, bags, strict=True)
            losses |= _mean([self.refinement.losses(embedded, each, bag.seeds) for (_, embedded), each, bag in images])
        return losses

    def _bags(self, prepared: list[Prepared], scenes: list[Scene], tags: list[Tensor]) -> list[Bag]:
        narrowed = [self._narrow(scene) for scene in scenes]
        encoded = self._encode(prepared, [boxes for boxes, _ in narrowed])
        bags = []
        for (pooled, embeddings), (boxes, seeds), present in zip(encoded, narrowed, tags, strict=True):
            log_scores = self.log_scores(embeddings)
            bags.append(Bag(pooled, log_scores, present, seeds or best_scoring_seeds(boxes, log_scores, present)))
        return bags

    def _narrow(self, scene: Scene) -> tuple[Tensor, Seeds | None]:
        """The boxes of an image's bag, and its seeds with indices into them."""
        seeds = scene.seeds
        if seeds is None:
            return scene.proposals, None
        rows = self.bag_rows(len(scene.proposals), seeds)
        own, backgrounds = (
            torch.searchsorted(rows, each.contiguous()) for each in (seeds.bags[:, :1], seeds.backgrounds)
        )
        return scene.proposals[rows], seeds._replace(bags=own, backgrounds=backgrounds)

    def _predict(self, features: Tensor, boxes: Tensor) -> ScoredBoxes:
        first = self._look(features, boxes)
        if self.refinement is None or not self.second_look:
            return first
        # The moved boxes are new boxes, so they deserve new scores; the mirror makes that a second opinion too.
        best = first.scores.amax(dim=1).argsort(descending=True, stable=True)[: self.second_look]
        width = features.shape[2] * self.stride
        second = self._look(features.flip(2), mirror_boxes(first.boxes[best], width))
        return ScoredBoxes(mirror_boxes(second.boxes, width), first.scores[best].sqrt() * second.scores.sqrt())

    def _look(self, features: Tensor, boxes: Tensor) -> ScoredBoxes:
        ((_, embeddings),) = self._encode([self._prepare(features)], [boxes])
        if self.refinement is None:
            return ScoredBoxes(boxes, self.log_scores(embeddings).exp())
        return self.refinement(embeddings, boxes, (features.shape[1] * self.stride, features.shape[2] * self.stride))


def _mean(losses: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([image[name] for image in losses]).mean() for name in losses[0]}
