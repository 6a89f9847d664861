"""The weights that the learned models start from. `python -m pretraining` in the repository makes them."""

from pathlib import Path

from safetensors.torch import load_file, save
from torch import nn

from pliant._util.atomic import write_atomically

# How a gripper grasps, and whether a rope rolls, is measured from each user's recordings.
_NOT_PRETRAINED = {"grippers", "rolling"}


def weights_path(model: str) -> Path:
    """Those that the package ships for the `model` of that name."""
    return Path(__file__).resolve().parent.parent / "weights" / f"{model}.safetensors"


def _is_pretrained(key: str) -> bool:
    return _NOT_PRETRAINED.isdisjoint(key.split("."))


def load_weights(network: nn.Module, path: Path) -> None:
    own = {key: value for key, value in network.state_dict().items() if not _is_pretrained(key)}
    network.load_state_dict(load_file(path) | own)


def save_weights(network: nn.Module, path: Path) -> None:
    weights = {key: value for key, value in network.state_dict().items() if _is_pretrained(key)}
    with write_atomically(path) as file:
        file.write(save(weights))
