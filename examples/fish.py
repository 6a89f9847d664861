"""A fish with six bones swims to a goal, by torques that are found for it. `python -m examples.fish`

With `--policy`, a small network learns through the simulator to steer it to any goal ahead.
"""

import math
from pathlib import Path

import torch
import tyro
from torch import Tensor, nn

from examples.descent import best_of, descend
from pliant.softbody import Box, Scene, Simulator, Trajectory, save_video

GOAL = torch.tensor([0.15, 0.0, 0.0])
STEPS, RATE = 100, 0.3


def fish() -> Scene:
    """Its head is toward x."""
    scene = Scene(time_step=0.02, water=1000, smoothing=0, tolerance=0.01)
    body = (
        Box((-0.09, -0.01, -0.04), (0.13, 0.01, 0.04))
        - Box((-0.07, -1, 0.02), (-0.01, 1, 1))
        - Box((-0.07, -1, -1), (-0.01, 1, -0.02))
    )
    body -= Box((0.11, -1, 0.02), (1, 1, 1)) | Box((0.11, -1, -1), (1, 1, -0.02))
    scene.solid("fish", body, size=0.02, youngs=5e3, poisson=0.3, damping=0.01)
    scene.bone("0", Box((0.11, -1, -0.02), (0.13, 1, 0.02)))
    for index in range(1, 6):
        front = 0.11 - 0.04 * index
        hinge = {"joint": "revolute", "pivot": (front + 0.03, 0, 0), "axis": (0, 0, 1), "limits": (-0.7, 0.7)}
        scene.bone(
            str(index), Box((front, -1, -0.02), (front + 0.02, 1, 0.02)), parent=str(index - 1), **hinge
        )
        scene.torque(f"joint {index}", bone=str(index), strength=0.01)
    return scene


SIMULATOR = Simulator(fish())
SHARES = SIMULATOR.masses / SIMULATOR.masses.sum()
CENTRE = SHARES @ SIMULATOR.start().positions
# A straight fish gains nothing by a small change, so the search starts from a twitch.
START = 0.1 * torch.randn(STEPS, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def miss(torques: Tensor) -> Tensor:
    """() m, of its centre of mass, after `torques` (T, 5) from -1 to 1."""
    return (SHARES @ SIMULATOR.rollout(torques).positions[-1] - CENTRE - GOAL).norm()


def steered(network: nn.Module, goal: Tensor) -> tuple[Trajectory, Tensor]:
    """And its miss () m. The `network` sees its joints, a beat, and where the `goal` (3,) m is from it."""
    states = [SIMULATOR.start()]
    for step in range(STEPS):
        angles, way = states[-1].joints[1:, 2], CENTRE + goal - SHARES @ states[-1].positions
        heading, beat = angles.cumsum(0).mean(), way.new_tensor(2 * math.pi * step / 25)
        cos, sin = heading.cos(), heading.sin()
        seen = [
            10 * (cos * way[0] + sin * way[1]),
            10 * (cos * way[1] - sin * way[0]),
            beat.cos(),
            beat.sin(),
        ]
        states.append(SIMULATOR.step(states[-1], network(torch.cat([torch.stack(seen), angles[1:]]))))
    return Trajectory.of(states[1:]), (CENTRE + goal - SHARES @ states[-1].positions).norm()


def trained(rollouts: int) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(9, 32), nn.Tanh(), nn.Linear(32, 5), nn.Tanh()).double()
    adam = torch.optim.Adam(network.parameters(), 0.02, betas=(0.7, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, rollouts)
    for number in range(rollouts):
        adam.zero_grad()
        distance = steered(network, GOAL + torch.tensor([0.04, 0.08, 0]) * (2 * torch.rand(3) - 1))[1]
        print(f"Rollout {number + 1}: {1e3 * distance.item():.1f} mm from its goal")
        distance.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        adam.step()
        schedule.step()
    return network


def main(video: Path = Path("fish.mp4"), rollouts: int = 50, policy: bool = False) -> None:
    if policy:
        goal = GOAL + torch.tensor([0, 0.06, 0])
        swim, distance = steered(trained(rollouts), goal)
        print(f"A new goal, {1e3 * goal.norm():.0f} mm away, is missed by {1e3 * distance.item():.1f} mm")
    else:
        goal, swim = GOAL, SIMULATOR.rollout(best_of(descend(miss, START, RATE), rollouts))
    save_video(video, SIMULATOR.assembly, swim, marks=(CENTRE + goal)[None])


if __name__ == "__main__":
    tyro.cli(main)
