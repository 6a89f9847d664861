"""How PyTorch is set up while it works beside the kernels."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """PyTorch's idle threads would spin on the kernels' cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def own_torch_state(seed: int = 0) -> Iterator[None]:
    """Seeded, with gradients, and on one thread."""
    with one_torch_thread(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield
