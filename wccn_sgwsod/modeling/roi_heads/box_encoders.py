"""From a feature map and boxes to one vector per box, in three steps that a head can come between."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY, build_box_head
from detectron2.structures import Boxes
from torch import Tensor, nn

from ...config import choose
from ...hardware import to_working_type
from ...ops.pooling import area_pool, box_means
from .pooler import QuickPooler

Prepared = tuple[Tensor, ...]

_SHAPE_STEPS = (4, 8)  # rows and columns


class BoxEncoder(nn.Module):
    pooled_size: int
    embedding_size: int

    def prepare(self, features: Tensor) -> Prepared:
        """The work on a D x h x w map that all of its boxes share."""
        raise NotImplementedError

    def pool(self, prepared: Prepared, boxes: Tensor) -> Tensor:
        """R x pooled_size, for boxes in the pixels of the network's input."""
        raise NotImplementedError

    def embed(self, pooled: Tensor) -> Tensor:
        """R x embedding_size."""
        raise NotImplementedError


class StockBoxEncoder(BoxEncoder):
    """Detectron2's pooler and box head, as MODEL.ROI_BOX_HEAD describes them."""

    def __init__(self, cfg: CfgNode, shape: ShapeSpec) -> None:
        super().__init__()
        bins = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        self.pooler = QuickPooler(cfg, shape.stride)
        self.box_head = build_box_head(cfg, ShapeSpec(channels=shape.channels, height=bins, width=bins))
        self.pooled_shape = (shape.channels, bins, bins)
        self.pooled_size = shape.channels * bins * bins
        output = self.box_head.output_shape
        self.embedding_size = output.channels * (output.height or 1) * (output.width or 1)

    def prepare(self, features: Tensor) -> Prepared:
        return (features.float()[None],)

    def pool(self, prepared: Prepared, boxes: Tensor) -> Tensor:
        return self.pooler(list(prepared), [Boxes(boxes)]).flatten(1)

    def embed(self, pooled: Tensor) -> Tensor:
        return self.box_head(pooled.unflatten(1, self.pooled_shape)).flatten(1)


class ContextBoxEncoder(BoxEncoder):
    """A small encoder for strong frozen features.

    A narrow neck, pooled over the box and its surroundings, tells how well the box fits. The mean of the
    backbone's own features tells what is in it.
    """

    def __init__(self, cfg: CfgNode, shape: ShapeSpec) -> None:
        super().__init__()
        settings = cfg.MODEL.ROI_BOX_HEAD
        middle, narrow = cfg.WSOD.CONTEXT.NECK
        self.stride: int = shape.stride
        self.bins: int = settings.POOLER_RESOLUTION
        self.margin: float = cfg.WSOD.CONTEXT.MARGIN
        self.neck = nn.Sequential(
            nn.Conv2d(shape.channels, middle, 1), nn.GELU(), nn.Conv2d(middle, narrow, 3, padding=1)
        )
        self.pooled_size = self.embedding_size = narrow * self.bins**2 + shape.channels + 2
        self.layers = nn.Sequential()
        for _ in range(settings.NUM_FC):
            self.layers.append(nn.Linear(self.embedding_size, settings.FC_DIM)).append(nn.GELU())
            self.embedding_size = settings.FC_DIM

    def prepare(self, features: Tensor) -> Prepared:
        batch = to_working_type(features)[None].contiguous(memory_format=torch.channels_last)
        if not self.training:
            return batch[0], self.neck(batch)[0]
        # Cloning gives maps of countless shapes, and a kernel takes longer to set up than to run. Zeros around a
        # map bring it to one of a few, and change nothing as long as they stay zeros.
        margins = 0, -features.shape[2] % _SHAPE_STEPS[1], 0, -features.shape[1] % _SHAPE_STEPS[0]
        batch, inside = F.pad(batch, margins), F.pad(torch.ones_like(batch[0, 0]), margins)
        return batch[0], (self.neck[2](self.neck[:2](batch) * inside) * inside)[0]

    def pool(self, prepared: Prepared, boxes: Tensor) -> Tensor:
        features, neck = prepared
        cells = boxes / self.stride
        sides = cells[:, 2:] - cells[:, :2]
        context = area_pool(neck, cells + self.margin * torch.cat([-sides, sides], dim=1), self.bins)
        log_sides = (sides / 8).log().to(context.dtype)  # near zero for a typical object
        return torch.cat([context.flatten(1), box_means(features, cells), log_sides], dim=1)

    def embed(self, pooled: Tensor) -> Tensor:
        return self.layers(pooled)


def build_box_encoder(cfg: CfgNode, shape: ShapeSpec) -> BoxEncoder:
    name = choose(cfg, "MODEL.ROI_BOX_HEAD.NAME", [ContextBoxEncoder.__name__, *dict(ROI_BOX_HEAD_REGISTRY)])
    return ContextBoxEncoder(cfg, shape) if name == ContextBoxEncoder.__name__ else StockBoxEncoder(cfg, shape)
