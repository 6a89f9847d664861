"""The videos of `pliant demo`: one for each step from a recording to a prediction."""

import dataclasses
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.camera import Camera, overview
from pliant.data.capture.plain_video import PlainVideo
from pliant.data.video import frame_rate, write_animation, write_video
from pliant.perception.overlay import write_overlay
from pliant.rendering.render import render
from pliant.report.page import ReportVideo
from pliant.splats.files import save_splats
from pliant.tracking.recording import Recording
from pliant.twin.twin import Twin

_BACKGROUND = (236, 238, 241)


def write_demo_videos(folder: Path, twin: Twin, training: Recording, test: Recording) -> list[ReportVideo]:
    """Write four videos into `folder`, with `splats.ply` and a small `prediction.webp`.

    The `twin` has splats from the `training` recording, and predicts the `test` recording.
    """
    video, tracks, splats, prediction = (
        folder / f"{name}.mp4" for name in ("video", "tracks", "splats", "prediction")
    )
    rate = frame_rate(training.capture.time)
    write_video(video, (views[0].color for views in training.capture), rate)
    write_overlay(tracks, training.capture, training.episode, training.views)
    rest = twin.animate()
    save_splats(folder / "splats.ply", rest.splats(0))
    write_video(
        splats,
        (rest.pictures(0, [each])[0].image(_BACKGROUND) for each in _orbit_cameras(rest.path[0])),
        rate,
    )
    render(twin, prediction, test, beside=True)
    smaller = (
        cv2.resize(image, None, fx=0.625, fy=0.625, interpolation=cv2.INTER_AREA)
        for _, image in PlainVideo(prediction).frames()
    )
    write_animation(folder / "prediction.webp", islice(smaller, 0, None, 2), rate / 2)
    return [
        ReportVideo(
            "1. Video", "One colour camera and its masks, from MuJoCo. The tool stands for a hand.", video
        ),
        ReportVideo("2. Tracks", "The mesh and the hand. Their depth is found by simulation.", tracks),
        ReportVideo("3. Twin and splats", "Gaussians that are bound to the twin's mesh.", splats),
        ReportVideo(
            "4. A new action",
            "Left is another recording. Right is the twin in that scene, from its start and the hand's path.",
            prediction,
        ),
    ]


def _orbit_cameras(points: np.ndarray) -> list[Camera]:
    """120 cameras on a circle about the vertical axis through the mean of `points` (n, 3) m."""
    camera, centre = overview(points, (960, 360)), points.mean(0)
    poses = np.tile(np.eye(4), (120, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(
        np.outer(np.linspace(0, 2 * np.pi, len(poses), False), [0, 0, 1])
    ).as_matrix()
    poses[:, :3, 3] = centre - poses[:, :3, :3] @ centre
    return [dataclasses.replace(camera, world_from_camera=pose @ camera.pose) for pose in poses]
