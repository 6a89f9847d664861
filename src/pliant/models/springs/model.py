"""The `springs` model: its creation, its storage, and the start and the steps of a rollout."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.episode import Episode
from pliant.geometry.graphs import components, loop_count
from pliant.geometry.structure import Structure
from pliant.kernels.springs.elements import POSE
from pliant.models.batch import Actions, Observation, PointMap, RadialOffsets
from pliant.models.capabilities import Capabilities
from pliant.models.common import dataset_stats, point_identity
from pliant.models.common.clamped_ends import held_frames
from pliant.models.common.divergence import checked
from pliant.models.common.grasp import GraspModel
from pliant.models.common.grasp_constants import grasp_facts
from pliant.models.common.grasp_estimation import estimate_grasps
from pliant.models.common.state_estimation import estimate_heading, estimate_motion, measure_noise
from pliant.models.constants import Quantity
from pliant.models.interface import Model
from pliant.models.settings import ModelSettings
from pliant.models.springs.boundary import BoundaryConditions
from pliant.models.springs.constants import size_of
from pliant.models.springs.contact import Contact
from pliant.models.springs.devices import Solve, run_on_device
from pliant.models.springs.driven import DrivenNodes
from pliant.models.springs.grasping import empty_grasp, grasp_at_start
from pliant.models.springs.material import DISPLAY_NAMES, SpringMaterial
from pliant.models.springs.object_model import SpringObject
from pliant.models.springs.packing import Steps
from pliant.models.springs.rest_shape import RestShape
from pliant.models.springs.simulator import SpringSimulator
from pliant.models.springs.state import SpringState, Surroundings
from pliant.solvers.springs.system import GRAVITY, NO_FLOOR, SpringSystem


class Springs(Model):
    """A differentiable spring-mass model of a rope, a cloth or a solid.

    Attributes:
        structure: Its nodes, edges and cells.
        stats: What the training episodes showed.
        rest: The stress-free shape.
        constants: The material.
        grippers: How they grasp.
        contact: How they push.
        clamp_roll: (P, 1) rad about the rope, for a node that is in a clamp. Two markers do not show it.
        clamp_offset: (P, 3) in node spacings, from such a node's marker to the node.
        reference_frames: (P, 4) the nodes' frames in the reference pose.
        clamps_cloth: () whether a cloth's driven triangles fix their nodes' frames, as a clamp does. If not,
            they are pins, about which it bends more easily. That is how twins of format 1 were fitted.
        gravity: (3,) m/s^2.
    """

    name = "springs"
    supports = Capabilities(min_points=2, obstacle_meshes=True, fingers=True, wrenches=True)

    def __init__(self, structure: Structure, stats: dataset_stats.DatasetStats) -> None:
        super().__init__()
        self.structure, self.stats, self.time_step = structure, stats, stats.time_step
        self.rest = RestShape(structure)
        self.constants = SpringMaterial(structure, on_table=stats.table)
        self.grippers = GraspModel(stats.grippers, len(structure.rest), self.constants.spacing)
        self.contact = Contact(structure, stats.grippers, self.constants.spacing)
        self.clamp_roll = nn.Parameter(torch.zeros(len(structure.rest), 1))
        self.clamp_offset = nn.Parameter(torch.zeros(len(structure.rest), 3))
        self._driven: dict[tuple[int, ...], DrivenNodes] = {}
        self._cached_simulator: tuple[tuple, SpringSimulator] | None = None
        self.gravity: Tensor
        self.reference_frames: Tensor
        self.clamps_cloth: Tensor
        self.register_buffer("clamps_cloth", torch.tensor(True))
        self.register_buffer("gravity", torch.tensor(GRAVITY))
        self.register_buffer("reference_frames", torch.eye(1, 4).repeat(len(structure.rest), 1))

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        """An unfitted model of the object in `episodes`."""
        stats = dataset_stats.measure_stats(episodes, settings)
        model = cls.of(point_identity.find_structure(episodes, settings), stats)
        if all(model.object.has_same_points(episode, episode.frame_count) for episode in episodes):
            model.initialise(episodes)
        else:
            model.stats = dataclasses.replace(stats, registered=True)
        return model

    def initialise(self, episodes: Sequence[Episode]) -> None:
        """Estimate the noise, the grasps and the clearance from `episodes`, in the model's own points."""
        structure, driven = self.structure, tuple(episodes[0].driven.tolist())
        self.stats = dataclasses.replace(self.stats, driven=driven, **measure_noise(episodes, structure))
        delay, grasps = estimate_grasps(episodes, structure, self.constants.spacing)
        self.grippers.initialise(delay, grasps)
        self.stats = dataclasses.replace(
            self.stats, few_grasps=any(each.is_vague for each in grasps.values())
        )
        if self.may_swivel or self.stats.table:
            self.grippers.loosen()
        if clearance := dataset_stats.find_clearance(episodes, structure):
            self.constants.set(clearance=clearance, skin=clearance)
        gaps = dataset_stats.find_pusher_gaps(episodes, structure, self.action_delay)
        self.contact.initialise(
            {gripper: gap - self.constants.value("skin").item() for gripper, gap in gaps.items()}
        )
        self.clamp_parameters()

    @classmethod
    def of(cls, structure: Structure, stats: dataset_stats.DatasetStats) -> Self:
        """An unfitted model of `structure`."""
        model = cls(structure, stats)
        model.clamp_parameters()
        model._find_reference_frames()
        return model

    def extended(self, episodes: Sequence[Episode]) -> Self:
        """A copy that also has parameters for what is new in `episodes`: a table, obstacles or grippers."""
        old, new = self.stats, dataset_stats.measure_stats(episodes, ModelSettings())
        either = {
            key: getattr(old, key) or getattr(new, key)
            for key in ("mass", "table", "obstacles", "pushes", "grasps")
        }
        rotations = new.rotations if not old.grippers else old.rotations
        stats = dataclasses.replace(
            old, **either, grippers=max(old.grippers, new.grippers), rotations=rotations
        )
        model, values = type(self)(self.structure, stats), self.state_dict()
        for key, value in model.state_dict().items():
            if key in values:
                # Each further gripper starts as the last.
                rows = torch.arange(len(value)).clamp(max=len(values[key]) - 1) if value.ndim else ()
                value.copy_(values[key][rows])
        own = [each for each in episodes if model.object.has_same_points(each, each.frame_count)]
        # A twin that was made from its dimensions has seen no recording, and so no noise.
        if own and not old.noise:
            model.stats = dataclasses.replace(stats, **measure_noise(own, self.structure))
        if new.grasps and not (old.grippers and old.grasps and old.noise):
            model.grippers.initialise(*estimate_grasps(own, self.structure, self.constants.spacing))
            if model.may_swivel:
                model.grippers.loosen()
        return model

    def retimed(self, time_step: float) -> Self:
        """A copy whose steps last `time_step` s."""
        model = type(self)(self.structure, dataclasses.replace(self.stats, time_step=time_step)).eval()
        model.load_state_dict(self.state_dict())
        return model

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"kind": self.structure.kind, "stats": dataclasses.asdict(self.stats)}, self.structure.arrays()

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(Structure(kind=values["kind"], **arrays), dataset_stats.DatasetStats(**values["stats"]))

    @property
    def object(self) -> SpringObject:
        return SpringObject(self)

    @property
    def action_delay(self) -> float:
        return self.grippers.delay.item()

    def system(self) -> SpringSystem:
        """The object as the solver sees it."""
        return self.constants.system(self.rest, self.gravity)

    def simulator(self, driven: tuple[int, ...]) -> SpringSimulator:
        """The simulator for `driven` points. Without gradients it is cached until a parameter changes."""
        if driven not in self._driven:
            self._driven[driven] = DrivenNodes(self.structure, driven, clamps_cloth=bool(self.clamps_cloth))
        if torch.is_grad_enabled():
            return self._new_simulator(driven)
        key = (driven, *(tensor.numpy(force=True).tobytes() for tensor in _tensors_in(self)))
        if self._cached_simulator is None or self._cached_simulator[0] != key:
            self._cached_simulator = key, self._new_simulator(driven)
        return self._cached_simulator[1]

    def _new_simulator(self, driven: tuple[int, ...]) -> SpringSimulator:
        clamps = self.reference_frames, self.clamp_roll, self.clamp_offset * self.constants.spacing
        return SpringSimulator(self.system(), self._driven[driven], self.time_step, *clamps)

    @torch.no_grad()
    def start(self, observation: Observation) -> tuple[SpringState, PointMap]:
        lengths = self.simulator(observation.driven).rest_lengths
        state = self.state_at(*estimate_motion(self.structure, self.stats, lengths, observation), observation)
        return state, self._point_map(state, observation)

    @torch.no_grad()
    def state_at(
        self, positions: np.ndarray, velocities: np.ndarray, observation: Observation
    ) -> SpringState:
        """With the nodes at `positions` (B, P, 3) m and `velocities` m/s, in the `observation`'s scene."""
        structure, tensor = self.structure, self.gravity.new_tensor
        simulator = self.simulator(observation.driven)
        heading = estimate_heading(structure.reference, positions, simulator.driven.nodes)
        self_contact = self.stats.self_contact
        if self_contact is None:
            self_contact = observation.has_obstacles or not np.isnan(observation.ground).all()
        held = held_frames(structure, positions, observation.gripper_poses)
        return SpringState(
            motion=simulator.initial_motion(positions, velocities, heading, held),
            heading=tensor(heading),
            ground=tensor(np.where(np.isnan(observation.ground), NO_FLOOR, observation.ground)),
            added_mass=tensor(dataset_stats.place_loads(self.stats, observation, positions)),
            grasp=empty_grasp(len(positions), observation.grippers, len(structure.rest), self.gravity.dtype),
            surroundings=Surroundings.of(observation, tensor, self_contact=self_contact),
            plastic=self.gravity.new_zeros(len(positions), 0, 0),
            reactions=self.gravity.new_zeros(
                len(positions), 0, observation.grippers + len(simulator.driven.clamp_members), 6
            ),
        )

    def _point_map(self, state: SpringState, observation: Observation) -> PointMap:
        structure, tensor = self.structure, self.gravity.new_tensor
        if structure.nodes_are_points:
            return PointMap()
        particles = torch.from_numpy(structure.point_nodes)
        point_map = PointMap(particles, tensor(structure.point_weights))
        if structure.kind != "rope" or particles.shape[1] < 2:
            return point_map
        offsets = tensor(observation.points[:, -1]) - point_map(state.positions)
        return dataclasses.replace(
            point_map, radial=RadialOffsets.measure(particles, state.positions, offsets)
        )

    @checked
    def advance(self, state: SpringState, actions: Actions) -> tuple[Tensor, SpringState]:
        simulator, state, boundary = self.prepare(state, actions)
        path, impulses, state = run_on_device(simulator, self.device, _solve_uncorrected, state, boundary)
        return path, dataclasses.replace(state, reactions=simulator.wrenches(state, boundary, impulses))

    def prepare(
        self, state: SpringState, actions: Actions
    ) -> tuple[SpringSimulator, SpringState, BoundaryConditions]:
        """All that the solver needs for `actions`. In the state, grippers that close at once have."""
        simulator, props = self.simulator(actions.driven), self.contact.props(self.constants, state, actions)
        if props is None:
            return simulator, state, simulator.boundary_conditions(state, actions)
        touching = self.contact.radii(state) + self.constants.value("skin")
        state = dataclasses.replace(state, grasp=grasp_at_start(self.grippers, state, actions, touching))
        grasps = self.grippers.values(
            self.structure.skin.shape[1] - 1, self.contact.reach(self.constants, state), state.jaws
        )
        return simulator, state, simulator.boundary_conditions(state, actions, (props, grasps))

    def held_nodes(self, state: SpringState) -> Tensor:
        """(B, G, P) the nodes that stand for what each gripper held in the last step."""
        return (
            self.grippers.held_nodes(state.grasp.anchors[..., :3], state.jaws) & state.grasp.closed[..., None]
        )

    def with_positions(self, state: SpringState, positions: Tensor) -> SpringState:
        moves = positions - state.positions
        grasp = dataclasses.replace(state.grasp, closed=torch.zeros_like(state.grasp.closed))
        return dataclasses.replace(state.changed_by(moves, torch.zeros_like(moves)), grasp=grasp)

    @torch.no_grad()
    def _find_reference_frames(self) -> None:
        """Find the frames of the reference pose, from which every rollout's first frames take their roll."""
        positions = self.structure.reference[None]
        motion = self.simulator(()).initial_motion(positions, 0 * positions, np.eye(1, 4))
        frames = motion[0, POSE, positions.shape[1] :]
        if len(frames):
            self.reference_frames.copy_(frames)

    @property
    def may_swivel(self) -> bool:
        """Whether to try a grasp that swivels: on a table, or with no recorded gripper rotations."""
        return bool(self.stats.grippers) and (self.stats.table or not self.stats.rotations)

    def fitted_constants(self) -> list[str]:
        """The names of the constants that can have affected the recordings. The others stay as they are."""
        stats = self.stats
        self_contact = stats.table or stats.obstacles if stats.self_contact is None else stats.self_contact
        has_colliders = stats.obstacles or stats.pushes
        is_observable = {
            "quadratic_drag": not stats.table,
            "taper": not stats.registered,
            "friction": stats.table,
            "clearance": stats.table,
            "yield_strain": stats.table or has_colliders,
            "yield_angle": stats.table,
            "self_friction": self_contact,
            "prop_friction": has_colliders,
            "skin": self_contact or has_colliders,
        }
        return [name for name in self.constants.log if is_observable.get(name, True)]

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        self.constants.clamp_parameters()
        self.rest.clamp_parameters()
        self.grippers.clamp_parameters()
        self.contact.clamp_parameters()
        self.clamp_roll.clamp_(-math.pi, math.pi)
        self.clamp_offset.clamp_(-0.25, 0.25)

    def describe(self) -> str:
        structure = self.structure
        count, edges = len(structure.rest), structure.edges
        text = f"{self.name}: a {structure.kind} of {count} nodes and {len(edges)} edges"
        if (pieces := components(count, edges).max() + 1) > 1:
            text += f", in {pieces} pieces"
        return text + (", with a loop" if structure.kind == "rope" and loop_count(count, edges) else "")

    def material(self) -> list[Quantity]:
        shown = [constant.quantity() for constant in self.object.constants() if constant.is_shown]
        return [
            size_of(self),
            *shown,
            *(grasp_facts(self.grippers) if self.stats.grippers and self.stats.grasps else []),
        ]

    def log_constants(self) -> dict[str, Tensor]:
        shown = set(self.fitted_constants()) - ({"twist"} if self.structure.kind != "rope" else set())
        return {DISPLAY_NAMES[name]: self.constants.log[name] for name in DISPLAY_NAMES if name in shown}


def _solve_uncorrected(solve: Solve, state: SpringState, boundary: BoundaryConditions) -> Steps:
    return solve(state, boundary, None)


def _tensors_in(module: Any) -> Iterator[Tensor]:
    """All parameters and buffers, several times faster than `state_dict`."""
    yield from module._parameters.values()
    yield from module._buffers.values()
    for child in module._modules.values():
        yield from _tensors_in(child)
