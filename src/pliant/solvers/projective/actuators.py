"""Actuators: pneumatic chambers, muscle fibres, tendons and joint torques."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import pad

from pliant.solvers import actuation
from pliant.solvers.actuation import ActuatorDynamics
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.cables import Cables
from pliant.solvers.projective.elements import elements_of
from pliant.solvers.projective.material import MaterialCoefficients, checked_values

RANGES = actuation.RANGES | {
    "strengths": (-1e12, 1e12, ""),
    "routes": (-1e4, 1e4, "m"),
    "tendon_stiffness": (0.0, 1e10, "N/m"),
    "slack": (-1e3, 1e3, "m"),
    "reinforcement": (0.0, 1e12, "N/m"),
    "chamber_shifts": (-1e3, 1e3, "m"),
}


@dataclass(frozen=True)
class ActuatorValues:
    """Tensors that may need gradients, for A controls, Z tendons with Q waypoints, and C chambers.

    Attributes:
        delay, lag, dead_band, hysteresis: (A,), as in `pliant.solvers.actuation`.
        strengths, routes, tendon_stiffness, slack, reinforcement: As in `Assembly`.
        chamber_shifts: (C, 3) m, by which each chamber is moved through its body.
    """

    delay: Tensor
    lag: Tensor
    dead_band: Tensor
    hysteresis: Tensor
    strengths: Tensor
    routes: Tensor
    tendon_stiffness: Tensor
    slack: Tensor
    reinforcement: Tensor
    chamber_shifts: Tensor

    @classmethod
    def of(cls, assembly: Assembly, **changes: Any) -> Self:
        """The scene's own, but for `changes`."""
        own = dict(zip(actuation.RANGES, assembly.dynamics.T, strict=True))
        own["chamber_shifts"] = np.zeros_like(assembly.chamber_axes)
        own |= {name: getattr(assembly, name) for name in RANGES if name not in own}
        return cls(
            **{
                name: checked_values(name, changes.get(name, each), each.shape, RANGES[name])
                for name, each in own.items()
            }
        )

    @property
    def dynamics(self) -> ActuatorDynamics:
        return ActuatorDynamics(self.delay, self.lag, self.dead_band, self.hysteresis)


class ActuatedTerms(NamedTuple):
    """The fields of `EnergyConstants` that controls change."""

    base_pressure: Tensor
    stencils: Tensor
    cables: Tensor
    load: Tensor


class Actuators:
    """Turns the controls' responses into a step's coefficients. An effort is a response times its strength.

    A chamber's effort is a pressure (Pa) or a relative change of volume, a muscle's a stress (Pa) along its
    fibres, a tendon's a tension (N) or a length (m) that is reeled in, and a joint's a torque (N m) or a
    force (N).

    Attributes:
        cable_weights: As in `EnergyConstants`.
        ring_stiffness: (R,) N/m.
    """

    def __init__(
        self, assembly: Assembly, weights: MaterialCoefficients, values: ActuatorValues, cables: Cables
    ) -> None:
        self._weights, self._count, tensor = weights, len(assembly.rest), torch.from_numpy
        self._strengths, self._chambers = values.strengths, tensor(assembly.chamber_controls)
        self._fibres, self._torques = tensor(assembly.fibre_controls), tensor(assembly.torque_controls)
        shares = np.square(assembly.fibre_directions).sum(1)
        self._muscle = tensor(elements_of(assembly).volumes[assembly.fibre_tets] * shares)
        self._rows, self._axes = tensor(self._count + assembly.torque_links), tensor(assembly.torque_axes)
        self._has_balls = bool((np.trace(assembly.axes, axis1=1, axis2=2)[assembly.torque_links] > 1.5).any())
        self._turns = tensor(assembly.turns[assembly.torque_links, None])

        self._tendons, self._signs = tensor(assembly.tendon_controls), tensor(assembly.tendon_signs)
        self._by_length = tensor(assembly.by_length)
        self.cable_weights, lengths = _routed(assembly, cables, values.routes)
        self.ring_stiffness = (
            values.reinforcement[cables.ring_chambers]
            * tensor(cables.ring_widths)
            / lengths[len(self._signs) :]
        )
        stiffness = torch.cat([values.tendon_stiffness * self._by_length, self.ring_stiffness])
        slack_lengths = lengths + pad(values.slack, (0, len(self.ring_stiffness)))
        self._cables = torch.stack([torch.zeros_like(lengths), stiffness, slack_lengths], 1)

    def __call__(self, responses: Tensor, x: Tensor, load: Tensor) -> ActuatedTerms:
        """For the controls' `responses` (A,), with the `load` (R, 3) N of everything else."""
        base_pressure, stencils, cables = self._weights.base_pressure, self._weights.hinges, self._cables
        if not len(responses):
            return ActuatedTerms(base_pressure, stencils, cables, load)
        efforts = responses * self._strengths
        if len(self._chambers):
            base_pressure = base_pressure + pad(
                efforts[self._chambers] * self._weights.chambers, (self._count, 0)
            )
        if len(self._fibres):
            # A muscle cannot push.
            stencils = torch.cat([stencils, efforts.clamp(min=0)[self._fibres] * self._muscle])
        if len(self._tendons):
            pulls = efforts[self._tendons] * self._signs
            changes = [
                pulls.clamp(min=0) * (1 - self._by_length),
                torch.zeros_like(pulls),
                -pulls * self._by_length,
            ]
            cables = cables + pad(torch.stack(changes, 1), (0, 0, 0, len(self.ring_stiffness)))
        if len(self._torques):
            torques = efforts[self._torques, None] * self._axes
            load = load.index_add(
                0,
                self._rows,
                _generalised_torques(x[self._rows] * self._turns, torques) if self._has_balls else torques,
            )
        return ActuatedTerms(base_pressure, stencils, cables, load)


def _routed(assembly: Assembly, cables: Cables, routes: Tensor) -> tuple[Tensor, Tensor]:
    """The weights of the cables' points with the tendons on `routes` (Q, 3) m, and the cables' lengths."""
    matrix, tensor = cables.points, torch.from_numpy
    if not matrix.nnz:
        return routes.new_zeros(0), routes.new_zeros(0)
    guides, points = tensor(cables.along_routes) @ routes, tensor(matrix @ assembly.rest)
    changes = (tensor(cables.slopes) @ (guides - points[: len(guides)])[..., None]).ravel()
    weights = tensor(matrix.data) + pad(changes, (0, matrix.nnz - len(changes)))
    owners = tensor(np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr)))
    points = torch.zeros_like(points).index_add(
        0, owners, weights[:, None] * tensor(assembly.rest[matrix.indices])
    )
    travelled = pad(points.diff(dim=0).norm(dim=1).cumsum(0), (1, 0))
    return weights, travelled[cables.starts[1:] - 1] - travelled[cables.starts[:-1]]


def _generalised_torques(turns: Tensor, torques: Tensor) -> Tensor:
    """(n, 3) J(r)^T torque, with J the left Jacobian of SO(3) at the rotation vectors `turns`."""
    angles = (turns.square().sum(1, keepdim=True) + 1e-6).sqrt()
    crossed = cross(turns, torques)
    return (
        torques
        + (cross(turns, crossed) * (1 - angles.sin() / angles) - crossed * (1 - angles.cos())) / angles**2
    )
