"""The command that makes the shipped weights."""

import numpy as np
import pytest
import torch

from pliant.models.common.pretrained import load_weights, weights_path
from pretraining import particle_grid, splat_graph
from pretraining.__main__ import main
from pretraining.corpus import SCENES, Takes
from pretraining.windows import random_batch


@pytest.mark.parametrize(
    ("name", "recipe", "scene"),
    [
        ("particle-grid", particle_grid, ("rope", True)),
        ("particle-grid", particle_grid, ("rope", False)),
        ("splat-graph", splat_graph, ("rope", True)),
    ],
)
def test_random_takes_move_and_the_shipped_weights_predict_them_better_than_new_ones(
    name, recipe, scene, tmp_path
):
    # No object of the shipped weights' training has such a seed.
    seed = 10_000 * len(SCENES) + SCENES.index(scene)
    takes = Takes.of(seed, tmp_path)
    np.testing.assert_array_equal(Takes.of(seed, tmp_path).nodes, takes.nodes)
    batch = random_batch(np.random.default_rng(0), [takes], 8, 40)
    assert np.nanmean((batch.points[:, -1] - batch.points[:, 0]).norm(dim=-1)) > 0.02

    torch.manual_seed(0)
    new, shipped = recipe.new_model(), recipe.new_model()
    load_weights(shipped, weights_path(name))
    errors = []
    for model in (new, shipped):
        chunks = recipe.chunk_errors(model, np.random.default_rng(0), [takes])
        with torch.no_grad():
            errors.append(sum(next(chunks).item() for _ in range(3)))
    assert errors[1] < 0.7 * errors[0]


def test_the_command_trains_and_stores_all_weights_but_the_grasp_in_its_cache(tmp_path, monkeypatch):
    shipped, other = weights_path("particle-grid").read_bytes(), particle_grid.new_model()
    monkeypatch.setattr("pretraining.training.SCENES", SCENES[:1])
    monkeypatch.setattr(particle_grid, "TURNS", SCENES[:1])
    main("particle-grid", minutes=1e-5, objects=1, fuse=False, cache=tmp_path)
    assert weights_path("particle-grid").read_bytes() == shipped
    radii = other.grippers.log_radii.clone()
    load_weights(other, tmp_path / "particle-grid.safetensors")
    assert other.field.output.weight.any() and torch.equal(other.grippers.log_radii, radii)


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in weights_path("").parent.iterdir()) < 10e6
