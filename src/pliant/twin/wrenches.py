"""Between a model's wrenches, which are per kilogram and per step, and an episode's, in SI units.

An episode lists its clamps in the order in which `driven` first names them. A gripper's wrench is on the
actions' clock, which is ahead of the points' by the model's `action_delay`.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from pliant.data.actions import ActionTrack, Signal
from pliant.data.episode import Episode
from pliant.data.wrenches import WRENCH_KEYS
from pliant.errors import InputError
from pliant.geometry.graphs import components
from pliant.models import Model, PointRegistration
from pliant.models.common.dataset_stats import mass_of
from pliant.rollout.windows import Window

# Seconds by which a sample may pass the last frame, through rounding.
_ROUNDING = 1e-6


def predicted_wrenches(model: Model, window: Window, wrenches: Tensor | None) -> dict[str, np.ndarray | None]:
    """An episode's wrench keys, from the `wrenches` (1, T, G + C, 6) of the window's rollout.

    They are NaN outside the predicted time, and None unless the model has forces and knows its mass.
    """
    keys: dict[str, np.ndarray | None] = dict.fromkeys(WRENCH_KEYS)
    if wrenches is None or (mass := mass_of(model)) is None:
        return keys
    # Each is the mean over a step, and so belongs to that step's middle.
    middles = (np.arange(wrenches.shape[1]) + 0.5) * model.time_step
    values = mass * wrenches[0].double().numpy()
    for key, (times, columns) in _times_and_columns(model, window).items():
        if len(columns):
            keys[key] = samples = Signal(middles, values[:, columns]).at(times)
            samples[~_is_predicted(window, times)] = np.nan
    return keys


def measured_wrenches(model: Model, windows: Sequence[Window], shape: Sequence[int]) -> np.ndarray:
    """What was measured, in the `shape` (B, T + 1, G + C, 6) of the model's steps' boundaries.

    Each value is the mean of the samples that are nearest to that boundary, and NaN if there is none.
    """
    totals, counts = np.zeros(shape), np.zeros(shape)
    for row, window in enumerate(windows):
        for key, (times, columns) in _times_and_columns(model, window).items():
            if (samples := getattr(window.episode, key)) is not None:
                kept = _is_predicted(window, times)
                steps = np.rint(times[kept] / model.time_step).astype(np.int64).clip(max=shape[1] - 1)
                np.add.at(totals[row], (steps[:, None], columns), np.nan_to_num(samples[kept]))
                np.add.at(counts[row], (steps[:, None], columns), ~np.isnan(samples[kept]))
    return totals / np.where(counts > 0, counts, np.nan)


def require_same_clamps(model: Model, episode: Episode) -> None:
    """Refuse a `clamp_wrench` that has not one column for each clamp. `episode` has the model's points."""
    if episode.clamp_wrench is not None:
        given, found = episode.clamp_wrench.shape[1], len(_clamp_order(model, episode))
        if given != found:
            raise InputError(
                f"{episode.label}: `clamp_wrench` has {given} columns, and the number of clamps is {found}. "
                "A clamp is a group of driven points that the twin's edges join. Give a column for each, "
                "with NaN where nothing was measured."
            )


def with_driven_in_order(registration: PointRegistration) -> Episode:
    """The registered episode, with `driven` in the order of the source's points that carry them."""
    source, episode = registration.source, registration.episode
    if len(episode.driven) < 2:
        return episode
    own, carriers = (ActionTrack(each).at(source.time[:1])[0][0] for each in (episode, source))
    order = np.argsort(cdist(own, carriers).argmin(1), kind="stable")
    return dataclasses.replace(episode, driven=episode.driven[order])


def _times_and_columns(model: Model, window: Window) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By key, its samples' times in seconds into the rollout, and its columns in `State.wrenches`."""
    episode, grippers = window.episode, window.episode.gripper_count
    return {
        "gripper_wrench": (episode.action_time + model.action_delay - window.now, np.arange(grippers)),
        "clamp_wrench": (episode.time - window.now, grippers + _clamp_order(model, episode)),
    }


def _is_predicted(window: Window, times: np.ndarray) -> np.ndarray:
    return (times > _ROUNDING) & (times <= window.horizons[-1] + _ROUNDING)


def _clamp_order(model: Model, episode: Episode) -> np.ndarray:
    """(C,) the place of each of the episode's clamps among the model's, which go by their lowest nodes."""
    structure = model.object.structure
    assert structure
    owners = structure.point_owner[episode.driven]
    nodes, places = np.unique(owners[owners >= 0], return_inverse=True)
    if not len(nodes):
        return nodes
    links = np.searchsorted(nodes, structure.edges[np.isin(structure.edges, nodes).all(1)])
    return np.argsort(np.unique(components(len(nodes), links)[places], return_index=True)[1])
