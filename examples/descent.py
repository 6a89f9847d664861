"""The optimiser that the examples share."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor


def descend(miss: Callable[[Tensor], Tensor], start: Tensor, rate: float) -> Iterator[tuple[Tensor, float]]:
    """Adam on values from -1 to 1, with steps that shrink as the goal comes near. Gives each and its miss."""
    values, first = start.clone().requires_grad_(), None
    adam = torch.optim.Adam([values], rate, betas=(0.5, 0.9), eps=1e-12)
    while True:
        adam.zero_grad()
        distance = miss(values)
        yield values.detach().clone(), distance.item()
        first = first or distance.item()
        distance.backward()
        adam.param_groups[0]["lr"] = rate * min(1, distance.item() / first)
        adam.step()
        values.data.clamp_(-1, 1)


def best_of(tries: Iterator[tuple[Tensor, float]], count: int) -> Tensor:
    found = []
    for number, (values, distance) in zip(range(count), tries, strict=False):
        print(f"Rollout {number + 1}: {1e3 * distance:.1f} mm from the goal")
        found.append((values, distance))
    return min(found, key=lambda each: each[1])[0]
