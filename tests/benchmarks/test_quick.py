"""Each benchmark's quick form, on generated recordings and on the real ones where they are present."""

import json
import math

import pytest

import pliant
from benchmarks.__main__ import main
from benchmarks.common import ROOT
from tests.videos import filmed, rig

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
REAL = ROOT.parent / "shared" / "data"


@pytest.fixture(scope="module")
def data(tmp_path_factory, recordings):
    folder = tmp_path_factory.mktemp("data")
    for name in ("cable1", "cable2", "cable3", "harness1", "cloth"):
        for index, episode in enumerate(recordings):
            episode.save(folder / name / ("train" if index else "test") / f"{episode.name}.npz")
    filmed(folder / "dino", rig(3), 1, keep=())
    filmed(folder / "rope-views", rig(3), 1, keep=("mask",))
    return folder


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("cables", {"cable1_l1_mm", "cable2_l1_mm", "cable3_l1_mm"}),
        ("speed", {"speedup_single", "speedup_batch", "cable_realtime", "scaling"}),
        (
            "residual",
            {"cloth_mde_mm", "cable1_coverage_percent", "realtime", "stretch_percent", "rest_speed_mm_s"},
        ),
        ("tracking", {"track_mm_3cam", "track_mm_1cam", "reported_fraction", "fps"}),
        (
            "particle-grid",
            {"ratio_to_baseline", "ratio_to_graph", "one_view_ratio", "unseen_instance_ratio", "step_ms"},
        ),
        ("splats", {"speedup_forward", "speedup_backward", "fps", "dino_psnr_db", "rope_iou", "video_iou"}),
        (
            "softbody",
            {"identification_speedup", "control_speedup", "realtime", "backward_ratio", "memory_ratio"},
        ),
        ("import", {"memory_ratio"}),
        ("distributed", {"speedup", "gradient_error", "memory_ratio"}),
        ("export", {"mujoco_l1_mm", "drift_mm"}),
        ("ablations", {"full_l1_mm", "detached_l1_mm", "clips_2_l1_mm"}),
    ],
)
def test_quick_form_ends_with_its_figures(data, capsys, name, keys):
    main(name, data, json=True, quick=True, cache=data / "cache")
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert keys <= set(figures)
    assert all(0 < value < math.inf for value in figures.values())


def test_quick_splat_graph_ends_with_its_figures(data, capsys):
    main("splat-graph", data, json=True, quick=True, cache=data / "cache")
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert all(math.isfinite(figures[key]) for key in ("psnr_gain_db", "ratio_to_baseline"))
    assert 0.8 < figures["long_extent_ratio"] < 1.2


def test_quick_tabletop_ends_with_its_figures(data, capsys):
    main("tabletop", data, json=True, quick=True, cache=data / "cache")
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert 0 < figures["ratio_to_baseline"] < math.inf and figures["folds"] == 1 and "crossings" in figures


@pytest.mark.skipif(not REAL.is_dir(), reason="the real recordings are not beside the checkout")
@pytest.mark.parametrize("name", ["cable3", "harness1"])
def test_a_short_fit_of_a_real_recording_beats_the_baselines(name):
    *training, first, second = pliant.load_episodes(sorted((REAL / name / "train").iterdir())[::5])
    evaluation = pliant.fit(training, model="springs", steps=60).evaluate([first, second])
    assert evaluation.mean("twin").mde < 0.5 * evaluation.mean("carried").mde


@pytest.mark.skipif(not REAL.is_dir(), reason="the real recordings are not beside the checkout")
def test_quick_beam_ends_with_its_figures(tmp_path, capsys):
    main("beam", REAL, json=True, quick=True, cache=tmp_path)
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert all(0 < value < math.inf for value in figures.values()) and figures["youngs_kpa"] > 100


def test_quick_planning_ends_with_its_figures(data, capsys):
    main("planning", data, json=True, quick=True, cache=data / "cache")
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert all(0 <= figures[key] <= 1 for key in ("success_rate", "worst_task_rate", "language_accuracy"))
    assert figures["replan_ms"] > 0 and figures["viewer_fps"] > 0
