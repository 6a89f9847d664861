"""Building structures from generated shapes, and the maps between their points and nodes."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from pliant.errors import InputError
from pliant.geometry.graphs import components, incidence
from pliant.geometry.measures import edge_lengths, measures, unit
from pliant.geometry.structure import Structure, build_structure, complete_nodes, nodes_from_points

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
SPACING = 0.02
TURN = Rotation.from_euler("z", 1.1).as_matrix()
UNEVEN = np.array([0.02, 0.1, 0.1, 0.09, 0.11, 0.1, 0.1, 0.025])


def random(*shape):
    return np.random.default_rng(0).random(shape)


def grid(*counts):
    points = np.indices(counts).reshape(len(counts), -1).T * SPACING
    return np.pad(points, ((0, 0), (0, 3 - len(counts))))


def grid_faces(rows, columns):
    corner = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    return np.concatenate([np.add(corner, [0, 1, columns]), np.add(corner, [1, columns, columns + 1])])


def chain(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


def sphere(count):
    return 0.1 * unit(np.random.default_rng(0).normal(size=(count, 3)))


def tube(count, radius):
    """The surface of an arc 1 m long."""
    along, around = random(2, count) * [[2.5], [2 * np.pi]]
    ring = 0.4 + radius * np.cos(around)
    return np.column_stack([ring * np.cos(along), ring * np.sin(along), radius * np.sin(around)])


def box_surface(count):
    points = random(count, 3)
    points[np.arange(count), np.arange(count) % 3] = np.arange(count) % 2
    return points * [0.2, 0.15, 0.1]


def l_shape(*counts):
    points = grid(*counts)
    return points[points[:, :2].min(axis=1) < 3.5 * SPACING]


def waving(points, noise=0.0, unseen=0.0):
    rng = np.random.default_rng(1)
    phase, size = np.linspace(0, 6, 30)[:, None], np.ptp(points, axis=0).max()
    frames = points + noise * rng.normal(size=(30, *points.shape))
    frames[..., 2] += 0.05 * size * np.sin(phase) * np.sin(3 * points[:, 0] / size + phase)
    frames[rng.random(frames.shape[:2]) < unseen] = np.nan
    return frames


def swinging(lengths=UNEVEN):
    """An inextensible chain that bends in a vertical plane."""
    angles = np.linspace(-1, 1, len(lengths)) * np.linspace(0.6, 1.4, 21)[:, None]
    steps = lengths[:, None] * np.stack([np.cos(angles), 0 * angles, np.sin(angles)], axis=2)
    return np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))


def branched():
    """A trunk of 9 points, and a branch of 4 that often lies right beside it."""
    angle = np.linspace(0.1, 1.5, 25)[:, None, None] ** 2 / 1.5
    heading = np.concatenate([np.cos(angle), 0 * angle, -np.sin(angle)], axis=2)
    trunk = np.broadcast_to(5 * grid(9), (25, 9, 3))
    frames = np.concatenate([trunk, trunk[:, 3:4] + 0.08 * np.arange(1, 5)[:, None] * heading], axis=1)
    return frames, np.concatenate([chain(9), [[3, 9]], chain(4) + 9])


def folding(points):
    """A sheet that is folded shut along x = 0.15 in most frames."""
    angle = np.concatenate([np.full(20, 3.1), np.linspace(3.1, 0, 15)])[:, None]
    x, y, flap = np.minimum(points[:, 0], 0.15), points[:, 1], np.maximum(points[:, 0] - 0.15, 0)
    return np.stack([x + flap * np.cos(angle), y + 0 * angle, flap * np.sin(angle)], axis=2)


def edge_set(edges):
    return {tuple(sorted(edge)) for edge in edges.tolist()}


def inferred_edges(frames):
    """The edges found in shuffled points, in the original numbering."""
    order = np.random.default_rng(0).permutation(frames.shape[1])
    structure = build_structure(frames[:, order])
    assert structure.kind == "rope"
    assert structure.nodes_are_points
    return edge_set(order[structure.edges])


def to_points(structure, nodes):
    return (structure.point_weights[..., None] * nodes[structure.point_nodes]).sum(axis=1)


def thickness(nodes, dimension):
    return np.linalg.svd(nodes - nodes.mean(axis=0), compute_uv=False)[dimension]


def floppy_modes(structure):
    difference = incidence(len(structure.rest), structure.edges).toarray()
    rigidity = (difference[..., None] * unit(difference @ structure.rest)[:, None]).reshape(
        len(difference), -1
    )
    return (np.linalg.eigvalsh(rigidity.T @ rigidity) < 1e-5).sum() - 6


# Name: kind, points, true length, area or volume, and its tolerance. Random samples and cluster
# means stop short of the true border, so those shapes come out small.
SHAPES = {
    "two points": ("rope", grid(2), 0.02, 0.02),
    "three points": ("rope", grid(3), 0.04, 0.02),
    "dense line": ("rope", grid(120), 2.38, 0.05),
    "thin tube": ("rope", tube(1500, 0.005), 1.0, 0.05),
    "thick tube": ("rope", tube(1000, 0.025), 1.0, 0.1),
    "sparse tube": ("rope", tube(45, 0.01), 1.0, 0.15),
    "small grid": ("cloth", grid(3, 3), 4 * SPACING**2, 0.02),
    "grid": ("cloth", grid(8, 8), 49 * SPACING**2, 0.02),
    "strip": ("cloth", grid(20, 3), 38 * SPACING**2, 0.02),
    "notched sheet": ("cloth", l_shape(12, 12), 57 * SPACING**2, 0.03),
    "random sheet": ("cloth", random(200, 3) * [0.3, 0.3, 0], 0.09, 0.25),
    "dense sheet": ("cloth", random(2000, 3) * [0.3, 0.3, 0], 0.09, 0.15),
    "bowl": ("cloth", sphere(2400)[sphere(2400)[:, 2] > 0], 0.0628, 0.3),
    "cube corners": ("solid", grid(2, 2, 2), SPACING**3, 0.02),
    "block": ("solid", grid(6, 5, 4), 60 * SPACING**3, 0.02),
    "bar": ("solid", grid(10, 2, 2), 9 * SPACING**3, 0.02),
    "notched block": ("solid", l_shape(10, 10, 3), 90 * SPACING**3, 0.05),
    "filled ball": ("solid", sphere(1500) * random(1500, 1) ** (1 / 3), 0.00419, 0.4),
    "ball surface": ("solid", sphere(200), 0.00419, 0.1),
    "box surface": ("solid", box_surface(1500), 0.003, 0.1),
}


@pytest.mark.parametrize("name", SHAPES)
def test_inferred_kind_and_size(name):
    kind, points, size, tolerance = SHAPES[name]
    structure = build_structure(waving(points), max_nodes=250)
    count = len(structure.rest)
    lengths = edge_lengths(structure.rest, structure.edges)
    assert structure.kind == kind
    assert count <= (40 if kind == "rope" else 250)
    assert not components(count, structure.edges).any()
    assert structure.node_share.sum() == pytest.approx(size, rel=tolerance)
    assert structure.edge_share.sum() == pytest.approx(structure.node_share.sum())
    assert lengths.min() > 0.1 * np.median(lengths)
    assert np.abs(structure.point_weights).max() < 3
    if kind == "rope":
        assert np.bincount(structure.edges.ravel()).max() <= 2
    if kind == "solid":
        assert floppy_modes(structure) == 0


@pytest.mark.parametrize("name", ["thin tube", "grid", "dense sheet", "block", "box surface"])
def test_noise_and_gaps_keep_the_kind(name):
    kind, points, size, tolerance = SHAPES[name]
    structure = build_structure(waving(points, noise=0.0015, unseen=0.25), max_nodes=150)
    assert structure.kind == kind
    assert structure.node_share.sum() == pytest.approx(size, rel=tolerance + 0.15)
    assert np.linalg.norm(structure.point_reference - points, axis=1).mean() < 0.1 * np.ptp(points)


@pytest.mark.parametrize("name", ["thin tube", "grid", "random sheet", "block", "box surface"])
def test_building_repeats_and_turns_with_the_scene(name):
    frames = waving(SHAPES[name][1])
    first, again, turned = (build_structure(f, max_nodes=200) for f in (frames, frames, frames @ TURN.T))
    for field in dataclasses.fields(Structure):
        np.testing.assert_array_equal(getattr(first, field.name), getattr(again, field.name))
    np.testing.assert_array_equal(turned.edges, first.edges)
    np.testing.assert_allclose(turned.rest, first.rest @ TURN.T, atol=1e-6)
    np.testing.assert_allclose(turned.node_share, first.node_share, rtol=1e-4)


def test_rope_rests_straight_at_its_lengths():
    structure = build_structure(swinging(), edges=np.concatenate([chain(9), chain(9)[:, ::-1], [[2, 2]]]))
    np.testing.assert_array_equal(structure.edges, chain(9))
    np.testing.assert_allclose(edge_lengths(structure.rest, structure.edges), UNEVEN)
    np.testing.assert_allclose(structure.node_share, np.convolve(UNEVEN, [0.5, 0.5]))
    np.testing.assert_array_equal(structure.point_weights, np.ones((9, 1)))
    assert thickness(structure.rest, 1) < 1e-9
    assert np.abs(structure.rest - structure.reference).max() < 0.1


def test_junctions_keep_their_angles():
    frames, edges = branched()
    structure = build_structure(frames, edges=edges)
    rest, reference = (unit(pose[[2, 4, 9]] - pose[3]) for pose in (structure.rest, structure.reference))
    np.testing.assert_allclose(rest @ rest.T, reference @ reference.T, atol=1e-9)


def test_a_loop_is_a_rope_that_stays_round():
    angle = np.arange(12) * np.pi / 6
    ring = 0.1 * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
    structure = build_structure(waving(ring), edges=np.concatenate([chain(12), [[11, 0]]]))
    assert structure.kind == "rope"
    np.testing.assert_allclose(structure.rest, ring, atol=0.01)


def test_ropes_are_found_in_shuffled_points():
    assert inferred_edges(swinging()) == edge_set(chain(9))
    frames, edges = branched()
    assert inferred_edges(frames) == edge_set(edges)


def test_reference_avoids_spikes():
    frames = swinging()
    frames[9:12, 4, 1] += 0.1
    assert not build_structure(frames).reference[:, 1].any()


@pytest.mark.parametrize("points", [grid(16, 10), random(2000, 3) * [0.3, 0.18, 0]], ids=["grid", "dense"])
def test_folded_cloth_is_unfolded(points):
    structure = build_structure(folding(points), max_nodes=200)
    opened = nodes_from_points(structure, points)
    lengths = edge_lengths(opened, structure.edges)
    assert structure.kind == "cloth"
    assert lengths.max() < 2.5 * np.median(lengths)
    assert thickness(structure.rest, 2) < 1e-9
    np.testing.assert_allclose(pdist(structure.rest), pdist(opened), atol=0.03)
    assert np.linalg.norm(opened[structure.point_nodes] - points[:, None], axis=2).max() < 0.05


def test_given_cloth_is_kept_and_flattened():
    x, y, _ = grid(8, 6).T
    rolled = np.column_stack([0.1 * np.sin(x / 0.1), y, 0.1 * np.cos(x / 0.1)])[None]
    structure = build_structure(rolled, faces=grid_faces(8, 6), edges=np.array([[0, 2]]))
    np.testing.assert_array_equal(structure.faces, grid_faces(8, 6))
    assert len(structure.edges) == 7 * 6 + 8 * 5 + 7 * 5 + 1
    assert thickness(structure.rest, 2) < 1e-9
    assert structure.node_share.sum() == pytest.approx(35 * SPACING**2, rel=0.01)


@pytest.mark.parametrize(("counts", "kind"), [((6, 5), "cloth"), ((4, 4, 3), "solid")])
def test_lattice_edges_get_their_kind_from_geometry(counts, kind):
    points = grid(*counts)
    edges = np.argwhere(np.isclose(np.linalg.norm(points[:, None] - points, axis=2), SPACING))
    structure = build_structure(waving(points), edges=edges)
    assert structure.kind == kind
    assert edge_set(edges) <= edge_set(structure.edges)
    assert structure.node_share.sum() == pytest.approx(np.prod(SPACING * (np.array(counts) - 1)), rel=0.02)
    assert edge_lengths(structure.rest, np.array([[0, len(points) - 1]])) == pytest.approx(
        np.linalg.norm(points[-1]), rel=0.02
    )


def test_closed_faces_are_filled_but_not_their_hollows():
    ball = sphere(300)
    faces = ConvexHull(ball).simplices
    waisted = ball * (0.4 + 150 * ball[:, 2:] ** 2)
    volume = np.abs(np.linalg.det(waisted[faces])).sum() / 6
    assert ConvexHull(waisted).volume > 1.2 * volume
    structure = build_structure(waisted[None], faces=faces)
    assert structure.kind == "solid"
    assert structure.nodes_are_points
    assert structure.node_share.sum() == pytest.approx(volume, rel=0.05)
    shell = build_structure(waisted[None], faces=faces, kind="cloth")
    assert shell.node_share.sum() == pytest.approx(measures(waisted, faces).sum())


@pytest.mark.parametrize("kind", ["rope", "cloth", "solid"])
@pytest.mark.parametrize("counts", [(4, 3, 2), (9, 4, 3)])
def test_kind_overrides(kind, counts):
    structure = build_structure(waving(grid(*counts)), kind=kind)
    assert structure.kind == kind
    assert not components(len(structure.rest), structure.edges).any()


def test_a_point_never_seen_is_bridged():
    frames = swinging()
    frames[:, 4] = np.nan
    for structure in (build_structure(frames), build_structure(frames, edges=chain(9))):
        np.testing.assert_array_equal(structure.edges, chain(8))
        assert structure.point_owner.tolist() == [0, 1, 2, 3, -1, 4, 5, 6, 7]
        np.testing.assert_allclose(to_points(structure, nodes_from_points(structure, frames[0])), frames[0])


def test_duplicate_points_share_a_node():
    structure = build_structure(np.repeat(swinging(), 5, axis=1))
    np.testing.assert_array_equal(structure.point_owner, np.arange(45) // 5)


@pytest.mark.parametrize("points", [random(1500, 3) * [0.3, 0.3, 0], random(1500, 3) * 0.1], ids=["2d", "3d"])
def test_coarse_maps_follow_affine_motion(points):
    structure = build_structure(points[None], max_nodes=100)
    moved = points @ (TURN + 0.1).T + 0.3
    nodes = nodes_from_points(structure, np.stack([moved, moved + 1]))
    np.testing.assert_allclose(nodes[1], nodes[0] + 1)
    assert np.linalg.norm(to_points(structure, nodes[0]) - moved, axis=1).mean() < 1e-4

    shifted = points + 0.5
    shifted[(structure.point_owner == 7) | (np.arange(len(points)) % 9 == 0)] = np.nan
    expected = structure.reference + 0.5
    expected[7] = np.nan
    np.testing.assert_allclose(nodes_from_points(structure, shifted), expected)


def test_hot_paths_return_their_input():
    frames = swinging()
    structure, frame = build_structure(frames), frames[0]
    assert nodes_from_points(structure, frames) is frames
    assert complete_nodes(structure, frame) is frame


@pytest.mark.parametrize("side", [8, 20])  # dense and sparse algebra
def test_completion_follows_rigid_motion(side):
    structure = build_structure(grid(side, side)[None], faces=grid_faces(side, side))
    truth = structure.reference @ Rotation.from_rotvec([0.5, 1.0, -2.0]).as_matrix() + 0.4
    nodes = np.where(random(side * side, 1) < 0.7, np.nan, truth)
    np.testing.assert_allclose(complete_nodes(structure, nodes), truth, atol=1e-5)


@pytest.mark.parametrize("seen", [[0, 1, 2, 5, 6, 7], [0, 8], [3]])
def test_completion_of_a_rope(seen):
    frames = swinging()
    structure = build_structure(frames)
    nodes = np.full((9, 3), np.nan)
    nodes[seen] = frames[3, seen] + 0.2
    completed = complete_nodes(structure, nodes)
    np.testing.assert_array_equal(completed[seen], nodes[seen])
    np.testing.assert_allclose(edge_lengths(completed, structure.edges), UNEVEN, rtol=0.02)
    np.testing.assert_allclose(completed, frames[3] + 0.2, atol=0.05)
    # One node shows no heading, so only then must the structure turn too.
    turned = structure if len(seen) > 1 else build_structure(frames @ TURN.T)
    np.testing.assert_allclose(complete_nodes(turned, nodes @ TURN.T), completed @ TURN.T, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((9, 3))}, "shape"),
        ({"points": np.full((2, 9, 3), np.inf)}, "infinity"),
        ({"points": np.full((2, 9, 3), np.nan)}, "at least 2"),
        ({"points": np.zeros((0, 9, 3))}, "at least 2"),
        ({"points": np.ones((2, 9, 3))}, "one place"),
        ({"points": np.zeros((1, 20_001, 3)), "edges": chain(20_001)}, "limit is 20000"),
        ({"points": swinging(np.array([0.1, 0.0, 0.1])), "edges": chain(4)}, "1 and 2 .* coincide"),
        ({"edges": chain(8)}, "joins point 8"),
        ({"edges": chain(10)}, "use 0 to 8"),
        ({"edges": chain(9) * 1.0}, "integers"),
        ({"faces": chain(9)}, "'faces'"),
        ({"kind": "gel"}, "rope, cloth, solid"),
        ({"kind": "solid"}, "no volume"),
        ({"max_nodes": 1}, "max_nodes"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        build_structure(**{"points": swinging(), **arguments})


def test_maps_refuse_bad_input():
    structure = build_structure(swinging())
    for function in (nodes_from_points, complete_nodes):
        with pytest.raises(InputError, match="shape"):
            function(structure, np.zeros((8, 3)))
    with pytest.raises(InputError, match="No point"):
        complete_nodes(structure, np.full((9, 3), np.nan))


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("kind", lambda kind: "gel"),
        ("rest", lambda rest: rest[1:]),
        ("rest", lambda rest: rest * 0),
        ("reference", lambda reference: reference * np.nan),
        ("edges", lambda edges: edges + 1),
        ("edges", lambda edges: edges * 1.0),
        ("edges", lambda edges: edges[np.r_[1, 1 : len(edges)]]),
        ("tetrahedra", lambda cells: cells - 1),
        ("tetrahedra", lambda cells: cells[:, [1, 0, 2, 3]]),
        ("node_share", lambda share: share * 0),
        ("edge_share", lambda share: share[1:]),
        ("point_owner", lambda owner: owner - 2),
        ("point_nodes", lambda nodes: nodes + 1),
        ("point_weights", lambda weights: weights * 2),
    ],
)
def test_a_damaged_structure_is_refused(field, damage):
    structure = build_structure(grid(2, 2, 2)[None])
    with pytest.raises(InputError, match=f"'{field}'"):
        dataclasses.replace(structure, **{field: damage(getattr(structure, field))})


@pytest.mark.skipif(not DATA.is_dir(), reason="the real recordings are not in ../shared/data")
@pytest.mark.parametrize("name", ["cable1", "cable2", "cable3", "harness1", "cloth"])
def test_real_recordings_without_their_connectivity(name):
    episodes = [dict(np.load(path)) for path in sorted((DATA / name / "train").glob("*.npz"))]
    frames = np.concatenate([episode["points"] for episode in episodes])
    if "faces" in episodes[0]:
        structure = build_structure(frames)
        assert (structure.kind, len(structure.faces)) == ("cloth", len(episodes[0]["faces"]))
    else:
        # One harness branch leaves the trunk between two markers, and is nearer to the unlisted one.
        missed = edge_set(episodes[0]["edges"]) - inferred_edges(frames)
        assert missed <= ({(8, 17)} if name == "harness1" else set())
