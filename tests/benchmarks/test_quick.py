"""Each benchmark's quick form, on generated recordings and on the real ones where they are present.

A quick form fits for four steps, so its accuracy and speed say little. The tests check what must hold even
so: known values, orderings with a wide margin, and that a figure is what its table shows.
"""

import json
import math
from contextlib import nullcontext

import numpy as np
import pytest

import pliant
from benchmarks.__main__ import main
from benchmarks.common import RECORDINGS, ROOT
from benchmarks.result import RESULTS, Result
from pliant.planning.language.command import understand
from tests.haste import haste
from tests.videos import filmed, rig

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
REAL = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL.is_dir(), reason="the real recordings are not beside the checkout"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory, recordings):
    """The same simulated cable stands in for every real recording of moving points."""
    folder, test = tmp_path_factory.mktemp("data"), recordings[0]
    for name in (*RECORDINGS, "foam", "trunk"):
        for index, episode in enumerate(recordings):
            episode.save(folder / name / ("train" if index else "test") / f"{episode.name}.npz")
    test.save(folder / "trunk" / "loaded" / "run.npz")
    for name in ("single_push_rope", "single_push_rope_4"):
        test.frames(0, 80).save(folder / "rope-push" / name / "first.npz")
        test.save(folder / "rope-push" / name / "whole.npz")
    for name in ("dino", "temple"):
        filmed(folder / name, rig(3), 1, keep=())
    filmed(folder / "rope-views", rig(3), 1, keep=("mask",))
    return folder


@pytest.fixture
def quick(data, capsys):
    """Runs a quick form. Its tables must have the published columns, so that a full run fits the pages."""

    def quick(name, folder=data, hasty=False):
        # On the real recordings the tests ask more of the fits.
        with nullcontext() if folder == REAL and not hasty else haste():
            main(name, folder, json=True, quick=True, cache=data / "cache")
        result = Result.load(data / "cache" / "quick" / f"{name}.json")
        assert json.loads(capsys.readouterr().out.splitlines()[-1]) == result.figures
        assert all(math.isfinite(value) for value in result.figures.values())
        published = Result.load(RESULTS / f"{name}.json").tables
        assert result.tables.keys() == published.keys() - {"plush", "kinds", "clips", "transfer", "times"}
        assert all(table.columns == published[key].columns for key, table in result.tables.items())
        return result.figures, result.tables

    return quick


def cell(table, column, *labels):
    """The number in a column, in the one row that starts with `labels`."""
    (row,) = (row for row in table.rows if tuple(row[: len(labels)]) == labels)
    return float(row[table.columns.index(column)].removeprefix("over ").replace(",", ""))


def rounded(value):
    """As near as a figure can be worked out from cells of two or three digits."""
    return pytest.approx(value, rel=0.06)


def still_error(episode, observe):
    """The MDE in mm, worked out apart from the library."""
    free = np.delete(episode.points, episode.driven, axis=1)
    return 1e3 * np.linalg.norm(free[observe:] - free[observe - 1], axis=-1).mean()


def test_baselines(quick, recordings):
    figures, _ = quick("baselines")
    test = recordings[0]
    assert figures["cable1_still_mde_mm"] == pytest.approx(still_error(test, 2), rel=1e-4)
    assert figures["cloth_still_mde_mm"] == pytest.approx(still_error(test, 5), rel=1e-4)
    assert figures["rope-push_single_push_rope_still_mde_mm"] == pytest.approx(
        still_error(test, 80), rel=1e-4
    )
    assert figures["cable1_ridge_mde_mm"] < 0.8 * figures["cable1_carried_mde_mm"]


def test_cables(quick):
    figures, tables = quick("cables")
    for name in ("cable1", "cable2", "cable3"):
        assert figures[f"{name}_l1_mm"] < 0.8 * figures[f"{name}_unfitted_l1_mm"]
        assert figures[f"{name}_l1_mm"] == rounded(cell(tables["accuracy"], "`springs`", f"`{name}`"))


def test_residual(quick):
    figures, tables = quick("residual")
    for name in RECORDINGS:
        assert figures[f"{name}_l1_mm"] < figures[f"{name}_mde_mm"] < figures[f"{name}_carried_mde_mm"]
        assert 30 < figures[f"{name}_coverage_percent"] <= 100
    assert abs(figures["stretch_percent"]) < 20
    assert figures["rest_speed_mm_s"] == rounded(max(float(row[3]) for row in tables["stability"].rows))
    assert figures["realtime"] == pytest.approx(
        min(float(row[1]) for row in tables["stability"].rows), abs=0.5
    )


def test_videos(quick):
    figures, tables = quick("videos")
    still, one = (cell(tables["generated"], column, "Rope") for column in ("Still", "One colour camera"))
    assert figures["generated_over_still"] == pytest.approx(one / still, rel=0.1)


def test_fitting(quick):
    figures, tables = quick("fitting")
    assert figures["cable1_8_clips_mde_mm"] == rounded(cell(tables["real"], "Test MDE, mm", "`cable1`"))
    assert figures["cable1_8_clips_l1_mm"] < figures["cable1_8_clips_mde_mm"]
    assert figures["lift_near_mm"] > 50 and figures["lift_far_mm"] < 5
    assert figures["interval_coverage_percent"] > 50
    unfitted, fitted = (float(row[1]) for row in tables["demo"].rows)
    assert figures["demo_over_unfitted"] == pytest.approx(fitted / unfitted, rel=0.2)


def test_ablations(quick):
    figures, tables = quick("ablations")
    still = cell(tables["accuracy"], "Test L1, mm", "Still")
    assert all(figures[f"{key}_l1_mm"] < 0.7 * still for key in ("full", "detached", "clips_2"))
    assert figures["clips_2_l1_mm"] != figures["full_l1_mm"]


def test_export(quick):
    figures, tables = quick("export")
    assert figures["mujoco_l1_mm"] < cell(tables["replay"], "Carried", "`cable2`")
    # The triangle inequality, since a mean distance is at least the L1 error.
    assert abs(figures["mujoco_l1_mm"] - figures["twin_l1_mm"]) < figures["drift_mm"]


def test_speed(quick):
    figures, tables = quick("speed")
    warp, _, single, batch, large = (float(row[2]) for row in tables["kernels"].rows)
    assert figures["speedup_single"] == rounded(warp / single)
    assert figures["speedup_batch"] == rounded(warp / batch)
    assert figures["scaling"] == rounded(10 * large / single)
    assert figures["cable_realtime"] == rounded(float(tables["rollouts"].rows[0][1].replace(",", "")))
    fitted = tables["cloth"].rows[1]
    assert figures["cloth_over_mujoco"] == pytest.approx(float(fitted[5]), abs=0.5)
    assert figures["cloth_batch_over_mujoco"] == pytest.approx(float(fitted[6]), abs=0.5)
    for figure, name in (("cloth_scaling", "cloth-scaling"), ("residual_cost", "residual")):
        assert figures[figure] == pytest.approx(float(tables[name].rows[2][1]), abs=0.05)


def test_tracking(quick):
    figures, tables = quick("tracking")
    assert figures["track_mm_3cam"] < 10 and figures["track_mm_1cam"] < 10
    assert figures["reported_fraction"] > 0.8
    assert figures["fps"] == pytest.approx(cell(tables["generated"], "Frames/s", "Rope", "1"), abs=0.5)


def test_tabletop(quick):
    figures, tables = quick("tabletop")
    errors = {
        column: cell(tables["accuracy"], column, "Cloth") for column in tables["accuracy"].columns[1:-1]
    }
    worse, baseline = (
        max(errors["From video"], errors["From true vertices"]),
        min(errors["Still"], errors["Carried"]),
    )
    assert figures["ratio_to_baseline"] == rounded(worse / baseline)
    assert (figures["folds"], figures["crossings"]) == (1, 0)


def test_learned(quick):
    figures, tables = quick("learned")
    for figure, name, row, column in (
        ("grid_ratio_to_baseline", "accuracy", "Rope", "Adapted"),
        (
            "zero_shot_ratio",
            "generalisation",
            "Rope, another size and stiffness",
            "`particle-grid`, pretrained",
        ),
    ):
        still, carried, grid = (cell(tables[name], each, row) for each in ("Still", "Carried", column))
        assert figures[figure] * min(still, carried) == pytest.approx(grid, rel=0.1, abs=0.2)
    springs, residual = (cell(tables["accuracy"], f"`{each}`", "Rope") for each in ("springs", "residual"))
    assert figures["residual_gain"] * springs == pytest.approx(residual, abs=0.2)
    assert figures.keys() >= {"network_gain", "psnr_gain_db"}
    assert figures["grid_cable1_mde_mm"] < cell(tables["accuracy"], "Still", "Real `cable1`")


@needs_real_data
def test_policy(quick):
    figures, tables = quick("policy", REAL, hasty=True)
    # The expert that makes no errors does the task in every world.
    assert tables["rates"].rows[0][-3:] == ["1.00"] * 3
    twin, _, mujoco = (float(row[1].replace(",", "")) for row in tables["speed"].rows)
    assert figures["steps_over_mujoco"] == rounded(twin / mujoco)


def test_splats(quick):
    figures, tables = quick("splats")
    for way in ("forward", "backward"):
        warp, ours = (cell(tables["rasteriser"], column, way.capitalize()) for column in ("Warp", "Pliant"))
        assert (warp - 0.06) / (ours + 0.06) < figures[f"speedup_{way}"] < (warp + 0.06) / (ours - 0.06)
    assert 1e3 / figures["fps"] == pytest.approx(cell(tables["rasteriser"], "Pliant", "Forward"), abs=0.06)
    assert figures["dino_psnr_db"] > 5 and figures["rope_iou"] > 0.1
    # In a fifth of a second the cloth barely moves.
    assert figures["video_iou"] > 0.6


def test_splat_graph(quick):
    figures, tables = quick("splat-graph")
    psnr, mde = (
        [cell(tables["unseen"], column, "Shirt", row) for row in ("`splat-graph`", "Still", "Carried")]
        for column in ("Masked PSNR, dB", "MDE, mm")
    )
    assert figures["psnr_gain_db"] == pytest.approx(psnr[0] - max(psnr[1:]), abs=0.11)
    assert figures["ratio_to_baseline"] * min(mde[1:]) == pytest.approx(mde[0], abs=0.2, rel=0.1)
    assert 0.8 < figures["long_extent_ratio"] < 1.2


@needs_real_data
def test_planning(quick, monkeypatch):
    def model(command, vocabulary):
        return json.dumps({"steps": [each.as_dict() for each in understand(command, vocabulary)]})

    # The real one is slow to load, and `test_language.py` runs it.
    monkeypatch.setattr("benchmarks.language.LocalModel", lambda: model)
    figures, tables = quick("planning", REAL)
    start, end, scripted = (
        cell(tables["successes"], column, "Shape a rope")
        for column in ("Start, mm", "End, mm", "Scripted, mm")
    )
    assert max(end, scripted) < start > 80
    assert figures["success_rate"] == figures["worst_task_rate"] == (end < 20)
    assert figures["language_accuracy"] == figures["model_accuracy"] == 1
    shown = [float(value) for _, value in tables["speed"].rows]
    assert [figures["move_seconds"], figures["viewer_fps"]] == pytest.approx(shown, abs=0.5)


def test_softbody(quick):
    figures, tables = quick("softbody")
    assert figures["bone_error"] < 1e-9 and figures["friction_error_percent"] < 2
    assert figures["motion_error_percent"] < 1
    assert figures["memory_ratio"] == pytest.approx(figures["memory_long_mb"] / figures["memory_short_mb"])
    for figure, tasks in (("identification", ["Bridge"]), ("control", ["Fish", "Gripper", "Octopus"])):
        rows = [row for row in tables["searches"].rows if row[0] in tasks and row[5] == "CMA-ES"]
        slowest = max(float(row[3]) / float(row[6].removeprefix("over ")) for row in rows)
        assert 1 / figures[f"{figure}_speedup"] == pytest.approx(slowest, abs=0.5)
    assert figures["realtime"] in [pytest.approx(float(row[1]), abs=0.01) for row in tables["solver"].rows]
    mujoco = float(tables["solver"].rows[-1][1])
    assert figures["speed_over_mujoco"] == rounded(figures["realtime"] / mujoco)
    assert figures["backward_ratio"] == rounded(max(float(row[4]) for row in tables["solver"].rows[:-1]))


def test_import(quick):
    assert quick("import")[0]["memory_ratio"] == pytest.approx(1, abs=0.2)


def test_distributed(quick):
    figures, tables = quick("distributed")
    one, two = (
        cell(tables["throughput"], column, "Training windows") for column in ("One worker", "Two workers")
    )
    assert figures["speedup"] * one == pytest.approx(two, abs=0.5 + 0.5 * figures["speedup"])
    assert figures["gradient_error"] < 1e-4
    assert figures["memory_ratio"] == pytest.approx(1, abs=0.5)


@needs_real_data
def test_beam(quick):
    figures, tables = quick("beam", REAL)
    # The beam's authors give these frequencies.
    assert [float(row[4]) for row in tables["loads"].rows] == pytest.approx([7.8, 4.3, 3.4], rel=0.05)
    assert 100 < figures["youngs_kpa"] < 1000


@needs_real_data
def test_soft_robots(quick):
    figures, tables = quick("soft-robots", REAL)
    assert figures["arm_softbody_mm"] == rounded(cell(tables["arm"], "Mean", "`softbody`"))
    assert figures["arm_softbody_mm"] < 0.8 * cell(tables["arm"], "Mean", "Still")
    assert figures["trunk_loaded_tip_mm"] == rounded(cell(tables["trunk"], "With 100 g", "The default"))
    # A regression does not know of a load.
    assert cell(tables["loads"], "300 g", "Ridge") > 2 * cell(tables["loads"], "0 g", "Ridge")


@needs_real_data
@pytest.mark.parametrize("name", ["cable3", "harness1"])
def test_a_short_fit_of_a_real_recording_beats_the_baselines(name):
    *training, first, second = pliant.load_episodes(sorted((REAL / name / "train").iterdir())[::5])
    evaluation = pliant.fit(training, model="springs", steps=7).evaluate([first, second])
    assert evaluation.mean("twin").mde < 0.5 * evaluation.mean("carried").mde
