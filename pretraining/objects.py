"""Random ropes, cloths and solids, as `springs` models.

All are about `SIZE` across. An object of another size moves like one of these at another speed.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

import pliant
from pliant.geometry.graphs import unique_edges
from pliant.geometry.shape.distance_field import DistanceField
from pliant.geometry.shape.sheet import Outline
from pliant.geometry.shape.solid_mesh import mesh_solid
from pliant.geometry.structure import Kind, Structure
from pliant.geometry.structure.cloth import cloth_elements
from pliant.geometry.structure.tracks import static_tracks
from pliant.models import Springs
from pliant.models.common.dataset_stats import DatasetStats
from pliant.models.common.material_code import material_code
from pliant.solvers.springs.system import GRAVITY

# Metres.
SIZE = 0.5
TIME_STEP = 0.02
_NODES = {"rope": 28, "cloth": 130, "solid": 90}
# As shares of the size, the range of the bending length (bend / g)^(1/3).
_BENDING_LENGTHS = {"rope": (0.03, 0.6), "cloth": (0.02, 0.3)}
# The range of the modulus, over the stress in the hanging object.
_STIFFNESSES = {"rope": (40.0, 200.0), "cloth": (15.0, 100.0), "solid": (3.0, 100.0)}


class RandomObject(NamedTuple):
    """An object, and the tool that handles it.

    Attributes:
        radius: Metres from the `model`'s nodes to its surface.
        tool_radius: Metres, of each gripper as a ball.
        code: Its `material_code`.
    """

    model: Springs
    radius: float
    tool_radius: float
    code: np.ndarray


def log_uniform(rng: np.random.Generator, lowest: float, highest: float) -> float:
    return math.exp(rng.uniform(math.log(lowest), math.log(highest)))


@torch.no_grad()
def random_object(rng: np.random.Generator, kind: Kind, *, on_table: bool) -> RandomObject:
    structure = {"rope": _rope, "cloth": _cloth, "solid": _solid}[kind](rng)
    # Layers matter where a cloth is folded, and cost most of the time elsewhere.
    self_contact = on_table and kind != "solid" and rng.random() < 0.6
    stats = DatasetStats(TIME_STEP, table=on_table, grippers=2, pushes=True, self_contact=self_contact)
    model, gravity = Springs.of(structure, stats), -GRAVITY[2]
    radius = SIZE * (log_uniform(rng, 0.005, 0.03) if kind == "rope" else 0.005)
    stiffness, friction = log_uniform(rng, *_STIFFNESSES[kind]), log_uniform(rng, 0.25, 1.0)
    drag = log_uniform(rng, 0.1, 4.0 if kind == "cloth" else 1.0)
    constants = model.constants
    constants.set(
        stretch=stiffness * gravity * SIZE, friction=friction, drag=drag, clearance=radius, skin=radius
    )
    constants.set(prop_friction=rng.uniform(0.3, 1.0), self_friction=rng.uniform(0.3, 0.8))
    bending, is_plastic = 0.2, kind == "solid" and rng.random() < 0.25
    if kind == "solid":
        constants.set(bulk=log_uniform(rng, 0.1, 1.5))
        if is_plastic:
            constants.set(yield_strain=log_uniform(rng, 1.0, 3.0) / stiffness / 4)
    else:
        softest, stiffest = _BENDING_LENGTHS[kind]
        # What is swung by two clamps is mostly a cable.
        bending = log_uniform(rng, softest * (1 + (kind == "rope" and not on_table)), stiffest)
        constants.set(bend=gravity * (bending * SIZE) ** 3)
    if "rolling_friction" in constants.log:
        constants.set(rolling_friction=log_uniform(rng, 0.03, 1.0))
    # A pinch on a table swivels more often than a grasp in the air.
    if rng.random() < (0.7 if on_table else 0.25):
        model.grippers.loosen()
    tool_radius = SIZE * log_uniform(rng, *((0.03, 0.14) if kind == "solid" else (0.012, 0.04)))
    grasp_radius = 1.5 * (tool_radius + radius) + SIZE * rng.uniform(0.03, 0.08)
    model.grippers.log_radii.fill_(math.log(grasp_radius / constants.spacing))
    model.clamp_parameters()
    code = material_code(
        kind, bending=bending, stiffness=stiffness, friction=friction, drag=drag, is_plastic=is_plastic
    )
    return RandomObject(model, radius, tool_radius, code)


def _rope(rng: np.random.Generator) -> Structure:
    length, count = SIZE * rng.uniform(0.8, 1.4), _NODES["rope"]
    return pliant.new("rope", length, mass=1.0, nodes=count).model.object.structure


def _cloth(rng: np.random.Generator) -> Structure:
    """A rectangle, a trapezium, an ellipse or a T."""
    x, y = (grid := np.mgrid[-1:1:45j, -1:1:45j].reshape(2, -1))
    inside = [
        np.ones(len(x), bool),
        np.ones(len(x), bool),
        np.abs(x) < 1 - rng.uniform(0, 0.3) * (y + 1),
        x**2 + y**2 < 1,
        (np.abs(x) < rng.uniform(0.45, 0.7)) | (y > rng.uniform(0.1, 0.5)),
    ][rng.integers(5)]
    points = np.pad(grid.T[inside] * [1, log_uniform(rng, 0.55, 1.2)], ((0, 0), (0, 1)))
    mesh = Outline(_about_size(rng, points)).mesh(_NODES["cloth"])
    assert mesh
    nodes, faces = mesh
    elements = cloth_elements(static_tracks(nodes), unique_edges(faces), faces)
    return Structure.from_nodes("cloth", nodes, **vars(elements))


def _solid(rng: np.random.Generator) -> Structure:
    """A box that is more or less rounded, which may have limbs."""
    voxel = 0.05
    grid = voxel * np.moveaxis(np.mgrid[-40:41, -40:41, 0:36], 0, -1)
    has_limbs, sides = rng.random() < 0.35, np.array([1, rng.uniform(0.55, 1), rng.uniform(0.3, 0.8)])
    power = 2.5 if has_limbs else rng.choice([2.5, 4, 30, 30])
    sides *= 0.85 if has_limbs else 1
    occupied = (np.abs((grid - [0, 0, 0.8 * sides[2]]) / sides) ** power).sum(-1) < 1
    for angle in rng.uniform(0, 2 * math.pi) + rng.permutation(5)[: has_limbs * rng.integers(1, 5)] * 1.26:
        axis, thickness = np.array([math.cos(angle), math.sin(angle), 0]), rng.uniform(0.22, 0.35)
        along = (grid @ axis).clip(0, rng.uniform(1.1, 1.6))[..., None] * axis
        occupied |= np.linalg.norm(grid - along - [0, 0, 0.8 * thickness], axis=-1) < thickness
    scale = np.ptp(_about_size(rng, grid[occupied])[:, 0]) / np.ptp(grid[occupied][:, 0])
    top = scale * grid[..., :-1, :][occupied[..., :-1] & ~occupied[..., 1:]] + [0, 0, scale * voxel / 2]
    mesh = mesh_solid(
        DistanceField(occupied, scale * grid[0, 0, 0], scale * voxel, top), _NODES["solid"], 0.0
    )
    assert mesh
    return Structure.from_nodes("solid", mesh[0], **vars(mesh[1]))


def _about_size(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """`points` (n, 3), scaled to a diameter near `SIZE`."""
    diameter = 2 * np.linalg.norm(points - points.mean(0), axis=1).max()
    return points * (SIZE * log_uniform(rng, 0.8, 1.25) / diameter)
