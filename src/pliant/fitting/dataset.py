"""From the inputs of `fit` to what a model learns from: tracked and repaired episodes, or video."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.data.lazy import lazy_like
from pliant.data.plausibility.holds import unsupported
from pliant.data.repair import Profile, accept, repair_against, repair_set
from pliant.data.repair.driven import repair_driven
from pliant.errors import InputError, PliantWarning
from pliant.fitting.budget import FitProgress
from pliant.fitting.checkpoint import digest_of
from pliant.fitting.request import FitRequest
from pliant.geometry.structure import Kind
from pliant.models import Springs
from pliant.splats.gaussians import Splats
from pliant.splats.reconstruction import MINUTES, reconstruct
from pliant.tracking.recording import Film
from pliant.twin.initial_splats import InitialSplats, tracked_splats
from pliant.twin.inputs import Input, as_episodes, tracking_for


@dataclass(frozen=True)
class Dataset:
    """The recordings of a fit.

    Attributes:
        episodes: One for each recording.
        profile: What they have in common.
        appearance: Gaussians to skin to the twin, and the episode in whose first frame they lie.
        film: The video of that episode, if this process has it.
        first_guess: The rough model with which the first recording was tracked, if that is in colour alone.
        videos: For a model that learns from images, each capture with the Gaussians of its first frame.
    """

    episodes: list[Episode]
    profile: Profile = field(default_factory=Profile)
    appearance: tuple[Splats, Episode] | None = None
    film: Film | None = None
    first_guess: Springs | None = None
    videos: Sequence[InitialSplats] = ()

    @classmethod
    def of_videos(cls, videos: Sequence[InitialSplats]) -> "Dataset":
        """The videos, moved near the origin, where float32 is precise enough."""
        videos = [video.near_origin() for video in videos]
        return cls([video.episode for video in videos], videos=videos)


def point_dataset(
    inputs: Sequence[Input], request: FitRequest, check: Callable[[Episode], None], *, needs_support: bool
) -> Dataset:
    """Track the captures among `inputs`, `check` each episode, and repair them all.

    With `needs_support`, an object that nothing holds up is refused, since the model's would fall.
    """
    group, settings = request.group, request.settings
    episodes, recordings = as_episodes(inputs, group, structure=settings.structure, points=settings.max_nodes)
    if group.size > 1:
        group.require_alike("episodes", digest_of(episodes))
    if request.mass is not None:
        episodes = [_with_mass(episode, request.mass) for episode in episodes]
    for episode in episodes:
        check(episode)
    if request.start:
        # The new recordings take on the marker order and the conventions of the earlier ones.
        accept(
            matched := [
                repair_against(each, request.start.profile, each.frame_count - 1) for each in episodes
            ]
        )
        episodes = [lazy_like(each, repair.episode) for each, repair in zip(episodes, matched, strict=True)]
    repairs, profile = repair_set(episodes)
    for repair in repairs:
        # Only for its notes: the split applies this repair, since it changes the clock.
        repair_driven(repair.episode, repair.notes)
        if needs_support and not repair.faults and (fault := unsupported(repair.episode)):
            repair.faults.append(fault)
    accept(repairs)
    film = next(iter(recordings.values()), None) if request.splats else None
    # Reconstructed before the fit, so that an interrupted twin has its Gaussians too.
    appearance = group.of_leader(lambda: None if film is None else _first_frame(film, request), patient=True)
    first_guess = group.of_leader(lambda: recordings[0].model if 0 in recordings else None)
    return Dataset([repair.episode for repair in repairs], profile, appearance, film, first_guess)


def video_dataset(
    videos: Sequence[Capture | Film], request: FitRequest, check: Callable[[Episode], None]
) -> Dataset:
    """Reconstruct the first frame of each, and `check` the episode that it starts."""
    use = request.settings.use
    kind = tracking_for(request.start.model)["structure"] if request.start else request.settings.structure
    films = [_with_masks(video, use) for video in videos]

    def first_frame(index: int) -> tuple[Splats, Episode]:
        request.report(FitProgress(f"splats {index + 1}/{len(films)}", 0.0, None, None))
        start = InitialSplats.of(
            films[index],
            depth="depth" in use,
            kind=cast(Kind | None, kind),
            seed=request.seed,
            device=request.device,
        )
        check(start.episode)
        return start.splats, start.episode

    starts = request.group.each(first_frame, range(len(films)))
    return Dataset.of_videos([InitialSplats(film, *start) for film, start in zip(films, starts, strict=True)])


def _with_mass(episode: Episode, mass: float) -> Episode:
    if episode.mass is not None and not math.isclose(episode.mass, mass, rel_tol=0.1):
        raise InputError(
            f"{episode.label}: gives a mass of {episode.mass:g} kg, and `mass` is {mass:g}. Give one of them."
        )
    return lazy_like(episode, replace(episode, mass=mass))


def _first_frame(film: Film, request: FitRequest) -> tuple[Splats, Episode] | None:
    """The Gaussians of the first frame and the video's episode, or None and a warning."""
    if film.model:
        return tracked_splats(film), film.episode
    minutes = MINUTES if request.steps is None else math.inf

    def progress(done: float) -> None:
        request.report(FitProgress(f"splats {math.floor(10 * done)}/10", 0.0, None, None))

    try:
        splats = reconstruct(
            film.capture.label,
            film.views(0),
            minutes,
            seed=request.seed,
            progress=progress,
            device=request.device,
        )
    except InputError as error:
        warnings.warn(f"The twin gets no splats. {error}", PliantWarning, stacklevel=7)
        return None
    return splats, film.episode


def _with_masks(video: Capture | Film, use: Sequence[str]) -> Film:
    capture = video if isinstance(video, Capture) else video.capture
    if use and not capture.depth_cameras():
        raise InputError(
            f"{capture.label}: has no depth images, so there are no {use[0]} to use. Leave `use` out."
        )
    return video if isinstance(video, Film) else Film(video.for_reconstruction(depth=bool(use)))
