"""The `splat-graph` model: its creation, its storage, the start of a rollout and its loop."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pliant._util.array_groups import section
from pliant.data.episode import Episode
from pliant.data.scans import scan_of
from pliant.errors import InputError
from pliant.geometry.measures import nearest_rotations
from pliant.geometry.sampling import is_seen
from pliant.geometry.shape import Scan
from pliant.geometry.structure import Structure
from pliant.models.batch import Actions, Observation, PointMap, State, joined
from pliant.models.capabilities import Capabilities
from pliant.models.common.device_copies import advance_on_device
from pliant.models.common.divergence import checked
from pliant.models.common.pretrained import load_weights, weights_path
from pliant.models.interface import Model
from pliant.models.settings import ModelSettings
from pliant.models.splat_graph.body import ClusteredSplats, ProxyMesh
from pliant.models.splat_graph.dynamics import ClusterDynamics
from pliant.models.splat_graph.hierarchy import Hierarchy
from pliant.models.splat_graph.implicit.dynamics import ImplicitDynamics
from pliant.models.splat_graph.object_model import SplatObject
from pliant.models.splat_graph.state import SplatState, initial_state
from pliant.splats.gaussians import Splats

# Seconds. A step is one frame of the video, within these bounds: shorter ones are slow, longer ones coarse.
_TIME_STEP_RANGE = (1 / 15, 0.1)


@dataclass(frozen=True)
class SplatGraphConfig:
    """The stored options of a `SplatGraph`.

    Attributes:
        time_step: Seconds.
        ground: Metres, the table's height when the body was reconstructed, or None.
        leave_out: The parts of its training that were left out.
        is_implicit: Whether it has the dynamics of a twin that was stored in format 1.
    """

    time_step: float
    ground: float | None
    leave_out: Sequence[str] = ()
    is_implicit: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.time_step <= 1 and np.isfinite(self.ground or 0)):
            raise ValueError("its time step or its table is malformed")


class SplatGraph(Model):
    """Learned dynamics of clusters of Gaussians. Its particles are whatever points it is started from.

    Attributes:
        body: The Gaussians and their clusters.
        proxy: The mesh that registers those to an episode's points.
        options: The time step, the table and the ablations.
        dynamics: One step, with all the parameters.
    """

    name = "splat-graph"
    supports = Capabilities(
        any_points=True,
        video_start=True,
        driven_points=False,
        loads=False,
        obstacles=False,
        max_points=20_000,
        max_holds=16,
    )

    def __init__(self, body: ClusteredSplats, proxy: ProxyMesh, options: SplatGraphConfig) -> None:
        super().__init__()
        self.body, self.proxy, self.options, self.time_step = body, proxy, options, options.time_step
        self.dynamics = (ImplicitDynamics if options.is_implicit else ClusterDynamics)(body.hierarchy.spacing)
        # (N, 3) m, the points of the frame that `body` was reconstructed from, if rollouts start there.
        self._reconstructed_points: np.ndarray | None = None
        self._tracks_control_points = False

    @classmethod
    def of_splats(cls, splats: Splats, episode: Episode, settings: ModelSettings) -> Self:
        """A pretrained model of `splats`, whose centres are among the points of the episode's first frame."""
        try:
            proxy = ProxyMesh.under(scan_of(episode, slice(1)), settings.structure)
        except InputError as error:
            raise InputError(f"{episode.label}: its Gaussians have no clear shape: {error}.") from error
        body = ClusteredSplats.of(episode.label, splats, proxy.structure.kind)
        step = float(np.median(np.diff(episode.time)))
        return cls.pretrained(
            body, proxy, SplatGraphConfig(min(step, 1.0), episode.ground, list(settings.leave_out))
        )

    @classmethod
    def pretrained(cls, body: ClusteredSplats, proxy: ProxyMesh, options: SplatGraphConfig) -> Self:
        """With the weights that the package ships, and a time step that they were trained for."""
        step = float(np.clip(options.time_step, *_TIME_STEP_RANGE))
        model = cls(body, proxy, replace(options, time_step=step, is_implicit=False))
        load_weights(model.dynamics, weights_path(cls.name))
        return model

    def with_body(self, body: ClusteredSplats, episode: Episode) -> Self:
        """The same network for another `body`, which starts at rest as in the first frame of `episode`."""
        model = copy.copy(self)
        model.body, model._reconstructed_points = body, episode.points[0]
        model.options = replace(self.options, ground=episode.ground)
        return model

    def striding(self, steps: int) -> Self:
        """The same network, with a time step that is `steps` times as long."""
        model = copy.copy(self)
        model.time_step = steps * self.options.time_step
        return model

    def on_control_points(self) -> Self:
        """The same model, whose particles are its body's `control_points`."""
        model = copy.copy(self)
        model._tracks_control_points = True
        return model

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        parts = {
            "splats": {name: array.numpy(force=True) for name, array in vars(self.body.splats).items()},
            "hierarchy": vars(self.body.hierarchy),
            "structure": self.proxy.structure.arrays(),
        }
        arrays = {
            f"{part}/{name}": array for part, members in parts.items() for name, array in members.items()
        }
        values = asdict(self.options) | {"kind": self.proxy.structure.kind}
        return values, arrays | {"pose": self.proxy.pose}

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        stored = section(arrays, "splats")
        splats = Splats(**{name: torch.from_numpy(array).float() for name, array in stored.items()})
        if not (len(splats) and splats.finite().all()):
            raise ValueError("its splats are not finite")
        proxy = ProxyMesh(Structure(values["kind"], **section(arrays, "structure")), arrays["pose"])
        options = SplatGraphConfig(
            values["time_step"], values["ground"], values["leave_out"], bool(values["is_implicit"])
        )
        return cls(ClusteredSplats(splats, Hierarchy(**section(arrays, "hierarchy"))), proxy, options)

    @property
    def object(self) -> SplatObject:
        return SplatObject(self)

    def start(self, observation: Observation) -> tuple[SplatState, PointMap]:
        states, known = zip(
            *(self._start_one(observation, index) for index in range(len(observation.points))), strict=True
        )
        point_map = (
            PointMap()
            if self._tracks_control_points
            else PointMap(known=torch.from_numpy(np.array(known))[..., None])
        )
        return joined(states), point_map

    def _start_one(self, observation: Observation, index: int) -> tuple[SplatState, np.ndarray]:
        """The state of rollout `index`, and which of its points (N,) were seen."""
        hierarchy, observed, ground = (
            self.body.hierarchy,
            observation.points[index],
            float(observation.ground[index]),
        )
        visible = is_seen(observed)
        # Each point where it was last seen. Without identities, frames cannot be mixed.
        usable = np.flip(visible if observation.tracked else visible.any(1, keepdims=True), 0)
        latest = len(observed) - 1 - usable.argmax(0)
        points = observed[latest, np.arange(observed.shape[1])]
        known = is_seen(points)
        points = np.where(known[:, None], points, points[known][0])
        if self._reconstructed_points is not None:
            # No registration is needed, but an episode far from the origin has been shifted towards it.
            shift = np.nanmean(observed[0] - self._reconstructed_points, axis=0)
            (before, control_points), rest_positions = [self.body.control_points + shift] * 2, points - shift
        else:
            scan = Scan(observed, observation.tracked, None if np.isnan(ground) else ground)
            try:
                (before, control_points), rest_positions = self.proxy.register(self.body, scan, points)
            except InputError as error:
                raise InputError(f"The observed points cannot be matched to the twin: {error}.") from error
        weights = hierarchy.blend(rest_positions)
        if self._tracks_control_points:
            weights, points = np.eye(len(hierarchy.centres)).repeat(4, 0), control_points
        dt = -observation.time[index, -2] if len(observed) > 1 else 1.0
        state = initial_state(
            hierarchy,
            control_points,
            (control_points - before)[::4] / dt,
            clearances=hierarchy.centres[:, 2]
            - (np.nan if self.options.ground is None else self.options.ground),
            ground=ground,
            gripper_radius=observation.gripper_radius[index],
            weights=weights,
            points=points,
            dtype=self.dynamics.grasp.swing.dtype,
        )
        state = self.dynamics.started(state, hierarchy, self.proxy.structure.kind)
        if self._tracks_control_points:
            state = replace(
                state, rest_positions=state.rest_positions.new_tensor(self.body.control_points)[None]
            )
        return state, known

    @checked
    def advance(self, state: SplatState, actions: Actions) -> tuple[Tensor, State]:
        return advance_on_device(self, SplatGraph._steps, state, actions)

    def _steps(self, state: SplatState, actions: Actions) -> tuple[Tensor, SplatState]:
        maps, pads = [], self.dynamics.grasp.pads(state)
        for step in range(actions.steps):
            state = self.dynamics(state, actions, step, pads, self.time_step)
            maps.append(state.maps)
        return state.particles_under(torch.stack(maps, 1)), state

    def with_positions(self, state: SplatState, positions: Tensor) -> SplatState:
        """Move each cluster by the rigid motion that best fits its particles' (Kabsch's algorithm)."""
        weights = state.weights.mT
        # A cluster that carries no particle goes with the nearest ones.
        nearness = (-torch.cdist(state.centres, state.positions) / state.graph.fine.spacing).softmax(-1)
        weights = weights + 0.01 * nearness
        weights = weights / weights.sum(-1, keepdim=True)
        before, after = weights @ state.positions, weights @ positions
        arms = positions[:, None] - after[:, :, None], state.positions[:, None] - before[:, :, None]
        covariance = torch.einsum("bkp,bkpi,bkpj->bkij", weights, *arms)
        # Points along a rope leave its roll undetermined, so bias the fit towards keeping the vertical.
        bias = torch.diag(covariance.new_tensor([1e-3, 1e-3, 0.1])) * state.graph.fine.spacing[..., None] ** 2
        rotations = torch.from_numpy(nearest_rotations((covariance + bias).numpy(force=True)))
        return replace(
            state,
            centres=after + (rotations @ (state.centres - before)[..., None])[..., 0],
            rotations=state.rotations @ rotations.mT,
            grasp=state.grasp.released(),
        )

    def log_constants(self) -> dict[str, Tensor]:
        return {each.name: each.parameter.data[each.index] for each in self.object.constants()}

    def clamp_parameters(self) -> None:
        self.dynamics.clamp_parameters()

    def describe(self) -> str:
        hierarchy, weights = self.body.hierarchy, sum(value.numel() for value in self.parameters())
        dynamics = "an implicit step" if self.options.is_implicit else f"a network of {weights:,} weights"
        clusters = f"{len(hierarchy.centres)} and {hierarchy.parents.max() + 1} clusters"
        return f"{self.name}: {dynamics} on {clusters} of a {self.proxy.structure.kind}"
