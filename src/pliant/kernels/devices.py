"""Which device does the work."""

import os
import re
from importlib.util import find_spec

import torch

from pliant.errors import InputError

HOST = torch.device("cpu")
# Checked once, since every picture asks.
_found = {HOST}


def why_no_gpu() -> str | None:
    """None if there is one to use."""
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} is a build without CUDA"
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA card or driver"
    if find_spec("warp") is None:
        return "Warp is not installed, which the `gpu` extra brings"
    from pliant.kernels.gpu.bridge import why_no_card

    return why_no_card()


def device_named(name: str | torch.device) -> torch.device:
    """For "cpu", "cuda", "cuda:N" or "auto", which is PLIANT_DEVICE if that is set, or else a GPU if any.

    Under torchrun, a machine's workers take its cards in turn.
    """
    if isinstance(name, torch.device) and name in _found:
        return name
    source, name = "The device", str(name)
    if name == "auto" and os.environ.get("PLIANT_DEVICE"):
        source, name = "PLIANT_DEVICE", os.environ["PLIANT_DEVICE"]
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,4}))?", name)):
        raise InputError(f"{source} is {name!r}. Give auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and why_no_gpu()):
        return HOST
    if reason := why_no_gpu():
        raise InputError(f"{source} is {name!r}, but {reason}. Give cpu or auto, or run `pliant doctor`.")
    _found.add(card := _card(match[1], f"{source} is {name!r}"))
    return card


def _card(number: str | None, asked: str) -> torch.device:
    cards = torch.cuda.device_count()
    index = int(number) if number else int(os.environ.get("LOCAL_RANK", 0)) % cards
    if index >= cards:
        raise InputError(f"{asked}, but the cards are numbered 0 to {cards - 1}.")
    return torch.device("cuda", index)
