"""The shared grasp in the two models that have no mesh."""

import numpy as np
import pytest
import torch

import pliant
from pliant.models import ModelSettings, ParticleGrid
from tests.models.grasp_checks import assert_grasp_gradients
from tests.models.test_splat_graph import ROPE, moved, twin_of

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
RISE = 0.08


@pytest.fixture(params=["particle-grid", "splat-graph"])
def lift(request):
    """From the height of a gripper over a rope: the grasp, and a function for how far the particles rise."""

    def prepare(height, frames=19):
        episode = moved(ROPE[::4], [0.25, 0, 0.007 + height], [0, 0, RISE], frames=frames)
        if request.param == "splat-graph":
            twin = twin_of(ROPE)
            grippers = twin.model.dynamics.grasp.grippers
        else:
            torch.manual_seed(0)
            example = moved(ROPE[::4], [0.25, 0, 0.007], [0, 0, 0])
            seen = example.with_points(np.tile(ROPE[::4], (example.frame_count, 1, 1)))
            twin = pliant.Twin(ParticleGrid.create([seen], ModelSettings()))
            grippers = twin.model.grippers
        state, _, actions = twin.start(episode)
        return grippers, lambda: (twin.model.advance(state, actions)[0][0, -1] - state.positions[0])[:, 2]

    return prepare


@pytest.mark.parametrize(("height", "rise"), [(0.005, RISE), (0.08, 0.0)])
def test_it_takes_only_what_is_between_the_fingers(lift, height, rise):
    assert lift(height)[1]().max().item() == pytest.approx(rise, abs=0.02)


def test_its_place_and_size_have_gradients(lift):
    grippers, rises = lift(0.005, frames=8)
    assert_grasp_gradients(grippers, ["centre", "log_radii"], lambda: rises().sum(), 3e-3, 0.2)
