"""Twins that earlier releases wrote open whole, and predict as they did."""

from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.fitting.recipes.particle_grid import ParticleRecipe

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")

RELEASED_MODELS = ("springs", "residual", "particle-grid", "splat-graph", "softbody")
TWINS = sorted(Path(__file__).parent.glob("format*/*.twin"))
# Larger twins from real fits, which are not part of the repository.
SHARED = Path(__file__).resolve().parents[3] / "shared" / "released"
# Metres. Other processors round otherwise, and contact magnifies that.
TOLERANCE = 1e-4
# A grasp of format 1 becomes the nearest one of today's. This share of the motion may differ.
GRASP_TOLERANCE = 0.1
# These two held a single node, and now hold the surface around it, so its neighbours are lifted further.
WIDER_GRASP_TOLERANCES = {"springs-cloth": 0.9, "particle-grid": 0.5}
# This one loses its network, whose jitter scaled its friction and its stiffness.
NETWORK_TOLERANCES = {"splat-graph": 0.15}


def distance(points, others):
    return np.nanmean(np.linalg.norm(points - others, axis=-1))


def test_every_released_model_has_a_stored_twin():
    assert {pliant.load(path).model.name for path in TWINS} == set(RELEASED_MODELS)


@pytest.mark.parametrize("path", TWINS, ids=lambda path: path.stem)
def test_a_stored_twin_predicts_as_it_did_and_saves_again(path, tmp_path):
    episode = pliant.load_episode(path.with_suffix(".episode.npz"))
    expected = np.load(path.with_suffix(".expected.npz"))
    assert np.nanmax(np.abs(expected["points"] - episode.points[0])) > 10 * TOLERANCE
    old, motion = pliant.load(path), distance(expected["points"], episode.points[0])
    share = (WIDER_GRASP_TOLERANCES | NETWORK_TOLERANCES).get(path.stem, GRASP_TOLERANCE)
    tolerance = share * motion if episode.gripper_count else TOLERANCE
    old.save(tmp_path / "again.twin")
    for twin in (old, pliant.load(tmp_path / "again.twin")):
        points = twin.predict(episode).points
        assert distance(points, expected["points"]) < tolerance
        assert points[..., 2].max() == pytest.approx(np.nanmax(expected["points"][..., 2]), abs=0.02)
        assert twin.describe() == old.describe()
    if "splat_centres" in expected:
        centres = twin.animate(episode).splats(episode.frame_count - 1).centres.numpy(force=True)
        assert distance(centres, expected["splat_centres"]) < 5 * tolerance


def test_going_on_from_an_old_particle_grid_twin_says_what_it_lacks():
    path = TWINS[0].with_name("particle-grid.twin")
    episode = pliant.load_episode(path.with_suffix(".episode.npz"))
    with pytest.warns(pliant.PliantWarning, match="no momentum or lengths"):
        ParticleRecipe().continued(pliant.load(path).model, [episode])


@pytest.mark.skipif(not SHARED.is_dir(), reason="there is no ../shared/released")
@pytest.mark.parametrize("model", RELEASED_MODELS)
def test_a_released_twin_predicts_as_well_as_it_did(model):
    episode = pliant.load_episode(SHARED / f"{model}.episode.npz")
    now = pliant.load(SHARED / f"{model}.twin").predict(episode).points
    then = np.load(SHARED / f"{model}.predicted.npz")["points"]
    assert distance(now, episode.points) < 1.1 * distance(then, episode.points)
