"""A step's holds and contacts, as the one list of gaps that the solve takes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.solvers.projective.autograd import Gaps
from pliant.solvers.projective.checkpoint import recomputed
from pliant.solvers.projective.contact import ContactGroup, ContactInputs

NO_GAPS = Gaps(*(torch.zeros(0, *tail, dtype=torch.float64) for tail in ((4,), (3,), (3,), ())))


class PointConstraints(NamedTuple):
    """Holds: springs of compliance `compliance` (H,) m/N that pull embedded points to `targets` (H, 3) m.

    Each point is the sum of its `nodes` (H, k) times its `weights` (H, k).
    """

    nodes: np.ndarray
    weights: np.ndarray
    targets: Tensor
    compliance: np.ndarray


def gaps_of(
    parts: list[ContactGroup], inputs: ContactInputs, holds: PointConstraints | None, first_key: int
) -> tuple[np.ndarray, np.ndarray, Gaps]:
    """The rows, the keys and the gaps. The holds come first, and their keys count from `first_key`."""

    def joined(*tensors: Tensor) -> list[Tensor]:
        return [
            torch.cat(each)
            for each in zip(*(part.gaps(ContactInputs(*tensors)) for part in parts), strict=True)
        ]

    rows = np.vstack([np.empty((0, 4), int), *(part.rows for part in parts)])
    keys = np.concatenate([np.empty(0, int), *(part.keys for part in parts)])
    gaps = Gaps(*recomputed(joined, *inputs)) if parts else NO_GAPS
    if not holds:
        return rows, keys, gaps
    width = max(4, holds.nodes.shape[1])
    rows = np.vstack(
        [np.pad(each, ((0, 0), (0, width - each.shape[1])), "edge") for each in (holds.nodes, rows)]
    )
    weights = torch.cat(
        [pad(each, (0, width - each.shape[1])) for each in (torch.from_numpy(holds.weights), gaps.weights)]
    )
    count = len(holds.nodes)
    others = (
        torch.cat([-holds.targets, gaps.offsets]),
        pad(gaps.normals, (0, 0, count, 0)),
        pad(gaps.friction, (count, 0)),
    )
    return rows, np.append(first_key + holds.nodes[:, 0], keys), Gaps(weights, *others)
