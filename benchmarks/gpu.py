"""The springs and the rasteriser on a GPU, beside the same machine's CPU. Copies to and fro are timed too."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import pliant
from benchmarks.common import Options, median_seconds, print_table
from benchmarks.product_kernel import ProductKernel
from benchmarks.splats import GAUSSIANS, random_scene
from benchmarks.spring_work import make_work
from pliant.kernels.devices import HOST, device_named


def measure(options: Options) -> dict[str, float]:
    card, figures, rows = device_named("cuda"), {}, []
    work = make_work(100, 1500, 20) if options.quick else make_work()
    tasks = {
        f"springs_{batch}": [
            ProductKernel(work, batch, device=each).forward_backward for each in (HOST, card)
        ]
        for batch in ((2,) if options.quick else (1, 64, 512))
    }
    parts, camera = random_scene(200 if options.quick else GAUSSIANS)
    tasks["splats"] = [partial(_draw, parts, camera, each) for each in (HOST, card)]
    for name, jobs in tasks.items():
        cpu, gpu, error = _compare(*jobs, rounds=1 if options.quick else 9)
        figures |= {f"{name}_speedup": cpu / gpu, f"{name}_gradient_error": error}
        rows.append((name, f"{1e3 * cpu:.1f}", f"{1e3 * gpu:.1f}", f"{cpu / gpu:.1f}", f"{error:.1e}"))
    label = torch.cuda.get_device_name(card) if card.type == "cuda" else str(card)
    print_table(("Forward and backward, ms", "CPU", label, "Speed-up", "Gradient's error"), rows)
    return figures


def _draw(parts: list[torch.Tensor], camera: pliant.Camera, device: torch.device) -> np.ndarray:
    picture = pliant.rasterise(pliant.Splats.from_axes(*parts), camera, device=device)
    return torch.autograd.grad(picture.color.square().sum(), parts)[0].numpy()


def _compare(cpu: Callable[[], np.ndarray], gpu: Callable[[], np.ndarray], rounds: int) -> tuple[float, ...]:
    """The seconds of each, and the relative distance between their gradients."""
    expected = cpu()
    error = float(np.linalg.norm(gpu() - expected) / np.linalg.norm(expected))
    return *median_seconds({"cpu": cpu, "gpu": gpu}, rounds).values(), error
