"""A spring system in physical terms, its stability limit, and the values that the kernels take."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.kernels.springs.elements import VALUES_PER_ELEMENT, ElementArrays

GRAVITY = (0.0, 0.0, -9.81)  # m/s^2
# A table's height that no node reaches.
NO_FLOOR = -1e9  # m
# The share of the stability limit that a substep may use. A lower one is safer and slower.
SAFETY = 0.85
# 1/s. A lower one allows longer substeps, and adds more inertia than a thin rod has.
_MAX_FRAME_DAMPING = 5000.0
# A volume spring keeps its full stiffness until its faces' squared areas have grown by this factor.
AREA_GROWTH = 1.5
_IS_INVERSE_MASS, _IS_FLOOR = np.eye(VALUES_PER_ELEMENT.nodes)[[3, 5]]


def in_scene(values: ElementArrays, ground: Tensor, added_mass: Tensor, push: Tensor | None) -> ElementArrays:
    """The `values` over a table at `ground` (B,) m, with `added_mass` (B, P) kg on the nodes.

    `push` (B, P, 3) m/s^2 is added to gravity.
    """
    nodes, rollers, ground = values.nodes, values.rollers, ground[:, None, None]
    if rollers.numel():
        # Rollers handle the table themselves, so the nodes' own floor is moved out of reach.
        rollers, ground = rollers + pad(ground, (0, rollers.shape[-1] - 1)), torch.full_like(ground, NO_FLOOR)
    nodes = nodes + ground * nodes.new_tensor(_IS_FLOOR)
    if added_mass.requires_grad or not added_mass.is_cpu or added_mass.any():
        # 1 / (m + added) from 1 / m, in that one column.
        nodes = nodes / (1 + nodes * added_mass[..., None] * nodes.new_tensor(_IS_INVERSE_MASS))
    if push is not None:
        nodes = nodes + pad(push, (0, nodes.shape[-1] - 3))
    return values._replace(nodes=nodes, rollers=rollers)


@dataclass(frozen=True)
class Beams:
    """Bending, twist and shear on every edge, all (E,), and the rotary `inertia` (P,) kg m^2 of the nodes.

    Attributes:
        bending: N m^2, EI. An edge where it is zero has no beam.
        twisting: N m^2, GJ.
        viscosity: N m^2 s, against the rate of bending and of twist.
    """

    bending: Tensor
    twisting: Tensor
    viscosity: Tensor
    inertia: Tensor


@dataclass(frozen=True)
class Volumes:
    """Volume preservation: `tetrahedra` (V, 4), their `rest_spans` (V, 3, 3) m and bulk `modulus` (V,) Pa."""

    tetrahedra: np.ndarray
    rest_spans: Tensor
    modulus: Tensor


@dataclass(frozen=True)
class SpringSystem:
    """A mass-spring system of P nodes and E edges. Its state has a row per node, and then per frame.

    Attributes:
        mass: (P,) kg.
        edges: (E, 2) nodes.
        rest_edges: (E, 3) m, from each edge's first node to its second in the rest shape.
        stiffness: (E,) N/m, of each whole edge along its length.
        damping: (E,) N s/m, likewise.
        slack: (E,) or (), the strain by which an edge shortens before it resists.
        gravity: (3,) m/s^2.
        drag: () 1/s.
        quadratic_drag: () 1/m, the deceleration over the squared speed.
        clearance: () m, the height at which a node lies on the table.
        friction: () Coulomb's coefficient on the table.
        rolling: () the resistance of a rope to rolling there, likewise; None if the nodes only slide.
        yield_strain: () past which the edges stretch or shorten for good; None if they are elastic.
        yield_curvature: () 1/m, past which the beams crease; None if they are elastic.
    """

    mass: Tensor
    edges: np.ndarray
    rest_edges: Tensor
    stiffness: Tensor
    damping: Tensor
    slack: Tensor
    gravity: Tensor
    drag: Tensor
    quadratic_drag: Tensor
    clearance: Tensor
    friction: Tensor
    beams: Beams | None = None
    volumes: Volumes | None = None
    rolling: Tensor | None = None
    yield_strain: Tensor | None = None
    yield_curvature: Tensor | None = None

    def rows(
        self, held: np.ndarray, held_frames: np.ndarray, props: int = 0, grippers: int = 0
    ) -> ElementArrays:
        """The elements' rows, with holds on the given nodes and on the frames of the given nodes.

        The state's rows are the object's nodes, those of the `props`, the object's frames, and a frame for
        each of the `grippers`. The props and the grippers' frames are held too.
        """
        object_nodes, count = len(self.mass), len(self.mass) + props
        nodes, object_frames = np.arange(count)[:, None], object_nodes if self.beams else 0
        frames = count + np.arange(object_frames + grippers)[:, None]
        beams = np.hstack([self.edges, self.edges + count])[self._beam_edges]
        rollers = nodes[: 0 if self.rolling is None else object_nodes]
        return ElementArrays(
            nodes=nodes,
            frames=frames,
            springs=self.edges,
            beams=beams,
            volumes=self.volumes.tetrahedra if self.volumes else beams[:0],
            holds=np.vstack([held[:, None], nodes[object_nodes:]]),
            frame_holds=np.vstack([held_frames[:, None] + count, frames[object_frames:]]),
            rollers=rollers + np.array([0, count]),
            spring_yields=self.edges[: 0 if self.yield_strain is None else None],
            beam_yields=beams[: 0 if self.yield_curvature is None else None],
        )

    def values(self, dt: float) -> ElementArrays:
        """The values for substeps of `dt` seconds, with the table at zero and without the holds."""
        retention = torch.exp(-dt * self.drag)
        columns = (
            *self.gravity,
            1 / self.mass,
            retention,
            self.clearance,
            self.friction,
            self.quadratic_drag,
        )
        nodes, frames = torch.stack(torch.broadcast_tensors(*columns), -1), self.mass.new_zeros(0, 2)
        if self.beams:
            frames = torch.stack(torch.broadcast_tensors(1 / self.beams.inertia, retention), -1)
        rollers = self.mass.new_zeros(0, VALUES_PER_ELEMENT.rollers)
        if self.beams and self.rolling is not None:
            leverage = self.mass * self.clearance / self.beams.inertia
            columns = (self.clearance, self.friction, self.rolling, self.clearance, leverage)
            rollers = torch.stack(torch.broadcast_tensors(*columns), -1)
        return ElementArrays(
            nodes[None], frames[None], *self._element_values, None, None, rollers[None], *self._yield_values
        )

    def substep_rate(self, free: Tensor, free_frames: Tensor) -> Tensor:
        """() substeps per second that keep the nodes and frames in the masks (P,) stable.

        Semi-implicit Euler is stable while dt^2 K + 2 dt C < 4 M, for stiffness, damping and mass.
        With Gershgorin's bounds k (1/s^2) and c (1/s) on the mass-scaled K and C in any pose,
        that is 1 / dt > (c + sqrt(c^2 + 4 k)) / 4.
        """
        stiffness, damping = self._row_sums
        rates = (damping + torch.sqrt(damping**2 + 4 * stiffness)) / (4 * SAFETY)
        return (rates * torch.cat([free, free_frames])[: len(rates)]).max()

    def with_scaled_inertia(self) -> "SpringSystem":
        """With more rotary inertia where a frame's damping rate would exceed `_MAX_FRAME_DAMPING`.

        This is selective mass scaling. Such a frame is overdamped, so its inertia only decides whether it
        settles in 0.03 ms or in 0.2, yet it would set the substep. The stiffness and the damping stay as they
        are.
        """
        if not self.beams:
            return self
        excess = self._row_sums[1, len(self.mass) :] / _MAX_FRAME_DAMPING
        if excess.max() <= 1:
            return self
        return replace(self, beams=replace(self.beams, inertia=self.beams.inertia * excess.clamp(min=1)))

    def elastic_beams(self) -> Tensor:
        """(1, E, 12) the values of `laws.beam`, without their dashpots."""
        values = self._element_values[1]
        return values * values.new_tensor([1] * 8 + [0, 1, 1, 0])

    @cached_property
    def frame_stiffness(self) -> Tensor:
        """(P,) N m per radian: a bound on each frame's stiffness while the nodes are still."""
        half_edge, shear, _, bend, twist, _ = self._beam_columns
        return self._sum_at_nodes(half_edge.square().sum(-1) * (4 * shear + 2 * torch.maximum(bend, twist)))

    @cached_property
    def _length(self) -> Tensor:
        return self.rest_edges.norm(dim=-1)

    @cached_property
    def _shear_share(self) -> Tensor:
        """(E,) the part of an edge's stiffness that its beam carries, in all directions alike.

        It is that of a Timoshenko beam with GA = EA, so a short edge is never stiffer across than along.
        """
        if not self.beams:
            return torch.zeros_like(self.stiffness)
        bending_shear = 12 * self.beams.bending / self._length**3
        return bending_shear / (bending_shear + self.stiffness)

    @cached_property
    def _beam_columns(self) -> tuple[Tensor, ...]:
        """For every edge: half of it (E, 3) m, and then the last five values (E,) of `laws.beam`."""
        assert self.beams
        per_angle = 4 / self._length**3
        return (
            self.rest_edges / 2,
            self.stiffness * self._shear_share,
            self.damping * self._shear_share,
            self.beams.bending * per_angle,
            self.beams.twisting * per_angle,
            self.beams.viscosity / self._length,
        )

    @cached_property
    def _volume_values(self) -> Tensor:
        """(V, 3) the values of `laws.volume`. k = K / (6 D0) gives the energy K (V - V0)^2 / (2 V0)."""
        if not self.volumes:
            return self.mass.new_zeros(0, 3)
        spans = self.volumes.rest_spans
        faces = torch.linalg.cross(spans.roll(-1, 1), spans.roll(-2, 1))
        determinant = (spans[:, 0] * faces[:, 0]).sum(-1)
        area = faces.square().sum((1, 2)) + faces.sum(1).square().sum(-1)
        # A sliver would be far stiffer than its neighbours, so it gets a thicker element's stiffness.
        effective_determinant = torch.maximum(determinant, 0.1 * area**0.75)
        return torch.stack(
            [self.volumes.modulus / (6 * effective_determinant), determinant, AREA_GROWTH * area], -1
        )

    @cached_property
    def _element_values(self) -> tuple[Tensor, Tensor, Tensor]:
        axial = 1 - self._shear_share
        springs = torch.stack(
            [self._length, self.stiffness * axial, self.damping * axial, self._length * self.slack], -1
        )
        beams = springs.new_zeros(0, VALUES_PER_ELEMENT.beams)
        if self.beams:
            half_edge, *constants = self._beam_columns
            beams = torch.column_stack([half_edge, half_edge, torch.zeros_like(axial), *constants])[
                self._beam_edges
            ]
        return springs[None], beams[None], self._volume_values[None]

    @cached_property
    def _yield_values(self) -> tuple[Tensor, Tensor]:
        """(1, E, 1) of the springs and of the beams, or empty."""
        springs = beams = self.mass.new_zeros(0)
        if self.yield_strain is not None:
            springs = self.yield_strain.expand(len(self.edges))
        if self.yield_curvature is not None:
            beams = self.yield_curvature * self._length[self._beam_edges] ** 2 / 2
        return springs[None, :, None], beams[None, :, None]

    @cached_property
    def _beam_edges(self) -> np.ndarray:
        return np.flatnonzero(self.beams.bending.numpy(force=True)) if self.beams else np.empty(0, int)

    def _sum_at_nodes(self, amounts: Tensor) -> Tensor:
        """(..., P) the sums over each node's edges of `amounts` (..., E)."""
        ends = torch.from_numpy(self.edges).T.flatten()
        return amounts.new_zeros(*amounts.shape[:-1], len(self.mass)).index_add(
            -1, ends, torch.cat([amounts, amounts], -1)
        )

    @cached_property
    def _row_sums(self) -> Tensor:
        """(2, R) Gershgorin's row sums of the mass-scaled stiffness (1/s^2) and damping (1/s) matrices."""
        ends = torch.from_numpy(self.edges)
        axial_terms = torch.stack([self.stiffness, self.damping])
        inverse_sqrt_mass = self.mass.rsqrt()
        pair = inverse_sqrt_mass[ends].sum(1)
        if not self.beams:
            sums = self._sum_at_nodes(axial_terms * pair) * inverse_sqrt_mass
            if self.volumes:
                corners = torch.from_numpy(self.volumes.tetrahedra).flatten()
                each = (self._volume_values[:, 0] * self._volume_values[:, 2]).repeat_interleave(4)
                extra = torch.zeros_like(self.mass).index_add(0, corners, each) / self.mass
                sums = torch.stack([sums[0] + extra, sums[1]])
            return sums
        _, _, _, bend, twist, spin_damping = self._beam_columns
        arm, inverse_sqrt_inertia = self._length / 2, self.beams.inertia.rsqrt()
        frame_pair, shear_terms = inverse_sqrt_inertia[ends].sum(1), axial_terms * self._shear_share
        rotary_terms = torch.stack([torch.maximum(bend, twist) * arm**2, spin_damping])
        nodes = self._sum_at_nodes(axial_terms * pair + shear_terms * arm * frame_pair)
        frames = self._sum_at_nodes(shear_terms * arm * (pair + arm * frame_pair) + rotary_terms * frame_pair)
        return torch.cat([nodes * inverse_sqrt_mass, frames * inverse_sqrt_inertia], -1)
