"""The `continuum` model: its creation, its storage, the start of a rollout and its steps."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pliant.data.episode import Episode
from pliant.data.units import GRAVITY
from pliant.errors import PliantWarning
from pliant.geometry.sampling import is_seen, subsample_evenly
from pliant.kernels.continuum.stepping import HISTORY
from pliant.models.batch import Actions, Observation, PointMap, State
from pliant.models.capabilities import Capabilities
from pliant.models.common.actuators import ActuatorConstants, past_controls
from pliant.models.common.dataset_stats import measure_stats
from pliant.models.common.divergence import checked
from pliant.models.constants import Quantity
from pliant.models.continuum.actuation import Actuation, ActuationState
from pliant.models.continuum.base_finding import control_scales, find_body
from pliant.models.continuum.body import CORNERS, LINKS, Body
from pliant.models.continuum.material import RodFacts, RodMaterial
from pliant.models.continuum.object_model import ContinuumObject
from pliant.models.continuum.resonance import ringing_frequency
from pliant.models.interface import Model
from pliant.models.settings import ModelSettings
from pliant.solvers.continuum import CarriedPoints, ClampedRod, strains_through

# A time step is this share of sqrt(length / g), the time scale of a pendulum.
_STEP_SHARE = 0.1
# The most markers that a pose is estimated from.
_MAX_MARKERS = 32
# How far a link's stretch and angles may be from their equilibrium, over a marker's error in rod lengths.
_POSE_SPREADS = np.array([0.01, 0.05, 0.05, 0.02]) / 0.002
# As a fit starts: the share of the first pose's surprise that is slip, and the seconds in which that fades.
_SLIP_SHARE, _SLIP_TIME = 0.5, 0.5
_MAX_CONTROLS = 256


@dataclass(frozen=True)
class ContinuumState(State):
    """The rod's n links, which carry M masses and P particles.

    Attributes:
        strains: (B, HISTORY, n, 4) in the last few steps.
        slip: (B, n, 4), which is added to the rest strains.
        links, places: Of the masses, as in `CarriedPoints`: the links' own, and then the `loads` (B, L) kg.
        ground: (B,) m, the table's height; -inf for none.
        particles: (B, P, 3) m, with constant `offsets` (B, P, 3) m from the tube.
    """

    strains: Tensor
    slip: Tensor
    actuation: ActuationState
    links: Tensor
    places: Tensor
    loads: Tensor
    ground: Tensor
    particles: Tensor
    offsets: Tensor

    @property
    def positions(self) -> Tensor:
        return self.particles


class Continuum(Model):
    """An actuated rod.

    Attributes:
        base_shift: (3,) in rod lengths, from the `body`'s base to the fitted one.
        slip: (2,) the logit of its share, and the logarithm of a factor on its time.
    """

    name = "continuum"
    supports = Capabilities(
        gpu=False, controls=True, needs_controls=True, driven_points=False, obstacles=False, max_holds=0
    )

    def __init__(self, body: Body, controls: int, time_step: float, facts: RodFacts) -> None:
        super().__init__()
        self.body, self.time_step, self.rod_material = body, time_step, RodMaterial(body, facts)
        self.control_names = [f"control_{index}" for index in range(controls)]
        self.actuation = Actuation(self.control_names, time_step)
        self.base_shift = nn.Parameter(torch.zeros(3, dtype=torch.float64))
        self.slip = nn.Parameter(torch.tensor([math.log(_SLIP_SHARE / (1 - _SLIP_SHARE)), 0]).double())

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        """An unfitted model, which its controls do not move yet."""
        (body, reach), (neutral, ranges) = find_body(episodes), control_scales(episodes)
        if not ranges.any():
            message = "no control ever changes, so the twin cannot learn what they do."
            warnings.warn(f"{episodes[0].label}: {message}", PliantWarning, stacklevel=2)
        tip = int(np.nanargmax(np.where(body.is_fixed, np.nan, body.markers @ body.axes[2])))
        facts = RodFacts(
            measure_stats(episodes, settings).mass, _has_loads(episodes), ringing_frequency(episodes, tip)
        )
        step = round(_STEP_SHARE * math.sqrt(body.length / GRAVITY), 3)
        model = cls(body, len(neutral), min(max(step, 0.004), 0.03), facts)
        model.actuation.initialise(neutral, ranges, reach / body.length)
        return model

    def extend(self, episodes: Sequence[Episode]) -> None:
        """Prepare to go on with `episodes`, which may be the first with a mass, a load or some control."""
        self.actuators.extend(episodes)
        self.rod_material.learn(measure_stats(episodes, ModelSettings()).mass, has_loads=_has_loads(episodes))

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        body = self.body
        values = {
            "length": body.length,
            "controls": len(self.control_names),
            "time_step": self.time_step,
            "facts": asdict(self.rod_material.facts),
        }
        return values, {
            "base": body.base,
            "axes": body.axes,
            "markers": body.markers,
            "is_fixed": body.is_fixed,
        }

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        if not (0 < values["controls"] <= _MAX_CONTROLS and 1e-3 <= values["time_step"] <= 0.1):
            raise ValueError("its controls or its time step are out of range")
        body = Body(length=values["length"], **{name: each.copy() for name, each in arrays.items()})
        return cls(body, values["controls"], values["time_step"], RodFacts(**values["facts"]))

    @property
    def object(self) -> ContinuumObject:
        return ContinuumObject(self)

    @property
    def actuators(self) -> ActuatorConstants:
        return self.actuation.actuators

    @property
    def base(self) -> Tensor:
        """(3,) m."""
        return torch.from_numpy(self.body.base) + self.body.length * self.base_shift

    def start(self, observation: Observation) -> tuple[ContinuumState, PointMap]:
        commands = past_controls(observation, self.time_step, self.actuators)
        rest_strains, actuation = self.actuation.start(commands)
        # The loads are placed on a first estimate of the pose, and their equilibrium is the prior of the
        # second.
        masses = self._masses(observation, self._recent_strains(observation, rest_strains)[:, -1])
        ground = torch.from_numpy(np.nan_to_num(observation.ground, nan=-np.inf))
        expected = self._rod(*masses, ground).equilibrium(rest_strains)
        strains = torch.from_numpy(self._recent_strains(observation, expected))
        slip = self.slip[0].sigmoid() * (strains[:, -1] - expected)
        particles = self.body.particles(strains[:, -1], self.base)
        state = ContinuumState(
            strains, slip, actuation, *masses, ground, particles, torch.zeros_like(particles)
        )
        return state, self._point_map(observation, particles)

    def _recent_strains(self, observation: Observation, prior: Tensor) -> np.ndarray:
        """(B, HISTORY, n, 4), from those that fit the last two frames and are nearest to the `prior`."""
        markers = subsample_evenly(self.body.moving_markers, _MAX_MARKERS)
        carried = CarriedPoints(
            *(each[:, markers].repeat(len(prior), 0) for each in self.body.carried_markers)
        )
        frames = self._in_base_axes(observation.points[:, -2:, markers])
        # Each frame stands in for what the other misses, or the difference would look like motion.
        frames = np.where(is_seen(frames)[..., None], frames, frames[:, ::-1])
        before, now = (
            self._strains_through(carried, frames[:, each], prior.numpy(force=True)) for each in (0, -1)
        )
        rates = (now - before) / np.ptp(observation.time[:, -2:], axis=1).clip(1e-6)[:, None, None]
        return now[:, None] - self.time_step * np.arange(HISTORY)[::-1, None, None] * rates[:, None]

    def _masses(self, observation: Observation, strains: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """The state's `links`, `places` and `loads`, for a rod with these `strains` (B, n, 4)."""
        loads = self.body.carried(self._in_base_axes(observation.load_position), strains)
        own = self.body.along_links(0.5, len(strains))
        links, places = (torch.from_numpy(np.hstack(parts)) for parts in zip(own, loads, strict=True))
        return links, places, torch.tensor(observation.load_mass, dtype=torch.float64)

    def _point_map(self, observation: Observation, particles: Tensor) -> PointMap:
        """A fixed marker stays where it is seen, or else where it was in the fit."""
        structure = self.body.structure
        point_map = PointMap(
            torch.from_numpy(structure.point_nodes), torch.from_numpy(structure.point_weights)
        )
        last = observation.points[:, -1]
        offsets = torch.from_numpy(np.where(np.isnan(last), self.body.markers, last)) - point_map(particles)
        return replace(
            point_map, offsets=offsets.nan_to_num() * torch.from_numpy(self.body.is_fixed)[:, None]
        )

    def _strains_through(self, points: CarriedPoints, targets: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return strains_through(
            points, targets, prior, _POSE_SPREADS / self.body.length, self.body.link_length
        )

    def _in_base_axes(self, points: np.ndarray) -> np.ndarray:
        return (points - self.base.detach().numpy()) @ self.body.axes.T

    def _rod(self, links: Tensor, places: Tensor, loads: Tensor, ground: Tensor) -> ClampedRod:
        """Its points are the tip, which has no mass but can touch the table, and then the masses."""
        material, stiffness, count = self.rod_material, self.rod_material.stiffness(), len(loads)
        tips = (each[:, -1:] for each in self.body.along_links(1.0, count))
        own_masses = pad(loads.new_full((count, LINKS), 1 / LINKS), (1, 0))
        table = ground.numpy()[:, None] - self.base[2].item()
        return ClampedRod(
            link_length=self.body.link_length,
            gravity=-GRAVITY * self.body.axes[:, 2],
            stiffness=stiffness,
            viscosity=material.per_kilogram("damping") * stiffness,
            points=CarriedPoints(*map(np.hstack, zip(tips, (links.numpy(), places.numpy()), strict=True))),
            masses=torch.cat([own_masses, loads / material.per_kilogram("mass")], 1),
            floors=np.hstack([self._floors(table), table.repeat(loads.shape[1], 1)]),
        )

    def _floors(self, table: np.ndarray) -> np.ndarray:
        """(B, 1 + n) m over the base, where the tip and the links' middles touch a `table` (B, 1) m over it.

        The tube's radius and its base are estimates. So a part that nearly touches at rest, as on an arm that
        lies or stands on the table, may sink to the base's height.
        """
        touching = table + self.body.clearance
        at_rest = np.r_[LINKS, 0.5:LINKS] * self.body.link_length * self.body.axes[2, 2]
        return np.where(at_rest < touching + 2 * self.body.link_length, np.minimum(touching, 0), touching)

    @checked
    def advance(self, state: ContinuumState, actions: Actions) -> tuple[Tensor, ContinuumState]:
        rest_strains, actuation = self.actuation(state.actuation, self.actuators.commands_of(actions))
        times = self.time_step * torch.arange(1, actions.steps + 1).double()
        slips = state.slip[:, None] * (-times / (_SLIP_TIME * self.slip[1].exp())).exp()[:, None, None]
        rod = self._rod(state.links, state.places, state.loads, state.ground)
        strains = rod.rollout(state.strains, rest_strains + slips, self.time_step)
        path = self.body.particles(strains[:, HISTORY:], self.base) + state.offsets[:, None]
        return path, replace(
            state,
            strains=strains[:, -HISTORY:],
            slip=slips[:, -1],
            actuation=actuation,
            particles=path[:, -1],
        )

    def with_positions(self, state: ContinuumState, positions: Tensor) -> ContinuumState:
        """The rod follows its particles as far as it can, and part of that move counts as slip."""
        before, count = state.strains[:, -1], len(positions)
        ends = self.body.along_links(1.0, count)
        centres = positions.numpy(force=True).reshape(count, -1, CORNERS, 3).mean(2)[:, 1:]
        after = torch.from_numpy(
            self._strains_through(ends, self._in_base_axes(centres), before.numpy(force=True))
        )
        return replace(
            state,
            strains=state.strains + (after - before)[:, None],
            slip=state.slip + self.slip[0].sigmoid() * (after - before),
            particles=positions,
            offsets=positions - self.body.particles(after, self.base),
        )

    def clamp_parameters(self) -> None:
        self.rod_material.clamp_parameters()
        self.actuation.clamp_parameters()
        self.slip.data.clamp_(-4, 4)

    def describe(self) -> str:
        place = ", ".join(f"{each:.3f}" for each in self.base.tolist())
        return (
            f"{self.name}: a rod of {self.body.length:.3g} m from a base at ({place}), with "
            f"{len(self.control_names)} control{'s' * (len(self.control_names) > 1)}"
        )

    def material(self) -> list[Quantity]:
        return [constant.quantity() for constant in self.object.constants()]

    def log_constants(self) -> dict[str, Tensor]:
        return {each.name: each.parameter.data for each in self.rod_material.constants()}


def _has_loads(episodes: Sequence[Episode]) -> bool:
    return any(episode.load_mass is not None for episode in episodes)
