"""The split of a fit's episodes into training and validation."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pliant.data.episode import Episode
from pliant.data.lazy import LazyEpisode, lazy_like
from pliant.data.origin import near_origin
from pliant.data.repair.driven import repair_driven
from pliant.data.schema import FIELDS
from pliant.distributed import SINGLE_PROCESS, ProcessGroup
from pliant.errors import InputError
from pliant.fitting.spans import LONGEST_WINDOW, Span, Spans, in_batches, observed_frames
from pliant.geometry.sampling import subsample_evenly
from pliant.models import Model
from pliant.rollout.targets import PointTarget
from pliant.rollout.windows import Window
from pliant.twin.inputs import registration_of
from pliant.twin.wrenches import with_driven_in_order

# The fraction of the episodes that is held out.
_VALIDATION_SHARE = 0.15
# From this many on, at least two are. One take may be half or twice as hard as the others.
_SPARES_TWO = 6
# The fraction of a single episode, at its end, that is held out.
_VALIDATION_SHARE_OF_TIME = 0.3
# Training keeps at least this share of the range of every control.
_LEAST_CONTROL_RANGE = 0.6
_MAX_VALIDATION_WINDOWS = 32
_MIN_FRAMES = 8
# Memory limits for a data set that is loaded lazily: how many episodes a model is built from,
_MAX_BUILD_EPISODES = 64
# and how many positions all validation windows may hold, unless that leaves too few windows.
_MAX_VALIDATION_POINTS, _MIN_VALIDATION_WINDOWS = 1_000_000, 4


class Split:
    """Whole episodes are held out, or the ends of a single one and of those that cannot be spared.

    Attributes:
        everything: A span of each whole episode, for the stages that follow validation.
        training, validation: The two parts.
    """

    def __init__(self, episodes: Sequence[Episode], seed: int) -> None:
        self._seed, self._is_lazy = seed, any(isinstance(episode, LazyEpisode) for episode in episodes)
        self._from_rest = False
        self._divide([Span(episode, 0, episode.frame_count) for episode in episodes])

    def register(self, model: Model, group: ProcessGroup = SINGLE_PROCESS) -> bool:
        """Register every episode to the `model`'s own points. Returns whether any had other points."""

        def register(episode: Episode) -> tuple[Episode, PointTarget] | None:
            if (own := registration_of(model, episode, episode.frame_count)) is None:
                return None
            return own.episode if episode.clamp_wrench is None else with_driven_in_order(own), PointTarget.of(
                own
            )

        spans = list(self.everything)
        for index, found in enumerate(group.each(register, [span.episode for span in spans])):
            if found:
                spans[index] = Span(lazy_like(spans[index].episode, found[0]), 0, spans[index].stop, found[1])
        self._divide(spans)
        return any(span.target for span in spans)

    def start_only_from_rest(self) -> None:
        """Start every rollout at rest."""
        self._from_rest = True
        self._divide(list(self.everything))

    def validation_batches(self) -> list[list[Window]]:
        """Whole held-out episodes, open loop. The end of a lone one is reached from its beginning."""
        windows = self.validation.whole_windows(_MAX_VALIDATION_WINDOWS)
        if self._is_lazy:
            largest = max(window.scored(window.predicted).size // 3 for window in windows)
            limit = max(_MIN_VALIDATION_WINDOWS, _MAX_VALIDATION_POINTS // largest)
            windows = self.validation.whole_windows(min(limit, _MAX_VALIDATION_WINDOWS))
        if len(self.everything) == 1:
            (training,), (held,) = self.training, self.validation
            if self._from_rest:
                windows = [held.window(int(held.starts[0]), np.inf)]
            windows = [dataclasses.replace(window, first_scored=training.stop) for window in windows]
        return in_batches(windows, _MAX_VALIDATION_WINDOWS)

    def _divide(self, spans: list[Span]) -> None:
        for span in spans:
            _require_usable(span, "")
        if len(spans) == 1:
            training, validation = ([part] for part in self._cut(spans[0]))
        else:
            chosen = held_out(len(spans), self._seed, _spares_controls([span.episode for span in spans]))
            validation = [spans[index] for index in chosen]
            training = [span for index, span in enumerate(spans) if index not in chosen]
            if not chosen:
                ends = [_with_end_cut(span) for span in spans]
                training, validation = map(list, zip(*ends, strict=True))
        for span in {*spans, *training, *validation} if self._from_rest else ():
            span.start_only_from_rest()
        self.everything, self.training, self.validation = Spans(spans), Spans(training), Spans(validation)

    def _cut(self, lone: Span) -> tuple[Span, Span]:
        episode, target = lone.episode, lone.target
        training, end = _with_end_cut(lone)
        is_short = episode.time[-1] - episode.time[0] <= LONGEST_WINDOW
        return training, Span(episode, 0, lone.stop, target) if is_short or self._from_rest else end

    def training_episodes(self) -> list[Episode]:
        return [
            span.episode if span.stop == span.episode.frame_count else span.episode.frames(0, span.stop)
            for span in self.training
        ]

    def episodes_to_build_from(self) -> list[Episode]:
        """Training episodes. The first also gets a mass or a mesh that only a held-out episode gives."""
        episodes = self.training_episodes()
        if self._is_lazy:
            one_of_each = {_kind(episode): index for index, episode in enumerate(episodes)}
            chosen = np.union1d(
                subsample_evenly(np.arange(len(episodes)), _MAX_BUILD_EPISODES), list(one_of_each.values())
            )
            episodes = [episodes[index] for index in chosen]
        facts = {
            key: value
            for key in ("mass", "edges", "faces")
            if all(getattr(episode, key) is None for episode in episodes)
            for span in self.validation
            if (value := getattr(span.episode, key)) is not None
            and (
                key == "mass" or (episodes[0].tracked and span.episode.point_count == episodes[0].point_count)
            )
        }
        return [dataclasses.replace(episodes[0], **facts), *episodes[1:]] if facts else episodes


def _with_end_cut(whole: Span) -> tuple[Span, Span]:
    """The part of an episode to train on, and its end."""
    episode, target = whole.episode, whole.target
    cut = first_held_out(episode.label, episode.frame_count, "episode")
    training, end = (
        Span(episode, 0, cut, target),
        Span(episode, cut - observed_frames(episode), whole.stop, target),
    )
    _require_usable(training, " before the part that is held out")
    _require_usable(end, " in its last 30%, which is held out")
    return training, end


def _spares_controls(episodes: Sequence[Episode]) -> Callable[[list[int]], bool]:
    """Whether the other `episodes` would still show what each control does, without the given ones."""
    commands = [each.controls for each in episodes if each.controls is not None]
    if len(commands) < len(episodes) or len({each.shape[1] for each in commands}) > 1:
        return lambda _: True
    extremes = np.array([(each.min(0), each.max(0)) for each in commands])
    needed = _LEAST_CONTROL_RANGE * np.ptp(extremes, axis=(0, 1))
    return lambda chosen: bool((np.ptp(np.delete(extremes, chosen, 0), axis=(0, 1)) >= needed).all())


def split_of(episodes: Sequence[Episode], seed: int) -> Split:
    """Split the `episodes`, each moved near the origin and with its driven points repaired."""
    return Split(
        [lazy_like(episode, repair_driven(near_origin(episode)[0], [])) for episode in episodes], seed
    )


def held_out(count: int, seed: int, can_spare: Callable[[list[int]], bool] = lambda _: True) -> list[int]:
    """Which of two or more recordings are kept for validation, as far as training `can_spare` them."""
    wanted = max(2 if count >= _SPARES_TWO else 1, round(_VALIDATION_SHARE * count))
    chosen: list[int] = []
    for index in np.random.default_rng(seed).permutation(count).tolist():
        if len(chosen) < wanted and can_spare([*chosen, index]):
            chosen.append(index)
    return sorted(chosen)


def first_held_out(label: str, frames: int, noun: str) -> int:
    """The frame from which a lone recording is kept for validation."""
    if frames < _MIN_FRAMES:
        raise InputError(
            f"{label}: has {frames} frames. A lone {noun} needs {_MIN_FRAMES} or more, since its end is "
            "held out for validation."
        )
    return frames - max(2, round(_VALIDATION_SHARE_OF_TIME * frames))


def _kind(episode: Episode) -> tuple:
    """The features of an episode that a model needs parameters for, such as grippers and pushers."""
    pushes = episode.gripper_closed is not None and not episode.gripper_closed.all()
    given = [getattr(episode, key) is not None for key in FIELDS]
    return episode.tracked, episode.gripper_count, pushes, *given


def _require_usable(span: Span, where: str) -> None:
    if not len(span.starts):
        raise InputError(
            f"{span.episode.label}: there is nothing to fit{where}: undriven points must be seen in at least "
            "three frames."
        )
