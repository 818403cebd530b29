"""WCCN's first two stages. Each turns a D x h x w feature map into h x w x T maps of the tagged classes."""

import math

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import choose
from ..ops.class_maps import IGNORE, activation_maps, segmentation_targets, spread_maps
from ..ops.pooling import GLOBAL_POOLINGS, as_tokens
from ..ops.weak_losses import location_loss


def _sample_cells(features: Tensor, share: float) -> Tensor:
    count = features.shape[1] * features.shape[2]
    return torch.randperm(count, device=features.device)[: math.ceil(share * count)]


class LocationHead(nn.Module):
    """Class activation maps, learned by pooling them into the image's tags (WCCN, section 3.1)."""

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(channels, cfg.MODEL.ROI_HEADS.NUM_CLASSES)
        self.pooling = choose(cfg, "WSOD.LOCATION.POOLING", GLOBAL_POOLINGS)
        self.token_share: float = cfg.WSOD.LOCATION.TOKEN_SHARE
        self.sharpness: float = cfg.WSOD.LOCATION.SPREAD_SHARPNESS
        self.loss_weight: float = cfg.WSOD.LOCATION.LOSS_WEIGHT

    def loss(self, features: list[Tensor], tags: list[Tensor]) -> Tensor:
        samples = [as_tokens(each).index_select(0, _sample_cells(each, self.token_share)) for each in features]
        logits = self.classifier(torch.cat(samples).float()).split([len(each) for each in samples])
        pool = GLOBAL_POOLINGS[self.pooling]
        losses = [location_loss(pool(each), present) for each, present in zip(logits, tags, strict=True)]
        return self.loss_weight * torch.stack(losses).mean()

    @torch.no_grad()
    def maps(self, features: Tensor, tags: Tensor) -> Tensor:
        tokens = as_tokens(features).float()
        maps = activation_maps(self.classifier(tokens)[:, tags])
        if self.sharpness > 0 and len(tags):
            maps = spread_maps(maps, tokens, self.sharpness)
        return maps.unflatten(0, features.shape[1:])


class SegmentationHead(nn.Module):
    """Labels each cell with a class or the background, taught by the location maps (WCCN, section 3.2)."""

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        settings = cfg.WSOD.SEGMENTATION
        self.background: int = cfg.MODEL.ROI_HEADS.NUM_CLASSES
        self.classifier = nn.Sequential(
            nn.Linear(channels, settings.HIDDEN), nn.GELU(), nn.Linear(settings.HIDDEN, self.background + 1)
        )
        self.token_share: float = settings.TOKEN_SHARE
        self.thresholds: tuple[float, float] = settings.THRESHOLDS
        self.loss_weight: float = settings.LOSS_WEIGHT

    def loss(self, features: list[Tensor], tags: list[Tensor], location_maps: list[Tensor]) -> Tensor:
        samples, targets = [], []
        for each, present, maps in zip(features, tags, location_maps, strict=True):
            cells = _sample_cells(each, self.token_share)
            samples.append(as_tokens(each).index_select(0, cells))
            targets.append(segmentation_targets(maps.flatten(0, 1)[cells], present, self.thresholds, self.background))
        labels = torch.cat(targets)
        total = F.cross_entropy(
            self.classifier(torch.cat(samples).float()), labels, ignore_index=IGNORE, reduction="sum"
        )
        return self.loss_weight * total / (labels != IGNORE).sum().clamp(min=1)

    @torch.no_grad()
    def maps(self, features: Tensor, tags: Tensor) -> Tensor:
        """Only the tagged classes and the background compete."""
        logits = self.classifier(as_tokens(features).float())[:, F.pad(tags, (0, 1), value=self.background)]
        return logits.softmax(dim=1)[:, :-1].unflatten(0, features.shape[1:])
