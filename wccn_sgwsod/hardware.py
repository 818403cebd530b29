"""Choosing the device and the precision, and moving data there."""

import ctypes
import platform

import torch
from torch import Tensor

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4  # from glibc's malloc.h


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Apply WSOD.PRECISION to a device."""
    return has_bf16(device) if precision == "auto" else precision == "bf16"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """The context for large layers. Boxes, scores and losses must stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(precision, device))


def to_working_type(features: Tensor) -> Tensor:
    """Cached features are bfloat16, which a layer takes as it is only under autocast."""
    return features if torch.is_autocast_enabled(features.device.type) else features.float()


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on a device. A copy to a GPU is only queued, so the CPU works on."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def keep_freed_memory() -> None:
    """Stop glibc from returning each layer's buffers to the kernel, which must then zero them again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_TOP_PAD, 64 << 20)
