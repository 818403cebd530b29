"""Any timm model as a Detectron2 backbone with one output."""

import inspect
import math
from typing import Any

import timm
import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from timm.layers import freeze_batch_norm_2d
from torch import Tensor, nn

from ...errors import InputError
from ...parallel import one_thread
from .pretrained import PretrainedBackbone, local_weights, wants_pretrained_weights

# The constructor arguments by which timm's transformers accept images of any size.
_ANY_SIZE: dict[str, Any] = {"dynamic_img_size": True, "strict_img_size": False}


def _weight_options(cfg: CfgNode) -> dict[str, Any]:
    if not wants_pretrained_weights(cfg):
        return {"pretrained": False}
    file = local_weights(cfg)
    return {"pretrained": True} | ({"pretrained_cfg_overlay": {"file": str(file)}} if file else {})


class _PatchTokens(nn.Module):
    """A plain vision transformer's last tokens as a map, after the final norm that `features_only` would drop."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        self.pretrained_cfg = transformer.pretrained_cfg
        patch = transformer.feature_info[-1]["reduction"]
        self.stride: int = 2 ** math.ceil(math.log2(patch))
        if self.stride != patch:
            # Detectron2's poolers take only powers of two. timm resamples a 14 px patch embedding so that an
            # image enlarged by 16/14 gives the tokens of the original.
            size = [cells * self.stride for cells in transformer.patch_embed.grid_size]
            with one_thread():  # the weights' last bits, and with them the cache key, would vary with the cores
                transformer.set_input_size(img_size=tuple(size), patch_size=(self.stride, self.stride))

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.transformer.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)


def _create_model(name: str, max_stride: int, weights: dict[str, Any]) -> tuple[Any, ShapeSpec]:
    """A network that returns one map, its deepest with a stride of at most `max_stride`, and that map's shape."""
    with torch.device("meta"):
        outline: Any = timm.create_model(name, features_only=True)
        accepted = inspect.signature(type(timm.create_model(name))).parameters
    options = weights | {key: value for key, value in _ANY_SIZE.items() if key in accepted}
    strides, channels = outline.feature_info.reduction(), outline.feature_info.channels()
    if "dynamic_img_size" in options:
        tokens = _PatchTokens(timm.create_model(name, num_classes=0, **options))
        return tokens, ShapeSpec(channels=channels[-1], stride=tokens.stride)
    layer = max((index for index, stride in enumerate(strides) if stride <= max_stride), default=0)
    model = timm.create_model(
        name, features_only=True, out_indices=(outline.feature_info.out_indices[layer],), **options
    )
    return model, ShapeSpec(channels=channels[layer], stride=strides[layer])


@BACKBONE_REGISTRY.register()
class TimmBackbone(PretrainedBackbone):
    """MODEL.TIMM.NAME. It is frozen or trained as a whole; MODEL.BACKBONE.FREEZE_AT does not apply."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        name = cfg.MODEL.TIMM.NAME
        if not timm.is_model(name):
            raise InputError(f"MODEL.TIMM.NAME: timm has no model named {name!r}")
        try:
            model, shape = _create_model(name, cfg.MODEL.TIMM.MAX_STRIDE, _weight_options(cfg))
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"cannot load the timm model {name!r}: {error}\n"
                "Without a connection to the hub, set MODEL.BACKBONE.WEIGHTS to a folder with its model.safetensors."
            ) from error
        trained = getattr(model, "model", model).pretrained_cfg
        super().__init__(cfg, shape, *(255 * torch.tensor([trained["mean"], trained["std"]])))
        self.model: nn.Module = freeze_batch_norm_2d(model)  # batches hold one image
        self.channels_last = getattr(model, "output_fmt", "NCHW") == "NHWC"

    def feature_map(self, images: Tensor) -> Tensor:
        (output,) = self.model(images)
        return output.permute(0, 3, 1, 2) if self.channels_last else output
