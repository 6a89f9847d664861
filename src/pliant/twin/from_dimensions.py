"""`new`: a twin from an object's dimensions or mesh and its constants, with no recording."""

import os
from collections.abc import Sequence

import numpy as np

from pliant._util.arguments import checked_mass, require_whole, within
from pliant.errors import InputError
from pliant.geometry.mesh_files import require_metres
from pliant.geometry.shape import GivenShape
from pliant.geometry.structure import KINDS, MAX_NODES, Structure, build_structure
from pliant.models import Springs
from pliant.models.common.dataset_stats import DatasetStats
from pliant.models.constants import checked_values, impose, keep_within
from pliant.twin.posterior import Posterior
from pliant.twin.twin import Twin

_NODES = {"rope": 25, "cloth": 225, "solid": 150}
_SIZES = {
    "rope": ((1, 2), "its length, and its diameter if you like"),
    "cloth": ((2,), "its two sides"),
    "solid": ((3,), "the three sides of a box"),
}
# Metres: a rope's diameter if none is given.
_DIAMETER = 0.008


def new(
    kind: str,
    size: float | Sequence[float] | None = None,
    *,
    mass: float,
    shape: str | os.PathLike[str] | None = None,
    nodes: int | None = None,
    **constants: float,
) -> Twin:
    """Make a `springs` twin with no recording. It lies on a table, and has no `error_radius`.

    Args:
        kind: "rope", "cloth" or "solid".
        size: In metres: a rope's length, or that and its diameter; a cloth's two sides; or a box's three.
        mass: Kilograms.
        shape: In place of `size`, a mesh or a point cloud in metres, with z up.
        nodes: At most so many. By default 25 for a rope, 225 for a cloth and 150 for a solid.
        constants: In SI units, as for `Twin.with_material`. The others get the first guesses of a fit.
    """
    if kind not in KINDS:
        raise InputError(f"There is no kind {kind!r}. Choose from: {', '.join(KINDS)}.")
    if (size is None) == (shape is None):
        raise InputError(f"Give either `shape`, or as `size` {_SIZES[kind][1]}, in metres.")
    nodes = _NODES[kind] if nodes is None else nodes
    require_whole("nodes", nodes, 2 if kind == "rope" else 9, MAX_NODES)
    if shape is not None:
        source = GivenShape.read(shape)
        require_metres(shape, source.vertices, "Scale it to metres, or give `size` if it is so large.")
        structure = source.structure(kind, nodes)
    else:
        sides = [within("size", side, 1e-4, 100, "m") for side in np.ravel(np.array(size, object))]
        if len(sides) not in _SIZES[kind][0]:
            raise InputError(f"`size` has {len(sides)} numbers. For a {kind}, give {_SIZES[kind][1]}.")
        structure = {"rope": _rope, "cloth": _rectangle, "solid": _box}[kind](sides, nodes)
    stats = DatasetStats(mass=checked_mass(mass), table=True, grippers=1, pushes=True)
    model = Springs.of(structure, stats)
    model.grippers.loosen()
    if kind == "rope":
        if shape is not None:
            # Points on the centreline itself give zero, which has no logarithm.
            radius = max(source.radius_about(structure), 1e-9)
        else:
            radius = (sides[1] if len(sides) > 1 else min(_DIAMETER, sides[0] / 50)) / 2
        model.constants.set(clearance=radius, skin=radius)
        model.clamp_parameters()
    own = model.object.constants()
    given = {key: (value, value) for key, value in checked_values(own, constants).items()}
    keep_within(own, given)
    # The damping has a floor that depends on the stiffness, and gives way to a value that is given.
    model.clamp_parameters()
    impose(own, given)
    summary, posterior = {"made_without_recordings": True}, Posterior().with_given(list(given))
    return Twin(model.eval(), {"model": model.name}, summary, posterior=posterior)


def _rope(sides: list[float], nodes: int) -> Structure:
    points = np.linspace([0, 0, 0], [sides[0], 0, 0], nodes)
    return build_structure(points[None], edges=np.arange(nodes - 1)[:, None] + [0, 1], kind="rope")


def _rectangle(sides: list[float], nodes: int) -> Structure:
    """A grid of nearly square cells, numbered with y fastest."""
    rows = int(np.clip(np.sqrt(nodes * sides[0] / sides[1]) + 1e-9, 2, nodes // 2))
    columns = nodes // rows
    points = np.mgrid[:rows, :columns, :1].reshape(3, -1).T * [
        sides[0] / (rows - 1),
        sides[1] / (columns - 1),
        0,
    ]
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corners + np.array([0, columns, 1]), corners + np.array([1, columns, columns + 1])])
    return build_structure(points[None], faces=faces, kind="cloth")


def _box(sides: list[float], nodes: int) -> Structure:
    from trimesh.creation import box

    mesh = box(sides)
    return GivenShape("The box", np.array(mesh.vertices), np.array(mesh.faces)).structure("solid", nodes)
