"""Steps and rollouts of a scene, with gradients."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant._util.arguments import within
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.kernels.projective.arrays import EnergyConstants
from pliant.solvers.projective.actuators import RANGES as ACTUATOR_RANGES
from pliant.solvers.projective.actuators import ActuatorValues
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.attachments import embedding_with_slopes
from pliant.solvers.projective.autograd import (
    Gaps,
    SolveContext,
    inertial_contact_forces,
    residual_at,
    solve_step,
)
from pliant.solvers.projective.chamber_shifts import shift_shares, with_shift_gradient, with_shifted_chambers
from pliant.solvers.projective.contact import ContactInputs, ObstacleTensors, detector_of
from pliant.solvers.projective.gaps import NO_GAPS, PointConstraints, gaps_of
from pliant.solvers.projective.integrator import HISTORY, rule
from pliant.solvers.projective.joints import joints_at, wrapped
from pliant.solvers.projective.material import RANGES as MATERIAL_RANGES
from pliant.solvers.projective.material import SoftMaterial, as_doubles
from pliant.solvers.projective.results import Convergence, SoftState, Trajectory
from pliant.solvers.projective.step_energy import StepEnergy
from pliant.solvers.projective.workspace import SolveWorkspace

# m/s^2. Contacts are searched for as far as the guess moves, plus this times the squared time step.
_SEARCH_ACCELERATION = 20.0
# The adjoint's relative tolerance, for each m/s^2 of the step's.
_ADJOINT_TOLERANCE = 0.03
_MAX_SEARCHES, _MAX_STEPS = 3, 1_000_000


class AssemblySource(Protocol):
    """Anything that builds an `Assembly`, such as a `Scene`."""

    def assemble(self) -> Assembly: ...


class Simulator:
    """A scene with one material, and so one factored matrix. All tensors are float64, on the CPU.

    Args:
        scene: A `Scene`, or what it assembles.
        added_mass: (N,) kg, on the nodes.
        values: Numbers or tensors in place of the scene's, which may need gradients.
            For all elements, or for each tetrahedron and then each triangle: `youngs` (Pa), `poisson`,
            `density` (kg/m^3), `damping` (s) and `stiffening`. For contact: `friction`, as one number or
            three, against the table, obstacles and soft bodies. For each control: `strengths`, `delay` (s),
            `lag` (s), `dead_band` and `hysteresis`. For each tendon: `tendon_stiffness` (N/m) and `slack`
            (m), with `routes` (Q, 3) m for the waypoints of all. For each chamber: `reinforcement` (N/m),
            and `chamber_shifts` (C, 3) m, which move it through its body.

    Attributes:
        rest: (N, 3) m, the nodes at rest, which follow the `chamber_shifts`.
        adjoints: For each step of the backward passes so far, its iterations and its residual.
    """

    def __init__(self, scene: AssemblySource | Assembly, *, added_mass: Any = 0.0, **values: Any) -> None:
        if not (isinstance(scene, Assembly) or hasattr(scene, "assemble")):
            raise InputError(
                f"`scene` is a {type(scene).__name__}. Give a Scene; `load_scene` reads one from a file."
            )
        self.assembly = assembly = scene if isinstance(scene, Assembly) else scene.assemble()
        if unknown := set(values) - set(MATERIAL_RANGES) - set(ACTUATOR_RANGES):
            known = ", ".join([*MATERIAL_RANGES, *ACTUATOR_RANGES])
            raise InputError(f"A simulator has no `{min(unknown)}`. It has: {known}.")
        material = {name: each for name, each in values.items() if name in MATERIAL_RANGES}
        self.material, self._world = SoftMaterial.of(assembly, **material), assembly.world
        self.actuator_values = ActuatorValues.of(assembly, **values)
        if self.actuator_values.reinforcement[assembly.reinforcement == 0].any():
            raise InputError(
                "`reinforcement` is given for a chamber with no fibres. Give it some in the scene."
            )
        added = _tensor("added_mass", added_mass, len(assembly.rest))
        if (added < 0).any():
            raise InputError("`added_mass` is negative. Give kilograms.")
        shifts = self.actuator_values.chamber_shifts
        self.rest = torch.from_numpy(assembly.rest) + torch.from_numpy(shift_shares(assembly)) @ shifts

        def energy_with(shifts: np.ndarray) -> StepEnergy:
            shifted = with_shifted_chambers(assembly, shifts)
            return StepEnergy(assembly, shifted, self.material, self.actuator_values, added)

        self.energy, self._nudged = energy_with(shifts.numpy(force=True)), []
        if shifts.requires_grad and torch.is_grad_enabled():
            nudges = self._nudge * np.eye(shifts.numel()).reshape(-1, *shifts.shape)
            with torch.no_grad():
                self._nudged = [energy_with(shifts.numpy(force=True) + each) for each in nudges]
        self._workspace = SolveWorkspace(
            self.energy, rule(self._world.integrator, self._world.time_step).weight
        )
        self._detector, self._pinned = detector_of(assembly), assembly.pinned
        self._mass = self.energy.coefficients.masses.sum().item()
        self._is_ideal = not any(each.requires_grad or each.any() for each in self.actuator_values.dynamics)
        self._adjoints: list[tuple[int, float]] = []

    @property
    def masses(self) -> Tensor:
        """(N,) kg."""
        return self.energy.coefficients.masses[: len(self.assembly.rest)]

    @property
    def adjoints(self) -> Convergence:
        return Convergence.of(self._adjoints)

    @property
    def _nudge(self) -> float:
        """Metres, the step of the finite differences by a chamber's place."""
        return 1e-6 * self.energy.elements.spacing

    def markers(self, positions: Tensor) -> Tensor:
        """(..., K, 3) m of the scene's markers, from the nodes' `positions` (..., N, 3) m."""
        assembly = self.assembly
        if not len(assembly.markers):
            return positions[..., :0, :]
        nodes, weights, slopes = map(
            torch.from_numpy, embedding_with_slopes(assembly.rest, assembly.bodies, assembly.markers)
        )
        # A marker stays where it is when a chamber's shift moves the nodes under it.
        moves = weights[:, None] @ (self.rest - torch.from_numpy(assembly.rest))[nodes]
        return ((weights[..., None] - slopes @ moves.mT) * positions[..., nodes, :]).sum(-2)

    def start(
        self, positions: Any = None, velocities: Any = 0.0, *, lag: float = 0.0, controls: Any = 0.0
    ) -> SoftState:
        """From `positions` (N, 3) m, by default at rest, and `velocities` (N, 3) m/s of `lag` s ago.

        `controls` are the commands that the actuators have had: (A,) for long, or (H, A) in the last H steps.
        """
        assembly, count, joints = self.assembly, len(self.assembly.rest), len(self.assembly.parents)
        positions = _tensor("positions", self.rest if positions is None else positions, count, 3)
        velocities = _tensor("velocities", velocities, count, 3)
        past = as_doubles("controls", controls)
        past = _tensor("controls", past, len(past) if past.ndim == 2 else 1, len(assembly.strengths))[None]
        dynamics, step = self.actuator_values.dynamics, self._world.time_step
        return SoftState(
            actuators=dynamics.respond(dynamics.settled(past[:, 0], step), past, step)[1][0],
            x=torch.cat([positions, torch.from_numpy(joints_at(assembly, positions.numpy(force=True)))]),
            history=pad(velocities[None], (0, 0, 0, joints, 0, HISTORY - 1)),
            node_count=count,
            lag=lag,
            forces=np.zeros((self._detector.key_count + count, 3)),
            ground=positions.new_tensor(math.nan if self._world.ground is None else self._world.ground),
            obstacles=ObstacleTensors(
                torch.from_numpy(assembly.obstacle_poses), torch.from_numpy(assembly.obstacle_sizes)
            ),
        )

    def step(
        self,
        state: SoftState,
        controls: Any = 0.0,
        *,
        pins: Any = None,
        obstacles: Any = None,
        forces: Any = None,
        holds: PointConstraints | None = None,
    ) -> SoftState:
        """The state one `time_step` later. Each argument is as at the step's end.

        Args:
            state: It is left as it is.
            controls: (A,).
            pins: (P, 3) m, the positions of the assembly's `pinned` nodes. By default they stay.
            obstacles: (O, 3) m their centres, or (O, 4, 3) their poses. By default they stay.
            forces: (N, 3) N on the nodes.
            holds: Embedded points to pull to targets.

        Raises:
            DivergenceError: The result is not finite.
        """
        world, x, count = self._world, state.x, state.node_count
        poses = _poses(state.obstacles.poses, obstacles)
        contact_inputs = ContactInputs(
            x, self.material.friction, state.ground, state.obstacles.sizes, state.obstacles.poses, poses
        )
        is_free = not (holds or self._detector.has_colliders(contact_inputs) or len(self.assembly.parents))
        # The inertial prediction y, and the initial guess. The acceleration of an impact does not last.
        scheme = rule(world.integrator, world.time_step, state.lag)
        target, coasting, accelerating = (
            x + (scheme.ahead @ state.history.flatten(1)).view(3, -1, 3)
        ).unbind()
        guess = (accelerating if is_free else coasting).detach()
        if pins is not None and not len(self._pinned) and as_doubles("pins", pins).numel():
            raise InputError("`pins` is given, and the scene has no pin. Add one, or leave it out.")
        if len(self._pinned):
            pin_positions = x[self._pinned] if pins is None else _tensor("pins", pins, len(self._pinned), 3)
            guess = guess.index_put((torch.from_numpy(self._pinned),), pin_positions)
        responses, memory = self._respond(state, _tensor("controls", controls, len(self.assembly.strengths)))
        forces = None if forces is None else _tensor("forces", forces, count, 3)
        constants, solved = self._constants(x, state.history[0], target, scheme.weight, responses, forces)
        if is_free:
            context = self._context(np.empty((0, 4), int), None, state.forces[:0], scheme.weight)
            new_x = _solved(context, guess, constants, NO_GAPS)
            contact_forces, report = state.forces, context.report
        else:
            new_x, contact_forces, report = self._solve(
                state, contact_inputs, guess, constants, holds, scheme.weight
            )
        solved.append(new_x.numpy(force=True))
        history = (scheme.update @ torch.cat([(new_x - x)[None], state.history]).flatten(1)).view(
            HISTORY, -1, 3
        )
        new_x, new_obstacles = wrapped(self.assembly, new_x), state.obstacles._replace(poses=poses)
        return replace(
            state,
            x=new_x,
            history=history,
            lag=None,
            forces=contact_forces,
            obstacles=new_obstacles,
            actuators=memory,
            report=report,
        )

    def rollout(
        self,
        controls: Any,
        state: SoftState | None = None,
        *,
        pins: Any = None,
        obstacles: Any = None,
        forces: Any = None,
    ) -> Trajectory:
        """A `step` for each of `controls` (T, A), or if that is a number, so many with none.

        The other arguments of `step` lead with T as well. Steps that did not converge get a `PliantWarning`.
        """
        if isinstance(controls, int | float | np.number):
            controls = [0.0] * round(within("controls", controls, 0, _MAX_STEPS))
        given = {
            name: each
            for name, each in {"pins": pins, "obstacles": obstacles, "forces": forces}.items()
            if each is not None
        }
        if {len(each) for each in (controls, *given.values())} != {len(controls) or -1}:
            raise InputError(
                "Give one or more steps, and as many of the controls as of pins, obstacles and forces."
            )

        def states(state: SoftState) -> Iterator[SoftState]:
            for index, (control, *others) in enumerate(zip(controls, *given.values(), strict=True)):
                try:
                    state = self.step(state, control, **dict(zip(given, others, strict=True)))
                except DivergenceError as error:
                    raise DivergenceError(f"The rollout diverged in step {index}.", index) from error
                yield state

        trajectory = Trajectory.of(states(state or self.start()))
        if not trajectory.convergence.converged.all():
            message = f"{trajectory.convergence}. Raise `iterations`, or shorten `time_step`."
            warnings.warn(message, PliantWarning, stacklevel=2)
        return trajectory

    def _respond(self, state: SoftState, controls: Tensor) -> tuple[Tensor, Tensor]:
        """The actuators' responses (A,) to the `controls` (A,), and their next memory."""
        if self._is_ideal:
            return controls, state.actuators
        dynamics, step = self.actuator_values.dynamics, self._world.time_step
        responses, memory = dynamics.respond(state.actuators[None], controls[None, None], step)
        return responses[0, 0], memory[0]

    def _constants(self, *inputs: Any) -> tuple[EnergyConstants, list[np.ndarray]]:
        """`StepEnergy.constants`, and a list for the step's solution, which the chambers' gradient needs."""
        constants: Any = self.energy.constants(*inputs)
        solution: list[np.ndarray] = []

        def slopes() -> np.ndarray:
            plain, *nudged = (
                residual_at(self._workspace, each.elements.mesh, solution[0], each.constants(*inputs))
                for each in (self.energy, *self._nudged)
            )
            return (np.array(nudged) - plain) / self._nudge

        if self._nudged and torch.is_grad_enabled():
            load = with_shift_gradient(constants.load, self.actuator_values.chamber_shifts, slopes)
            constants = constants._replace(load=load)
        return constants, solution

    def _solve(
        self,
        state: SoftState,
        contact_inputs: ContactInputs,
        guess: Tensor,
        constants: EnergyConstants,
        holds: PointConstraints | None,
        weight: float,
    ) -> tuple[Tensor, np.ndarray, tuple[int, float]]:
        """Detect contacts and solve; again with a wider search if the nodes moved beyond its reach.

        Returns the new x, the contact forces for the next warm start, and the convergence report.
        """
        world, start = self._world, state.positions.numpy(force=True)
        held, margin = np.zeros(len(guess), bool), _SEARCH_ACCELERATION * world.time_step**2
        held[self._pinned] = True
        if holds:
            held[holds.nodes[holds.weights > 0.999]] = True
        reaches, moves, iterations = _reaches(start, guess), (guess - state.x).numpy(force=True), 0
        for _ in range(_MAX_SEARCHES):
            reaches = 1.2 * reaches + margin
            parts = self._detector.parts(contact_inputs, moves, reaches, held)
            rows, keys, gaps = gaps_of(parts, contact_inputs, holds, self._detector.key_count)
            inertial = inertial_contact_forces(rows, gaps, constants)
            context = self._context(rows, holds, state.forces[keys] + inertial, weight)
            new_x = _solved(context, guess, constants, gaps)
            needed, iterations = _reaches(start, new_x), iterations + context.report[0]
            if (needed <= reaches).all() or not self._detector.has_colliders(contact_inputs):
                break
            reaches = np.maximum(needed, reaches)
        forces = np.zeros_like(state.forces)
        # Only the part beyond the inertial estimate is kept, since the next step makes its own estimate.
        forces[keys] = (context.forces - inertial) * context.forces.any(1, keepdims=True)
        return new_x, forces, (iterations, context.report[1])

    def _context(
        self, rows: np.ndarray, holds: PointConstraints | None, forces: np.ndarray, weight: float
    ) -> SolveContext:
        world = self._world
        return SolveContext(
            workspace=self._workspace,
            pinned=self._pinned,
            rows=rows,
            compliance=holds.compliance if holds else np.empty(0),
            forces=forces,
            margin=_SEARCH_ACCELERATION * world.time_step**2 / 2,
            tolerance=self._mass * weight * world.tolerance**2,
            adjoint_tolerance=_ADJOINT_TOLERANCE * min(world.tolerance, 1.0),
            iterations=world.iterations,
            adjoint_reports=self._adjoints,
        )


def _solved(context: SolveContext, guess: Tensor, constants: EnergyConstants, gaps: Gaps) -> Tensor:
    new_x = solve_step(context, guess, constants, gaps)
    if not (np.isfinite(new_x.numpy(force=True).sum()) and context.report[1] < math.inf):
        raise DivergenceError("The step diverged.")
    return new_x


def _tensor(name: str, value: Any, *shape: int) -> Tensor:
    """One number, or for a list of vectors one vector, serves for all."""
    tensor = as_doubles(name, value)
    if tensor.shape not in (shape, (), shape[1:]):
        raise InputError(f"`{name}` has shape {tuple(tensor.shape)}, and this scene needs {shape}.")
    if not np.isfinite(tensor.numpy(force=True)).all():
        raise InputError(f"`{name}` is not finite.")
    return tensor.expand(shape)


def _poses(before: Tensor, given: Any) -> Tensor:
    if given is None:
        return before
    if np.ndim(given) == 3:
        return _tensor("obstacles", given, *before.shape)
    return torch.cat([before[:, :3], _tensor("obstacles", given, len(before), 3)[:, None]], 1)


def _reaches(start: np.ndarray, new_x: Tensor) -> np.ndarray:
    """(2,) m, the farthest that a node moves, and the farthest from the mean of those moves."""
    moves = new_x.numpy(force=True)[: len(start)] - start
    return np.sqrt([np.einsum("ij,ij->i", each, each).max() for each in (moves, moves - moves.mean(0))])
