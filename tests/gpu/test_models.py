"""Each model on a GPU against itself on the CPU, and what the commands make of `--device`."""

import numpy as np
import pytest
import torch
from PIL import Image

import pliant
from pliant import PliantWarning
from pliant.kernels.springs.contact import capacity
from pliant.models import ModelSettings, ParticleGrid, SoftBody, device_for
from pliant.models.residual import network
from pliant.splats.gaussians import Splats
from tests.gaussians import random_axes
from tests.models import test_splat_graph as clusters
from tests.models.test_contact import lifted, with_tool
from tests.models.test_residual import residual
from tests.scenes import DRIVEN, arc, at_rest, block, cloth, gripped, rope, shaken, springs

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")


def pushed_rope():
    episode = with_tool(
        at_rest(lifted(rope(9, 0.2), 0.005), 0.4, 30, ground=0.0), [0.1, -0.03, 0.005], [0, 0.1, 0]
    )
    return pliant.Twin(springs(episode, clearance=0.005, skin=0.005)), episode


def shaken_solid():
    episode = shaken(block(), DRIVEN["solid"], 0.3)
    return pliant.Twin(springs(episode)), episode


def corrected_cloth():
    episode = gripped(cloth(), 15, 0.4, closed=slice(5, None), driven=[0, 3])
    return pliant.Twin(residual(episode, 0.05)), episode


def grid_rope():
    episode = gripped(arc(20), 19, 0.6, closed=slice(15, None), driven=[0, 1])
    torch.manual_seed(0)
    model = ParticleGrid.create([episode], ModelSettings())
    model.field.output.weight.data.normal_(0, 0.05)
    return pliant.Twin(model.eval()), episode


def splat_rope():
    episode = clusters.moved(clusters.ROPE, [0.5, 0, 0.01], [0, 0.05, 0.03], frames=16)
    return clusters.as_reconstructed(clusters.twin_of(clusters.ROPE), episode), episode


def outcome(twin, episode, device):
    """The path, and the gradient of a projection of it by all weights."""
    model = twin.to(device).model
    state, _, actions = twin.start(episode)
    path, last = model.advance(state, actions)
    assert path.is_cpu and torch.allclose(last.positions, path[:, -1])
    model.zero_grad()
    (path * torch.linspace(-1, 2, path.numel()).view_as(path)).sum().backward()
    return path.detach(), torch.cat(
        [each.grad.ravel() for each in model.parameters() if each.grad is not None]
    )


@pytest.mark.parametrize("case", [pushed_rope, shaken_solid, corrected_cloth, grid_rope, splat_rope])
def test_rollouts_and_their_gradients_agree(gpu, case, monkeypatch):
    monkeypatch.setattr(capacity, "PAIRS_PER_NODE", 0)
    monkeypatch.setattr(network, "_DENSE_UP_TO", 0)
    twin, episode = case()
    (expected, wanted), (path, gradient) = (outcome(twin, episode, device) for device in ("cpu", "cuda"))
    assert (expected[:, -1] - expected[:, 0]).abs().max() > 0.005 and wanted.any()
    torch.testing.assert_close(path, expected, atol=1e-4, rtol=0)
    assert (gradient - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize("case", [pushed_rope, corrected_cloth, splat_rope])
def test_a_longer_rollout_sends_no_more_to_the_host(stand_in, case):
    twin, episode = case()
    state, _, actions = twin.to("cuda").start(episode)
    counts = []
    for steps in (actions.steps - 3, actions.steps) if case is not corrected_cloth else (15, actions.steps):
        stand_in.reads = 0
        twin.model.advance(state, actions.between(0, steps))[0].sum().backward()
        counts.append(stand_in.reads)
    assert 0 < counts[0] == counts[1]


def test_a_stretch_that_blows_up_is_run_again_with_more_substeps(gpu):
    twin, episode = shaken_solid()
    with torch.no_grad():
        rig = twin.model.simulator(tuple(episode.driven.tolist()))
    rig.substeps, tried, attempt = max(1, rig.substeps // 6), [], rig.attempt
    rig.attempt = lambda *given: (tried.append(given[3]), attempt(*given))[1]
    expected, refined = twin.predict(episode).points, tried.copy()
    # So near the limit of stability, rounding soon tells.
    np.testing.assert_allclose(twin.to("cuda").predict(episode).points[:10], expected[:10], atol=1e-4)
    assert len(refined) > 1 and tried == 2 * refined


def test_the_commands_take_a_device(gpu, run, recordings, tmp_path, monkeypatch):
    from pliant.kernels.gpu.graphs import GraphStepper

    monkeypatch.chdir(tmp_path)
    steps, advance = [], GraphStepper.advance
    monkeypatch.setattr(GraphStepper, "advance", lambda self: (steps.append(1), advance(self)))
    recordings[0].frames(0, 20).save("swing.npz")
    for command in (
        "fit swing.npz --steps 4 -o a.twin",
        "predict a.twin swing.npz -o predicted",
        "eval a.twin swing.npz",
        "render a.twin swing.npz -o frames",
        "plan a.twin swing.npz --goal swing.npz --samples 4 --iterations 1 --seconds 0.3 --moves 1 -o p.npz",
    ):
        for device in ("cpu", "cuda"):
            steps.clear()
            status, _, said = run(*command.split(), "--device", device)
            # Four steps on a fifth of a second may lose to a baseline, and the twin is then kept.
            assert status in (0, 3) or "kept for inspection" in " ".join(said.split()), (command, said)
            assert bool(steps) == (device == "cuda"), (command, said)


def test_gaussians_are_rendered_on_the_device(gpu, tmp_path):
    splats = Splats.from_axes(*(each.detach() for each in random_axes(40, 1, torch.float32)))
    for device in ("cpu", "cuda"):
        pliant.render(splats, tmp_path / device, device=device)
    ours, theirs = (
        np.asarray(Image.open(next((tmp_path / each).iterdir())), int) for each in ("cuda", "cpu")
    )
    assert theirs.any() and np.abs(ours - theirs).max() <= 1


def test_softbody_says_that_it_stays_on_the_cpu(stand_in):
    with pytest.warns(PliantWarning, match="simulated on the CPU"):
        device_for(SoftBody, "cuda")


def test_a_full_card_is_reported_plainly(run, monkeypatch):
    def check(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(pliant, "check", check, raising=False)
    status, _, said = run("check", "anything")
    assert status == 1 and "GPU ran out of memory" in said
