"""Predicted video against a recording, beside the trivial baselines."""

from dataclasses import astuple, replace

import numpy as np

from pliant.data.episode import Episode
from pliant.evaluation.metrics import mean_action_position, mean_of_known
from pliant.geometry.sampling import subsample_evenly
from pliant.splats.scores import ImageScores, score_picture
from pliant.tracking.recording import Film
from pliant.twin.animation import Animation

_MAX_FRAMES = 30


def score_video(animation: Animation, film: Film, episode: Episode, observe: int) -> dict[str, ImageScores]:
    """The means over the cameras and over evenly spaced predicted frames, for the twin and each baseline."""
    still = np.broadcast_to(animation.path[observe - 1], animation.path.shape)
    holds = mean_action_position(episode)
    carried = still + (holds - holds[observe - 1])[:, None]
    rows = {
        "twin": animation,
        "still": replace(animation, path=still),
        "carried": replace(animation, path=carried),
    }
    scores: dict[str, list[tuple]] = {row: [] for row in rows}
    for frame in subsample_evenly(np.arange(observe, episode.frame_count), _MAX_FRAMES):
        views = film.views(frame)
        for row, predicted in rows.items():
            pictures = predicted.pictures(frame, film.capture.cameras)
            scores[row] += map(astuple, map(score_picture, pictures, views))
    means = {row: ImageScores(*mean_of_known(np.array(values)).tolist()) for row, values in scores.items()}
    # A plain shape has no colours of its own to be judged by.
    return (
        means
        if animation.has_splats
        else {row: replace(values, psnr=np.nan, ssim=np.nan) for row, values in means.items()}
    )
