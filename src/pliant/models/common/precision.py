"""Trains a network's matrix products in bfloat16, on a CPU that has instructions for it."""

import torch
from torch import Tensor

_HAS_BFLOAT16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def reduced_precision(like: Tensor, *, training: bool) -> torch.autocast:
    """A context for layers whose inputs are `like` this. A twin in use keeps its full precision."""
    is_training = training and torch.is_grad_enabled() and like.is_cpu and like.dtype == torch.float32
    return torch.autocast("cpu", torch.bfloat16, enabled=is_training and _HAS_BFLOAT16)
