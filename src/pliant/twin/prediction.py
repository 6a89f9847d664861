"""From an episode to its prediction: repair it, centre it, register it, and roll the model out."""

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pliant.data.episode import Episode
from pliant.data.observation import frames_to_observe
from pliant.data.origin import near_origin
from pliant.data.repair import Repair, accept, repair_against
from pliant.data.repair.driven import repair_driven
from pliant.errors import PliantWarning
from pliant.geometry.structure import nodes_from_points
from pliant.models import Model, PointMap, PointRegistration
from pliant.rollout.windows import Window, particle_paths
from pliant.twin.action_range import ActionRange
from pliant.twin.inputs import registration_of, require_episode, require_match, warn_of_fingers
from pliant.twin.novelty import novelty_of_start
from pliant.twin.storage import TwinData
from pliant.twin.uncertainty import material_spread
from pliant.twin.wrenches import predicted_wrenches, with_driven_in_order

# The most by which an unfamiliar start and actions widen the error radius.
_MAX_NOVELTY = 5.0
# Plausible materials are rolled out from this novelty on, or for a twin of fewer takes than this.
_FAMILIAR, _ENOUGH_TAKES = 1.2, 4


def repaired_for(
    twin: TwinData, episodes: Sequence[Episode], observe: int | None
) -> tuple[list[Repair], int]:
    """The episodes, repaired and checked against the twin, and how many of their frames are observed."""
    for episode in episodes:
        require_episode(episode)
    counts = [frames_to_observe(episode, observe) for episode in episodes]
    observe = min(max(counts), *(episode.frame_count - 1 for episode in episodes))
    repairs = [repair_against(episode, twin.profile, observe) for episode in episodes]
    for repair in repairs:
        # Only for its notes: dropped frames change the clock, which a prediction keeps.
        repair_driven(repair.episode, repair.notes)
        require_match(twin.model, repair.episode, observe)
    accept(repairs)
    warn_of_fingers(type(twin.model), episodes)
    return repairs, observe


@dataclass(frozen=True)
class RolloutInput:
    """A repaired episode as a model takes it.

    Attributes:
        window: All of the episode, in the object's own points.
        registration: From the episode's points to those; None if they are the same.
        origin: (3,) m, which was subtracted from all positions, since models run in float32.
    """

    window: Window
    registration: PointRegistration | None
    origin: np.ndarray

    @classmethod
    def of(cls, model: Model, episode: Episode, observe: int, *, centred: bool = True) -> "RolloutInput":
        episode, origin = near_origin(episode) if centred else (episode, np.zeros(3))
        episode = repair_driven(episode, [])
        registration = registration_of(model, episode, observe)
        own = with_driven_in_order(registration) if registration else episode
        return cls(Window.whole(own, observe), registration, origin)

    def warn_if_outside(self, fitted: ActionRange | None) -> float:
        """Warn if its actions are far outside the range of those in the fit. Returns their novelty."""
        if not fitted:
            return 1.0
        episode = self.window.episode
        if excesses := fitted.excesses(own := ActionRange.of(episode, self.window.track)):
            message = f"{episode.label}: is far outside what the twin was fitted on, so expect larger errors"
            warnings.warn(f"{message}: {'; '.join(excesses)}.", PliantWarning, stacklevel=4)
        return fitted.novelty(own)


@torch.no_grad()
def predict_points(twin: TwinData, episode: Episode, observe: int, *, carry_cloud: bool) -> Episode:
    """As `Twin.predict`, for a repaired episode.

    A cloud that is not tracked is replaced by the particles, or with `carry_cloud` moved along with them.
    """
    prepared = RolloutInput.of(twin.model, episode, observe)
    novelty = prepared.warn_if_outside(twin.actions)
    window, registration, origin = prepared.window, prepared.registration, prepared.origin
    start, path, point_map, per_kilogram = particle_paths(twin.model, [window])
    wrenches: dict = predicted_wrenches(twin.model, window, per_kilogram)
    if any(value is not getattr(episode, key) for key, value in wrenches.items()):
        episode = dataclasses.replace(episode, **wrenches)
    gives_particles = registration is not None and not (episode.tracked or carry_cloud)
    if registration:
        point_map = PointMap() if gives_particles else registration.point_map(start)
    future = point_map(path)[0].numpy()
    if gives_particles:
        points = np.concatenate([start.expand(observe, -1, -1).numpy(), future]) + origin
        episode = dataclasses.replace(episode, points=points, error_radius=None)
    else:
        points = episode.points.copy()
        points[observe:] = future + origin if np.any(origin) else future
        points[:, episode.driven] = episode.points[:, episode.driven]
    radii = _error_radii(twin, window, episode if registration else None, point_map, novelty)
    return episode.with_points(points, error_radius=radii)


def _error_radii(
    twin: TwinData, window: Window, other: Episode | None, point_map: PointMap, action_novelty: float
) -> np.ndarray | None:
    """(T, N) m, as in `pliant.twin.uncertainty`, for the window's points or for `other` ones."""
    if not (errors := twin.errors):
        return None
    start = window.episode.points[window.observed.stop - 1]
    novelty = min(action_novelty * novelty_of_start(start, errors.shapes), _MAX_NOVELTY)
    radii = np.float32(novelty) * errors.radii(window, other)
    # On familiar ground the calibrated errors already include those of the material.
    is_familiar = novelty < _FAMILIAR and errors.takes >= _ENOUGH_TAKES
    if not is_familiar and (spread := material_spread(twin.model, twin.posterior, window)) is not None:
        if point_map.particles is not None:
            spread = spread[:, point_map.particles].amax(-1)
        predicted = radii[window.predicted]
        np.maximum(predicted, spread.numpy(), out=predicted, where=predicted > 0)
    return radii


@torch.no_grad()
def predict_particles(model: Model, prepared: RolloutInput) -> np.ndarray:
    """(T, P, 3) m, the particles in every frame, the observed ones included."""
    window, structure = prepared.window, model.object.structure
    start, future, point_map, _ = particle_paths(model, [window])
    path = torch.cat([start[:, None], future], 1)
    later = (path if structure else point_map(path))[0].double().numpy()
    earlier = window.episode.points[: window.observe - 1]
    earlier = nodes_from_points(structure, earlier) if structure else earlier
    earlier = np.where(np.isnan(earlier) | (not window.episode.tracked), later[0], earlier)
    return np.concatenate([earlier, later]) + prepared.origin
