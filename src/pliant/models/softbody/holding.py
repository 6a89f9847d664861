"""An episode's grippers, driven points and obstacles, as holds and obstacles of the simulator."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from pliant.models.softbody.state import Grips
from pliant.physics.scene.shapes import Capsule, Sphere, as_obstacle
from pliant.physics.soft.simulator import Holds
from pliant.physics.structure.geometry import unit

# In node spacings: how far a gripper reaches past its own radius, and how deep it takes hold.
_REACH, _DEPTH = 1.5, 0.6
_FEWEST_HELD = 4


def open_grips(radius: np.ndarray, nodes: int) -> Grips:
    """A batch of one, for grippers of that `radius` (G,) m."""
    closed = torch.zeros(1, len(radius), dtype=torch.bool)
    held = torch.zeros(1, len(radius), nodes, dtype=torch.bool)
    return Grips(
        closed, held, torch.zeros(*held.shape, 3, dtype=torch.float64), ~closed, torch.tensor(radius[None])
    )


def regrip(
    grips: Grips,
    nodes: Tensor,
    poses: Tensor,
    closed: Tensor,
    centres: Tensor,
    radius: Tensor,
    spacing: float,
) -> Grips:
    """For a batch of one, whose `nodes` (N, 3) m meet grippers at `poses` (G, 4, 3) that are `closed` (G,).

    They take hold around their `centres` (G, 3) m, in their own axes, and push with their `radius` (G,) m.
    """
    closing = closed & ~grips.closed
    if not (closing.any() or (grips.waiting & ~closed).any()):
        return replace(grips, closed=closed[None], held=grips.held & closed[:, None])
    offsets = (nodes - poses[:, 3:]) @ poses[:, :3].mT
    gaps = (offsets.detach() - centres[:, None]).norm(dim=-1)
    nearest = gaps.amin(1, keepdim=True)
    fewest = gaps.kthvalue(min(_FEWEST_HELD, len(nodes)), 1, keepdim=True)[0]
    taken = (gaps <= fewest.maximum(nearest + _DEPTH * spacing)) & (
        nearest < radius[:, None] + _REACH * spacing
    )
    is_clear = offsets.detach().norm(dim=-1).amin(1) > radius
    return Grips(
        closed=closed[None],
        held=torch.where(closing[..., None], taken, grips.held & closed[:, None]),
        offsets=torch.where(closing[..., None, None], offsets, grips.offsets),
        waiting=closed | (grips.waiting & ~is_clear),
        radius=grips.radius,
    )


def holds_of(
    grips: Grips, poses: Tensor, driven: tuple[np.ndarray, np.ndarray, Tensor], give: float
) -> Holds | None:
    """Of the grippers, and of the points that are `driven`: their nodes and weights (K, k) and
    targets (K, 3) m.
    """
    (grippers, held), (nodes, weights, targets) = grips.held[0].nonzero().T, driven
    if not len(held) + len(nodes):
        return None
    places = (grips.offsets[0, grippers, held, None] @ poses[grippers, :3])[:, 0] + poses[grippers, 3]
    width = nodes.shape[1] if len(nodes) else 1
    return Holds(
        nodes=np.vstack([nodes[:, :width], held.numpy()[:, None].repeat(width, 1)]),
        weights=np.vstack([weights[:, :width], np.eye(1, width).repeat(len(held), 0)]),
        targets=torch.cat([targets, places]),
        give=np.full(len(nodes) + len(held), give),
    )


def obstacles_of(nodes: np.ndarray, counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The poses (O, 4, 3) and sizes (O, 4) m of an `Observation`'s obstacles."""
    spheres, capsules, boxes = np.split(nodes, np.cumsum([counts[0], 2 * counts[1]]))
    found = [as_obstacle(Sphere(each[:3], each[3])) for each in spheres]
    for start, end in capsules.reshape(-1, 2, 4):
        is_ball = np.array_equal(start, end)
        found.append(
            as_obstacle(Sphere(start[:3], start[3]) if is_ball else Capsule(start[:3], end[:3], start[3]))
        )
    for corners in boxes.reshape(-1, 8, 4):
        sides = corners[[4, 2, 1], :3] - corners[0, :3]
        axes = Rotation.from_matrix(unit(sides)).as_matrix()
        found.append(
            (
                np.vstack([axes, corners[:, :3].mean(0)]),
                np.append(np.linalg.norm(sides, axis=1) / 2, corners[0, 3]),
            )
        )
    return np.reshape([each[0] for each in found], (-1, 4, 3)), np.reshape(
        [each[1] for each in found], (-1, 4)
    )
