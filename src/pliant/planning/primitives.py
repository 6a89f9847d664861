"""Motion primitives: one move as a contact and the knots of a spline, and the timed motion that they define.

Each tool's offset from where it makes contact, a translation x and a rotation vector r, follows a natural
cubic spline through zero and the knots, clipped to the workspace. The path is parameterised by tau, the time
that it takes at the speed limits,

    d tau = max over tools of max(|dx| / max_speed, |dr| / max_turn_rate) / 0.98,

and traversed from rest to rest as

    tau(t) = (R(t) - R(t - D)) min(1, tau_end / D),

where R is the integral of a speed that rises from 0 to 1 as a half cosine in `_RAMP_SECONDS`. The motion
takes D + `_RAMP_SECONDS`. D is tau_end, unless the duration is fixed or capped; a path that needs longer is
cut short. So the speed limits and the workspace hold by construction. Controls follow the same spline,
uniformly in time, and are then held until slow actuators have caught up.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.nn.functional import pad

from pliant.models import Model
from pliant.models.batch import Batched
from pliant.models.common.actuators import actuators_of
from pliant.planning.motion import ToolMotion
from pliant.planning.objective import PlanObjective
from pliant.planning.simulation import Simulation

# What a gripper does in a move. A press is a push from above.
STAY, GRASP, PUSH = range(3)
# The spline's free knots, and the straight segments that approximate it. More knots enlarge the search space.
KNOTS, _SEGMENTS = 4, 32
# The time to accelerate or to stop, the pause before a release, and the time for the object to settle.
_RAMP_SECONDS, _PAUSE_SECONDS, _SETTLE_SECONDS = 0.25, 0.1, 0.3
# A move holds its last commands for this multiple of the actuators' delay and lag.
_SETTLE_RESPONSES = 4
# Bounds a rollout's cost. It is extended in proportion under speed limits below 0.4 m/s.
MAX_CARRY_SECONDS = 4.0
HOVER_HEIGHT = 0.04  # m above a contact, on the approach and after a release
# Metres within which a tool counts as at its contact. Otherwise noise in a cloud would restart the approach.
CONTACT_TOLERANCE = 0.002
# Metres above a push at which a tool closes, so that it catches nothing.
_CLOSING_HEIGHT = 0.15
# The fraction of the speed limits that is used, which leaves room for rounding.
_SPEED_FRACTION = 0.98
_SPLINE = CubicSpline(np.linspace(0, 1, KNOTS + 1), np.eye(KNOTS + 1), bc_type="natural")


@dataclass(frozen=True)
class MotionPrimitives(Batched):
    """A batch of B candidate moves. The search varies their knots.

    Attributes:
        origin: (B,) the state that each starts from, in the generator's batch.
        kinds: (B, G) `STAY`, `GRASP` or `PUSH`.
        position: (B, G, 3) m, where a gripper that does not stay makes contact, with `rotation` (B, G, 4).
        rank: (B,) of those contacts among the heuristic's, the most promising first.
        knots: (B, KNOTS, 6 H + A): each tool's translation in m and rotation vector in rad from its contact,
            in the world's axes, and then the controls, normalised to -1 to 1. The last knot ends the move.
        guessed: The knots of the initial guess that it was sampled from.
        noise_scale: (B, 1, 6 H + A), the scale of MPPI's noise on the knots, in the same units.
    """

    origin: Tensor
    kinds: Tensor
    position: Tensor
    rotation: Tensor
    rank: Tensor
    knots: Tensor
    guessed: Tensor
    noise_scale: Tensor


class TrajectoryGenerator:
    """Turns primitives into timed motions that start from a simulation.

    Attributes:
        control_bounds: (2, A), the controls' lowest and highest values.
        release: Whether the grippers open at the end.
        seconds: The carry's duration, or None for the shortest that the speed limits allow.
    """

    def __init__(
        self,
        simulation: Simulation,
        objective: PlanObjective,
        control_bounds: Tensor,
        *,
        release: bool,
        seconds: float | None,
    ) -> None:
        self.simulation, self.scene, self.objective = simulation, simulation.scene, objective
        self.control_bounds, self.release, self.seconds = control_bounds, release, seconds
        self.tool_count = self.scene.tool_count

    def offsets(self, knots: Tensor) -> Tensor:
        """(..., H, 6), the tools' part of `knots` (..., 6 H + A)."""
        return knots[..., : 6 * self.tool_count].unflatten(-1, (self.tool_count, 6))

    def motion(self, primitives: MotionPrimitives) -> ToolMotion:
        """The carry, a pause, and the release if there is one. It starts at the contact."""
        start, is_pushing = self.at_contact(primitives), self._of_all_tools(primitives.kinds == PUSH)
        knots = pad(primitives.knots, (0, 0, 1, 0))
        if self.tool_count:
            offsets = self.offsets(knots) * (start.closed | is_pushing)[..., None]
            path = torch.einsum("pk,bkhd->bphd", _spline_basis(_SEGMENTS, knots), offsets)
            carry = self.timed(start, path, self.seconds)
        else:
            carry = start.hold(self.scene.steps_in(self.seconds or MAX_CARRY_SECONDS))
        if self.control_bounds.numel():
            levels = torch.cat(
                [self.normalised_controls(start.controls), primitives.knots[..., 6 * self.tool_count :]], 1
            )
            fractions = ((_spline_basis(carry.steps, knots) @ levels + 1) / 2).clamp(0, 1)
            carry = replace(
                carry, controls=torch.lerp(self.control_bounds[0], self.control_bounds[1], fractions)
            )
            if seconds := _settling_seconds(self.scene.model):
                carry = ToolMotion.concatenate([carry, carry.hold(self.scene.steps_in(seconds))])
        if not self.tool_count:
            return carry
        parts = [carry, carry.hold(self.scene.steps_in(_PAUSE_SECONDS if self.release else _SETTLE_SECONDS))]
        if self.release:
            parts.append(self.release_motion(carry.hold(), is_pushing))
        return ToolMotion.concatenate(parts)

    def start_of(self, primitives: MotionPrimitives) -> Simulation:
        """A state for each, from which its `motion` can be run with no approach."""
        simulation, tools = self.simulation.select(primitives.origin.tolist()), self.at_contact(primitives)
        if not (closes := self._of_all_tools(primitives.kinds == PUSH) & tools.closed).any():
            return simulation
        raised = tools.position + pad(_CLOSING_HEIGHT * closes[..., None].to(tools.position), (2, 0))
        return simulation.run(replace(tools, position=raised).hold(1))[1]

    def normalised_controls(self, controls: Tensor) -> Tensor:
        """`controls` (..., A), mapped from their bounds to -1 to 1."""
        low, high = self.control_bounds
        return 2 * (controls - low) / (high - low).clamp(min=1e-30) - 1

    def at_contact(self, primitives: MotionPrimitives) -> ToolMotion:
        """The tools at the instant that they have grasped, or are about to push."""
        tools, kinds = self.simulation.tools.select(primitives.origin), primitives.kinds
        position, rotation = map(self._of_all_tools, (primitives.position, primitives.rotation))
        position, is_new = self.clipped(position), self._of_all_tools(kinds != STAY)
        must_move = is_new & ((position - tools.position).norm(dim=-1) > CONTACT_TOLERANCE)
        closes = (kinds == GRASP) | ((kinds == PUSH) & torch.from_numpy(self.scene.closes_to_push))
        return replace(
            tools,
            position=position.where(must_move[..., None], tools.position),
            rotation=rotation.where(is_new[..., None], tools.rotation),
            closed=tools.closed | self._of_all_tools(closes),
        )

    def _of_all_tools(self, values: Tensor) -> Tensor:
        """(B, 1, H, ...), the grippers' `values` (B, G, ...) with zeros for the clamps."""
        clamps = values.new_zeros(len(values), self.tool_count - values.shape[1], *values.shape[2:])
        return torch.cat([values, clamps], 1)[:, None]

    def release_motion(self, tools: ToolMotion, is_pushing: Tensor | bool = False) -> ToolMotion:
        """The closed grippers open, they and those that push (B, 1, H) rise, and the object settles."""
        opens = tools.closed & (torch.arange(self.tool_count) < self.scene.grippers)
        rise = pad(HOVER_HEIGHT * (opens | is_pushing)[..., None].to(tools.position), (2, 3))
        away = self.timed(replace(tools, closed=tools.closed & ~opens), torch.cat([0 * rise, rise], 1))
        return ToolMotion.concatenate(
            [away, away.hold(max(0, self.scene.steps_in(_SETTLE_SECONDS) - away.steps))]
        )

    @property
    def release_steps(self) -> int:
        """The length of a `release_motion`."""
        return self.release_motion(self.simulation.tools, is_pushing=True).steps

    def min_duration(self, primitives: MotionPrimitives) -> Tensor:
        """(B,) s at the speed limits, along straight lines between the knots."""
        return self._path_time(self.offsets(pad(primitives.knots, (0, 0, 1, 0))))[:, -1] + _RAMP_SECONDS

    def clipped(self, position: Tensor) -> Tensor:
        """The tools' `position` (..., H, 3) m, brought into their workspace."""
        return position.maximum(self.objective.low).minimum(self.objective.high)

    def _path_time(self, path: Tensor) -> Tensor:
        """(B, M) s, tau at each point of `path` (B, M, H, 6)."""
        segments, objective = path.detach().diff(dim=1), self.objective
        moves, turns = segments[..., :3].norm(dim=-1), segments[..., 3:].norm(dim=-1)
        seconds = torch.maximum(moves / objective.max_speed, turns / max(objective.max_turn_rate, 1e-9))
        return pad((seconds.amax(-1) / _SPEED_FRACTION + 1e-9).cumsum(1), (1, 0))

    def timed(self, start: ToolMotion, path: Tensor, seconds: float | None = None) -> ToolMotion:
        """The motion from `start` along the offsets `path` (B, M, H, 6), timed by tau(t)."""
        shifts = self.clipped(start.position + path[..., :3]) - start.position
        path = torch.cat([shifts, path[..., 3:] * bool(self.objective.max_turn_rate)], -1)
        tau = self._path_time(path)
        tau_end = tau[:, -1:]
        duration = torch.full_like(tau_end, max(seconds - _RAMP_SECONDS, 1e-3)) if seconds else tau_end
        if not seconds and path.shape[1] > 2:
            duration = duration.clamp(max=MAX_CARRY_SECONDS * max(1, 0.4 / self.objective.max_speed))
        steps = self.scene.steps_in(float(duration.max()) + _RAMP_SECONDS)
        time = self.scene.time_step * torch.arange(steps + 1).to(tau)
        rate = (tau_end / duration).clamp(max=1)
        progress = (_ramp_distance(time) - _ramp_distance(time - duration)) * rate
        # Interpolate the path linearly at tau = progress.
        after = torch.searchsorted(tau, progress.contiguous()).clamp(1, path.shape[1] - 1)
        earlier, later = tau.gather(1, after - 1), tau.gather(1, after)
        fractions = ((progress - earlier) / (later - earlier).clamp(min=1e-12)).clamp(0, 1)
        rows = torch.arange(len(path))[:, None]
        offsets = torch.lerp(path[rows, after - 1], path[rows, after], fractions[..., None, None])
        return start.hold(steps).displaced(offsets[..., :3], offsets[..., 3:])


def _settling_seconds(model: Model) -> float:
    """Without this wait, a move could swing through its goal, with commands still to take effect."""
    if (actuators := actuators_of(model)) is None:
        return 0.0
    response = (actuators.value("delay") + actuators.value("lag")).max().item()
    return min(_SETTLE_RESPONSES * response, MAX_CARRY_SECONDS)


def _spline_basis(segments: int, like: Tensor) -> Tensor:
    """(segments + 1, KNOTS + 1), the matrix from the start and the knots to evenly spaced spline points."""
    return like.new_tensor(_SPLINE(np.linspace(0, 1, segments + 1)))


def _ramp_distance(time: Tensor) -> Tensor:
    """R(t) in s: the integral of the speed (1 - cos(pi t / ramp)) / 2, which stays 1 after the ramp."""
    early = time.clamp(0, _RAMP_SECONDS)
    return (
        early / 2
        - _RAMP_SECONDS / (2 * math.pi) * (math.pi * early / _RAMP_SECONDS).sin()
        + (time - _RAMP_SECONDS).relu()
    )
