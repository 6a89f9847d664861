"""Between PyTorch and Warp. PyTorch owns all memory, and Warp works on PyTorch's stream."""

from typing import Any

import torch
import warp as wp
from torch import Tensor

wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)
wp.init()


def array_of(tensor: Tensor, dtype: Any = None) -> Any:
    """The same memory. A vector or matrix `dtype` takes up the last axes."""
    return wp.from_torch(tensor.detach(), dtype, requires_grad=False)


def stream_of(device: torch.device) -> Any:
    return wp.stream_from_torch(device) if device.type == "cuda" else None


def launch(kernel: Any, threads: int | tuple[int, ...], device: torch.device, *arguments: Any) -> None:
    """Tensors among the `arguments` become arrays of the types that the kernel declares."""
    declared = (getattr(each.type, "dtype", None) for each in kernel.adj.args)
    arrays = [
        array_of(each, dtype) if isinstance(each, Tensor) else each
        for each, dtype in zip(arguments, declared, strict=True)
    ]
    wp.launch(kernel, threads, arrays, device=wp.device_from_torch(device), stream=stream_of(device))
