"""A fitted twin: what users predict, score and draw with."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from pliant.data.capture.reader import View
from pliant.data.episode import Episode
from pliant.data.repair.labels import renumbered
from pliant.evaluation.evaluation import Evaluation, evaluate_predictions
from pliant.models import Actions, PointMap, Quantity, State, device_for, set_device
from pliant.rollout.windows import sample_actions, start_of, step_clock
from pliant.splats.gaussians import Splats
from pliant.twin.animate import animate_at_rest, animate_episode, bind_appearance
from pliant.twin.animation import Animation
from pliant.twin.description import description_of
from pliant.twin.editing import with_material
from pliant.twin.initial_splats import InitialSplats
from pliant.twin.inputs import Input, Inputs, as_episodes, listed, tracking_for
from pliant.twin.prediction import RolloutInput, predict_points, repaired_for
from pliant.twin.storage import TwinData
from pliant.twin.video_scores import score_video
from pliant.twin.video_start import evaluate_from_video, started_from


@dataclass(eq=False, repr=False)
class Twin(TwinData):
    """A model of one object that predicts its motion under new actions.

    A `splat-graph` twin also takes a capture wherever it takes an episode, and needs no depth. It then
    reconstructs the Gaussians of the first frame, and predicts up to 1,000 of them from that frame alone.

    Attributes:
        model: The `torch.nn.Module`, for batched and differentiable rollouts.
        settings: Those of the fit, the seed included.
        summary: How the fit went.
        errors: Its validation error by horizon, which gives a prediction its `error_radius`.
        actions: The range of the actions that it was fitted on.
        appearance: Gaussians that are skinned to its mesh, if it was fitted on video.
        profile: What its recordings had in common, against which new ones are repaired.
        posterior: What the fit knows of the constants.
        log: The loss and the validation error at each step of the fit.
    """

    def __repr__(self) -> str:
        return f"<Twin: {self.model.name}>"

    @property
    def device(self) -> torch.device:
        """Where it is rolled out and drawn. What goes in and what comes out is on the host."""
        return self.model.device

    def to(self, device: str | torch.device) -> Self:
        """From now on it runs on "cpu", "cuda", "cuda:N", or with "auto" on a GPU that has proved faster."""
        set_device(self.model, device_for(self.model, device))
        return self

    def predict(self, episode: Input | InitialSplats, *, observe: int | None = None) -> Episode:
        """`episode` with its points predicted from the first `observe` frames and the actions alone.

        By default it observes two frames, or 10 ms if that is more. Faults such as swapped labels are
        repaired, with a `RepairWarning`, and the result keeps the labels of the first frame.

        The observed frames and the driven points are copied. `error_radius` holds 90% of the errors, and
        actions far outside those of the fit get a `PliantWarning`. Points that are not the twin's own are
        registered to it, and are NaN unless the observed frames show them. An episode that is not tracked
        gets the twin's particles in place of its points.

        A `springs` or `residual` twin that knows its mass fills in `gripper_wrench` and `clamp_wrench`, which
        are NaN outside the predicted time. Any other twin leaves them None, even if they were measured.

        Raises:
            InputError: The episode cannot be matched to this twin, or has wrong units, axes or clocks.
            DivergenceError: The rollout diverged, at the error's `frame`.
        """
        twin, episode, observe = started_from(self, episode, observe)
        (repair,), observe = repaired_for(twin, [episode], observe)
        prediction = predict_points(twin, repair.episode, observe, carry_cloud=False)
        return prediction if repair.order is None else renumbered(prediction, np.argsort(repair.order))

    def evaluate(self, episodes: Inputs, *, observe: int | None = None) -> Evaluation:
        """The errors of `predict` on each episode, beside those of the still and carried baselines.

        Of an episode that is not tracked, the twin carries the last observed cloud, as the baselines do.
        A capture is tracked, and the twin's video is scored against it too.
        """
        sources = listed(episodes)
        if self.model.supports.video_start and not all(isinstance(source, Episode) for source in sources):
            return evaluate_from_video(self, sources, observe)
        tracked, recordings = as_episodes(sources, **tracking_for(self.model))
        repairs, observe = repaired_for(self, tracked, observe)
        truths = [repair.episode for repair in repairs]
        predictions = [predict_points(self, truth, observe, carry_cloud=True) for truth in truths]
        evaluation = evaluate_predictions(truths, predictions, model=self.model.name, observe=observe)
        for index, recording in recordings.items():
            animation = animate_episode(
                self, truths[index], observe, recording.views(observe - 1), warn=False
            )
            evaluation.images[index] = score_video(animation, recording, recording.episode, observe)
        return evaluation

    def animate(
        self,
        episode: Input | InitialSplats | None = None,
        *,
        observe: int | None = None,
        views: Sequence[View] = (),
    ) -> Animation:
        """The twin under the episode's actions, as `predict` has it, or with no episode at rest.

        `views` of the last observed frame say by their colours which way round a symmetric object lies.
        """
        if episode is None:
            return animate_at_rest(self)
        twin, episode, observe = started_from(self, episode, observe)
        (repair,), observe = repaired_for(twin, [episode], observe)
        return animate_episode(twin, repair.episode, observe, views, warn=True)

    def start(
        self, episode: Input | InitialSplats, *, observe: int | None = None
    ) -> tuple[State, PointMap, Actions]:
        """For `model.advance`: a batch of one state, the map to the points, and the episode's actions."""
        twin, episode, observe = started_from(self, episode, observe)
        (repair,), observe = repaired_for(twin, [episode], observe)
        prepared = RolloutInput.of(twin.model, repair.episode, observe, centred=False)
        state, point_map = start_of(twin.model, [prepared.window])
        if prepared.registration:
            point_map = prepared.registration.point_map(state.positions) if episode.tracked else PointMap()
        if repair.order is not None:
            point_map = point_map.select(torch.from_numpy(np.argsort(repair.order)), state.positions)
        clock = step_clock(twin.model, float(prepared.window.horizons[-1]))
        return state, point_map, sample_actions(twin.model, [prepared.window], clock, state.positions.dtype)

    def add_looks(self, splats: Splats, episode: Episode) -> None:
        """Skin `splats` to the twin. They show the object as it is in the episode's first frame."""
        self.appearance = bind_appearance(self, splats, episode)

    def point_edges(self, episodes: Iterable[Episode]) -> np.ndarray | None:
        """(E, 2) pairs of points to draw lines between, if all `episodes` have the twin's own points."""
        own = self.model.object
        return (
            own.point_edges if all(own.has_same_points(each, each.frame_count) for each in episodes) else None
        )

    def material(self) -> list[Quantity]:
        """The fitted material in physical units, with the 90% intervals of its constants."""
        return self.posterior.material(self.model)

    def with_material(self, *, mass: float | None = None, **constants: float) -> Self:
        """A copy with other constants, each by its `Quantity.key` and in its unit. The rest stay the same.

        With a `mass` in kilograms, a twin that had none keeps its motion, and its constants are then in SI
        units. One that had a mass keeps its stiffness.

        Raises:
            InputError: It has no such constant, or the value is outside the range that the message gives.
        """
        return with_material(self, constants, mass)

    def describe(self) -> list[tuple[str, str]]:
        """Rows of a label and a value: the model, how the fit went, and the material."""
        return description_of(self)


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Twin:
    """Read a twin, to run on `device` as in `Twin.to`. No code in the file is ever run."""
    return Twin.read(path).to(device)
