"""Find each element's material, so that an arch bridge sags by 8 cm. `python -m examples.bridge`"""

from pathlib import Path

import torch
import tyro
from torch import Tensor

from examples.descent import best_of, descend
from pliant.softbody import Box, Ellipsoid, Scene, Simulator, Trajectory, save_video

SAG, RATE = 0.08, 0.15


def bridge() -> Scene:
    scene = Scene(time_step=0.1, integrator="euler", smoothing=0)
    arch = Box((-1, -0.1, 0), (1, 0.1, 0.4)) - Ellipsoid((0, 0, 0), (0.8, 100, 0.3))
    scene.solid("bridge", arch, size=0.1)
    scene.pin(Box((-1, -1, 0), (1, 1, 0)))
    return scene


ASSEMBLY = bridge().assemble()
START = torch.zeros(2, len(ASSEMBLY.tetrahedra), dtype=torch.float64)
MIDDLE = abs(ASSEMBLY.rest[:, 0]) < 0.01


def rollout(materials: Tensor) -> Trajectory:
    """`materials` (2, V) from -1 to 1: a modulus from 0.3 to 30 MPa, and a ratio from 0.15 to 0.45."""
    return Simulator(ASSEMBLY, youngs=3e6 * 10 ** materials[0], poisson=0.3 + 0.15 * materials[1]).rollout(10)


def miss(materials: Tensor) -> Tensor:
    """() m."""
    return (ASSEMBLY.rest[MIDDLE, 2].mean() - rollout(materials).positions[-1, MIDDLE, 2].mean() - SAG).abs()


def main(video: Path = Path("bridge.mp4"), rollouts: int = 12) -> None:
    materials = best_of(descend(miss, START, RATE), rollouts)
    goal = ASSEMBLY.rest[MIDDLE].mean(0) - [[0, 0.13, SAG], [0, -0.13, SAG]]
    save_video(video, ASSEMBLY, rollout(materials), marks=goal, speed=0.5)


if __name__ == "__main__":
    tyro.cli(main)
