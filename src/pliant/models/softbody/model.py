"""The `softbody` model: its creation, its storage, the start of a rollout and its loop."""

import math
import threading
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.episode import Episode
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.geometry.structure import Structure
from pliant.models.batch import Actions, Batched, Observation, PointMap, joined
from pliant.models.capabilities import Capabilities
from pliant.models.common import dataset_stats
from pliant.models.common.actuators import ActuatorConstants, past_controls
from pliant.models.common.divergence import checked
from pliant.models.common.grasp import GraspModel
from pliant.models.common.grasp_anchors import Pads
from pliant.models.common.grasp_estimation import estimate_grasps
from pliant.models.common.state_estimation import measure_noise
from pliant.models.common.threaded_rollouts import each_rollout
from pliant.models.constants import Quantity
from pliant.models.interface import Model
from pliant.models.settings import ModelSettings
from pliant.models.softbody.adjustments import Adjustments
from pliant.models.softbody.binding import InitialMotion, PointBinding, StartingActuation
from pliant.models.softbody.constants import MaterialFactors
from pliant.models.softbody.embedded import EmbeddedBinding
from pliant.models.softbody.holding import ToolStepper, empty_grasp, obstacles_of
from pliant.models.softbody.marked import MarkerBinding
from pliant.models.softbody.object_model import SoftObject
from pliant.models.softbody.state import SoftBodyState, SoftGraspState, SolverState
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.attachments import mass_shares
from pliant.solvers.projective.contact import ObstacleTensors
from pliant.solvers.projective.elements import elements_of
from pliant.solvers.projective.simulator import Simulator

# Metres, about a fingertip. The initial radius of a pusher that has none given.
_PUSHER_RADIUS = 0.01
# A grasp's initial radius is the larger of these, in node spacings and in metres. It spans a few triangles,
# or a solid would swivel in it, and reaches past a fingertip.
_GRASP_SPACINGS, _GRASP_RADIUS = 1.5, 0.025
# 1/s^2. The object's weight stretches the pads by 0.01 mm. Stiffer ones take the solver more iterations.
_PAD_STIFFNESS = 1e6
# A damaged file must not make the model allocate without bound.
_MAX_GRIPPERS = 1000


@dataclass(frozen=True)
class _Rollouts(Batched):
    """What `advance` takes."""

    start: SoftBodyState
    actions: Actions


@dataclass(frozen=True)
class _Ended(Batched):
    """What `advance` returns, and whether all steps of each rollout `converged` (B,)."""

    path: Tensor
    state: SoftBodyState
    converged: Tensor


class SoftBody(Model):
    """A finite-element scene with a fitted material. Each core solves one rollout at a time, in float64.

    Attributes:
        binding: Its mesh, and how the points lie on it.
        is_embedded: Whether the points are a tracked solid's, and so show the whole state.
        constants: The fitted factors on the scene's values, and `adjustments` what is added to others.
        actuators: Their fitted dynamics.
        log_radius: () of a factor on the radius of a pusher that has none given.
        clearance: () in node spacings, how far above the table the mesh of a tracked solid lies.
        grippers: How they grasp.
        touches: (3,) whether the episodes can have contact with a table, with obstacles or pushers, and
            between soft bodies.
    """

    name = "softbody"
    supports = Capabilities(gpu=False, controls=True)

    def __init__(self, binding: PointBinding, grippers: int) -> None:
        super().__init__()
        self.binding, self.time_step = binding, binding.assembly.world.time_step
        self.is_embedded = isinstance(binding, EmbeddedBinding)
        self.constants = MaterialFactors(binding.assembly)
        self._spacing = elements_of(binding.assembly).spacing
        self.adjustments = Adjustments(binding.assembly, self._spacing)
        self.actuators = ActuatorConstants(binding.assembly.control_names)
        self.actuators.initialise(np.ones(len(binding.assembly.dynamics)), binding.assembly.dynamics)
        self.log_radius = nn.Parameter(torch.zeros((), dtype=torch.float64))
        self.clearance = nn.Parameter(torch.zeros((), dtype=torch.float64))
        self._simulators: dict[int, tuple[bytes, Simulator]] = {}
        self.grippers = GraspModel(grippers, 0, self._spacing).double()
        self.grippers.start_from(max(_GRASP_SPACINGS * self._spacing, _GRASP_RADIUS), _PAD_STIFFNESS)
        self.touches: Tensor
        self.register_buffer("touches", torch.zeros(3, dtype=torch.bool))

    def __getstate__(self) -> dict[str, Any]:
        """A factored matrix cannot be copied or pickled."""
        return super().__getstate__() | {"_simulators": {}}

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        """An unfitted model of `settings.scene`, or without one of the solid in `episodes`."""
        for key in ("structure", "max_nodes", "self_contact"):
            if settings.scene and getattr(settings, key) is not None:
                raise InputError(
                    f"`{key}` is for an object with no `scene`. The scene's file says what it is."
                )
        binding = (
            MarkerBinding.of(settings.scene, episodes)
            if settings.scene
            else EmbeddedBinding.of(episodes, settings)
        )
        stats, assembly = dataset_stats.measure_stats(episodes, settings), binding.assembly
        model = cls(binding, stats.grippers)
        model.touches[0] = stats.table or assembly.world.ground is not None
        model.touches[1] = stats.obstacles or stats.pushes or len(assembly.obstacle_sizes) > 0
        model.touches[2] = len(assembly.names) > 1 or bool(assembly.meets_itself.any())
        radii = [each.gripper_radius for each in episodes if each.gripper_radius is not None]
        if isinstance(binding, MarkerBinding) and radii:
            # Markers are too few to show where a ball grasps, so the region must reach past all of it.
            ball = np.nan_to_num(np.concatenate(radii)).max(initial=0)
            model.grippers.log_radii.data.clamp_(min=math.log(ball / model._spacing + _GRASP_SPACINGS))
        if commands := [each.controls for each in episodes if each.controls is not None]:
            ranges = np.abs(np.vstack([*commands, assembly.dynamics[:, 2:].sum(1)])).max(0)
            model.actuators.initialise(ranges, assembly.dynamics)
        scaled = [each for each in model.constants.constants(model.touches.tolist()) if each.is_shown]
        if zeros := [each.name for each in scaled if not each.value() and "Poisson" not in each.name]:
            raise InputError(
                f"The scene's {zeros[0]} is zero, and a fit only scales it. Give a first guess, or take "
                "it out of `fit`."
            )
        if all(model.object.has_same_points(episode, episode.frame_count) for episode in episodes):
            model.initialise(episodes)
        return model

    @torch.no_grad()
    def initialise(self, episodes: Sequence[Episode]) -> None:
        """Estimate a tracked solid's noise, grasps and clearance from `episodes`, in its own points."""
        binding, structure = self.binding, self.binding.structure
        if not isinstance(binding, EmbeddedBinding):
            return
        self.binding = replace(binding, stats=replace(binding.stats, **measure_noise(episodes, structure)))
        delay, estimates = estimate_grasps(episodes, structure, self._spacing)
        # A fixture's nodes are particles, and the pads hold the mesh, so only the regions are kept.
        none: dict[str, Any] = {"fixture_nodes": np.zeros(0, bool), "fixture_offsets": np.zeros((0, 3))}
        self.grippers.initialise(delay, {index: replace(each, **none) for index, each in estimates.items()})
        self.clearance.fill_(binding.clearance(episodes))

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        binding, (assembly, arrays) = self.binding, self.binding.assembly.stored()
        stats = asdict(binding.stats) if isinstance(binding, EmbeddedBinding) else None
        values = {
            "assembly": assembly,
            "kind": binding.structure.kind,
            "stats": stats,
            "grippers": len(self.grippers.centre),
        }
        return values, binding.structure.arrays() | {
            f"assembly.{name}": each for name, each in arrays.items()
        }

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        assembly_arrays = {name.partition(".")[2]: each for name, each in arrays.items() if "." in name}
        assembly = Assembly.restore(values["assembly"], assembly_arrays)
        structure = Structure(
            values["kind"], **{name: each for name, each in arrays.items() if "." not in name}
        )
        grippers = min(values["grippers"], _MAX_GRIPPERS)
        if values["stats"]:
            return cls(
                EmbeddedBinding(assembly, structure, dataset_stats.DatasetStats(**values["stats"])), grippers
            )
        if structure.rest.shape != assembly.rest.shape:
            raise ValueError("its markers are on another mesh")
        return cls(MarkerBinding(assembly, structure), grippers)

    @property
    def object(self) -> SoftObject:
        return SoftObject(self)

    @property
    def action_delay(self) -> float:
        return self.grippers.delay.item()

    def pusher_radii(self, grasp: SoftGraspState) -> Tensor:
        """The grippers' radii (G,) m as pushers, for a batch of one."""
        return torch.where(grasp.radius[0].isnan(), _PUSHER_RADIUS * self.log_radius.exp(), grasp.radius[0])

    def table_offset(self) -> Tensor:
        """() m above the table at which the mesh lies."""
        return self.clearance * self._spacing

    def values(self) -> dict[str, Tensor]:
        """The fitted values, as the keyword arguments of a `Simulator`."""
        return self.constants.values() | self.adjustments.values() | self.actuators.dynamics()._asdict()

    def simulator(self, added_mass: Tensor | np.ndarray) -> Simulator:
        """For the fitted values and `added_mass` (N,) kg. Without gradients, each thread keeps its last."""
        if torch.is_grad_enabled():
            return Simulator(self.binding.assembly, added_mass=added_mass, **self.values())
        thread, tensors = threading.get_ident(), (added_mass, *self.state_dict().values())
        key = b"".join(torch.as_tensor(each).numpy(force=True).tobytes() for each in tensors)
        if thread not in self._simulators or self._simulators[thread][0] != key:
            self._simulators[thread] = (
                key,
                Simulator(self.binding.assembly, added_mass=added_mass, **self.values()),
            )
        return self._simulators[thread][1]

    @torch.no_grad()
    def start(self, observation: Observation) -> tuple[SoftBodyState, PointMap]:
        past = past_controls(observation, self.time_step, self.actuators)
        settled = self.actuators.settled(past[:, 0], self.time_step)
        responses, memory = self.actuators.respond(settled, past, self.time_step)
        start = self.binding.start(observation, StartingActuation(self.values(), responses[:, -1]))
        state = joined([self._start_one(observation, start, index) for index in range(len(past))])
        state = replace(state, solver_state=replace(state.solver_state, actuators=memory))
        structure = self.binding.structure
        if structure.nodes_are_points:
            return state, PointMap()
        point_map = PointMap(
            torch.from_numpy(structure.point_nodes), torch.from_numpy(structure.point_weights)
        )
        if self.is_embedded:
            return state, point_map
        # A marker keeps its observed offset from the mesh, or if it is occluded the one at rest.
        residuals = torch.from_numpy(observation.points[:, -1]) - point_map(state.positions)
        at_rest = torch.from_numpy(structure.point_reference) - point_map(torch.from_numpy(structure.rest))
        return state, replace(
            point_map, offsets=torch.where(residuals.isnan(), at_rest, residuals).nan_to_num()
        )

    def _start_one(self, observation: Observation, start: InitialMotion, index: int) -> SoftBodyState:
        assembly, positions = self.binding.assembly, start.positions[index]
        added_mass = np.zeros(len(positions))
        for place, kilograms in zip(
            observation.load_position[index], observation.load_mass[index], strict=True
        ):
            added_mass += kilograms * mass_shares(positions, assembly.bodies, place)
        # A backward difference gives the velocity of half a frame ago.
        lag = -observation.time[index, -2] / 2 if observation.time.shape[1] > 1 else 0.0
        state = self.simulator(added_mass).start(
            positions, start.velocities[index], lag=min(lag, self.time_step)
        )
        ground = observation.ground[index]
        given = map(torch.from_numpy, obstacles_of(observation.obstacles[index], observation.obstacle_counts))
        state = replace(
            state,
            obstacles=ObstacleTensors(*map(torch.cat, zip(state.obstacles, given, strict=True))),
            ground=state.ground if math.isnan(ground) else state.ground.new_tensor(ground),
        )
        particles = torch.from_numpy(start.particles[index : index + 1])
        return SoftBodyState(
            solver_state=SolverState.of(state),
            grasp=empty_grasp(observation.gripper_radius[index].astype(np.float64), len(positions)),
            particles=particles,
            offsets=particles - self.binding.particles(state.positions),
            added_mass=torch.from_numpy(added_mass[None]),
        )

    @checked
    def advance(self, state: SoftBodyState, actions: Actions) -> tuple[Tensor, SoftBodyState]:
        batch = _Rollouts(state, actions)
        ended = each_rollout(self._advance_one, batch, len(state.particles), list(self.parameters()))
        if not (ended.converged.all() or self.training):
            message = (
                "Some steps did not converge. Raise the scene's `iterations`, or shorten its `time_step`."
            )
            warnings.warn(message, PliantWarning, stacklevel=3)
        return ended.path, ended.state

    def _advance_one(self, index: int, rollout: _Rollouts) -> _Ended:
        start, actions = rollout.start, rollout.actions
        first = start.solver_state.first(len(self.binding.assembly.rest))
        simulator = self.simulator(start.added_mass[0])
        state = replace(first, ground=first.ground + self.table_offset())
        radius = self.pusher_radii(start.grasp)
        pads = Pads.of(self.grippers, len(radius))
        tools = ToolStepper(self.binding, simulator, start, actions, radius, pads)
        path, converged = [], True
        for step, controls in enumerate(self.actuators.commands_of(actions)[0]):
            try:
                state = tools.step(state, step, controls)
            except DivergenceError as error:
                raise DivergenceError(f"Rollout {index} diverged in step {step}.", step, index) from error
            path.append(state.positions)
            converged &= bool(state.report[1] <= 1)
        particles = self.binding.particles(torch.stack(path)) + start.offsets
        state = replace(state, ground=first.ground, obstacles=first.obstacles)
        return _Ended(
            particles[None], start.advanced(state, tools.grasp, particles[-1:]), torch.tensor([converged])
        )

    def with_positions(self, state: SoftBodyState, positions: Tensor) -> SoftBodyState:
        binding, starts = self.binding, []
        moves = binding.nodes_from_particles((positions - state.positions).numpy(force=True))
        for index, move in enumerate(torch.from_numpy(moves)):
            old = state.solver_state.select([index]).first(len(move))
            new = self.simulator(state.added_mass[index]).start(old.positions + move, old.velocities)
            starts.append(
                SolverState.of(
                    replace(new, ground=old.ground, obstacles=old.obstacles, actuators=old.actuators)
                )
            )
        solver_state = joined(starts)
        return replace(
            state,
            solver_state=solver_state,
            grasp=replace(state.grasp, anchors=state.grasp.anchors.released()),
            particles=positions,
            offsets=positions - binding.particles(solver_state.x[:, : moves.shape[1]]),
        )

    def clamp_parameters(self) -> None:
        for part in (self.constants, self.adjustments, self.actuators):
            part.clamp_parameters()
        with torch.no_grad():
            self.grippers.clamp_parameters()
        self.log_radius.data.clamp_(-3, 3)
        self.clearance.data.clamp_(-1, 1)

    def describe(self) -> str:
        assembly = self.binding.assembly
        counts = {
            "tetrahedra": len(assembly.tetrahedra),
            "triangles": len(assembly.triangles),
            "tendons": len(assembly.tendon_controls),
            "bones": len(set(assembly.link_names)),
        }
        parts = ", ".join(f"{count:,} {noun}" for noun, count in counts.items() if count)
        return f"{self.name}: {parts}" + (
            f"; controls: {', '.join(assembly.control_names)}" if assembly.control_names else ""
        )

    def material(self) -> list[Quantity]:
        quantities = [constant.quantity() for constant in self.object.constants() if constant.is_shown]
        if isinstance(self.binding, EmbeddedBinding):
            name = "density" if self.binding.stats.mass else "density, assumed for want of a mass"
            quantities.append(Quantity(name, self.constants.value("density").item(), "kg/m^3"))
        return quantities

    def log_constants(self) -> dict[str, Tensor]:
        scaled = self.constants.constants(self.touches.tolist())
        return {each.name: each.parameter.data[each.index] for each in scaled if each.is_shown}
