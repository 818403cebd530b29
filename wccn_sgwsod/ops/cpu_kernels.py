"""Quicker attention and linear layers for a frozen network on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..hardware import has_bf16

_PLAIN_OPTIONS = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False, "scale": None}
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()  # MKL marks an x86 build
_TYPICAL_ROWS = 1024

_LOG2_E = 1.4426950408889634
_POWER_OF_TWO = (0.6951786, 0.2261243, 0.0786971)  # 2^x - 1 as a cubic on 0..1, good to a 20th of bfloat16's step


@njit(cache=True, nogil=True, fastmath=True)
def _exponentiate(bits: np.ndarray, scale: float, sums: np.ndarray) -> None:
    """Replace each row x of a bfloat16 matrix, given as int16, by exp(scale * (x - max x)), and note its sum.

    torch's softmax takes as long as both of attention's products, on digits that bfloat16 then drops.
    """
    one, two, three = np.float32(_POWER_OF_TWO[0]), np.float32(_POWER_OF_TWO[1]), np.float32(_POWER_OF_TWO[2])
    factor = np.float32(scale * _LOG2_E)
    for index in range(len(bits)):
        row, top, total = bits[index], np.int16(-32768), np.float32(0)
        for column in range(len(row)):  # with a negative number's bits inverted, floats compare as integers
            top = max(top, np.int16(row[column] ^ (row[column] >> 15) & 0x7FFF))
        peak = np.int32((top ^ (top >> 15) & 0x7FFF) << 16).view(np.float32)
        for column in range(len(row)):
            power = max((np.int32(row[column] << 16).view(np.float32) - peak) * factor, np.float32(-100))
            whole = np.floor(power)
            part = power - whole
            mantissa = np.float32(np.float32(1) + part * (one + part * (two + part * three))).view(np.int32)
            result = np.int32(mantissa + (np.int32(whole) << 23))
            total += result.view(np.float32)
            row[column] = np.int32(result + 0x8000) >> 16
        sums[index] = total


def attend_head_by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(Q K^T / sqrt(d)) V for B x heads x N x d inputs, without gradients. One buffer serves every head."""
    weights = query.new_empty(query.shape[2], key.shape[2])
    output, sums = value.new_empty(*query.shape[:3], value.shape[3]), torch.empty(*query.shape[:3], 1)
    for head in np.ndindex(*query.shape[:2]):
        torch.mm(query[head], key[head].T, out=weights)
        _exponentiate(weights.view(torch.int16).numpy(), query.shape[3] ** -0.5, sums[head].numpy()[:, 0])
        torch.mm(weights, value[head], out=output[head])
    return output.div_(sums)


def _is_constant(tensor: Tensor) -> bool:
    return tensor.is_cpu and not tensor.requires_grad


class QuickCpuKernels(TorchFunctionMode):
    """Within this context, layers that need no gradient take the quicker way. It can be entered again and again.

    Plain bfloat16 attention avoids torch's fused kernel, which is slower. Linear layers go to oneDNN, with
    weights that are cast and packed once; in float32 torch would take MKL, which runs at half speed on AMD.
    """

    def __init__(self) -> None:
        super().__init__()
        self._packed: dict[tuple, Tensor] = {}

    def __reduce__(self) -> tuple:
        return type(self), ()  # packed weights can be neither copied nor pickled

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3:
            plain = kwargs.get("attn_mask") is None and kwargs.items() <= _PLAIN_OPTIONS.items()
            if plain and all(_is_constant(each) and each.dtype == torch.bfloat16 and each.dim() == 4 for each in args):
                return attend_head_by_head(*args)
        if func is F.linear and _HAS_ONEDNN and len(args) == 3:
            inputs, weight, bias = args
            dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
            native = dtype == torch.float32 or has_bf16(torch.device("cpu"))
            if native and isinstance(weight, nn.Parameter) and _is_constant(weight) and _is_constant(inputs):
                return self._linear(inputs.to(dtype), weight, bias if bias is None else bias.to(dtype))
        return func(*args, **kwargs)

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        key = weight, weight._version, inputs.dtype  # loading a checkpoint raises the version
        if key not in self._packed:
            self._packed[key] = torch.ops.mkldnn._reorder_linear_weight(weight.to(inputs.dtype), _TYPICAL_ROWS)
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed[key], bias, "none", [], "")
