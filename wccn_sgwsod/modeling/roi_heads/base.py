"""What every weak head shares: encoding boxes, choosing which to train on, and the refinement branch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from numpy.random import Generator
from torch import Tensor, nn

from ...errors import InputError
from ...hardware import autocast, send
from ...ops.postprocess import ScoredBoxes
from ..seeds import Seeds, best_scoring_seeds
from .box_encoders import Prepared, build_box_encoder
from .refinement import RefinementBranch
from .scene import Scene, clone_seed, mirror_scene, paste_seed, plain_cells
from .views import View, box_scores_of, predict


class WeakTarget(NamedTuple):
    """All that a head may know about a training image."""

    tags: Tensor  # the indices of the classes that are present
    seeds: Seeds | None  # None where the model has no class maps
    draw: Generator  # the source of all that is random about this image
    groups: Tensor | None = None  # a collage's boxes around several objects


class Bag(NamedTuple):
    """The R boxes of one image that a weak loss looks at. The seeds' indices refer to these rows."""

    boxes: Tensor  # R x 4
    pooled: Tensor  # R x pooled size
    embeddings: Tensor  # R x embedding size
    log_scores: Tensor  # R x C
    tags: Tensor
    seeds: Seeds


class _Example(NamedTuple):
    scene: Scene
    prepared: Prepared
    box_scores: Tensor
    target: WeakTarget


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

    def bag_rows(self, num_proposals: int, seeds: Seeds, draw: Generator) -> Tensor:
        """The sorted proposals that the weak losses look at in an image with seeds. They include the seeds' own."""
        drawn = torch.from_numpy(draw.permutation(num_proposals)[: self.samples or None])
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

        Returns the losses in training, and each image's boxes and score matrix otherwise. Only the features and
        the layers are on the model's device; boxes, seeds and results are on the CPU.
        """
        maps = features[self.in_feature]
        if not self.training:
            views = [[View(self.look, each, boxes.image_size)] for each, boxes in zip(maps, proposals, strict=True)]
            return [predict(*image, self.second_look) for image in zip(views, proposals, strict=True)], {}
        assert targets is not None, "training needs targets"
        return [], self._losses([self._augment(*image) for image in zip(maps, proposals, targets, strict=True)])

    def look(self, features: Tensor, boxes: Tensor, box_scores: Tensor) -> ScoredBoxes:
        """Score boxes on one D x h x w map. The refinement branch, if there is one, also moves them."""
        embeddings = self._encode([self._prepare(features)], [boxes], [box_scores])[1]
        if self.refinement is None:
            return ScoredBoxes(boxes, self.log_scores(embeddings).exp().cpu())
        return self.refinement(embeddings, boxes, (features.shape[1] * self.stride, features.shape[2] * self.stride))

    def _augment(self, features: Tensor, proposals: Instances, target: WeakTarget) -> _Example:
        boxes, draw = proposals.proposal_boxes.tensor, target.draw
        groups = boxes[:0] if target.groups is None else target.groups
        scene = plain = Scene(plain_cells(features), self.stride, boxes, target.seeds, groups)
        if draw.random() < self.paste_probability:
            scene = paste_seed(scene, draw)
        if self.mirror_features and draw.random() < 0.5:
            scene = mirror_scene(scene)
        if draw.random() < self.clone_probability:
            scene = clone_seed(scene, draw)
        prepared = self._prepare(features if scene is plain else scene.arrange(features))
        return _Example(scene, prepared, box_scores_of(proposals), target)

    def _prepare(self, features: Tensor) -> Prepared:
        with autocast(self.precision, features.device):
            return self.encoder.prepare(features)

    def _encode(
        self, prepared: list[Prepared], boxes: list[Tensor], box_scores: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        """The pooled features and float32 embeddings of all images' boxes, which share each matrix product."""
        device = prepared[0][0].device
        with autocast(self.precision, device):
            parts = [self.encoder.pool(maps, send(each, device)) for maps, each in zip(prepared, boxes, strict=True)]
            pooled = torch.cat(parts) if len(parts) > 1 else parts[0]
            if self.box_score_scale:
                pooled = pooled * send(1 + self.box_score_scale * torch.cat(list(box_scores))[:, None], device)
            return pooled, self.embed(pooled).float()

    def _losses(self, examples: list[_Example]) -> dict[str, Tensor]:
        losses, seeds = {}, [each.scene.seeds for each in examples if each.scene.seeds is not None]
        if self.has_weak_losses or len(seeds) < len(examples):
            bags, seeds = self._bags(examples)
            # A collage's seeds are not among its proposals, so only the refinement branch can learn from them.
            weights = [self.loss_weight * (each.target.groups is None) / len(examples) for each in examples]
            losses = _weighted_sum([self.weak_losses(bag) for bag in bags], weights)
        if self.refinement is not None:
            pairs = zip(examples, seeds, strict=True)
            boxes = [self.refinement.sample_boxes(each.scene, found, each.target.draw) for each, found in pairs]
            embeddings = self._encode([each.prepared for each in examples], boxes)[1]
            losses |= self.refinement.losses(embeddings, boxes, seeds)
        return losses

    def _bags(self, examples: list[_Example]) -> tuple[list[Bag], list[Seeds]]:
        """Each image's bag on the model's device, and its seeds on the CPU."""
        rows, given = zip(*map(self._narrow, examples), strict=True)
        boxes = [each.scene.proposals[own] for each, own in zip(examples, rows, strict=True)]
        box_scores = [each.box_scores[own] for each, own in zip(examples, rows, strict=True)]
        encoded = self._encode([each.prepared for each in examples], boxes, box_scores)
        pooled, embeddings = (field.split(list(map(len, boxes))) for field in encoded)
        bags, seeds, device = [], [], encoded[0].device
        for index, example in enumerate(examples):
            log_scores, tags = self.log_scores(embeddings[index]), example.target.tags
            seeds.append(given[index] or best_scoring_seeds(boxes[index], log_scores, tags))
            fields = pooled[index], embeddings[index], log_scores, send(tags, device), seeds[-1].to(device)
            bags.append(Bag(send(boxes[index], device), *fields))
        return bags, seeds

    def _narrow(self, example: _Example) -> tuple[Tensor | slice, Seeds | None]:
        """Which proposals make an image's bag, and its seeds with indices into that."""
        seeds = example.scene.seeds
        if seeds is None:
            return slice(None), None
        rows = self.bag_rows(len(example.scene.proposals), seeds, example.target.draw)
        own, backgrounds = (
            torch.searchsorted(rows, each.contiguous()) for each in (seeds.bags[:, :1], seeds.backgrounds)
        )
        return rows, seeds._replace(bags=own, backgrounds=backgrounds)


def _weighted_sum(losses: list[dict[str, Tensor]], weights: list[float]) -> dict[str, Tensor]:
    images = list(zip(losses, weights, strict=True))
    return {name: torch.stack([weight * image[name] for image, weight in images]).sum() for name in losses[0]}
