"""Opens a command's inputs, and tracks or segments the captures among them."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pliant
from pliant._util.atomic import require_writable
from pliant.cli.clicks import ClickedVideo, Clicks
from pliant.cli.options import NO_SCALE, UNSTATED, Conventions, ScaleOptions
from pliant.cli.output import show
from pliant.cli.paths import captures_in, require_new, require_outside
from pliant.errors import InputError

if TYPE_CHECKING:
    from pliant.data.capture.reader import Capture
    from pliant.data.episode import Episode
    from pliant.distributed import ProcessGroup
    from pliant.tracking.recording import Film, Recording
    from pliant.twin.twin import Twin


class Recordings:
    """A command's inputs: episodes, captures, video files and folders of episodes or captures.

    Attributes:
        opened: The episodes and the captures, which are not yet tracked.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        object: list[str],
        hand: list[str],
        stated: Conventions = UNSTATED,
        scale: ScaleOptions = NO_SCALE,
    ) -> None:
        from pliant.data.lazy import lazy_if_large

        clicks = Clicks.parse(object, hand, scale)
        paths = {path: captures_in(path, unless_episodes=True) for path in inputs}
        count = sum(len(paths[path]) for path in inputs)
        if (clicks.has_marks or clicks.has_scale) and count != 1:
            raise InputError(
                f"Clicks are in one capture's first frame, and {count} captures were given. Run `pliant "
                "track` on each with its own clicks. They are kept, so then give the captures without them."
            )
        self._videos: dict[Capture, ClickedVideo] = {}
        self.opened = lazy_if_large(
            each for path in inputs for each in self._open(path, paths[path], clicks, stated)
        )
        if not self.opened:
            raise InputError(
                "No episodes were given. Name at least one .npz file, capture or folder of them."
            )

    def require_new(self, output: str, *others: str) -> None:
        """Refuse an output that cannot be written, or that would replace an input."""
        require_writable(output)
        sources = [*others]
        for each in self.opened:
            if isinstance(each, pliant.Episode):
                sources.append(str(each.source))
            else:
                require_outside(each.source, output)
        require_new(output, *sources)

    def tracked(self, group: "ProcessGroup | None" = None, **for_color: Any) -> list["Episode | Recording"]:
        """The inputs with their captures tracked. One that another worker tracked is only an episode.

        `for_color` are further options of a `Recording` in colour alone.
        """
        from pliant.distributed import SINGLE_PROCESS

        captures = {index: each for index, each in enumerate(self.opened) if isinstance(each, pliant.Capture)}
        found: dict[int, Any] = {}

        def track(index: int) -> "Episode":
            show(f"Tracking {captures[index].label}.", sys.stderr)
            options = {} if captures[index].depth_cameras() else for_color
            found[index] = track_with_progress(self._videos[captures[index]], **options)
            return found[index].episode

        for index, episode in zip(
            captures, (group or SINGLE_PROCESS).each(track, list(captures)), strict=True
        ):
            found.setdefault(index, episode)
        return [found.get(index, each) for index, each in enumerate(self.opened)]

    def filmed(self, *, depth: bool = True) -> list["Episode | Film"]:
        """The inputs with their captures segmented. Several cameras lose their depth if `depth` is false."""
        return [
            each if isinstance(each, pliant.Episode) else self._segmented(each, depth) for each in self.opened
        ]

    def for_twin(self, twin: "Twin") -> list[Any]:
        """The inputs as video if the twin starts from that, or else tracked as its kind of object."""
        from pliant.twin.inputs import tracking_for

        return self.filmed() if twin.model.supports.video_start else self.tracked(**tracking_for(twin.model))

    def starts_for(self, twin: "Twin") -> list[Any]:
        """As `for_twin`, with `whole_episode` in place of each tracked capture."""
        return [whole_episode(each) for each in self.for_twin(twin)]

    @property
    def lack_depth(self) -> bool:
        return any(isinstance(each, pliant.Capture) and not each.depth_cameras() for each in self.opened)

    def _open(
        self, path: str, captures: list[Path], clicks: Clicks, stated: Conventions
    ) -> Sequence["Episode | Capture"]:
        if captures and stated != UNSTATED:
            raise InputError(
                f"{path}: is video, and --units, --time-unit and --up are for episodes. Correct its "
                "capture.json."
            )
        videos = [ClickedVideo(each, clicks) for each in captures]
        self._videos |= {video.capture: video for video in videos}
        # No warnings here: the same faults raise an error when the episode is used.
        return [video.capture for video in videos] or pliant.load_episodes(path, warn=False, **vars(stated))

    def _segmented(self, capture: "Capture", depth: bool) -> "Film":
        video = self._videos[capture]
        film = pliant.Film(
            capture.for_reconstruction(depth=depth),
            **video.marks,
            keep=True,
            notify=lambda text: show(f"{capture.label}: {text}", sys.stderr),
        )
        video.keep()
        return film


def one_recording(
    path: str | None,
    object: list[str],
    hand: list[str],
    stated: Conventions = UNSTATED,
    scale: ScaleOptions = NO_SCALE,
) -> Recordings | None:
    """Open an optional input that must be a single episode or capture."""
    if path is None:
        if stated != UNSTATED:
            raise InputError("--units, --time-unit and --up are for an episode, and none was given.")
        if scale != NO_SCALE:
            raise InputError("--corner and --board are for a video file, and none was given.")
        return None
    recordings = Recordings([path], object, hand, stated, scale)
    if len(recordings.opened) > 1:
        raise InputError(f"{path}: holds {len(recordings.opened)} recordings. Give one of them.")
    return recordings


def track_with_progress(video: ClickedVideo, **options: Any) -> "pliant.Recording":
    from pliant.cli.progress import fraction_progress

    with fraction_progress("tracking") as progress:
        recording = pliant.Recording(
            video.capture,
            **video.marks,
            **options,
            keep=True,
            notify=lambda text: show(text, sys.stderr),
            progress=progress,
        )
    video.keep()
    return recording


def whole_episode(recording: Any) -> Any:
    """A `Recording`'s episode, with unseen frames to the end of a robot's actions. Anything else as it is."""
    import numpy as np

    if not isinstance(recording, pliant.Recording):
        return recording
    episode, capture = recording.episode, recording.capture
    if episode.frame_count == len(capture) or not capture.actions:
        return episode
    unseen = ((0, len(capture) - episode.frame_count), (0, 0), (0, 0))
    return dataclasses.replace(
        episode, time=capture.time, points=np.pad(episode.points, unseen, constant_values=np.nan)
    )
