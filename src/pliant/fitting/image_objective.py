"""The objective on images: a rollout's Gaussians are rendered, and compared with the video.

    loss = mean log(silhouette error + e1) + w mean log(image error + e2) + log(mean track error + e1)
           + c (consistency loss per second)

The means are over a few frames of the rollout and their cameras. image_targets.py defines the first two
errors. The logarithms put the terms on one scale, and give less weight to views that are far off, whose
gradients are noise.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import DivergenceError, InputError
from pliant.fitting.image_targets import ImageTargets, merged
from pliant.fitting.objective import Loss, Share
from pliant.fitting.split import first_held_out, held_out
from pliant.fitting.stages import OnImages, WindowStage
from pliant.geometry.sampling import is_seen, subsample_evenly, subsample_randomly
from pliant.models import SplatGraph
from pliant.models.batch import joined
from pliant.models.splat_graph.body import ClusteredSplats
from pliant.models.splat_graph.state import SplatState
from pliant.rollout.windows import Window, observation, sample_actions
from pliant.twin.initial_splats import InitialSplats

# Seconds. Every rollout starts in the first frame, so later frames are slow to reach and have drifted.
MAX_DURATION = 10.0
# Seconds. A much shorter rollout from the first frame would end before the robot has touched the object.
_MIN_HORIZON_FROM_START = 1.2
_FRAMES_PER_LOSS, _FRAMES_PER_VALIDATION, _TRACKS = 4, 8, 128
# e1 in metres, e2 per pixel, and w.
_DISTANCE_FLOOR, _IMAGE_FLOOR = 1e-3, 0.05
_IMAGE_WEIGHT = 2.0


@dataclass(frozen=True, eq=False)
class VideoClip:
    """One video, whose frames `first:stop` are scored.

    Attributes:
        body: The object, with its Gaussians merged for speed.
        state: The state at the first frame.
        tracks: (T, M, 3) m, the true paths of the state's particles; all NaN if there are none.
    """

    window: Window
    body: ClusteredSplats
    state: SplatState
    targets: ImageTargets
    tracks: Tensor
    first: int
    stop: int

    @classmethod
    def of(cls, model: SplatGraph, initial: InitialSplats, use: Sequence[str]) -> "VideoClip":
        episode, film = initial.episode, initial.film
        stop = min(len(film), int(np.searchsorted(episode.time, episode.time[0] + MAX_DURATION, "right")))
        if stop < 2:
            raise InputError(
                f"{episode.label}: its frames are over {MAX_DURATION:g} s apart. Give `times` in seconds."
            )
        tracks = np.full((episode.frame_count, _TRACKS, 3), np.nan, np.float32)
        if "tracks" in use:
            own = film.episode.points[
                :, subsample_randomly(np.flatnonzero(is_seen(film.episode.points[0])), _TRACKS)
            ]
            tracks[: len(own), : own.shape[1]] = own
        start = tracks.copy()
        start[0, ~is_seen(start[0])] = episode.points[0, 0]
        episode = replace(episode, points=start)
        body, window = (
            ClusteredSplats.of(episode.label, initial.splats, model.proxy.structure.kind),
            Window.whole(episode, 1),
        )
        state, _ = model.with_body(body, episode).start(observation([window]))
        targets = ImageTargets(film, stop, depth="depth" in use)
        return cls(
            window,
            replace(body, splats=merged(body.splats)),
            state,
            targets,
            torch.from_numpy(tracks),
            1,
            stop,
        )

    @property
    def duration(self) -> float:
        """Seconds to its last frame."""
        return float(self.window.episode.time[self.stop - 1] - self.window.now)

    def frame_at(self, seconds: float, slack: float) -> int | None:
        """The scored frame within `slack` of so many `seconds` from the first."""
        gaps = np.abs(self.window.episode.time[self.first : self.stop] - self.window.now - seconds)
        return self.first + int(gaps.argmin()) if gaps.min() <= slack else None


@dataclass(frozen=True)
class ImageBatch:
    """Rollouts of the `clips`, which are compared with the video after each of the `scored_steps`.

    A step lasts `stride` of the model's. Before them, `lead` steps of `lead_stride` run with no gradients.
    """

    clips: Sequence[VideoClip]
    scored_steps: Sequence[int]
    stride: int = 1
    lead: int = 0
    lead_stride: int = 1
    consistency: float = 0.0
    seed: int = 0


class ImageObjective:
    """Clips of video, scored against the model's rendering. See `Objective`.

    Whole clips are held out, or the end of a single one. Validation is open loop from the first frame.
    """

    def __init__(self, clips: Sequence[VideoClip], time_step: float, seed: int) -> None:
        self._time_step, self._clips = time_step, list(clips)
        if len(clips) > 1:
            chosen = held_out(len(clips), seed)
            self.training = [clip for index, clip in enumerate(clips) if index not in chosen]
            self.validation = [clips[index] for index in chosen]
            return
        (clip,) = clips
        cut = first_held_out(clip.window.episode.label, clip.stop, "capture")
        self.training, self.validation = [replace(clip, stop=cut)], [replace(clip, first=cut)]

    def batch(self, rng: np.random.Generator, stage: WindowStage, horizon: float) -> ImageBatch:
        assert isinstance(stage, OnImages)
        training = self._clips if stage.on_all else self.training
        first, *others = (training[index] for index in rng.permutation(len(training)))
        clips = [first, *(each for each in others if _gripper_count(each) == _gripper_count(first))][
            : stage.batch
        ]
        lead, lead_stride, frames = 0, stage.lead_stride or 1, round(first.duration / self._time_step)
        stride = min(stage.stride, max(1, frames))
        if stage.lead_stride is None and horizon:
            horizon = max(horizon, _MIN_HORIZON_FROM_START)
        steps = max(1, min(round(horizon / self._time_step), frames) // stride)
        if stage.lead_stride and horizon:
            lead = int(rng.integers(max(0, frames - steps * stride) // lead_stride + 1))
        earlier = rng.choice(steps - 1, min(_FRAMES_PER_LOSS, steps) - 1, replace=False) + 1
        scored_steps = [*sorted(earlier.tolist()), steps]
        return ImageBatch(
            clips, scored_steps, stride, lead, lead_stride, stage.consistency, int(rng.integers(2**32))
        )

    def validation_batches(self) -> list[ImageBatch]:
        batches = []
        for count in sorted({_gripper_count(each) for each in self.validation}):
            clips = [each for each in self.validation if _gripper_count(each) == count]
            times = np.concatenate([each.window.horizons[each.first - 1 : each.stop - 1] for each in clips])
            steps = np.unique((times / self._time_step).round().astype(int).clip(1))
            batches.append(
                ImageBatch(
                    clips, subsample_evenly(steps, _FRAMES_PER_VALIDATION + 1)[len(steps) > 1 :].tolist()
                )
            )
        return batches

    def loss(self, model: SplatGraph, batch: ImageBatch) -> Loss:
        rng, silhouettes, images, tracks = np.random.default_rng(batch.seed), [], [], []
        for state, scored in _rollout(model, batch):
            maps, positions = state.maps, state.positions
            for index, clip, frame in scored:
                splats, targets = clip.body.moved(maps[index]), clip.targets.at(frame)
                silhouettes += [target.silhouette_error(splats.centres) for target in targets]
                if targets:
                    images.append(targets[rng.integers(len(targets))].image_error(splats))
                seen = ~clip.tracks[frame, :, 0].isnan()
                tracks.append(
                    ((positions[index, seen] - clip.tracks[frame, seen]).square().sum(1) + 1e-8).sqrt()
                )
        seconds = batch.scored_steps[-1] * batch.stride * self._time_step
        total = batch.consistency * state.consistency_loss.mean() / seconds
        if images:
            total = total + (torch.stack(silhouettes) + _DISTANCE_FLOOR).log().mean()
            total = total + _IMAGE_WEIGHT * (torch.stack(images) + _IMAGE_FLOOR).log().mean()
            if len(distances := torch.cat(tracks)):
                total = total + (distances.mean() + _DISTANCE_FLOOR).log()
        return Loss(total, torch.ones(()), torch.div)

    @torch.no_grad()
    def error_sum(
        self, model: SplatGraph, batches: Sequence[ImageBatch], share: Share, *, still: bool = False
    ) -> tuple[float, int]:
        """The sum of `ImageTarget.distance`, for the model's Gaussians or for ones that stay `still`."""
        errors, shares = [], [replace(batch, clips=share(batch.clips)) for batch in batches]
        try:
            for state, scored in (stop for batch in shares if batch.clips for stop in _rollout(model, batch)):
                for index, clip, frame in scored:
                    splats = clip.body.splats if still else clip.body.moved(state.maps[index])
                    errors += [target.distance(splats) for target in clip.targets.at(frame)]
        except DivergenceError:
            errors = [math.inf]
        return float(np.sum(errors)), len(errors)

    def episodes(self) -> tuple[list[Episode], list[Episode]]:
        training = [clip.window.episode for clip in self.training]
        return training, [clip.window.episode for clip in self.validation]

    def longest_horizon(self, batches: Sequence[ImageBatch]) -> float:
        return max(clip.duration for clip in self.validation)

    def baseline_errors(self, model: SplatGraph, batches: Sequence[ImageBatch]) -> dict[str, float]:
        total, count = self.error_sum(model, batches, list, still=True)
        return {"still": total / count} if count and math.isfinite(total) else {}

    def training_errors(self, model: SplatGraph) -> dict[str, float]:
        """Its validation always starts from the first frame, so it is never too short to judge by."""
        return {}

    def error_model(self, model: SplatGraph, estimate: float) -> tuple[None, float]:
        """Images give no errors of points."""
        return None, estimate


def _rollout(
    model: SplatGraph, batch: ImageBatch
) -> Iterator[tuple[SplatState, list[tuple[int, VideoClip, int]]]]:
    """At each scored step: the state, and (index, clip, frame) for each clip that has a frame then."""
    state, now = joined([clip.state for clip in batch.clips]), 0.0
    windows = [clip.window for clip in batch.clips]

    def advance(steps: int, stride: int) -> SplatState:
        nonlocal now
        coarse = model.striding(stride)
        clock = now + coarse.time_step * np.arange(steps + 1)
        later: Any
        _, later = coarse.advance(state, sample_actions(coarse, windows, clock, state.centres.dtype))
        now = float(clock[-1])
        return later

    if batch.lead:
        with torch.no_grad():
            state = replace(advance(batch.lead, batch.lead_stride), consistency_loss=state.consistency_loss)
    for steps in np.diff(batch.scored_steps, prepend=0).tolist():
        state = advance(steps, batch.stride)
        frames = [clip.frame_at(now, 0.51 * model.time_step) for clip in batch.clips]
        yield state, [(index, batch.clips[index], frame) for index, frame in enumerate(frames) if frame]


def _gripper_count(clip: VideoClip) -> int:
    return clip.window.episode.gripper_count
