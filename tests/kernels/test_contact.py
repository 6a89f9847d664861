"""Contact in the kernels: its adjoint, the search, and the agreement of the paths."""

import numpy as np
import pytest
import torch

from pliant.errors import InputError
from pliant.geometry.graphs import unique_edges
from pliant.kernels.springs.contact.surface import ContactSurface
from pliant.kernels.springs.elements import ROWS_PER_ELEMENT, VALUES_PER_ELEMENT, ContactValues, ElementArrays
from pliant.kernels.springs.laws.contact import (
    approach,
    closest_points,
    contact_adjoint,
    contact_plane,
    contact_plane_adjoint,
    impulse,
)
from pliant.kernels.springs.problem import RolloutProblem
from pliant.kernels.springs.topology import Topology
from pliant.solvers.springs.autograd import rollout
from tests.scenes import cloth

SHEET = cloth(4, 4, 0.03)
OBJECT_NODES, STEPS = 32, 2


@pytest.mark.parametrize("face", [0.0, 1.0])
def test_the_law_s_adjoint_is_that_of_autograd(face):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.rand(*shape, 2000, generator=generator, dtype=torch.float64)

    inputs = [draw(3, 3) - 0.5, draw(3, 3) - 0.5, draw(4) + 0.5, 0.3 * draw(), draw()]
    spans, rates, inverse_masses, thickness, friction = (each.requires_grad_() for each in inputs)
    weights, normal, _ = contact_plane(spans, rates, thickness, face, 0.7)
    plane, d_results = (*weights, normal, thickness), (draw(4, 3), draw(3), draw(3))
    contact = approach(spans, rates, plane, 0.7)
    assert 50 < (contact[0] > 0).sum() < 1900
    changes, *impulses = impulse(contact, plane, inverse_masses, friction)
    torch.autograd.backward([torch.stack(changes), *impulses], d_results)

    d_spans, d_rates, d_plane, d_inverse_masses, d_friction = contact_adjoint(
        spans, rates, plane, inverse_masses, friction, 0.7, d_results
    )
    d_spans = torch.stack(d_spans) + torch.stack(contact_plane_adjoint(spans, face, d_plane))
    found = d_spans, torch.stack(d_rates), torch.stack(d_inverse_masses), d_plane[4], d_friction
    # A triangle touches only on its inside.
    counts = closest_points(spans, face)[2] > 0
    for given, got in zip(inputs, found, strict=True):
        torch.testing.assert_close(got[..., counts], given.grad[..., counts], atol=2e-3, rtol=2e-3)


def scene(batch, seed=0):
    """A sheet that lands askew on another, and a ball that is driven into the upper one."""
    rng = np.random.default_rng(seed)
    faces = np.vstack([SHEET["faces"], SHEET["faces"] + 16])
    edges, rest = unique_edges(faces), np.vstack([SHEET["points"], SHEET["points"] + [1, 0, 0]])
    turn = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
    nodes = np.vstack([SHEET["points"], SHEET["points"] @ turn + [0.03, -0.01, 0.007], [0.04, 0.05, 0.021]])
    start = np.zeros((batch, 2, OBJECT_NODES + 1, 4))
    start[:, 0, :, 1:] = nodes + rng.normal(0, 4e-4, (batch, OBJECT_NODES + 1, 3))
    start[:, 1, 16:, 1:] = rng.normal([0.1, 0, -0.3], 0.02, (batch, 17, 3))

    none = ElementArrays(*(np.empty((0, columns), int) for columns in ROWS_PER_ELEMENT))
    rows = none._replace(
        nodes=np.arange(OBJECT_NODES + 1)[:, None], springs=edges, holds=np.array([[OBJECT_NODES]])
    )
    surface = ContactSurface(np.vstack([edges, [OBJECT_NODES, OBJECT_NODES]]), faces, rest, apart=0.005)
    lengths = np.linalg.norm(rest[edges[:, 0]] - rest[edges[:, 1]], axis=1)
    holds = np.ones((batch, STEPS, 1, 4))
    holds[..., 1:] = start[:, None, 0, OBJECT_NODES:, 1:] + np.outer([1, 2], [0.002, 0, -0.007])[:, None]
    empty = ElementArrays(*(np.empty((1, 0, size)) for size in VALUES_PER_ELEMENT))
    values = empty._replace(
        nodes=np.tile([0, 0, -9.8, 30, 1, -1, 0.5, 0], (1, OBJECT_NODES + 1, 1)),
        springs=np.column_stack([lengths, 300 + 0 * lengths, 0.5 + 0 * lengths, 0 * lengths])[None],
        holds=holds,
        frame_holds=np.empty((1, STEPS, 0, 5)),
    )
    skins = np.append(
        np.tile([30, 0.002, 0.6, 0], (batch, OBJECT_NODES, 1)), np.tile([0, 0.01, 0.5, 0], (batch, 1, 1)), 1
    )
    return (rows, surface), [start, skins, *values]


def last_state(parts, inputs, **options):
    start, skins, *values = inputs
    topology = Topology(parts[0], OBJECT_NODES + 1, parts[1])
    no_grippers = (
        start.new_empty(1, *shape) for shape in ((0, 9), (0, 4), (STEPS, 0, 2), (0, OBJECT_NODES + 1, 8))
    )
    contact = ContactValues(skins, *no_grippers)
    return rollout(
        RolloutProblem(start, topology, ElementArrays(*values), contact, STEPS, 16, 1e-3), **options
    ).last[..., 1:]


def with_gradients(parts, arrays, dtype=torch.float64, **options):
    inputs = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    last = last_state(parts, inputs, **options)
    weights = torch.tensor(np.random.default_rng(1).normal(size=last[:, 0].shape))
    (last[:, 0] * weights).sum().backward()
    return last.detach().double(), [each.grad.double() for each in inputs], weights


def test_impulses_keep_momentum_and_pass_it_on():
    parts, arrays = scene(2)
    arrays[1][:, OBJECT_NODES, 1] = -1
    last = with_gradients(parts, arrays)[0]
    expected = arrays[0][:, 1, :OBJECT_NODES, 1:].mean(1) - np.array([0, 0, 9.8 * 0.032])
    np.testing.assert_allclose(last[:, 1, :OBJECT_NODES].mean(1), expected, atol=1e-9)
    assert (last[:, 1, :16, 2].mean(1) < -9.8 * 0.032 - 0.1).all()


@pytest.mark.parametrize(
    ("which", "column"), [(0, 1), (0, 3), (1, 0), (1, 1), (1, 2), (7, 1), (7, 3)], ids=str
)
def test_gradients_match_finite_differences(which, column):
    """By the start, each value of the skins, and the ball's path."""
    parts, arrays = scene(1)
    _, gradients, weights = with_gradients(parts, arrays)
    change = np.zeros_like(arrays[which])
    change[..., column] = (
        np.random.default_rng(2).normal(size=change.shape[:-1]) * arrays[which][..., column] * 1e-8
    )

    def loss(sign):
        moved = [
            torch.tensor(array + sign * change if k == which else array) for k, array in enumerate(arrays)
        ]
        return float((last_state(parts, moved)[:, 0] * weights).sum())

    measured = (loss(1) - loss(-1)) / 2
    assert measured != 0
    assert (gradients[which].numpy() * change).sum() == pytest.approx(measured, rel=5e-3, abs=0)


@pytest.mark.parametrize("path", ["elements", "batch"])
def test_paths_agree(path):
    parts, arrays = scene(19)
    expected, wanted, _ = with_gradients(parts, arrays)
    last, gradients, _ = with_gradients(parts, arrays, torch.float32, path=path)
    # Rounding may tip a node between sticking and sliding, so a few rollouts may differ more.
    assert (last - expected)[:, 0].abs().amax((1, 2)).median() < 1e-6
    for got, own in zip(gradients[:2], wanted[:2], strict=True):
        assert ((got - own).flatten(1).norm(dim=1) / own.flatten(1).norm(dim=1)).median() < 0.01


@pytest.mark.parametrize(
    ("name", "value"), [("contact.capacity.PAIRS_PER_NODE", 0), ("topology._MIN_NODES_TO_REORDER", 1)]
)
def test_a_full_list_and_renumbering_change_no_result(monkeypatch, name, value):
    problem = scene(2)
    expected, wanted, _ = with_gradients(*problem)
    monkeypatch.setattr(f"pliant.kernels.springs.{name}", value)
    last, gradients, _ = with_gradients(*problem)
    torch.testing.assert_close(last, expected)
    torch.testing.assert_close(gradients[1], wanted[1])


def test_a_surface_is_checked():
    (rows, surface), arrays = scene(1)
    with pytest.raises(InputError, match="surface's edges"):
        Topology(rows, OBJECT_NODES + 1, ContactSurface(surface.edges + 1, surface.faces, surface.rest))
    arrays[1] = arrays[1][:, 1:]
    with pytest.raises(InputError, match="skins must be"):
        with_gradients((rows, surface), arrays)
