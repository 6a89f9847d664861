"""The binding of a scene that the user has built, which an episode observes through markers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.graphs import unique_edges
from pliant.geometry.measures import apply_rigid_fit
from pliant.geometry.sampling import is_seen, subsample_randomly
from pliant.geometry.structure import Structure
from pliant.kernels.compiling import in_parallel
from pliant.models.batch import Observation
from pliant.models.softbody.binding import InitialMotion, PointBinding, StartingActuation
from pliant.solvers.actuation import RANGES as ACTUATOR_DYNAMICS
from pliant.solvers.projective.assembly import PINNED, Assembly
from pliant.solvers.projective.attachments import embedding_weights
from pliant.solvers.projective.elements import elements_of
from pliant.solvers.projective.gaps import PointConstraints
from pliant.solvers.projective.simulator import Simulator

# A marker beside a pin that moves less than this share of the largest motion is on the fixture.
_FIXTURE_MOTION = 0.05
# As a share of the scene's size, the farthest that a marker may be from a node, beyond one spacing.
_MAX_MARKER_DISTANCE = 0.25
# A marker's constraint is this many times as compliant as the material, so that noise makes no dents.
_RELATIVE_COMPLIANCE = 3.0
# More of either estimate a pose more exactly, and take longer.
_MAX_CONSTRAINTS, _SETTLING_STEPS = 60, 3


class MarkerBinding(PointBinding):
    """The particles are the mesh's nodes. Their pose is the actuated equilibrium that fits the markers."""

    @classmethod
    def of(cls, assembly: Assembly, episodes: Sequence[Episode]) -> Self:
        """A scene with no markers takes them from the first frames, which must show it at rest."""
        rest, elements, markers = assembly.rest, elements_of(assembly), assembly.markers
        for episode in episodes:
            if reason := _mismatch(assembly, episode, len(markers) or episodes[0].point_count):
                raise InputError(f"{episode.label}: cannot be matched to the scene: {reason}.")
        weighed, scene_mass = (
            episodes[0].mass,
            elements.volumes @ assembly.materials[assembly.element_bodies, 2],
        )
        if weighed and abs(scene_mass / weighed - 1) > 0.1:
            raise InputError(
                f"{episodes[0].label}: its `mass` is {weighed:g} kg, and the scene's flesh weighs "
                f"{scene_mass:.3g} kg. Multiply the scene's `density` by {weighed / scene_mass:.3g}, or "
                "leave `mass` out."
            )
        if not len(markers):
            markers = np.ma.median(
                np.ma.masked_invalid([each.points[0] for each in episodes]), axis=0
            ).filled(np.nan)
        placed = np.flatnonzero(is_seen(markers))
        gaps, nearest = KDTree(rest).query(markers[placed])
        if not len(placed):
            raise InputError(
                f"{episodes[0].label}: its first frame shows no point. Give the scene its markers."
            )
        if gaps.max() > _MAX_MARKER_DISTANCE * np.ptp(rest, axis=0).max() + elements.spacing:
            raise InputError(
                f"{episodes[0].label}: point {placed[gaps.argmax()]} is {gaps.max():.3g} m from the "
                "scene's bodies. Give both in metres and in the same axes."
            )
        nodes, weights = embedding_weights(rest, assembly.bodies, markers[placed])
        travel = np.fmax.reduce(
            [np.fmax.reduce(np.linalg.norm(each.points - each.points[0], axis=-1)) for each in episodes]
        )
        if len(pinned := assembly.pinned):
            still = travel[placed] < _FIXTURE_MOTION * np.fmax.reduce(travel)
            apart, pins = KDTree(rest[pinned]).query(markers[placed])
            still &= apart < gaps + elements.spacing / 2
            nearest[still] = pinned[pins[still]]
            nodes[still], weights[still] = nearest[still, None], np.eye(1, nodes.shape[1])
        owners, carriers = np.full(len(markers), -1), np.zeros((len(markers), nodes.shape[1]), int)
        shares = np.full(carriers.shape, np.nan)
        owners[placed], carriers[placed], shares[placed] = nearest, nodes, weights
        edges = unique_edges(assembly.tetrahedra, assembly.triangles)
        structure = Structure(
            kind="solid" if len(assembly.tetrahedra) else "cloth",
            reference=rest,
            rest=rest,
            edges=edges,
            faces=elements.faces,
            tetrahedra=assembly.tetrahedra,
            node_share=np.full(len(rest), elements.volumes.sum() / len(rest)),
            edge_share=np.full(len(edges), elements.volumes.sum() / len(edges)),
            point_owner=owners,
            point_reference=markers,
            point_nodes=carriers,
            point_weights=shares,
        )
        return cls(assembly, structure)

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        structure = self.structure
        if reason := _mismatch(self.assembly, episode, len(structure.point_owner)):
            return reason
        known = episode.points[frames][:, structure.point_owner >= 0]
        if not is_seen(known).any():
            return "none of the twin's points is seen in the observed frames"
        frame = episode.points[frames][is_seen(known).any(1).argmax()]
        seen = is_seen(frame + structure.point_reference)
        reference = structure.point_reference[seen]
        moves = frame[seen] - (
            reference if self._is_anchored else apply_rigid_fit(reference, reference, frame[seen])
        )
        if (gap := np.linalg.norm(moves, axis=1).max()) > 2 * np.ptp(structure.rest, axis=0).max():
            return (
                f"its points are up to {gap:.3g} m from the scene's markers; give them in metres, in its axes"
            )
        return None

    def rest_episode(self, table_offset: float) -> Episode:
        names, ground = self.assembly.control_names, self.assembly.world.ground
        controls = np.zeros((2, len(names))) if names else None
        return Episode.still(self.structure.point_reference, ground=ground, controls=controls)

    def start(self, observation: Observation, actuation: StartingActuation) -> InitialMotion:
        # The responses have been through the actuators' dynamics already.
        values = {name: each for name, each in actuation.values.items() if name not in ACTUATOR_DYNAMICS}

        @torch.no_grad()
        def motion(index: int) -> tuple[np.ndarray, np.ndarray]:
            points, time = observation.points[index], observation.time[index]
            visible = is_seen(points + self.structure.point_reference)
            frames = np.flatnonzero(2 * visible.sum(1) >= visible.sum(1).max())[-2:]
            # The same markers in both frames, or their difference would look like motion.
            frames = frames if visible[frames].all(0).any() else frames[1:]
            common = np.logical_and.reduce(visible[frames])
            simulator, responses = (
                Simulator(self._quasi_static, **values | {"damping": 0.0}),
                actuation.responses[index],
            )
            poses = [self._estimate_pose(simulator, responses, points[frame], common) for frame in frames]
            velocities = (poses[-1] - poses[0]) / (np.ptp(time[frames]) or 1)
            return poses[-1] - time[frames[-1]] * velocities, velocities

        positions, velocities = map(
            np.array, zip(*in_parallel(motion, range(len(observation.points))), strict=True)
        )
        return InitialMotion(positions, velocities, positions.copy())

    def particles(self, nodes: Tensor) -> Tensor:
        return nodes

    def carriers(self, points: list[int]) -> tuple[np.ndarray, np.ndarray]:
        return self.structure.point_nodes[points], np.nan_to_num(self.structure.point_weights[points])

    @cached_property
    def _is_anchored(self) -> bool:
        """Whether a pin or a joint ties the scene to the world, so that it cannot move as a rigid whole."""
        assembly = self.assembly
        roots = assembly.parents == 0
        return bool(
            len(assembly.pinned) or (assembly.turns[roots].any()) or (assembly.axes[roots] != np.eye(3)).any()
        )

    @cached_property
    def _quasi_static(self) -> Assembly:
        """The scene with no gravity, no table, and steps so long that inertia is negligible."""
        world = replace(
            self.assembly.world,
            time_step=1.0,
            integrator="euler",
            gravity=(0, 0, 0),
            ground=None,
            water=0,
            tolerance=1e-2,
        )
        none: dict[str, Any] = {"obstacle_poses": np.empty(0), "obstacle_sizes": np.empty(0)}
        return replace(self.assembly, world=world, dynamics=0 * self.assembly.dynamics, **none)

    def _estimate_pose(
        self, simulator: Simulator, responses: Tensor, points: np.ndarray, visible: np.ndarray
    ) -> np.ndarray:
        """The least strained nodes (N, 3) m that put the `visible` markers near their `points` (n, 3) m."""
        assembly, structure = self.assembly, self.structure
        pose, held = simulator.rest.numpy().copy(), (assembly.links[structure.point_nodes] == PINNED).all(1)
        chosen = subsample_randomly(np.flatnonzero(visible & ~held), _MAX_CONSTRAINTS)
        if not len(chosen):
            return pose
        bodies = assembly.bodies[structure.point_owner[chosen]]
        nodes, weights = self.carriers(chosen.tolist())
        for body in np.unique(bodies):
            in_body, markers = assembly.bodies == body, chosen[bodies == body]
            if not (self._is_anchored and (assembly.links[in_body] >= 0).any()):
                pose[in_body] = apply_rigid_fit(
                    pose[in_body], structure.point_reference[markers], points[markers]
                )
        youngs = simulator.material.youngs.numpy()[np.unique(assembly.element_bodies, return_index=True)[1]]
        compliance = _RELATIVE_COMPLIANCE / (youngs[bodies] * elements_of(assembly).spacing)
        constraints = PointConstraints(nodes, weights, torch.from_numpy(points[chosen]), compliance)
        state = simulator.start(pose)
        for _ in range(_SETTLING_STEPS):
            state = simulator.step(replace(state, history=0 * state.history), responses, holds=constraints)
        return state.positions.numpy()


def _mismatch(assembly: Assembly, episode: Episode, markers: int) -> str | None:
    """Why `episode` cannot show the `assembly` with that many `markers`, or None."""
    if not episode.tracked:
        return "`tracked` is false, and a scene is followed by its markers"
    if episode.point_count != markers:
        return f"it has {episode.point_count} points, and the scene {markers} markers"
    if episode.controls is not None and episode.controls.shape[1] != len(assembly.strengths):
        names = ", ".join(assembly.control_names) or "none"
        return f"it has {episode.controls.shape[1]} `controls`, and the scene's are: {names}"
    return None
