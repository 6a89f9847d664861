"""The peers do the work that they are timed on."""

import math

import numpy as np
import pytest
import torch

from benchmarks import mujoco_peers
from benchmarks.spring_work import make_work

INPUTS = ("positions", "velocities", "rest_length", "stiffness", "damping")


def reference(work):
    """Final positions and the gradients of their summed squares, in float64."""
    inputs = {
        name: torch.tensor(getattr(work, name), dtype=torch.float64).requires_grad_() for name in INPUTS
    }
    x, v, rest_length, stiffness, damping = inputs.values()
    first, second = torch.tensor(work.edges).long().T
    mass, gravity = torch.tensor(work.mass)[:, None], torch.tensor(work.gravity)
    for _ in range(work.substeps):
        length = (x[second] - x[first]).norm(dim=1)
        direction = (x[second] - x[first]) / length[:, None]
        tension = stiffness * (length - rest_length) + damping * ((v[second] - v[first]) * direction).sum(1)
        pull = tension[:, None] * direction
        force = torch.zeros_like(x).index_add(0, first, pull).index_add(0, second, -pull)
        v = (v + work.dt * (force / mass + gravity)) * math.exp(-work.drag * work.dt)
        x = x + work.dt * v
    x.square().sum().backward()
    return x.detach().numpy(), {name: value.grad.numpy() for name, value in inputs.items()}


@pytest.mark.parametrize(("particles", "springs"), [(2, 1), (5, 10), (9, 3), (1000, 15000), (10000, 150000)])
def test_work_has_exactly_the_distinct_springs_asked_for(particles, springs):
    work = make_work(particles, springs)
    assert work.positions.shape == (particles, 3)
    assert work.edges.shape == np.unique(work.edges, axis=0).shape == (springs, 2)
    assert (work.edges[:, 0] < work.edges[:, 1]).all()
    assert (np.diff(work.edges[:, 0]) >= 0).all()
    assert np.median(work.rest_length) < 0.02


def test_work_follows_its_seed():
    first, again, other = (make_work(20, 60, seed=seed).positions for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_more_springs_than_pairs_are_refused():
    with pytest.raises(ValueError, match="1 to 6 springs"):
        make_work(4, 7)


def test_work_moves_and_keeps_its_shape():
    work = make_work(40, 600)
    moved = reference(work)[0] - work.positions
    assert 1e-5 < np.abs(moved).max() < 2e-3


def test_warp_baseline_matches_autograd_on_every_call_and_prints_nothing(capfd):
    pytest.importorskip("warp")
    from benchmarks.warp_baseline import WarpBaseline

    work = make_work(12, 40, substeps=30)
    positions, gradients = reference(work)
    baseline = WarpBaseline(work)
    for _ in range(2):  # A replay must not add to the forces or gradients of the last one.
        np.testing.assert_allclose(baseline.forward(), positions, atol=1e-7)
        found = {
            "stiffness": baseline.forward_backward(),
            "damping": baseline.damping.grad.numpy(),
            "rest_length": baseline.rest_length.grad.numpy(),
            "positions": baseline.positions[0].grad.numpy(),
            "velocities": baseline.velocities[0].grad.numpy(),
        }
        for name, expected in gradients.items():
            # Strains of 1% cost float32 two of its seven digits, and the substeps another.
            assert np.abs(found[name] - expected).max() < 1e-3 * np.abs(expected).max(), name
    assert capfd.readouterr().out == ""


def test_mujoco_scenes_run_stably():
    assert mujoco_peers.rod_rate(0.1, step=0.002) > 0
    assert mujoco_peers.rod_rate(0.5, step=0.01) > 0
    assert mujoco_peers.cloth_rate(0.03) > 0


def test_an_unstable_scene_has_no_rate(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file in the working directory.
    monkeypatch.setattr(mujoco_peers, "_ROD", mujoco_peers._ROD.replace('"true"', '"false"'))
    with pytest.raises(RuntimeError, match="unstable"):
        mujoco_peers.rod_rate(1.0, step=0.01)
