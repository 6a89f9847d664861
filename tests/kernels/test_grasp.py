"""Grasps in the kernels: their adjoints, and the agreement of the paths."""

import numpy as np
import pytest
import torch

from pliant.errors import InputError
from pliant.geometry.graphs import unique_edges
from pliant.kernels.springs.contact.surface import ContactSurface
from pliant.kernels.springs.elements import ROWS_PER_ELEMENT, VALUES_PER_ELEMENT, ContactValues, ElementArrays
from pliant.kernels.springs.grasping.surface import GraspSurface
from pliant.kernels.springs.problem import RolloutProblem
from pliant.kernels.springs.topology import Topology
from pliant.solvers.springs.autograd import rollout
from tests.scenes import cloth

SHEET = cloth(4, 4, 0.03)
# The sheet's nodes and two tool centres, and then a frame for each.
NODES, STEPS = 18, 4
NAMES = ("start", *ElementArrays._fields, *ContactValues._fields)
QUADRATURE = np.array([[4 - i - j, i, j, 4 / 15] for i in range(5) for j in range(5 - i)]) / 4


def topology():
    edges, nodes = unique_edges(SHEET["faces"]), np.arange(NODES)[:, None]
    none = ElementArrays(*(np.empty((0, columns), int) for columns in ROWS_PER_ELEMENT))
    rows = none._replace(
        nodes=nodes, frames=nodes + NODES, springs=edges, holds=nodes[16:], frame_holds=nodes[16:] + NODES
    )
    surface = ContactSurface(
        np.vstack([edges, [16, 16], [17, 17]]), SHEET["faces"], SHEET["points"], apart=0.005
    )
    tools, owners = np.hstack([nodes[16:], nodes[16:] + NODES]), np.append(np.full(16, -1), [0, 1])
    grippers = GraspSurface(
        SHEET["faces"], np.full(18, 4.5e-4), QUADRATURE, tools, nodes[:, 0] + NODES, owners
    )
    return Topology(rows, 2 * NODES, surface, grippers)


def inputs(batch):
    """One gripper holds from the start, and slips. The other pushes, and then closes and lifts."""
    rng, edges = np.random.default_rng(0), unique_edges(SHEET["faces"])

    def turned(*shape):
        q = rng.normal(size=(batch, *shape, 4)) * 0.05 + [1, 0, 0, 0]
        return q / np.linalg.norm(q, axis=-1, keepdims=True)

    start = np.zeros((batch, 2, 2 * NODES, 4))
    nodes = np.vstack([SHEET["points"], [0.012, 0.016, 0.004], [0.075, 0.062, 0.0085]])
    start[:, 0, :NODES, 1:] = nodes + rng.normal(0, 3e-4, (batch, NODES, 3))
    start[:, 0, NODES:], start[:, 1, :, 1:] = turned(NODES), rng.normal(0, 0.02, (batch, 2 * NODES, 3))
    moves = np.array(
        [
            [[-3, 0, 2], [0, 0, -4]],
            [[-6, 1, 4], [0, 1, -9]],
            [[-9, 1, 7], [1, 1, -8]],
            [[-9, 2, 9], [1, 2, -5]],
        ]
    )
    holds = np.ones((batch, STEPS, 2, 4))
    holds[..., 1:] = start[:, None, 0, 16:NODES, 1:] + 1e-3 * moves
    lengths = np.linalg.norm(nodes[edges[:, 0]] - nodes[edges[:, 1]], axis=1)
    values = ElementArrays(*(np.empty((1, 0, size)) for size in VALUES_PER_ELEMENT))._replace(
        nodes=np.tile([0, 0, -9.8, 16, 1, -1, 0.5, 0], (1, NODES, 1)),
        frames=np.tile([3e3, 0.99], (1, NODES, 1)),
        springs=np.column_stack([lengths, np.tile([3e3, 2, 0], (len(edges), 1))])[None],
        holds=holds,
        frame_holds=np.concatenate([holds[..., :1], turned(STEPS, 2)], -1),
    )
    anchors = np.zeros((batch, 2, NODES, 8))
    anchors[..., :3] = start[:, None, 0, :NODES, 1:] - start[:, 0, 16:NODES, None, 1:]
    anchors[..., 3:7] = turned(2, NODES)
    contact = ContactValues(
        skins=np.vstack([np.tile([16, 0.002, 0.6, 3e3], (16, 1)), np.tile([0, 0.006, 0.5, 0], (2, 1))])[None],
        regions=np.tile([1e-3, 2e-3, -4e-3, 45, 50, 55, 2e4, 2e-3, 0.05], (batch, 2, 1)),
        pads=np.array([[[1e4, 0.5, 0.004, 12], [2e4, 1.0, 0.003, 500]]]),
        commands=np.tile(
            [[[1, 0], [0, 1]], [[1, 1], [0, 1]], [[1, 1], [1, 1]], [[1, 1], [1, 1]]], (batch, 1, 1, 1)
        )
        * 1.0,
        anchors=anchors,
    )
    return [start, *values, *contact]


def outcome(tensors, parts=None, **options):
    """The path, the last state, the anchors and the impulses, as one row for each rollout."""
    count = len(ElementArrays._fields) + 1
    values, contact = ElementArrays(*tensors[1:count]), ContactValues(*tensors[count:])
    result = rollout(
        RolloutProblem(tensors[0], parts or topology(), values, contact, STEPS, 10, 1e-3), **options
    )
    parts = (
        result.path,
        0.01 * result.last[..., 1:],
        result.anchors[..., :7],
        0.1 * result.tool_impulses[:, :, :-1],
    )
    return torch.cat([part.flatten(1) for part in parts], 1), result


def with_gradients(arrays, dtype=torch.float64, **options):
    tensors = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    rows = outcome(tensors, **options)[0]
    weights = torch.tensor(np.random.default_rng(1).normal(size=rows.shape))
    (rows * weights).sum().backward()
    return rows.detach().double(), [tensor.grad.double() for tensor in tensors], weights


def test_the_scene_has_a_slip_a_push_and_a_late_grasp():
    arrays = inputs(1)
    result = outcome([torch.tensor(array) for array in arrays])[1]
    assert 1e-3 < np.abs(result.anchors[0, 0, 0, :3].numpy() - arrays[-1][0, 0, 0, :3]).max() < 0.01
    # The slipping gripper feels at most its slip force. The other is pushed up, and at last pulled down.
    assert 5 < result.tool_impulses[0, 0, 2].norm() / 0.01 < 12
    assert result.tool_impulses[0, 1, 3, 2] > 0 > result.tool_impulses[0, 2, 3, 2]
    assert result.anchors[0, :, :16, 7].any(1).all() and not result.anchors[0, :, :16, 7].all(1).any()


def test_the_tools_get_the_momentum_that_the_sheet_loses():
    arrays = inputs(2)
    result = outcome([torch.tensor(array) for array in arrays])[1]
    gained = (result.last[:, 1, :16, 1:].numpy() - arrays[0][:, 1, :16, 1:]).mean(1) + np.array(
        [0, 0, 9.8 * STEPS * 0.01]
    )
    np.testing.assert_allclose(result.tool_impulses[:, :, 2:4].sum((1, 2)), -gained, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("start", 4),
        ("holds", 4),
        ("frame_holds", 5),
        ("skins", 4),
        ("regions", 8),
        ("pads", 4),
        ("anchors", 7),
    ],
)
def test_gradients_match_finite_differences(name, columns):
    arrays, which, rng = inputs(1), NAMES.index(name), np.random.default_rng(2)
    _, gradients, weights = with_gradients(arrays)

    def loss(change):
        moved = [torch.tensor(array + change if k == which else array) for k, array in enumerate(arrays)]
        return float((outcome(moved)[0] * weights).sum())

    # A hold's first value is a switch, which has no gradient.
    for column in range(name.endswith("holds"), columns):
        change = np.zeros_like(arrays[which])
        change[..., column] = rng.normal(size=change.shape[:-1]) * arrays[which][..., column] * 1e-7
        measured = (loss(change) - loss(-change)) / 2
        assert measured != 0, column
        assert (gradients[which].numpy() * change).sum() == pytest.approx(measured, rel=2e-3, abs=0), column


@pytest.mark.parametrize("path", ["elements", "batch"])
def test_paths_agree(path):
    arrays = inputs(19)
    expected, wanted, _ = with_gradients(arrays)
    rows, gradients, _ = with_gradients(arrays, torch.float32, path=path)
    assert (rows - expected).abs().amax(1).median() < 1e-5
    for name in ("start", "regions", "anchors"):
        got, own = (each[NAMES.index(name)].flatten(1) for each in (gradients, wanted))
        assert ((got - own).norm(dim=1) / own.norm(dim=1)).median() < 0.01


def test_renumbering_changes_no_result(monkeypatch):
    expected, wanted, _ = with_gradients(inputs(2))
    monkeypatch.setattr("pliant.kernels.springs.topology._MIN_NODES_TO_REORDER", 1)
    assert topology().node_order.indices.tolist() != list(range(NODES))
    rows, gradients, _ = with_gradients(inputs(2))
    torch.testing.assert_close([rows, *gradients], [expected, *wanted])


def test_the_grippers_rows_are_checked():
    sound = topology()
    broken = GraspSurface(
        **{key: value for key, value in vars(sound.grippers).items() if key != "_cache"}
        | {"frames": np.full(NODES, 2 * NODES)}
    )
    with pytest.raises(InputError, match="grasp's frames"):
        Topology(sound.rows, 2 * NODES, sound.surface, broken)
