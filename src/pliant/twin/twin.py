"""A fitted twin, and its file."""

import dataclasses
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pliant._version import __version__
from pliant.data.episode import Episode
from pliant.data.origin import near_origin
from pliant.data.repair import repaired
from pliant.errors import InputError, PliantWarning
from pliant.models import MODELS, Actions, Model, PointMap, Quantity, State, Translation
from pliant.twin.admission import as_episodes, require_match, translated
from pliant.twin.evaluation import Evaluation, evaluate_predictions
from pliant.twin.tensor_file import read_tensor_file, section, sections, write_tensor_file
from pliant.twin.trust import ActionRange, ErrorModel
from pliant.twin.windows import Window, observation, particle_paths, sample_actions, step_clock

FORMAT_VERSION = 1


@dataclass(eq=False, repr=False)
class Twin:
    """A model of one object that predicts its motion under new actions.

    Attributes:
        model: The `torch.nn.Module`, for batched and differentiable rollouts.
        settings: Those of the fit, the seed included.
        summary: How the fit went.
        errors: Its validation error by horizon, which gives a prediction its `error_radius`.
        actions: The range of those that it was fitted on.
    """

    model: Model
    settings: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    errors: ErrorModel | None = None
    actions: ActionRange | None = None

    def __repr__(self) -> str:
        return f"<Twin: {self.model.name}>"

    def predict(self, episode: Episode, *, observe: int = 2) -> Episode:
        """`episode` with its points predicted from the first `observe` frames and the actions alone.

        The observed frames and the driven points are copied. `error_radius` holds 90% of the errors, and
        actions far outside those of the fit get a `PliantWarning`. Points that are not the twin's own are
        registered to it, and are NaN unless the observed frames show them. An episode that is not tracked
        gets the twin's particles in place of its points.

        Raises:
            InputError: The episode cannot be matched to this twin.
            DivergenceError: The rollout diverged, at the error's `frame`.
        """
        return self._predict(episode, observe, carries_cloud=False)

    def _predict(self, episode: Episode, observe: int, *, carries_cloud: bool) -> Episode:
        require_match(self.model, episode, observe)
        centred, shift = near_origin(episode)
        window, translation = self._window(centred, observe)
        if self.actions and (found := self.actions.surprises(ActionRange.of(window.episode, window.track))):
            message = f"{episode.label}: is far outside what the twin was fitted on, so expect larger errors"
            warnings.warn(f"{message}: {'; '.join(found)}.", PliantWarning, stacklevel=3)
        with torch.no_grad():
            path, point_map = particle_paths(self.model, [window])
            if translation:
                start = self.model.start(observation([window]))[0].positions
                point_map = translation.point_map(start) if episode.tracked or carries_cloud else PointMap()
            future = point_map(path)[0].numpy()
        if translation and not (episode.tracked or carries_cloud):
            points = np.concatenate([start.expand(observe, -1, -1).numpy(), future]) + shift
            episode = dataclasses.replace(episode, points=points, error_radius=None)
        else:
            points = episode.points.copy()
            points[observe:] = future if centred is episode else future + shift
            points[:, episode.driven] = episode.points[:, episode.driven]
        radii = self.errors.radii(window, episode if translation else None) if self.errors else None
        return episode.with_points(points, error_radius=radii)

    def start(self, episode: Episode, *, observe: int = 2) -> tuple[State, PointMap, Actions]:
        """For `model.advance`: a batch of one state, the map to the points, and the episode's actions."""
        require_match(self.model, episode, observe)
        window, translation = self._window(episode, observe)
        state, point_map = self.model.start(observation([window]))
        if translation:
            point_map = translation.point_map(state.positions) if episode.tracked else PointMap()
        clock = step_clock(self.model, float(window.horizons[-1]))
        return state, point_map, sample_actions(self.model, [window], clock, state.positions.dtype)

    def _window(self, episode: Episode, observe: int) -> tuple[Window, Translation | None]:
        episode = repaired(episode)
        translation = translated(self.model, episode, observe)
        return Window.whole(translation.episode if translation else episode, observe), translation

    def evaluate(self, episodes: Episode | Iterable[Episode], *, observe: int = 2) -> Evaluation:
        """The errors of `predict` on each episode, beside those of the still and carried baselines.

        Of an episode that is not tracked, the twin carries the last observed cloud, as the baselines do.
        """
        episodes = as_episodes(episodes)
        predictions = [self._predict(episode, observe, carries_cloud=True) for episode in episodes]
        return evaluate_predictions(episodes, predictions, model=self.model.name, observe=observe)

    def point_edges(self, episodes: Iterable[Episode]) -> np.ndarray | None:
        """(E, 2) pairs of points to draw lines between, if all `episodes` have the twin's own points."""
        return (
            self.model.point_edges()
            if all(self.model.owns(each, each.frame_count) for each in episodes)
            else None
        )

    def material(self) -> list[Quantity]:
        """The fitted material in physical units."""
        return self.model.material()

    def describe(self) -> list[tuple[str, str]]:
        """Rows of a label and a value: the model, how the fit went, and the material."""
        rows = [("Model", self.model.describe())]
        if isinstance(error := self.summary.get("validation_error"), float):
            steps, seconds = self.summary.get("steps"), self.summary.get("validation_horizon")
            rows.append(
                (
                    "Validation",
                    f"{1e3 * error:.2f} mm mean distance over up to {seconds} s, after {steps} steps",
                )
            )
        if self.settings.get("model", self.model.name) != self.model.name:
            rows.append(
                ("Network", "did not beat its backbone on validation, so the backbone alone was kept")
            )
        elif isinstance(error := self.summary.get("backbone_error"), float):
            rows.append(("Backbone alone", f"{1e3 * error:.2f} mm"))
        if isinstance(comparison := self.summary.get("comparison"), dict):
            for name, result in ((name, comparison[name]) for name in MODELS if name in comparison):
                kept = ", kept" if name == self.settings.get("model") else ""
                text = (
                    f"{1e3 * result:.2f} mm on the held-out part{kept}"
                    if isinstance(result, float)
                    else f"not fitted ({result})"
                )
                rows.append((f"Tried {name}", text))
        rows += [(each.name[0].upper() + each.name[1:], each.text) for each in self.material()]
        if loose := self.summary.get("unconstrained"):
            rows.append(("Not constrained", f"{', '.join(map(str, loose))} (twice or half fits as well)"))
        return rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained file, whole or not at all."""
        values, arrays = self.model.blueprint()
        header = {
            "format": "twin",
            "version": FORMAT_VERSION,
            "pliant": __version__,
            "model": self.model.name,
            "blueprint": values,
            "settings": self.settings,
            "summary": self.summary,
            "actions": vars(self.actions) if self.actions else None,
        }
        errors = vars(self.errors) if self.errors else {}
        write_tensor_file(
            path, header, sections(blueprint=arrays, parameters=self.model.state_dict(), errors=errors)
        )


def load(path: str | os.PathLike[str]) -> Twin:
    """Read a twin. No code in the file is ever run."""
    header, arrays = read_tensor_file(path, "twin", FORMAT_VERSION)
    name = str(header.get("model"))
    if name not in MODELS:
        raise InputError(
            f"{path}: holds a {name!r} model, which must be from a newer Pliant; this one has "
            f"{', '.join(MODELS)}. Upgrade Pliant."
        )
    try:
        parameters = section(arrays, "parameters")
        for key, array in parameters.items():
            if not np.isfinite(array).all():
                raise ValueError(f"{key} is not finite")
        model = MODELS[name].rebuild(header["blueprint"], section(arrays, "blueprint"))
        model.load_state_dict({key: torch.from_numpy(array) for key, array in parameters.items()})
        errors = ErrorModel(**stored) if (stored := section(arrays, "errors")) else None
        actions = ActionRange(**header["actions"]) if header["actions"] else None
        return Twin(model.eval(), dict(header["settings"]), dict(header["summary"]), errors, actions)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path}: the twin is damaged ({cause}). Copy it again.") from error
