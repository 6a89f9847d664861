"""Builds the MJCF of a `MujocoScene`. It avoids `flexcomp`, which would give all vertices the same mass."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.origin import local_origin
from pliant.export.common import printable
from pliant.export.mujoco.elements import CONTACT, EQUALITY, TIME_STEP, add, add_particle
from pliant.export.mujoco.mjcf_controls import add_controls
from pliant.export.mujoco.mjcf_links import add_guides, add_links, add_sites
from pliant.export.mujoco.scene import Flex, MujocoScene, is_chain

# Grippers wait this far above the object's rest shape.
_PARKING_HEIGHT = 1.0  # m


def build_model(scene: MujocoScene, name: str) -> Element:
    """The `<mujoco>` element. Vertex `i` is the body `v{i}`, unless it is pinned, in a clamp or on a link.

    Each gripper is a mocap ball, with an inactive `connect` constraint to every vertex that it could grasp.
    """
    root = add(None, "mujoco", model=printable(name))
    is_stiff = scene.tendons is not None or scene.mechanism.links or scene.mechanism.controls
    if scene.mechanism.links:
        add(root, "compiler", angle="radian")
        # A viewer would otherwise frame the far anchors of tendons too.
        add(root, "statistic", center=scene.rest.mean(0), extent=1.5 * scene.mechanism.size)
    add(
        root,
        "option",
        timestep=TIME_STEP,
        gravity=scene.gravity,
        integrator="discrete",
        solver="Newton" if is_stiff else "CG",
        jacobian="sparse",
        tolerance=1e-6,
        iterations=400,
        # The default pyramidal cone lets the object slide more easily along the diagonals.
        cone="elliptic",
        impratio=10,
    )
    add(root, "size", memory=f"{64 + (len(scene.rest) + len(scene.mechanism.guides)) // 2}M")
    defaults = add(root, "default")
    add(defaults, "geom", friction=scene.friction, **CONTACT)
    add(defaults, "equality", **EQUALITY)
    world, equalities = add(root, "worldbody"), add(root, "equality")
    add(world, "light", pos=(0, 0, 3), dir=(0, 0, -1), type="directional")
    _add_surroundings(world, scene)
    vertex_bodies, offsets = _add_vertices(world, equalities, scene)
    flexes = add(root, "deformable")
    for index, flex in enumerate(scene.flexes):
        _add_flex(flexes, f"object{index or ''}", flex, scene, vertex_bodies, offsets)
    if scene.tendons is not None:
        _add_twist_joints(world, scene)
    _add_tendons(tendons := add(root, "tendon"), scene, vertex_bodies)
    add_links(world, scene)
    add_guides(world, equalities, tendons, scene, vertex_bodies)
    if scene.mechanism.sites:
        add_sites(world, scene)
    add_controls(root, world, tendons, scene)
    for gripper, radius in enumerate(scene.gripper_radii):
        position = scene.rest.mean(0) + np.array(
            [3 * scene.gripper_radii.max() * gripper, 0, _PARKING_HEIGHT]
        )
        tool = add(world, "body", name=f"gripper{gripper}", mocap="true", pos=position)
        add(tool, "geom", name=f"gripper{gripper}", size=radius)
        for vertex in np.setdiff1d(np.arange(len(vertex_bodies)), np.append(scene.pinned, scene.driven)):
            ends = {"body1": vertex_bodies[vertex], "body2": f"gripper{gripper}"}
            add(
                equalities,
                "connect",
                name=f"grip{gripper}_{vertex}",
                **ends,
                anchor=offsets[vertex],
                active="false",
            )
    return root


def text_with_keyframe(root: Element, **state: np.ndarray) -> str:
    """Add a keyframe `start` with the attributes in `state`, and return the model's XML."""
    add(
        add(root, "keyframe"),
        "key",
        name="start",
        **{key: array for key, array in state.items() if array.size},
    )
    return to_text(root)


def add_texture(root: Element, file: str, coordinates: np.ndarray, indices: np.ndarray) -> None:
    """Cover the first flex with the image `file`, whose path is relative to the model's.

    `indices` (C, 3 or 4) say which of the texture `coordinates` (n, 2) each vertex of each cell has.
    """
    assets, flex = add(root, "asset"), next(root.iterfind("deformable/flex"))
    add(assets, "texture", name="object", type="2d", file=file)
    add(assets, "material", name="object", texture="object", specular=0)
    mapping = add(None, "flex", texcoord=coordinates.round(5), elemtexcoord=indices)
    flex.attrib |= {"material": "object", "rgba": "1 1 1 1", **mapping.attrib}


def to_text(root: Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _add_surroundings(world: Element, scene: MujocoScene) -> None:
    """Add the table, and each obstacle as a box, a capsule or a sphere."""
    if scene.ground is not None:
        middle = local_origin(scene.rest)
        add(world, "geom", name="table", type="plane", pos=(*middle[:2], scene.ground), size=(0, 0, 0.1))
    for pose, (*sides, radius) in zip(*scene.obstacles, strict=True):
        if np.count_nonzero(sides) > 1:
            quaternion = Rotation.from_matrix(pose[:3].T * np.linalg.det(pose[:3])).as_quat(scalar_first=True)
            add(world, "geom", type="box", pos=pose[3], quat=quaternion, size=np.add(sides, radius))
        elif any(sides):
            half = sides @ pose[:3]
            add(world, "geom", type="capsule", fromto=(pose[3] - half, pose[3] + half), size=radius)
        else:
            add(world, "geom", type="sphere", pos=pose[3], size=radius)


def _add_vertices(world: Element, equalities: Element, scene: MujocoScene) -> tuple[list[str], np.ndarray]:
    """Add the bodies that carry the vertices. Returns each vertex's body, and its offset (V, 3) m in it."""
    vertex_bodies, offsets = [f"v{vertex}" for vertex in range(len(scene.rest))], np.zeros_like(scene.rest)
    bodies = {"world": world}
    for vertex in scene.pinned:
        vertex_bodies[vertex], offsets[vertex] = "world", scene.rest[vertex]
    for link in scene.mechanism.links:
        for vertex in link.vertices:
            vertex_bodies[vertex], offsets[vertex] = link.name, scene.rest[vertex] - link.origin
    # A damped flex needs velocities, which mocap bodies lack. So a clamp is a free body welded to one.
    for index, run in enumerate(scene.clamps):
        name, centre, mass = f"jaws{index}", scene.rest[run[-1]], scene.masses[run].sum()
        add(world, "body", name=f"clamp{index}", mocap="true", pos=centre)
        bodies[name] = add(world, "body", name=name, pos=centre)
        add(bodies[name], "freejoint")
        span = np.linalg.norm(scene.rest[run[0]] - scene.rest[run[-1]])
        add(bodies[name], "inertial", pos=(0, 0, 0), mass=mass, diaginertia=[mass * span**2] * 3)
        add(equalities, "weld", body1=name, body2=f"clamp{index}")
        for vertex in run:
            vertex_bodies[vertex], offsets[vertex] = name, scene.rest[vertex] - centre
    for vertex, (name, position, mass) in enumerate(
        zip(vertex_bodies, scene.rest, scene.masses, strict=True)
    ):
        if name == f"v{vertex}":
            bodies[name] = add_particle(world, name, position, mass, scene.radius)
        if vertex in scene.unclamped_driven:
            add(world, "body", name=f"driven{vertex}", mocap="true", pos=position)
            add(equalities, "connect", body1=name, body2=f"driven{vertex}", anchor=offsets[vertex])
        if scene.tendons is not None:
            add(bodies[name], "site", name=f"v{vertex}", pos=offsets[vertex], group=3)
    return vertex_bodies, offsets


def _add_tendons(parent: Element, scene: MujocoScene, vertex_bodies: list[str]) -> None:
    """Add tendons for a rope's stretch and for air drag.

    A rod has no stretch stiffness of its own, and the joints of a flex may not be damped.
    """
    for (first, second), stiffness, damping in zip(*scene.tendons or (), strict=True):
        if vertex_bodies[first] != vertex_bodies[second]:
            tendon = add(parent, "spatial", stiffness=stiffness, damping=damping, group=3)
            for vertex in (first, second):
                add(tendon, "site", site=f"v{vertex}")
    for vertex in np.flatnonzero(scene.drag.any(1)):
        for letter in "xyz" * (vertex_bodies[vertex] == f"v{vertex}"):
            add(add(parent, "fixed", damping=scene.drag[vertex]), "joint", joint=f"v{vertex}{letter}", coef=1)


def _add_flex(
    parent: Element, name: str, flex: Flex, scene: MujocoScene, vertex_bodies: list[str], offsets: np.ndarray
) -> None:
    used = flex_vertices(flex)
    element = add(
        parent,
        "flex",
        name=name,
        dim=flex.cells.shape[1] - 1,
        radius=scene.radius,
        rgba=(*scene.color, 1),
        group=3 * flex.is_auxiliary,
        body=" ".join(vertex_bodies[vertex] for vertex in used),
        vertex=offsets[used],
        element=local_cells(flex),
    )
    add(
        element,
        "contact",
        friction=scene.friction,
        contype=not flex.is_auxiliary,
        conaffinity=not flex.is_auxiliary,
        selfcollide="auto" if flex.self_collides else "none",
        **CONTACT,
    )
    # The implicit integrator adds numerical damping with a damping time of one step, so subtract that.
    add(
        element,
        "elasticity",
        **flex.elasticity | {"damping": max(flex.elasticity["damping"] - TIME_STEP, 1e-5)},
    )


def flex_vertices(flex: Flex) -> np.ndarray:
    """The flex's vertex indices in order of first use, which for a rope is the order along it."""
    return np.array(list(dict.fromkeys(flex.cells.ravel().tolist())))


def local_cells(flex: Flex) -> np.ndarray:
    """The flex's cells, as indices into `flex_vertices`."""
    used = flex_vertices(flex)
    local_index = np.zeros(used.max() + 1, np.int64)
    local_index[used] = np.arange(len(used))
    return local_index[flex.cells]


def _add_twist_joints(world: Element, scene: MujocoScene) -> None:
    """Give an unbranched rope a hinge for the roll of each unclamped edge. MuJoCo finds them by name."""
    cells = scene.flexes[0].cells
    if not is_chain(cells) or len(cells) < 2:
        return
    for edge, pair in enumerate(cells):
        if set(pair) not in [set(run[:2]) for run in scene.clamps]:
            name = "object_twist" + (f"_{edge}" if edge < len(cells) - 1 else "")
            body = add(world, "body", name=name)
            add(
                body,
                "inertial",
                pos=(0, 0, 0),
                mass=1e-9,
                diaginertia=[scene.masses[pair].mean() * scene.radius**2 / 2] * 3,
            )
            add(body, "joint", name=name, axis=(1, 0, 0))
