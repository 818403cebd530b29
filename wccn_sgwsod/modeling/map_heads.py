"""WCCN's first two stages. Each turns a D x h x w feature map into h x w x T maps of the tagged classes.

A stage's `forward` gives the h x w x D' cells that both its loss and its maps are read from.
"""

import math

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from numpy.random import Generator
from torch import Tensor, nn

from ..config import choose
from ..hardware import autocast, send, to_working_type
from ..ops.class_maps import IGNORE, activation_maps, border_cells, maps_above_border, segmentation_targets, spread_maps
from ..ops.pooling import GLOBAL_POOLINGS
from ..ops.weak_losses import location_loss, point_segmentation_loss
from .backbone.classic import ClassicFCHead


def _draw_cells(cells: Tensor, share: float, draw: Generator) -> Tensor:
    count = cells.shape[0] * cells.shape[1]
    return send(torch.from_numpy(draw.permutation(count)[: math.ceil(share * count)]), cells.device)


class LocationHead(nn.Module):
    """Class activation maps, learned by pooling them into the image's tags (WCCN, section 3.1).

    It sees one image at a time, so no padding enters the pooling.
    """

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        settings = cfg.WSOD.LOCATION
        self.convolution = nn.Conv2d(channels, settings.HIDDEN, 3, padding=1) if settings.HIDDEN else None
        self.classifier = nn.Linear(settings.HIDDEN or channels, cfg.MODEL.ROI_HEADS.NUM_CLASSES)  # a 1x1 convolution
        self.pooling = choose(cfg, "WSOD.LOCATION.POOLING", GLOBAL_POOLINGS)
        self.precision: str = cfg.WSOD.PRECISION
        self.token_share: float = settings.TOKEN_SHARE
        self.sharpness: float = settings.SPREAD_SHARPNESS
        self.loss_weight: float = settings.LOSS_WEIGHT
        self.border_weight: float = settings.BORDER_WEIGHT
        self.border_level: float = settings.BORDER_LEVEL
        self.ubiquitous: list[int] = cfg.WSOD.DATA.UBIQUITOUS_CLASSES

    def forward(self, features: Tensor) -> Tensor:
        if self.convolution is not None:
            with autocast(self.precision, features.device):
                features = F.relu(self.convolution(features.float()[None]))[0]
        return features.permute(1, 2, 0)

    def _logits(self, tokens: Tensor) -> Tensor:
        with autocast(self.precision, tokens.device):
            return self.classifier(to_working_type(tokens)).float()

    def loss(self, cells: list[Tensor], tags: list[Tensor], draws: list[Generator]) -> Tensor:
        samples = [
            each.flatten(0, 1).index_select(0, _draw_cells(each, self.token_share, draw))
            for each, draw in zip(cells, draws, strict=True)
        ]
        logits = self._logits(torch.cat(samples)).split(list(map(len, samples)))
        pooled = torch.stack(list(map(GLOBAL_POOLINGS[self.pooling], logits)))
        # The images' classes in one row, since the loss is a sum over them.
        present = torch.cat([each + index * pooled.shape[1] for index, each in enumerate(tags)])
        loss = location_loss(pooled.flatten(), present) + sum(map(self._border_loss, cells))
        return self.loss_weight * loss / len(cells)

    def _border_loss(self, cells: Tensor) -> Tensor | float:
        """A class that no image lacks has no negatives. The cells along an image's edges stand in for them."""
        if not (self.ubiquitous and self.border_weight):
            return 0.0
        classes = send(torch.tensor(self.ubiquitous), cells.device)
        return self.border_weight * F.softplus(self._logits(border_cells(cells))[:, classes]).mean(dim=0).sum()

    @torch.no_grad()
    def maps(self, cells: Tensor, tags: Tensor) -> Tensor:
        tokens = cells.flatten(0, 1).float()
        logits = self.classifier(tokens)[:, tags]
        if self.border_level > 0:
            maps = maps_above_border(logits.unflatten(0, cells.shape[:2]), self.border_level)
        else:
            maps = activation_maps(logits)
        if self.sharpness > 0 and len(tags):
            with autocast(self.precision, cells.device):
                maps = spread_maps(maps, tokens, self.sharpness)
        return maps.unflatten(0, cells.shape[:2])

    @torch.no_grad()
    def heat_maps(self, cells: Tensor, tags: Tensor) -> Tensor:
        """Eq. 3's H as h x w x (T + 1) logits. The last is the background's, which is high where no class is."""
        logits = self.classifier(cells.float())
        return torch.cat([logits[..., tags], -logits.amax(dim=2, keepdim=True)], dim=2)


class FullyConvolutional(nn.Module):
    """fc6 and fc7 as convolutions, then scores: D x h x w features give h/2 x w/2 x K logits."""

    def __init__(self, cfg: CfgNode, channels: int, outputs: int) -> None:
        super().__init__()
        bins = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        self.layers = ClassicFCHead(cfg, ShapeSpec(channels=channels, height=bins, width=bins))
        self.score = nn.Linear(self.layers.output_shape.channels, outputs)
        nn.init.normal_(self.score.weight, std=0.01)
        nn.init.zeros_(self.score.bias)
        self.precision: str = cfg.WSOD.PRECISION

    def forward(self, features: Tensor) -> Tensor:
        with autocast(self.precision, features.device):
            hidden = self.layers.slide(features.float())
        return self.score(hidden.float())


class _SegmentationNet(FullyConvolutional):
    """A deconvolution, which starts as bilinear interpolation, brings the scores back to the heat maps' grid."""

    def __init__(self, cfg: CfgNode, channels: int, outputs: int) -> None:
        super().__init__(cfg, channels, outputs)
        self.deconvolution = nn.ConvTranspose2d(outputs, outputs, 4, stride=2, padding=1, groups=outputs, bias=False)
        taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
        self.deconvolution.weight.data[:] = taps[:, None] * taps

    def forward(self, features: Tensor) -> Tensor:
        logits = self.deconvolution(super().forward(features).permute(2, 0, 1))
        return logits[:, : features.shape[1], : features.shape[2]]


class SegmentationHead(nn.Module):
    """Labels each cell with a class or the background, taught by the location stage (WCCN, section 3.2)."""

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        settings = cfg.WSOD.SEGMENTATION
        self.background: int = cfg.MODEL.ROI_HEADS.NUM_CLASSES
        self.network: nn.Module = nn.Identity()
        self.classifier = nn.Sequential()  # the layers that see one cell at a time, and so can train on a sample
        if choose(cfg, "WSOD.SEGMENTATION.NETWORK", ["fcn", "mlp"]) == "fcn":
            self.network = _SegmentationNet(cfg, channels, self.background + 1)
        else:
            hidden = settings.HIDDEN
            self.classifier.extend([nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, self.background + 1)])
        self.precision: str = cfg.WSOD.PRECISION
        self.from_points = choose(cfg, "WSOD.SEGMENTATION.LOSS", ["points", "thresholds"]) == "points"
        self.token_share: float = settings.TOKEN_SHARE
        self.thresholds: tuple[float, float] = settings.THRESHOLDS
        self.loss_weight: float = settings.LOSS_WEIGHT

    def forward(self, features: Tensor) -> Tensor:
        return self.network(features).permute(1, 2, 0)

    def _with_background(self, tags: Tensor) -> Tensor:
        return F.pad(tags, (0, 1), value=self.background)

    def _logits(self, cells: Tensor) -> Tensor:
        with autocast(self.precision, cells.device):
            return self.classifier(to_working_type(cells)).float()

    def lesson(self, location: LocationHead, located: Tensor, tags: Tensor) -> Tensor:
        """What the loss needs from the location stage for one image: its heat maps, or each cell's label."""
        if self.from_points:
            return location.heat_maps(located, tags)
        maps = location.maps(located, tags).flatten(0, 1)
        return segmentation_targets(maps, tags, self.thresholds, self.background).short()

    def loss(self, cells: list[Tensor], tags: list[Tensor], lessons: list[Tensor], draws: list[Generator]) -> Tensor:
        if not self.from_points:
            return self.loss_weight * self._threshold_loss(cells, lessons, draws)
        losses = [
            point_segmentation_loss(self._logits(each).log_softmax(dim=2)[..., self._with_background(present)], maps)
            for each, present, maps in zip(cells, tags, lessons, strict=True)
        ]
        return self.loss_weight * torch.stack(losses).mean()

    def _threshold_loss(self, cells: list[Tensor], lessons: list[Tensor], draws: list[Generator]) -> Tensor:
        """The mean over the images of the mean over each one's drawn cells, of which the ignored count as zero."""
        drawn = [_draw_cells(each, self.token_share, draw) for each, draw in zip(cells, draws, strict=True)]
        samples = torch.cat([each.flatten(0, 1).index_select(0, rows) for each, rows in zip(cells, drawn, strict=True)])
        labels = torch.cat([each[rows] for each, rows in zip(lessons, drawn, strict=True)]).long()
        shares = send(torch.cat([torch.full((len(rows),), 1 / len(rows)) for rows in drawn]), labels.device)
        losses = F.cross_entropy(self._logits(samples), labels, ignore_index=IGNORE, reduction="none")
        return losses @ shares / len(cells)

    @torch.no_grad()
    def maps(self, cells: Tensor, tags: Tensor) -> Tensor:
        """Only the tagged classes and the background compete."""
        return self._logits(cells)[..., self._with_background(tags)].softmax(dim=2)[..., :-1]
