"""The body of a continuum robot at rest: a straight tube from its base, and the markers that it carries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pliant.geometry.graphs import outward_faces, unique_edges
from pliant.geometry.measures import measures, oriented
from pliant.geometry.sampling import is_seen
from pliant.geometry.structure import Structure
from pliant.solvers.continuum import CarriedPoints, link_frames

LINKS, CORNERS = 8, 6
# The tube's length over its radius, as of a typical soft arm. Markers do not show it.
_SLENDERNESS = 20.0
_ANGLES = 2 * np.pi * np.arange(CORNERS) / CORNERS
# (CORNERS, 3) a cross-section of unit radius.
_RING = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES], 1)


@dataclass(frozen=True, eq=False)
class Body:
    """The particles are the corners of the tube's cross-sections: the base's, and then each link's last.

    Attributes:
        base: (3,) m.
        axes: (3, 3) the base's, as rows. The last is along the rod.
        length: Metres.
        markers: (N, 3) m at rest, NaN for one that was never seen.
        is_fixed: (N,) true for a marker that did not move.
    """

    base: np.ndarray
    axes: np.ndarray
    length: float
    markers: np.ndarray
    is_fixed: np.ndarray

    def __post_init__(self) -> None:
        is_frame = self.base.shape == (3,) and np.allclose(self.axes @ self.axes.T, np.eye(3))
        if not (is_frame and 0 < self.length < 1e3):
            raise ValueError("its body is malformed")

    @property
    def link_length(self) -> float:
        return self.length / LINKS

    @property
    def radius(self) -> float:
        return self.length / _SLENDERNESS

    @property
    def clearance(self) -> float:
        """Metres from the axis down to the tube's surface at rest. A rod that hangs touches with its tip."""
        return self.radius * float(np.linalg.norm(self.axes[2, :2]))

    def particles(self, strains: Tensor, base: Tensor) -> Tensor:
        """(..., P, 3) m in the world, for `strains` (..., n, 4) and the `base` (3,) m."""
        ends, axes = link_frames(strains, self.link_length)
        ring = torch.from_numpy(self.radius * _RING)
        sections = (ends[..., None, :] + ring @ axes).flatten(-3, -2)
        local = torch.cat([ring.expand(*strains.shape[:-2], -1, -1), sections], -2)
        return base + local @ torch.from_numpy(self.axes)

    def carried(self, points: np.ndarray, strains: np.ndarray) -> CarriedPoints:
        """`points` (B, P, 3) m in the base's axes, each fixed to the nearest link at `strains` (B, n, 4)."""
        ends, axes = (each.numpy() for each in link_frames(torch.from_numpy(strains), self.link_length))
        # (B, P, n, 3) in each link's axes, from its end.
        local = np.einsum("bnij,bpnj->bpni", axes, np.nan_to_num(points)[:, :, None] - ends[:, None])
        local[..., 2] = local[..., 2] / (1 + strains[:, None, :, 0]) + self.link_length
        links = np.linalg.norm(local - [0, 0, self.link_length / 2], axis=-1).argmin(-1)
        return CarriedPoints(links, np.take_along_axis(local, links[..., None, None], 2)[:, :, 0])

    def along_links(self, share: float, count: int) -> CarriedPoints:
        """A point at that `share` of each link's length, for a batch of `count`."""
        places = np.tile([0, 0, share * self.link_length], (count, LINKS, 1))
        return CarriedPoints(np.tile(np.arange(LINKS), (count, 1)), places)

    @cached_property
    def carried_markers(self) -> CarriedPoints:
        """For a batch of one."""
        return self.carried((self.markers - self.base)[None] @ self.axes.T, np.zeros((1, LINKS, 4)))

    @cached_property
    def moving_markers(self) -> np.ndarray:
        """The indices of those on the rod. The others are fixed to the world, or were never seen."""
        return np.flatnonzero(is_seen(self.markers) & ~self.is_fixed)

    @cached_property
    def structure(self) -> Structure:
        rest = self.particles(torch.zeros(LINKS, 4, dtype=torch.float64), torch.from_numpy(self.base)).numpy()
        tetrahedra = oriented(rest, _tube_tetrahedra())
        edges, volume = unique_edges(tetrahedra), measures(rest, tetrahedra).sum()
        nodes, weights = self._marker_weights()
        placed = is_seen(self.markers)
        nearest = np.linalg.norm(rest - self.markers[:, None], axis=-1).argmin(1)
        return Structure(
            kind="solid",
            reference=rest,
            rest=rest,
            edges=edges,
            faces=outward_faces(tetrahedra),
            tetrahedra=tetrahedra,
            node_share=np.full(len(rest), volume / len(rest)),
            edge_share=np.full(len(edges), volume / len(edges)),
            point_owner=np.where(placed, nearest, -1),
            point_reference=self.markers,
            point_nodes=nodes,
            point_weights=np.where(placed[:, None], weights, np.nan),
        )

    def _marker_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Each marker from the two cross-sections of its link, whose second has the link's own axes.

        A fixed one is at the base, and a rollout adds its offset from there.
        """
        (links,), (places,) = self.carried_markers
        links, places = links * ~self.is_fixed, places * ~self.is_fixed[:, None]
        along, across = places[:, 2:] / self.link_length, 2 * places @ _RING.T / self.radius
        weights = np.hstack([(1 - along).repeat(CORNERS, 1), along + across]) / CORNERS
        return CORNERS * links[:, None] + np.arange(2 * CORNERS), weights


def _tube_tetrahedra() -> np.ndarray:
    """Each link is a fan of prisms, and each prism three tetrahedra, split so that their faces match."""
    fan = np.array([[0, corner, corner + 1] for corner in range(1, CORNERS - 1)])
    prisms = np.hstack([fan, fan + CORNERS])[:, [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]]
    return (prisms.reshape(-1, 4) + CORNERS * np.arange(LINKS)[:, None, None]).reshape(-1, 4)
