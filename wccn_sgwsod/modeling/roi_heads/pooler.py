"""Detectron2's pooler for one feature map, with quicker ways on a CPU that give the same values."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor

from ...ops.pooling import sample_pool
from ...ops.roi_pool import max_pool_boxes


class QuickPooler(ROIPooler):
    """As MODEL.ROI_BOX_HEAD describes it. Under autocast, the boxes stay in float32."""

    def __init__(self, cfg: CfgNode, stride: int) -> None:
        settings = cfg.MODEL.ROI_BOX_HEAD
        super().__init__(settings.POOLER_RESOLUTION, [1 / stride], settings.POOLER_SAMPLING_RATIO, settings.POOLER_TYPE)
        self.stride = stride
        self.takes_maxima: bool = settings.POOLER_TYPE == "ROIPool"
        self.takes_centres: bool = settings.POOLER_TYPE == "ROIAlignV2" and settings.POOLER_SAMPLING_RATIO == 1

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        (maps,), bins = x, self.output_size[0]
        if not (maps.is_cpu and (self.takes_maxima or self.takes_centres)):
            with torch.autocast(maps.device.type, enabled=False):  # in bf16, ROIPool fails and ROIAlign rounds boxes
                return super().forward([maps.float()], box_lists)
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        pool = max_pool_boxes if self.takes_maxima else sample_pool
        images = zip(maps, box_lists, strict=True)
        parts = [pool(features.float(), boxes.tensor / self.stride, bins, dtype) for features, boxes in images]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).unflatten(2, (bins, bins))
