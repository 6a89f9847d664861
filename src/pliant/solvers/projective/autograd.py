"""The implicit solve of one step, and its adjoint, as a differentiable PyTorch function."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.errors import PliantWarning
from pliant.kernels.projective import arrays
from pliant.kernels.projective.arrays import SLIDES, EnergyConstants
from pliant.kernels.projective.minimise import solve
from pliant.solvers.projective.workspace import SolveWorkspace

# The solve starts with the contacts that are nearly closed, and is repeated if one of the others penetrates.
_MAX_ACTIVE_SET_ROUNDS = 4
# A share of the median edge. An inactive contact that penetrates deeper is activated.
_PENETRATION_TOLERANCE = 1e-6
_NONE = np.empty((0, 4))
_NO_CONTACTS = arrays.ContactRows(
    rows=_NONE.astype(np.uint32),
    weights=_NONE,
    offsets=_NONE,
    normals=_NONE,
    friction=np.empty(0),
    compliance=np.empty(0),
    delassus=np.empty((0, 0)),
    forces=_NONE,
    modes=np.empty(0, np.int64),
    slides=_NONE,
)


class Gaps(NamedTuple):
    """C rows as in `ContactRows`: `weights` (C, k), `offsets` (C, 3) m, `normals` (C, 3), `friction`."""

    weights: Any
    offsets: Any
    normals: Any
    friction: Any


@dataclass
class SolveContext:
    """The inputs of a solve that have no gradient, and its results besides the positions.

    Attributes:
        rows: (C, k) of the candidate contacts. The first are holds, with their `compliance` (H,) m/N.
        forces: (C, 3) N, the warm start and then the result.
        margin: Metres. A contact that the guess leaves wider open is inactive until it is seen to close.
        tolerance: Joules, the work of a projective step below which the iteration ends.
        adjoint_tolerance: The adjoint's final residual relative to its first.
        report: The iterations, and the residual over its tolerance. `adjoint_reports` gets the same.
    """

    workspace: SolveWorkspace
    pinned: np.ndarray
    rows: np.ndarray
    compliance: np.ndarray
    forces: np.ndarray
    margin: float
    tolerance: float
    adjoint_tolerance: float
    iterations: int
    adjoint_reports: list[tuple[int, float]]
    report: tuple[int, float] = field(default=(0, 0.0), init=False)


def solve_step(context: SolveContext, guess: Tensor, constants: EnergyConstants, gaps: Gaps) -> Tensor:
    """Minimise one step's objective, and return x (R, 3). Pinned nodes stay as in `guess`.

    The `load` and `previous` of `constants` are (R, 3) here.
    """
    inputs: tuple[Any, ...] = guess, *constants, *gaps
    if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
        return _ImplicitSolve.apply(context, *inputs)
    return _solve_forward(context, guess, inputs[1:])[0]


def residual_at(
    workspace: SolveWorkspace, mesh: arrays.MeshArrays, x: np.ndarray, constants: EnergyConstants
) -> np.ndarray:
    """grad G (R, 3) at `x` (R, 3) without contact, on another rest `mesh` with the workspace's elements."""
    table, numbers = as_table(x), _as_arrays(constants)
    step = workspace.for_solve(numbers, _NO_CONTACTS, table, table[:0])._replace(mesh=mesh)
    solve(step, 0.0, 0, np.zeros(2), table[:0], numbers)
    return step.tables[0, :, 1:].copy()


def inertial_contact_forces(rows: np.ndarray, gaps: Gaps, constants: EnergyConstants) -> np.ndarray:
    """(C, 3) N that each contact would need if its nodes had only their inertia.

    The sweeps are slow to spread a force evenly over a stiff, light sheet, so they start from these.
    """
    weights, offsets, normals, friction = (each.detach().numpy() for each in gaps)
    inertia, load = (
        each.numpy(force=True)[rows] for each in map(torch.as_tensor, (constants.inertia, constants.load))
    )
    shares = weights / inertia.clip(1e-30)
    forces = (
        -((shares[:, None] @ load)[:, 0] + offsets) / _dots(shares, weights) * inertia[:, :1].astype(bool)
    )
    normal_forces = _dots(forces, normals)
    tangential, normal_forces = forces - normal_forces * normals, normal_forces.clip(0)
    limits = friction[:, None] * normal_forces / np.sqrt(_dots(tangential, tangential) + 1e-60)
    return normal_forces * normals + tangential * limits.clip(max=1)


def as_table(vectors: np.ndarray) -> np.ndarray:
    """The kernels' layout (R, 4) of `vectors` (R, 3), with zeros in the first column."""
    table = np.zeros((len(vectors), 4))
    table[:, 1:] = vectors
    return table


def _as_arrays(constants: Sequence[Any]) -> EnergyConstants:
    *coefficients, load, previous = (each.detach().numpy() for each in constants)
    return EnergyConstants._make([*coefficients, as_table(load), as_table(previous)])


def _arrays(tensors: tuple[Tensor, ...]) -> tuple[EnergyConstants, Gaps]:
    return _as_arrays(tensors[:-4]), Gaps(*(each.detach().numpy() for each in tensors[-4:]))


def _contact_rows(context: SolveContext, gaps: Gaps, active: np.ndarray) -> arrays.ContactRows:
    if not len(active):
        return _NO_CONTACTS
    rows, weights, count = context.rows[active], gaps.weights[active], len(active)
    return arrays.ContactRows(
        rows=rows.astype(np.uint32),
        weights=weights,
        offsets=as_table(gaps.offsets[active]),
        normals=as_table(gaps.normals[active]),
        friction=gaps.friction[active],
        compliance=context.compliance,
        delassus=context.workspace.matrix.delassus(rows, weights),
        forces=as_table(context.forces[active]),
        modes=np.zeros(count, np.int64),
        slides=np.zeros((count, 4)),
    )


def _weighted_sums(table: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(C, 3), J times a table."""
    return (weights[:, None] @ table[rows, 1:])[:, 0]


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(-1, keepdims=True)


def _solve_forward(context: SolveContext, guess: Tensor, tensors: tuple[Any, ...]) -> tuple[Tensor, tuple]:
    """An active-set loop around the solve. Returns x, and the active contacts with their modes and slides."""
    (constants, gaps), x, report = _arrays(tensors), as_table(guess.detach().numpy()), np.zeros(2)

    def openings() -> np.ndarray:
        return _dots(_weighted_sums(x, context.rows, gaps.weights) + gaps.offsets, gaps.normals)[:, 0]

    # Holds have no normal, so they count as closed.
    is_active = (
        (openings() < context.margin) | context.forces.any(1) if len(context.rows) else np.empty(0, bool)
    )
    for _ in range(_MAX_ACTIVE_SET_ROUNDS):
        active = np.flatnonzero(is_active)
        contacts = _contact_rows(context, gaps, active)
        step = context.workspace.for_solve(constants, contacts, x, x[:0])
        solve(step, context.tolerance, context.iterations, report, x[:0], constants)
        context.forces[active] = contacts.forces[:, 1:]
        context.report = (context.report[0] + int(report[0]), report[1] ** 0.5)
        if (
            is_active.all()
            or (now := openings())[~is_active].min()
            >= -_PENETRATION_TOLERANCE * context.workspace.elements.spacing
        ):
            break
        is_active |= now < context.margin
    return torch.from_numpy(x[:, 1:].copy()), (active, contacts.modes, contacts.slides)


class _ImplicitSolve(torch.autograd.Function):
    """Its backward pass is one adjoint solve on the closed contacts."""

    @staticmethod
    def forward(ctx: Any, context: SolveContext, guess: Tensor, *tensors: Tensor) -> Tensor:
        result, ctx.contacts = _solve_forward(context, guess, tensors)
        ctx.context = context
        ctx.save_for_backward(result, *tensors)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        context, (active, modes, slides), (result, *tensors) = ctx.context, ctx.contacts, ctx.saved_tensors
        (constants, gaps), x, report = _arrays(tuple(tensors)), as_table(result.detach().numpy()), np.zeros(2)
        is_closed = modes != arrays.OPEN
        is_closed[: len(context.compliance)] = True
        active, forward_contacts = active[is_closed], _contact_rows(context, gaps, active[is_closed])
        zeros = np.zeros_like(forward_contacts.forces)
        contacts = forward_contacts._replace(
            offsets=zeros, forces=zeros.copy(), modes=modes[is_closed], slides=slides[is_closed]
        )
        step = context.workspace.for_solve(constants, contacts, x, as_table(loss_gradient.numpy()))
        d_constants = EnergyConstants(*map(np.zeros_like, constants))
        solve(
            step,
            context.adjoint_tolerance**2,
            context.iterations,
            report,
            forward_contacts.forces,
            d_constants,
        )
        context.adjoint_reports.append((int(report[0]), report[1] ** 0.5))
        if not np.isfinite(report[1]):
            message = "A step's gradient is not finite, as where flesh buckles. Load it more gently."
            warnings.warn(message, PliantWarning, stacklevel=1)

        d_guess, d_gaps = np.zeros_like(x[:, 1:]), Gaps(*map(np.zeros_like, gaps))
        d_guess[context.pinned] = -step.tables[0, context.pinned, 1:]
        if len(active):
            for full, part in zip(d_gaps, _gap_gradients(forward_contacts, contacts, x, step.z), strict=True):
                full[active] = part
        gradients = d_guess, *d_constants[:-2], d_constants.load[:, 1:], d_constants.previous[:, 1:], *d_gaps
        return None, *(
            torch.from_numpy(each) if needed else None
            for each, needed in zip(gradients, ctx.needs_input_grad[1:], strict=True)
        )


def _gap_gradients(
    forward_contacts: arrays.ContactRows, adjoint: arrays.ContactRows, x: np.ndarray, z: np.ndarray
) -> Gaps:
    """The loss's gradients by the gaps' fields. Only a sliding contact has any by normal or friction."""
    rows = forward_contacts.rows
    forces = forward_contacts.forces[:, 1:]
    duals = adjoint.forces[:, 1:]
    normals = forward_contacts.normals[:, 1:]
    gaps = _weighted_sums(x, rows, forward_contacts.weights) + forward_contacts.offsets[:, 1:]
    moves = _weighted_sums(z, rows, forward_contacts.weights)
    slides, directions = (adjoint.modes == SLIDES)[:, None], adjoint.slides[:, 1:]
    normal_forces = slides * _dots(forces, normals)
    tilted = moves + forward_contacts.friction[:, None] * _dots(moves, normals) * directions
    return Gaps(
        weights=(z[rows, 1:] @ forces[..., None] + x[rows, 1:] @ duals[..., None])[..., 0],
        offsets=duals,
        normals=normal_forces * tilted + slides * _dots(duals, normals) * gaps,
        friction=-(normal_forces * _dots(moves, directions))[:, 0],
    )
