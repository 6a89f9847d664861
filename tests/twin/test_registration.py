"""One twin and many recordings, each with its own points."""

import dataclasses

import numpy as np
import pytest

import pliant
from pliant.fitting.point_objective import distances
from pliant.fitting.split import Split
from pliant.geometry.shape.centreline import arc_lengths, resampled
from pliant.report import write_report
from tests.scans import around, curve, lying, placed
from tests.scenes import arc, at_rest, chain, shaken, simulate, springs


def dragged(seed):
    """The true centreline of a rope that is dragged by one end and let go."""
    line = placed(curve(1.0 + 0.3 * seed, count=21), seed)
    episode = at_rest({"points": line, "edges": chain(21)}, 1.0, 30, ground=0.0)
    share = np.sin(np.clip(episode.time / 0.8, 0, 1) * np.pi / 2) ** 2
    path = line[-1] + np.outer(share, placed(np.array([0.05, 0.2 * (-1) ** seed, 0]), seed))
    episode = dataclasses.replace(episode, gripper_position=path[:, None], name=f"drag{seed}")
    return simulate(springs(episode, clearance=0.005, bend=1e-4, rolling_friction=3.0), episode)


def scanned(truth, seed, tracked=True):
    frames = [
        around(line, seed if tracked else [seed, k], 300 + 10 * seed) for k, line in enumerate(truth.points)
    ]
    episode = lying(frames[0], truth.frame_count, gripper_position=truth.gripper_position, name=truth.name)
    return dataclasses.replace(episode, points=frames, tracked=tracked)


@pytest.fixture(scope="module")
def truths():
    return [dragged(seed) for seed in range(4)]


@pytest.fixture(scope="module", params=[True, False], ids=["tracked", "clouds"])
def fitted(request, truths):
    episodes = [scanned(truth, seed, request.param) for seed, truth in enumerate(truths[:3])]
    return pliant.fit(episodes, model="springs", steps=12, max_nodes=16)


def test_a_fit_on_scans_predicts_the_true_points_of_another_episode(fitted, truths):
    evaluation = fitted.evaluate(truths[3])
    assert evaluation.mean("twin").mde < 0.4 * evaluation.mean("still").mde
    assert fitted.model.structure.node_share.sum() == pytest.approx(0.6, rel=0.03)


def test_only_the_observed_frames_are_read_and_points_unseen_there_are_nan(fitted, truths, tmp_path):
    episode = scanned(truths[3], 3)
    points = episode.points.copy()
    points[:2, 5] = np.nan
    prediction = fitted.predict(episode.with_points(points))
    points[2:] = np.nan
    fitted.save(tmp_path / "a.twin")
    np.testing.assert_array_equal(
        pliant.load(tmp_path / "a.twin").predict(episode.with_points(points)).points, prediction.points
    )
    assert np.flatnonzero(np.isnan(prediction.points[-1, :, 0])).tolist() == [5]
    assert np.nanmedian(np.linalg.norm(prediction.points[2] - episode.points[2], axis=1)) < 0.002
    assert prediction.error_radius.shape == episode.points.shape[:2] and prediction.error_radius[-1].min() > 0


def test_a_cloud_gets_the_particles_back_and_is_scored_by_chamfer(fitted, truths, tmp_path):
    cloud = scanned(truths[3], 3, tracked=False)
    evaluation, prediction = fitted.evaluate(cloud), fitted.predict(cloud)
    assert fitted.evaluate(cloud.frames(0, 3)).mean("twin").chamfer < 0.004
    assert prediction.points.shape == (truths[3].frame_count, 16, 3)
    assert arc_lengths(prediction.points[-1])[-1] == pytest.approx(0.6, rel=0.05)
    assert evaluation.mean("twin").chamfer < evaluation.mean("still").chamfer
    assert fitted.point_edges(evaluation.episodes) is None
    write_report(tmp_path / "report.html", evaluation, title="rope")


def test_the_loss_on_a_cloud_ignores_parts_that_no_camera_sees(fitted, truths):
    def error(episode):
        split = Split([episode], 0)
        split.register(fitted.model)
        distance, counted = distances(fitted.model, [span.window(1, 0.3) for span in split.training])
        return (distance.sum() / counted.sum()).item()

    whole = scanned(truths[3], 3, tracked=False)
    points = whole.points.copy()
    points[2:][np.linalg.norm(points[2:] - truths[3].points[0, 0], axis=-1) < 0.2] = np.nan
    assert error(whole.with_points(points)) < 1.3 * error(whole) < 0.012


def test_markers_in_another_order_or_number_are_registered():
    twin = pliant.Twin(springs(at_rest(arc(), driven=[0, 1, 7, 8]), bend=0.01, stretch=600.0))
    episode = shaken(arc(), [0, 1, 7, 8], 0.5)
    expected = twin.predict(episode).points
    for order in ([0, 1, 2, 4, 3, 5, 6, 7, 8], [0, 5, 2, 7, 4, 1, 6, 3, 8], [8, 7, 6, 4, 2, 1, 0]):
        driven = np.flatnonzero(np.isin(order, episode.driven))
        other = dataclasses.replace(episode, points=episode.points[:, order], driven=driven, edges=None)
        errors = np.linalg.norm(twin.predict(other).points - expected[:, order], axis=-1)
        assert errors.mean() < 0.01


def test_two_driven_points_at_one_node_are_still_a_clamp():
    twin = pliant.Twin(springs(at_rest(arc(), driven=[0, 1, 7, 8]), bend=0.01, stretch=600.0))
    truth = twin.predict(shaken(arc(), [0, 1, 7, 8], 0.5))
    dense = np.array([resampled(line, np.linspace(0, 1, 33)) for line in truth.points])
    other = pliant.Episode(time=truth.time, points=dense, driven=[0, 1, 31, 32])
    assert twin.evaluate(other).mean("twin").mde < 0.008


def test_a_point_on_a_rope_keeps_its_offset_if_the_last_frame_misses_it(fitted, truths):
    episode = scanned(truths[3], 3)
    points = episode.points.copy()
    points[1, ::2] = np.nan
    change = fitted.predict(episode.with_points(points)).points[2] - fitted.predict(episode).points[2]
    assert np.linalg.norm(change, axis=1).mean() < 0.001
