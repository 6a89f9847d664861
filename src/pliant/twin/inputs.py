"""The inputs of a fit or a prediction: turning them into episodes, and refusing those of another object."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.distributed import SINGLE_PROCESS, ProcessGroup
from pliant.errors import InputError, PliantWarning
from pliant.models import MODELS, Model, PointRegistration
from pliant.tracking.recording import Film, Recording

Input = Episode | Capture | Film
Inputs = Input | Iterable[Input]

# The longest rollout, in time steps and in steps times points. A longer one suggests a wrong unit of time.
MAX_STEPS = 1_000_000
MAX_POINT_STEPS = 200_000_000


def listed(inputs: Inputs) -> list[Input]:
    given = [inputs] if isinstance(inputs, Capture) or not isinstance(inputs, Iterable) else list(inputs)
    if not given:
        raise InputError("No episodes were given. Give at least one.")
    return given


def lacks_depth(given: Input) -> bool:
    """Whether it is video in colour alone."""
    capture = given.capture if isinstance(given, Film) else given
    return isinstance(capture, Capture) and not capture.depth_cameras()


def as_episodes(
    inputs: Inputs, group: ProcessGroup = SINGLE_PROCESS, **options: Any
) -> tuple[list[Episode], dict[int, Film]]:
    """Their episodes, and by index the videos of those that have one.

    Captures are tracked here, shared out over the `group`. Each process gets only the videos that it tracked.
    `options` are those of a `Recording` in colour alone.
    """
    given = listed(inputs)
    recordings: dict[int, Film] = {
        index: each for index, each in enumerate(given) if isinstance(each, Recording)
    }
    untracked = {
        index: each
        for index, each in enumerate(given)
        if isinstance(each, Capture | Film) and index not in recordings
    }
    for index, each in enumerate(given):
        if index not in recordings and index not in untracked:
            require_episode(each)

    def track(index: int) -> Episode:
        video = untracked[index]
        recordings[index] = (
            video if isinstance(video, Film) else Recording(video, **(options if lacks_depth(video) else {}))
        )
        return recordings[index].episode

    episodes: dict[int, Any] = dict(enumerate(given)) | {
        index: each.episode for index, each in recordings.items()
    }
    episodes.update(zip(untracked, group.each(track, list(untracked)), strict=True))
    return list(episodes.values()), dict(sorted(recordings.items()))


def tracking_for(model: Model) -> dict[str, Any]:
    """For `as_episodes`, so that colour video is tracked as the `model`'s object, with its material."""
    physics, gaussians = model.object.physics, model.object.gaussians
    structure = gaussians.proxy_mesh[0] if gaussians else model.object.structure
    has_springs = physics is not None and physics.name == "springs"
    return {"structure": structure and structure.kind, "twin": physics if has_springs else None}


def require_one_object(episodes: Sequence[Episode]) -> None:
    masses = [episode.mass for episode in episodes if episode.mass is not None]
    if masses and max(masses) > 1.1 * min(masses):
        raise InputError(
            f"The episodes give masses from {min(masses):g} to {max(masses):g} kg. A twin is of one object: "
            "fit each on its own, and give weights on it as `load_mass`."
        )


def require_suited(model: type[Model], episode: Episode) -> None:
    """Refuse an episode that this kind of model cannot use, and name the kinds that can."""
    if reason := model.supports.unsupported_reason(episode):
        suited = [name for name, other in MODELS.items() if not other.supports.unsupported_reason(episode)]
        raise unsuited_error(model.name, episode, reason, suited)


def warn_of_fingers(model: type[Model], episodes: Sequence[Episode]) -> None:
    """Warn once if some of the episodes give fingers, and this kind of model has none."""
    shaped = [episode for episode in episodes if episode.finger_capsules is not None]
    if shaped and not model.supports.fingers:
        message = f"the `{model.name}` model cannot use `finger_capsules`, and takes each gripper as a ball."
        warnings.warn(f"{shaped[0].label}: {message}", PliantWarning, stacklevel=4)


def unsuited_error(name: str, episode: Episode, reason: str, suited: Sequence[str]) -> InputError:
    # The same name may stand for the model around another backbone.
    suited = [each for each in suited if each != name]
    advice = f"It suits: {', '.join(suited)}." if suited else "No other model suits it either."
    return InputError(f"{episode.label}: the `{name}` model cannot use it: {reason}. {advice}")


def require_match(model: Model, episode: Episode, observe: int | None = None) -> None:
    """Refuse an episode whose first `observe` frames, or all if None, are not of the model's object."""
    require_episode(episode)
    require_suited(type(model), episode)
    if reason := model.object.mismatch(episode, slice(observe)):
        raise InputError(f"{episode.label}: cannot be matched to the twin: {reason}.")
    longest = min(MAX_STEPS, MAX_POINT_STEPS // episode.point_count) * model.time_step
    if episode.duration > longest:
        raise InputError(
            f"{episode.label}: `time` spans {episode.duration:.6g} s, past this twin's limit of "
            f"{longest:.6g} s. Give the time in seconds, or cut the episode into parts."
        )


def registration_of(model: Model, episode: Episode, frames: int) -> PointRegistration | None:
    """`ObjectModel.register`, or None if the episode has the object's own points."""
    try:
        return (
            None if model.object.has_same_points(episode, frames) else model.object.register(episode, frames)
        )
    except InputError as error:
        raise InputError(
            f"{episode.label}: cannot be matched to the twin: {error}. Check that it is the same object, in "
            "metres, and that the first frames show much of it."
        ) from error


def require_episode(episode: object) -> None:
    if not isinstance(episode, Episode):
        raise InputError(
            f"Expected an Episode and got {type(episode).__name__}. Read files with `pliant.load_episodes`."
        )
