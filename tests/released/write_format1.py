"""Wrote the files in `format1/`. It runs on commit a9675dc, with that commit's `src` and root on the path.

Each model gets a small twin, an episode, and what that release predicted for it. The parameters are jittered,
so that every one of them matters to the prediction and a migration that loses one is caught.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import pliant
from pliant.models import ModelSettings, ParticleGrid, Residual, SoftBody, Springs
from pliant.softbody import Box, Scene
from tests import scans, scenes, tables
from tests.models.test_splat_graph import ROPE, twin_of


def lifted(shape):
    return scenes.gripped(shape | {"points": shape["points"] + [0, 0, 0.003]}, 0, 0.5, rate=30, ground=0.0)


def dressed_cloth():
    episode = lifted(scenes.cloth(4, 4, 0.05))
    twin = pliant.Twin(Springs.create([episode], ModelSettings()))
    centres = torch.rand(60, 3) * torch.tensor([0.15, 0.15, 0]) + torch.tensor([0, 0, 0.003])
    parts = 0.01 + 0.01 * torch.rand(60, 3), torch.randn(60, 4), torch.full((60,), 0.8), torch.randn(60, 1, 3)
    twin.add_looks(pliant.Splats.from_axes(centres, *parts), episode)
    return twin, episode


def soft_finger():
    scene = Scene(time_step=0.02)
    scene.solid("finger", Box((0, -0.01, -0.01), (0.08, 0.01, 0.01)), size=0.02, youngs=1e5)
    scene.pin(Box((0, -0.1, -0.1), (0, 0.1, 0.1)))
    scene.muscle("flexor", path=[(0, 0, 0.008), (0.08, 0, 0.008)], radius=0.01, strength=5e3)
    script = scenes.at_rest({"points": np.array([[0.08, 0, 0], [0.04, 0, 0.01]])}, 0.3, 50)
    episode = pliant.Episode(time=script.time, points=script.points, controls=script.time[:, None] * 3)
    return pliant.Twin(SoftBody.create([episode], ModelSettings(scene=scene.assemble()))), episode


def cases():
    swings = scenes.swings(3, 0.6)
    cloud, solid = (
        lifted({"points": scans.around(scans.curve(0.3, 0.4), 0, 40)}),
        lifted(scenes.block(3, 0.04)),
    )
    yield "springs-rope", pliant.fit(swings, model="springs", steps=6), swings[0]
    yield "springs-cloth", *dressed_cloth()
    yield "residual", pliant.Twin(Residual.create(swings, ModelSettings())), swings[1]
    yield "particle-grid", pliant.Twin(ParticleGrid.create([cloud], ModelSettings())), cloud
    yield "splat-graph", twin_of(ROPE), lifted({"points": ROPE[::8] - [0, 0, 0.003]})
    yield (
        "softbody-solid",
        pliant.Twin(SoftBody.create([tables.lying("solid")], ModelSettings())),
        solid.frames(0, 8),
    )
    yield "softbody-scene", *soft_finger()
    # With no grasp, which the migration changes, so that the network must be the same to within rounding.
    thrown = pliant.Episode(
        time=cloud.time, points=cloud.points[0] + cloud.time[:, None, None] * [0.3, 0, 0.2]
    )
    yield "particle-grid-free", pliant.Twin(ParticleGrid.create([thrown], ModelSettings())), thrown


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, twin, episode in cases():
        for parameter in twin.model.parameters():
            parameter.data += 0.01 * torch.randn_like(parameter)
        twin.save(path := Path(sys.argv[1], f"{name}.twin"))
        episode.save(path.with_suffix(".episode.npz"))
        twin = pliant.load(path)
        expected = {"points": twin.predict(episode).points.astype(np.float32)}
        if (animation := twin.animate(episode)).has_splats:
            expected["splat_centres"] = animation.splats(len(animation) - 1).centres.numpy(force=True)
        np.savez_compressed(path.with_suffix(".expected.npz"), **expected)
