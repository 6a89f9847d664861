"""Writes a MuJoCo model, and measures how far it drifts from the twin."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from pliant._util.atomic import require_writable, write_atomically
from pliant.data.episode import Episode
from pliant.errors import InputError, PliantWarning
from pliant.evaluation.evaluation import Evaluation, evaluate_predictions
from pliant.export.common import require_twin
from pliant.export.mujoco.replay import MujocoOptions, Replay, physics_of, probe_episode, replay
from pliant.export.mujoco.texture import textured
from pliant.geometry.sampling import is_seen
from pliant.twin.animation import require_episode_to_observe
from pliant.twin.appearance import Appearance
from pliant.twin.inputs import as_episodes
from pliant.twin.prediction import repaired_for
from pliant.twin.twin import Twin

# The air drags that are tried for a hanging rope, until the drift stops falling.
_DRAGS = (0.0, 0.2, 0.4, 0.6, 0.9, 1.3, 2.0, 3.0)  # 1/s
# The keys of an episode that the MuJoCo model has no counterpart for.
_LOST_KEYS = {
    "finger_capsules": "the fingers' shapes, for which a ball stands in",
    "obstacle_faces": "the obstacle's mesh, which the object passes through",
}


@dataclass(frozen=True)
class MujocoReport:
    """How closely MuJoCo's simulation of the exported model follows the twin.

    Attributes:
        drift: The mean distance in metres of MuJoCo's undriven points from the twin's, over all frames.
        worst_drift: That mean in the worst frame.
        physical_drift: The drift from the twin's physics alone, or None if it has no learned part.
        replays: Each episode, with MuJoCo's points in its predicted frames.
        evaluation: The errors of those against the recordings, or None if there were none.
        lost: The twin's features that the exported model lacks, as text.
    """

    drift: float
    worst_drift: float
    physical_drift: float | None
    replays: list[Episode]
    evaluation: Evaluation | None
    lost: list[str]

    def describe(self) -> list[tuple[str, str]]:
        """Return the rows of (label, text) that `pliant export` prints."""
        seconds, count = sum(each.duration for each in self.replays), len(self.replays)
        replayed = self.replays[0].name if count == 1 else f"{count} episodes"
        rows = [
            ("Replayed", f"{seconds:.3g} s of {replayed}"),
            (
                "Drift",
                f"{1e3 * self.drift:.1f} mm from the twin on average, {1e3 * self.worst_drift:.1f} mm in the "
                "worst frame",
            ),
        ]
        if self.physical_drift is not None:
            rows.append(("Drift from its physics alone", f"{1e3 * self.physical_drift:.1f} mm"))
        if self.evaluation and (errors := self.evaluation.as_dict()["twin"])["mde_mm"] is not None:
            rows.append(
                (
                    "Against the recording",
                    f"{errors['mde_mm']:.1f} mm mean distance, {errors['l1_mm']:.1f} mm L1",
                )
            )
        return [*rows, *(("Lost", text) for text in self.lost or ["nothing"])]


def write_mujoco(
    path: str | os.PathLike[str],
    twin: Twin,
    episodes: Episode | Iterable[Episode] = (),
    *,
    observe: int | None = None,
    mass: float | None = None,
    name: str = "twin",
    progress: Callable[[float], None] | None = None,
) -> MujocoReport:
    """Write the twin's physics as a MuJoCo model, and measure how far it drifts from the twin.

    The model has the table, the obstacles and the initial state of the first episode.

    Args:
        path: The `.xml` file to write. A cloth or a solid with splats also gets `NAME.texture.png` beside it.
        twin: A `springs`, `residual`, `softbody` or `continuum` twin. A learned correction is not
            exported.
        episodes: The episodes to replay in MuJoCo. With none, a test motion lifts and sways the object, or
            works its controls.
        observe: The number of initial frames that the twin sees; by default as in `Twin.predict`.
        mass: The object's mass in kilograms, which replaces that of the fit.
        name: The model's name in the file.
        progress: Called with the fraction of the episodes that is done.

    Returns:
        A `MujocoReport` with the drift, and with the features that were lost.

    Raises:
        DivergenceError: MuJoCo went unstable. Nothing is written then.
    """
    require_writable(path)
    if mass is not None and not (isinstance(mass, int | float) and 1e-6 <= mass <= 1e6):
        raise InputError(f"`mass` is {mass!r}. Give kilograms, from 1e-6 to 1e6.")
    require_twin(twin)
    is_learned = physics_of(twin.model) is not twin.model
    given = [episodes] if isinstance(episodes, Episode) else list(episodes)
    require_episode_to_observe(bool(given), observe)
    # As in `Twin.evaluate`, the replays are scored against the repaired recordings.
    repairs, observe = repaired_for(twin, as_episodes(given)[0] if given else [probe_episode(twin)], observe)
    repaired = [repair.episode for repair in repairs]
    options = _with_fitted_drag(twin, MujocoOptions(name=name, mass=mass))
    runs, drifts = [], []
    for episode in repaired:
        runs.append(run := replay(twin, episode, observe, options))
        with warnings.catch_warnings(action="ignore", category=PliantWarning):
            predicted = twin.predict(episode, observe=observe).points[observe:] if is_learned else run.physics
        drifts.append([run.drift(each, episode.driven) for each in (predicted, run.physics)])
        if progress:
            progress(len(runs) / len(repaired))
    replays = [_as_episode(episode, run.points) for episode, run in zip(repaired, runs, strict=True)]
    pairs = [pair for pair in zip(repaired, replays, strict=True) if _can_be_scored(pair[0], observe)]
    evaluation = (
        evaluate_predictions(*zip(*pairs, strict=True), model="MuJoCo", observe=observe) if pairs else None
    )
    _write_model(Path(path), runs[0], twin.appearance)
    drift, physical = np.hstack(drifts)
    lost = ["the learned correction"] * is_learned + runs[0].scene.lost
    lost += [text for key, text in _LOST_KEYS.items() if any(getattr(e, key) is not None for e in repaired)]
    if options.drag:
        lost.append(
            f"the damping of a bent rope's swing, for which {options.drag:g} 1/s of air drag stands in"
        )
    return MujocoReport(
        float(drift.mean()),
        float(drift.max()),
        float(physical.mean()) if is_learned else None,
        replays,
        evaluation,
        lost,
    )


def _write_model(path: Path, run: Replay, looks: Appearance | None) -> None:
    """With a texture beside it, for a single cloth or solid with splats on its own mesh."""
    text, (flex, *others) = run.text, run.scene.flexes
    if looks and len(looks.pose) == len(run.scene.rest) and flex.cells.shape[1] > 2 and not others:
        texture = path.with_name(f"{path.stem}.texture.png")
        text, image = textured(text, flex, looks, texture.name)
        with write_atomically(texture) as file:
            file.write(cv2.imencode(".png", image[..., ::-1])[1].tobytes())
    with write_atomically(path) as file:
        file.write(text.encode())


def _with_fitted_drag(twin: Twin, options: MujocoOptions) -> MujocoOptions:
    """Give a hanging rope the air drag with which it best follows the twin in the probe motion.

    The drag stands in for damping that MuJoCo lacks: that of a rod which swings out of its plane of bending.
    """
    structure, motion, best = twin.model.object.structure, probe_episode(twin), np.inf
    if not structure or structure.kind != "rope" or motion.ground is not None:
        return options
    for drag in _DRAGS:
        run = replay(twin, motion, 2, candidate := replace(options, drag=drag))
        if (drift := run.drift(run.physics, motion.driven).mean()) >= best:
            break
        options, best = candidate, drift
    return options


def _as_episode(episode: Episode, future: np.ndarray) -> Episode:
    """The `episode` with `future` (F, N, 3) m as its last frames.

    If it is untracked, its observed frames repeat the first of those, since its own points do not match.
    """
    observed = episode.frame_count - len(future)
    points = np.concatenate(
        [episode.points[:observed] if episode.tracked else future[[0] * observed], future]
    )
    points[:, episode.driven] = episode.points[:, episode.driven]
    return replace(episode, points=points, error_radius=None, gripper_wrench=None, clamp_wrench=None)


def _can_be_scored(episode: Episode, observe: int) -> bool:
    return episode.tracked and bool(is_seen(np.delete(episode.points[observe:], episode.driven, 1)).any())
