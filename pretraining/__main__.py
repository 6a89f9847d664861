"""The command."""

from pathlib import Path
from typing import Literal

import tyro

from pliant.kernels.torch_state import own_torch_state
from pliant.models.common.pretrained import load_weights, save_weights, weights_path
from pretraining import particle_grid, splat_graph
from pretraining.corpus import OBJECTS
from pretraining.training import pretrain

_CACHE = Path(__file__).resolve().parent.parent / ".cache" / "pretraining"

_MODELS = {"particle-grid": particle_grid, "splat-graph": splat_graph}


def main(
    model: tyro.conf.Positional[Literal["particle-grid", "splat-graph"]],
    minutes: float = 120.0,
    rate: float = 4e-3,
    objects: int = OBJECTS,
    start: Path | None = None,
    output: Path | None = None,
    seed: int = 0,
    fuse: bool = True,
    cache: Path = _CACHE,
) -> None:
    """Train a model's first weights. They are written once a minute, so an interrupted run can go on.

    Args:
        model: Which one.
        minutes: Of training, on one core. Simulating an object takes under a second more, the first time.
        rate: The highest learning rate. Lower it to go on from `start`.
        objects: How many random objects to simulate, each in 16 to 48 takes.
        start: Weights to go on from. By default the network is new.
        output: Where to write them. By default in the `cache`. To ship them, copy them over the package's.
        seed: Of the first weights and the batches. Change it to go on from `start`.
        fuse: Compile the step, which then takes about half the time. It needs a C++ compiler.
        cache: Where the simulated takes are kept. Delete it after changing how they are made.
    """
    with own_torch_state(seed):
        recipe = _MODELS[model]
        network, path = recipe.new_model(), output or cache / weights_path(model).name
    if start:
        load_weights(network, start)
    if fuse:
        recipe.fuse(network)

    def report(updates: int, errors: dict[int, float]) -> None:
        save_weights(network, path)
        print(
            f"{updates} updates; mm by scene:", *(f"{1e3 * each:.1f}" for each in errors.values()), flush=True
        )

    pretrain(network, recipe, minutes, rate, objects, seed, cache, report)
    save_weights(network, path)


if __name__ == "__main__":
    tyro.cli(main, prog="python -m pretraining")
