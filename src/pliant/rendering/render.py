"""Renders images and videos of a twin or of Gaussian splats."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pliant._util.arguments import numbers
from pliant.data.camera import Camera, overview
from pliant.data.capture.reader import Capture, View
from pliant.data.episode import Episode
from pliant.data.observation import frames_to_observe
from pliant.data.video import frame_rate, write_video
from pliant.errors import InputError
from pliant.kernels.devices import device_named
from pliant.rendering.cameras import RenderCameras, require_in_view
from pliant.rendering.files import require_render_output, tile_images, write_images
from pliant.rendering.real_scene import RealScene
from pliant.rendering.robot import RobotAnimation, merged
from pliant.robot.arm import Arm
from pliant.splats.gaussians import Splats
from pliant.splats.rasteriser import Picture, rasterise
from pliant.tracking.recording import Film, Recording
from pliant.twin.animation import Animation, require_episode_to_observe
from pliant.twin.inputs import as_episodes, tracking_for
from pliant.twin.twin import Twin


def render(
    subject: Twin | Splats,
    output: str | os.PathLike[str],
    episode: Episode | Capture | Film | None = None,
    *,
    capture: Capture | str | os.PathLike[str] | None = None,
    cameras: Iterable[str | Camera] = (),
    beside: bool = False,
    background: Sequence[float] | None = None,
    robot: Arm | Sequence[Arm] | str | os.PathLike[str] | None = None,
    observe: int | None = None,
    device: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> None:
    """Render a twin under an episode's actions, a twin at rest, or Gaussian splats.

    Args:
        subject: The twin or the splats.
        output: An `.mp4` that shows all cameras, or a folder. A folder gets each camera's last frame as
            `NAME.png`, and with an episode, all its frames as `NAME/000000.png` and so on.
        episode: The episode or capture to predict. As in `Twin.predict`, only its first frames and its
            actions are read.
        capture: The capture whose cameras to look through, by default the `episode` if that is one. If it has
            images, their colours decide which way round a symmetric object starts.
        cameras: Names of the capture's cameras, or `Camera` objects. By default all of the capture's, or with
            no capture, one that sees the whole motion.
        beside: Put the capture's recorded image to the left of each rendered one.
        background: Red, green and blue, from 0 to 255, to draw the object alone on. By default a twin is
            drawn in the capture's own scene with its shadow, and behind the hands if it replays that
            recording. Without the capture's images, the default is black.
        robot: An `Arm` or two, or a URDF or an MJCF whose base is at the origin. It is drawn with its tools
            on the episode's grippers, by inverse kinematics.
        observe: The number of initial frames that the twin sees; by default as in `Twin.predict`.
        device: Where to render, as in `Twin.to`. By default the twin's device, or "auto" for splats.
        progress: Called with the fraction of the frames that is done.
    """
    is_video = require_render_output(output)
    if background is not None and not all(0 <= each <= 255 for each in numbers("background", background, 3)):
        raise InputError(f"`background` is {list(background)}. Give red, green and blue, from 0 to 255.")
    if not (isinstance(subject, Twin) or (isinstance(subject, Splats) and subject.finite().any())):
        raise InputError(
            f"There is nothing to draw in {subject!r}. Read files with `pliant.load` or `pliant.load_splats`."
        )
    if isinstance(subject, Splats) and episode is not None:
        raise InputError(
            "Splats alone do not move. Give a twin, or leave the episode out. For a capture's cameras, give "
            "it as `capture`."
        )
    require_episode_to_observe(episode is not None, observe)
    if isinstance(subject, Twin) and isinstance(episode, Capture):
        is_filmed = subject.model.supports.video_start
        episode = Film(episode) if is_filmed else as_episodes([episode], **tracking_for(subject.model))[1][0]
    source = episode if isinstance(episode, Film) and capture in (None, episode.source) else capture
    rig = RenderCameras(source, [cameras] if isinstance(cameras, str | Camera) else list(cameras), beside)
    target = device_named(device or (subject.device if isinstance(subject, Twin) else "auto"))
    draw: Callable[[int, list[Camera]], list[Picture]]
    if isinstance(subject, Splats):
        time, points = np.zeros(1), subject.centres.numpy(force=True)
        draw = lambda _, chosen: [rasterise(subject, each, device=target) for each in chosen]  # noqa: E731
    else:
        animation = replace(_animation(subject, episode, observe, rig), device=target)
        time, points, draw = animation.time, animation.path.reshape(-1, 3), animation.pictures
    arms = None if robot is None else RobotAnimation(robot, episode)
    chosen = rig.cameras or [
        overview(points if arms is None else np.vstack([points[:: len(time)], arms.extent]))
    ]
    require_in_view(points, chosen)
    if beside and episode is not None:
        rig.require_overlap(time)

    scenes, is_replay = None, False
    if background is None and isinstance(subject, Twin):
        recorded = episode.episode if isinstance(episode, Recording) else episode
        ground = recorded.ground if isinstance(recorded, Episode) else None
        scenes = rig.real_scenes(ground, lambda: draw(0, chosen))
        is_replay = isinstance(source, Film) or (isinstance(recorded, Episode) and rig.is_source_of(recorded))
        # The recorded robot would be drawn over the one that is asked for.
        is_replay &= not arms

    def frames() -> Iterator[list[np.ndarray]]:
        for frame, now in enumerate(time if episode else [-np.inf]):
            pictures = draw(frame, chosen)
            if arms:
                pictures = list(map(merged, pictures, arms.pictures(frame, chosen)))
            views = rig.recorded_views(now) if beside or (scenes and is_replay) else []
            if scenes:
                replayed: Sequence[View | None] = views if is_replay else [None] * len(scenes)
                images = list(map(RealScene.image, scenes, pictures, replayed))
            else:
                images = [
                    each.image(np.zeros(3) if background is None else np.array(background))
                    for each in pictures
                ]
            if beside:
                images = [np.hstack([view.color, image]) for view, image in zip(views, images, strict=True)]
            yield images
            if progress:
                progress((frame + 1) / len(time))

    if is_video:
        columns = int(np.ceil((len(chosen) / 3) ** 0.5)) if beside else None
        write_video(output, (tile_images(each, columns) for each in frames()), frame_rate(time))
    else:
        write_images(Path(output), [camera.name for camera in chosen], frames(), numbered=episode is not None)


def _animation(
    twin: Twin, episode: Episode | Capture | Film | None, observe: int | None, rig: RenderCameras
) -> Animation:
    """Predict the motion. A twin with splats uses the recorded views to resolve a symmetric start."""
    if twin.model.supports.video_start:
        return twin.animate(episode, observe=observe)
    if episode is None:
        return twin.animate()
    loaded = as_episodes([episode])[0][0]
    observe = frames_to_observe(loaded, observe)
    views = rig.start_views(loaded.time[observe - 1]) if twin.appearance else []
    return twin.animate(loaded, observe=observe, views=views)
