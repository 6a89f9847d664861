"""From a scene's parts to the arrays of an `Assembly`."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pliant._util.arguments import error_prefix
from pliant.errors import InputError
from pliant.geometry.graphs import unique_edges
from pliant.geometry.measures import edge_lengths, unit
from pliant.solvers.projective.assembly import FLESH, MAX_LINKS, PINNED, Assembly, WorldSettings
from pliant.solvers.projective.attachments import mass_shares
from pliant.solvers.projective.scene.body_meshes import BodyMeshes
from pliant.solvers.projective.scene.joints import build_links, torque_axis
from pliant.solvers.projective.scene.parts import Chamber, Muscle, Parts, Tendon
from pliant.solvers.projective.scene.shapes import format_point

# (10, 4) barycentric sample points, from which the muscle fraction of a tetrahedron is estimated.
_SAMPLES = np.vstack(
    [0.15 + 0.4 * np.eye(4), 0.1 + 0.3 * (np.eye(4)[[0, 0, 0, 1, 1, 2]] + np.eye(4)[[1, 2, 3, 2, 3, 3]])]
)
# A bone's least width over its length. Collinear nodes would leave its roll undetermined.
_MIN_BONE_ASPECT = 1e-3


def build_assembly(parts: Parts, world: WorldSettings, fit: list[str]) -> Assembly:
    """Mesh the bodies and attach every other part to their nodes. `fit` names what a fit may change."""
    if not parts.bodies:
        raise InputError("The scene has no body. Add a solid or a cloth.")
    if len(parts.bones) > MAX_LINKS:
        raise InputError(f"The scene has over {MAX_LINKS} bones.")
    meshes, controls = BodyMeshes.of(parts), list(parts.strengths)
    if unknown := [name for name in parts.dynamics if name not in controls]:
        raise InputError(
            f"Actuator {unknown[0]!r}: there is no such control. There are: {', '.join(controls) or 'none'}."
        )
    owners = _bone_of_each_node(parts, meshes)
    centres = {name: meshes.rest[owners == index].mean(0) for index, name in enumerate(parts.bones)}
    skeleton, bone_links = build_links(parts.bones, centres)
    links = np.array([*(bone_links[name] for name in parts.bones), FLESH])[owners]
    for number, pin in enumerate(parts.pins, 1):
        with error_prefix(f"Pin {number}"):
            if (owners[inside := meshes.depths(pin) >= 0] >= 0).any():
                raise InputError(
                    f"It holds bone {list(parts.bones)[owners[inside].max()]!r}. Give that a fixed joint "
                    "instead."
                )
            links[inside] = PINNED
    masses = np.zeros(len(meshes.rest))
    for kilograms, at in parts.masses:
        with error_prefix(f"The mass at {format_point(at)}"):
            masses += kilograms * mass_shares(meshes.rest, meshes.bodies, at)
    return Assembly(
        world=world,
        **vars(meshes),
        links=links,
        masses=masses,
        meets_itself=np.array([body.self_contact for body in parts.bodies.values()]),
        materials=np.array([body.material for body in parts.bodies.values()]),
        **skeleton,
        torque_axes=np.array([torque_axis(each, parts.bones) for each in parts.torques]),
        torque_links=np.array([bone_links[each.bone] - 1 for each in parts.torques]),
        torque_controls=np.array([controls.index(each.control) for each in parts.torques]),
        **_fibres(parts.muscles, meshes, controls),
        by_volume=np.array([each.by_volume for each in parts.chambers]),
        chamber_controls=np.array([controls.index(each.control) for each in parts.chambers]),
        reinforcement=np.array([each.reinforcement for each in parts.chambers]),
        chamber_axes=np.array([_axis(each, meshes, index) for index, each in enumerate(parts.chambers)]),
        **_tendons(parts.tendons, meshes, controls),
        strengths=np.array(list(parts.strengths.values())),
        dynamics=np.array([parts.dynamics.get(name, (0, 0, 0, 0)) for name in controls]),
        obstacle_poses=np.array([pose for pose, _ in parts.obstacles]),
        obstacle_sizes=np.array([size for _, size in parts.obstacles]),
        markers=np.array(parts.markers),
        control_names=controls,
        fit=fit,
    )


def _bone_of_each_node(parts: Parts, meshes: BodyMeshes) -> np.ndarray:
    """(N,) the bone that each node is deepest in, or -1."""
    depths = [np.zeros(len(meshes.rest))]
    for name, bone in parts.bones.items():
        with error_prefix(f"Bone {name!r}"):
            depths.append(meshes.depths(bone.region))
    owners = np.argmax(depths, axis=0) - 1
    for index, name in enumerate(parts.bones):
        own = meshes.rest[owners == index]
        extents = np.linalg.svd(own - own[:1], compute_uv=False)
        if len(own) < 3 or extents[1] <= _MIN_BONE_ASPECT * extents[0]:
            raise InputError(
                f"Bone {name!r}: its {len(own)} nodes lie on a line. Make it thicker, or give the body a "
                "smaller `size`."
            )
    return owners


def _axis(chamber: Chamber, meshes: BodyMeshes, index: int) -> np.ndarray:
    """(3,) the direction that the fibres of the chamber with that `index` are wound around."""
    corners = meshes.rest[np.unique(meshes.walls[meshes.wall_chambers == index])]
    return np.linalg.eigh(np.cov(corners.T))[1][:, -1] if chamber.axis is None else chamber.axis


def _tendons(tendons: list[Tendon], meshes: BodyMeshes, controls: list[str]) -> dict[str, Any]:
    """The `Assembly`'s fields for the tendons. The material guides them, so they must run in it."""
    for tendon in tendons:
        with error_prefix(f"Tendon {tendon.control!r}"):
            longest = edge_lengths(meshes.rest, unique_edges(meshes.tetrahedra, meshes.triangles)).max()
            places = np.linspace(tendon.path[:-1], tendon.path[1:], 9).reshape(-1, 3)
            gaps = KDTree(meshes.rest[meshes.of_body(tendon.body)]).query(places)[0]
            if gaps.max() > longest:
                raise InputError(
                    f"Its path leaves the bodies, by {gaps.max():.2g} m at "
                    f"{format_point(places[gaps.argmax()])}. "
                    "Give it in metres, within them."
                )
    return {
        "tendon_controls": [controls.index(each.control) for each in tendons],
        "tendon_signs": [each.sign for each in tendons],
        "tendon_bodies": [-1 if each.body is None else meshes.names.index(each.body) for each in tendons],
        "by_length": [each.by_length for each in tendons],
        "tendon_stiffness": [each.stiffness for each in tendons],
        "slack": [each.slack for each in tendons],
        "routes": [place for each in tendons for place in each.path],
        "route_tendons": [index for index, each in enumerate(tendons) for _ in each.path],
    }


def _fibres(muscles: list[Muscle], meshes: BodyMeshes, controls: list[str]) -> dict[str, Any]:
    """The `Assembly`'s fields for the muscles, with one fibre in each tetrahedron that a muscle reaches.

    A fibre points along the nearest segment of the muscle's path. Its squared length is the fraction of the
    tetrahedron that is within the muscle's radius.
    """
    fields: dict[str, Any] = {"fibre_tets": [], "fibre_directions": [], "fibre_controls": []}
    for muscle in muscles:
        with error_prefix(f"Muscle {muscle.control!r}"):
            tets = np.flatnonzero(meshes.of_body(muscle.body)[meshes.tetrahedra[:, 0]])
            samples = _SAMPLES @ meshes.rest[meshes.tetrahedra[tets]]
            distances, directions = np.full(samples.shape[:2], np.inf), np.zeros_like(samples)
            for start, segment in zip(muscle.path, np.diff(muscle.path, axis=0), strict=False):
                along = ((samples - start) @ segment / (segment @ segment)).clip(0, 1)
                to_segment = np.linalg.norm(samples - start - along[..., None] * segment, axis=-1)
                directions[to_segment < distances] = unit(segment)
                distances = np.minimum(to_segment, distances)
            fractions = (distances < muscle.radius).mean(1)
            if not fractions.any():
                raise InputError("Its path runs through no solid. Move it, or give it a larger `radius`.")
            directions = directions[np.arange(len(tets)), distances.argmin(1)] * np.sqrt(fractions)[:, None]
            fields["fibre_tets"] += tets[fractions > 0].tolist()
            fields["fibre_directions"] += directions[fractions > 0].tolist()
            fields["fibre_controls"] += [controls.index(muscle.control)] * np.count_nonzero(fractions)
    return fields
