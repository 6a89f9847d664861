"""The `residual` model: the loop that alternates the network's corrections with the backbone's steps."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.geometry import quaternions as q
from pliant.kernels.residual.correction import CorrectionLimits
from pliant.models.batch import Actions, Observation, PointMap
from pliant.models.common.device_copies import copy_to_device
from pliant.models.common.divergence import checked
from pliant.models.residual.base import CorrectedSprings
from pliant.models.residual.compiled import solve_compiled
from pliant.models.residual.features import FEATURE_COUNT, ResidualFeatures
from pliant.models.residual.network import ResidualNetwork, mix
from pliant.models.residual.offsets.model import OffsetResidual
from pliant.models.residual.state import ResidualState, StillnessCounter
from pliant.models.residual.table.model import TableResidual
from pliant.models.residual.weights import WeightCache
from pliant.models.springs import BoundaryConditions, Solve, Springs, SpringState, Steps, run_on_device
from pliant.models.springs.simulator import SpringSimulator

# Seconds between two runs of the network, as in the paper.
_INTERVAL = 0.1
# m/s^2 along each of a particle's axes: a_max. A higher bound lets the network override the physics.
_MAX_ACCELERATION = 24.0
# On a table the correction stays below g, or the network could lift the object.
_MAX_ACCELERATION_ON_TABLE = 4.0
# The share of the neighbours' mean that is subtracted, so that a correction is mostly an internal force.
_REACTION = 0.85
# s_max along each of a particle's axes, as a share of the object's size.
_MAX_OFFSET = 0.03
# With self-contact it is also at most this share of the contact radius.
_MAX_OFFSET_IN_SKIN = 0.4
# Once the attachments have stayed within this share of the size for this many intervals, each correction is
# replaced by its running mean. A constant force does no lasting work, so a resting object stays at rest.
_STILL_TOLERANCE, _STILL_INTERVALS = 0.005, 100


@dataclass(frozen=True, kw_only=True)
class Ablation:
    """Parts of the model that can be left out, to see what each is worth.

    Attributes:
        window: The transformer over recent steps.
        gate: A learned blend of its correction with the decoder's; without it, their mean.
        detached: Train as the paper does, with no gradients through the physics.
    """

    window: bool = True
    gate: bool = True
    detached: bool = False


class Residual(CorrectedSprings):
    """Physics-guided residual dynamics: a spring `backbone` whose motion a network corrects.

    Attributes:
        ablation: The parts that are left out.
        period: The backbone's steps between two runs of the network.
    """

    acts_on_backbone = True
    network: ResidualNetwork

    def __init__(self, backbone: Springs, ablation: Ablation, period: int) -> None:
        super().__init__(backbone)
        self.ablation, self.period = ablation, period
        self.features = ResidualFeatures(backbone, period * self.time_step)
        self.network = ResidualNetwork(
            backbone.structure, FEATURE_COUNT, window=ablation.window, gate=ablation.gate
        )
        self._packed_weights = WeightCache()

    @classmethod
    def around(cls, backbone: Springs, ablation: Ablation) -> Self:
        """Wrap `backbone` in a new network, whose correction is zero until it is trained."""
        return cls(backbone, ablation, max(1, round(_INTERVAL / backbone.time_step)))

    def with_backbone(self, backbone: Springs) -> Self:
        """The same network around another `backbone` of the same object."""
        model = type(self)(backbone, self.ablation, self.period)
        model.network.load_state_dict(self.network.state_dict())
        return model

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = self.backbone.config()
        return {"backbone": values, "ablation": asdict(self.ablation), "period": self.period}, arrays

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
        """Any form of the model, since all have one name."""
        if values.get("correction") == "offsets":
            return OffsetResidual.from_config(values, arrays)
        if values.get("correction") == "slide":
            return TableResidual.from_config(values, arrays)
        if not (isinstance(values["period"], int) and values["period"] >= 1):
            raise ValueError(f"its period is {values['period']!r}")
        return cls(
            Springs.from_config(values["backbone"], arrays), Ablation(**values["ablation"]), values["period"]
        )

    def start(self, observation: Observation) -> tuple[ResidualState, PointMap]:
        physics, point_map = self.backbone.start(observation)
        positions, heading = physics.positions, physics.heading
        if observation.augment:
            angle = 2 * math.pi * torch.rand(len(heading), 1, dtype=heading.dtype)
            heading = q.about(heading.new_tensor([0.0, 0.0, 1.0]), angle)
        state = ResidualState(
            physics=physics,
            memory=self.network.empty_memory(len(positions)),
            stillness=StillnessCounter(
                positions.new_zeros(*positions.shape[:2], 4), positions.new_zeros(len(positions), 1, 1)
            ),
            scene_axes=q.axes(heading),
            previous_positions=positions - physics.velocities * (self.period * self.time_step),
            acceleration=torch.zeros_like(positions),
            offsets=positions.new_zeros(len(positions), 2, *positions.shape[1:]),
            phase=0,
            period=self.period,
        )
        return state, point_map

    @checked
    def advance(self, state: ResidualState, actions: Actions) -> tuple[Tensor, ResidualState]:
        solve_corrected = copy_to_device(self, self.device, exclude=self.backbone)._solve_corrected
        simulator, physics, boundary = self.backbone.prepare(state.physics, actions)
        state = replace(state, physics=physics)
        steps = self._solve_compiled(simulator, state, boundary)
        path, impulses, state = steps or run_on_device(
            simulator, self.device, solve_corrected, state, boundary
        )
        physics = replace(state.physics, reactions=simulator.wrenches(state.physics, boundary, impulses))
        return path, replace(state, physics=physics)

    def _solve_compiled(
        self, simulator: SpringSimulator, state: ResidualState, boundary: BoundaryConditions
    ) -> tuple[Tensor, Tensor, ResidualState] | None:
        """As `_solve_corrected`, but None if the kernels do not apply or an interval needs more substeps."""
        is_float32 = state.physics.motion.dtype == self.features.reference.dtype == torch.float32
        if torch.is_grad_enabled() or self.device.type != "cpu" or not is_float32:
            return None
        limits = CorrectionLimits(
            acceleration=self._max_acceleration,
            offset=self._max_offset(state.physics),
            reaction=_REACTION,
            still_tolerance=_STILL_TOLERANCE * self.features.size,
            still_intervals=_STILL_INTERVALS,
        )
        network = self._packed_weights.of(self.network), self.features.scales(), limits
        return solve_compiled(simulator, self.backbone.grippers, network, state, boundary)

    def _solve_corrected(
        self, solve: Solve, state: ResidualState, boundary: BoundaryConditions
    ) -> tuple[Tensor, Tensor, ResidualState]:
        """The backbone's `Steps`, cut into intervals, with a run of the network before each."""
        paths, impulses = [], []
        for interval in boundary.split(self.period - state.phase % self.period, self.period):
            if not state.phase % self.period:
                state = self._with_new_correction(state, self._targets(state.physics, interval))
            steps = self._step_backbone(solve, state, interval)
            paths.append(steps.path + state.offsets_after(state.phase, interval.steps))
            impulses.append(steps.impulses)
            state = replace(state, physics=steps.state, phase=state.phase + interval.steps)
        return torch.cat(paths, 1), torch.cat(impulses, 1), state

    def _targets(self, state: SpringState, boundary: BoundaryConditions) -> Tensor:
        """(B, P, 4) one for a node that is driven or grasped in the next step, and its target in metres."""
        targets, scene = boundary.first_targets(state.positions.shape[1]), boundary.scene
        if scene is None or not (grippers := scene.tool_frames.shape[2]):
            return targets
        anchors = state.grasp.anchors[..., :3]
        held = self.backbone.grippers.held_nodes(anchors, state.jaws) * scene.commands[:, 0, :, :1]
        goals = scene.prop_path[:, 1, :grippers, None] + q.rotate(scene.tool_frames[:, 1, :, None], anchors)
        grasped = (pad(goals, (1, 0), value=1.0) * held[..., None]).sum(1)
        return torch.where(targets[..., :1] > 0, targets, grasped / grasped[..., :1].clamp(min=1))

    def _with_new_correction(self, state: ResidualState, targets: Tensor) -> ResidualState:
        """Run the network for the coming interval, given its `_targets`."""
        physics, neighbours = state.physics, self.network.neighbours
        held = targets[..., :1].detach()
        features, axes = self.features(
            physics,
            held,
            targets[..., 1:],
            state.previous_positions,
            state.acceleration,
            state.scene_axes,
            neighbours,
        )
        outputs, memory = self.network(features, state.memory)
        acceleration, offset = (outputs.unflatten(-1, (2, 3, 1)) * axes[:, :, None]).sum(-2).unbind(-2)
        acceleration = (acceleration - _REACTION * mix(neighbours, acceleration)).transpose(0, 1) * (1 - held)
        offset = offset.transpose(0, 1) * ((1 - held) * self._max_offset(physics))

        stillness = state.stillness.updated(targets, _STILL_TOLERANCE * self.features.size)
        last_offset = state.offsets[:, 1]
        # On a GPU the test would cost a wait for the device, and a weight of one changes nothing.
        if not targets.is_cpu or stillness.intervals.max() > _STILL_INTERVALS:
            weight = 1 / (stillness.intervals - _STILL_INTERVALS).clamp(min=1)
            acceleration = torch.lerp(state.acceleration, acceleration, weight)
            offset = torch.lerp(last_offset, offset, weight)
        if not state.phase:
            # The observed positions include the offset, so the backbone's nodes start without it.
            physics, last_offset = physics.changed_by(-offset, torch.zeros_like(offset)), offset
        return replace(
            state,
            physics=physics,
            memory=memory,
            stillness=stillness,
            previous_positions=physics.positions,
            acceleration=acceleration,
            offsets=torch.stack([last_offset, offset], 1),
            phase=0,
        )

    @property
    def _max_acceleration(self) -> float:
        return _MAX_ACCELERATION_ON_TABLE if self.backbone.stats.table else _MAX_ACCELERATION

    def _max_offset(self, state: SpringState) -> float:
        """Metres. Contact does not see the offsets, so they must not take one thin layer through another."""
        largest = _MAX_OFFSET * self.features.size
        if self.backbone.structure.kind == "solid" or not state.surroundings.self_contact:
            return largest
        return min(largest, _MAX_OFFSET_IN_SKIN * self.backbone.constants.value("skin").item())

    def _step_backbone(self, solve: Solve, state: ResidualState, boundary: BoundaryConditions) -> Steps:
        """The acceleration is constant over the interval. An impulse would excite the stiff modes."""
        acceleration = self._max_acceleration * state.acceleration
        if not (self.ablation.detached and self.training):
            return solve(state.physics, boundary, acceleration)
        with torch.no_grad():
            path, impulses, physics = solve(state.physics, boundary, acceleration)
        # A straight-through estimator: these terms are zero, with the gradient of free particles.
        zero = acceleration - acceleration.detach()
        time = self.time_step * torch.arange(1, boundary.steps + 1).to(acceleration)
        moves = zero[:, None] * (time**2 / 2)[:, None, None]
        return Steps(path + moves, impulses, physics.changed_by(moves[:, -1], zero * time[-1]))

    def with_positions(self, state: ResidualState, positions: Tensor) -> ResidualState:
        moves = positions - state.positions
        physics = self.backbone.with_positions(state.physics, state.physics.positions + moves)
        return replace(state, physics=physics, previous_positions=state.previous_positions + moves)
