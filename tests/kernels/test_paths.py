"""Every kernel path against the PyTorch reference, and every adjoint against finite differences."""

import multiprocessing
import tracemalloc

import numpy as np
import pytest
import torch

from pliant.errors import InputError
from pliant.kernels.springs.elements import ElementArrays
from pliant.kernels.springs.problem import RolloutProblem
from pliant.kernels.springs.topology import Topology
from pliant.solvers.springs.autograd import rollout, without_chaotic_gradients
from pliant.solvers.springs.reference import reference_rollout

NODES = 11
TIMING = {"steps": 3, "substeps": 4, "dt": 2e-3}


def scene(batch, *, shared=False, steps=3, seed=0):
    """Every kind of element, in counts that don't fill the lanes. Nodes stick, slide, roll and fly.

    Springs are taut, slack and compressed. Some of them yield, and so do some beams.
    """
    rng = np.random.default_rng(seed)
    own = 1 if shared else batch

    def uniform(count, *ranges, lead=()):
        return np.stack([rng.uniform(*span, (own, *lead, count)) for span in ranges], -1)

    def distinct(count, size):
        return np.array([rng.permutation(NODES)[:size] for _ in range(count)])

    def unit(*shape):
        q = rng.normal(size=(*shape, 4)) * 0.3 + [1, 0, 0, 0]
        return q / np.linalg.norm(q, axis=-1, keepdims=True) * rng.choice([-1, 1], (*shape, 1))

    start = np.zeros((batch, 2, 2 * NODES, 4))
    start[:, 0, :NODES, 1:] = rng.uniform(0, 0.2, (batch, NODES, 3))
    start[:, 0, NODES:] = unit(batch, NODES)
    start[:, 1, :, 1:] = rng.normal(size=(batch, 2 * NODES, 3)) * 0.3
    start[:, 0, :7, 3] = rng.uniform(-3e-4, 3e-4, (batch, 7))
    start[:, 1, :7, 3] = -0.4
    start[:, 1, :2, 1:3] *= 0.01

    pairs, every, springs = distinct(10, 2), np.arange(NODES)[:, None], distinct(21, 2)
    rows = ElementArrays(
        every,
        every + NODES,
        springs,
        np.hstack([pairs, pairs + NODES]),
        distinct(9, 4),
        np.array([[7], [9], [10]]),
        np.array([[7], [8]]) + NODES,
        every[3:] + np.array([0, NODES]),
        springs,
        np.hstack([pairs, pairs + NODES]),
    )
    side, held = (-0.05, 0.05), rng.integers(0, 2, (own, steps, 3, 1)) * 1.0
    nodes = uniform(NODES, (-1, 1), (-1, 1), (-10, -9), (0.5, 2), (0.98, 1), (-1e-4, 1e-4), (0.2, 0.9))
    values = ElementArrays(
        np.insert(nodes, 7, 5.0, -1),
        uniform(NODES, (50, 100), (0.98, 1)),
        uniform(21, (0.05, 0.2), (20, 60), (0.5, 2), (0, 0.03)),
        uniform(10, *[side] * 7, (10, 40), (0.5, 2), (50, 200), (50, 200), (0.01, 0.1)),
        uniform(9, (1e4, 3e4), (1e-3, 2e-3), (1e-4, 1e-3)),
        np.concatenate([held, uniform(3, (0, 0.2), (0, 0.2), (0, 0.2), lead=(steps,))], -1),
        np.concatenate([held[:, :, :2], unit(own, steps, 2)], -1),
        uniform(NODES - 3, (1e-4, 3e-4), (0.2, 0.9), (0.05, 0.9), (0.05, 0.2), (3, 20)),
        uniform(21, (0.1, 0.6)),
        uniform(10, (0.01, 0.1)),
    )
    values.nodes[:, 3:, 5] -= 1e-3
    return start, rows, values


def all_states(function, tensors, rows, **options):
    """The path and the last state as one list of vectors."""
    timing = {key: options.pop(key, default) for key, default in TIMING.items()}
    problem = RolloutProblem(
        tensors[0], Topology(rows, 2 * NODES), ElementArrays(*tensors[1:]), None, **timing
    )
    path, last, *_ = function(problem, **options)
    scalar_parts = last[:, 0, NODES:, :1].expand(-1, -1, 3)
    return torch.cat([path.flatten(1, 2), last[..., 1:].flatten(1, 2), scalar_parts], 1)


def run(function, start, rows, values, dtype, **options):
    """The states, then the gradients of a fixed random projection of them."""
    inputs = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in (start, *values)]
    states = all_states(function, inputs, rows, **options)
    weights = torch.tensor(np.random.default_rng(1).normal(size=states.shape), dtype=dtype)
    (states * weights).sum().backward()
    return [states.detach().double(), *(tensor.grad.double() for tensor in inputs)], weights


def assert_same(results, expected, tolerance):
    for name, got, wanted in zip(("states", "start", *ElementArrays._fields), results, expected, strict=True):
        # Each column is a different quantity, so each has its own scale.
        scale = wanted.abs().flatten(0, -2).max(0).values
        assert ((got - wanted).abs() <= tolerance * scale).all(), name


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("path", "dtype", "tolerance"),
    [("scalar", torch.float64, 1e-10), ("elements", torch.float32, 5e-4), ("batch", torch.float32, 5e-4)],
)
def test_path_matches_reference(path, dtype, tolerance, shared):
    problem = scene(19, shared=shared)
    expected, _ = run(reference_rollout, *problem, torch.float64)
    assert_same(run(rollout, *problem, dtype, path=path)[0], expected, tolerance)


def test_renumbering_changes_no_result(monkeypatch):
    problem = scene(3)
    expected, _ = run(rollout, *problem, torch.float64)
    monkeypatch.setattr("pliant.kernels.springs.topology._MIN_NODES_TO_REORDER", 1)
    assert Topology(problem[1], 2 * NODES).node_order.indices.tolist() != list(range(NODES))
    assert_same(run(rollout, *problem, torch.float64)[0], expected, 1e-12)


def test_adjoint_in_pieces_matches_reference():
    problem, timing = scene(1, steps=2), {"steps": 2, "substeps": 150, "dt": 5e-5}
    expected, _ = run(reference_rollout, *problem, torch.float64, **timing)
    assert_same(run(rollout, *problem, torch.float64, **timing)[0], expected, 1e-9)


def test_every_gradient_matches_finite_differences():
    start, rows, values = scene(4)
    (_, *gradients), weights = run(rollout, start, rows, values, torch.float64)
    arrays, rng = [start, *values], np.random.default_rng(2)

    def loss(which, change):
        moved = [torch.tensor(array + change if k == which else array) for k, array in enumerate(arrays)]
        return float((all_states(rollout, moved, rows) * weights).sum())

    for which, name in enumerate(("start", *ElementArrays._fields)):
        # A hold's first value is a switch, which has no gradient.
        for column in range(name.endswith("holds"), arrays[which].shape[-1]):
            change = np.zeros_like(arrays[which])
            scale = np.abs(arrays[which][..., column]).max()
            change[..., column] = rng.normal(size=change.shape[:-1]) * scale * 1e-8
            measured = (loss(which, change) - loss(which, -change)) / 2
            assert measured != 0, (name, column)
            assert (gradients[which].numpy() * change).sum() == pytest.approx(measured, rel=2e-3), (
                name,
                column,
            )


def test_memory_does_not_grow_with_substeps():
    def peak(substeps):
        problem = scene(8, steps=40)
        tracemalloc.start()
        run(rollout, *problem, torch.float32, steps=40, substeps=substeps, dt=1e-5)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)
    assert peak(640) < 1.1 * peak(64)


def _states_in_child(queue):
    start, rows, values = scene(32)
    tensors = [torch.from_numpy(array.astype(np.float32)) for array in (start, *values)]
    queue.put(all_states(rollout, tensors, rows).numpy())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_child_gets_the_same_result():
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    _states_in_child(queue)
    expected = queue.get()
    child = context.Process(target=_states_in_child, args=(queue,), daemon=True)
    child.start()
    np.testing.assert_array_equal(queue.get(timeout=120), expected)
    child.join()


@pytest.mark.parametrize("row", [-1, 2 * NODES])
def test_row_out_of_range_is_refused(row):
    start, rows, values = scene(1)
    rows.springs[3, 1] = row
    with pytest.raises(InputError, match="springs name a row outside"):
        run(rollout, start, rows, values, torch.float32)


def test_values_of_the_wrong_shape_are_refused():
    start, rows, values = scene(3)
    with pytest.raises(InputError, match="values of beams"):
        run(rollout, start, rows, values._replace(beams=values.beams[:2]), torch.float32)


def test_a_chaotic_rollout_can_be_left_out_of_the_gradient():
    start, rows, values = scene(2)
    # Springs that push harder the longer they get magnify every shift.
    values.springs[1, :, 1] *= -3e3
    _, *exact = run(rollout, start, rows, values, torch.float64)[0]
    with without_chaotic_gradients():
        _, *filtered = run(rollout, start, rows, values, torch.float64)[0]
    for whole, kept in zip(exact, filtered, strict=True):
        assert torch.equal(whole[0], kept[0]) and whole[1].any() and not kept[1].any()
