"""Writes the bodies of a `Mechanism`: its links, the guides of its tendons, and the sites on them."""

from xml.etree.ElementTree import Element

import numpy as np

from pliant.export.mujoco.elements import add, add_particle
from pliant.export.mujoco.mechanism import Link
from pliant.export.mujoco.scene import MujocoScene

# A guide's mass, as a share of a vertex's. A constraint on a lighter one would be softer.
_GUIDE_MASS = 0.01


def add_links(world: Element, scene: MujocoScene) -> None:
    bodies, origins = {"world": world}, {"world": np.zeros(3)}
    for link in scene.mechanism.links:
        body = add(bodies[link.parent], "body", name=link.name, pos=link.origin - origins[link.parent])
        bodies[link.name], origins[link.name] = body, link.origin
        _add_inertial(body, link, scene.radius)
        for joint in link.joints:
            add(body, "joint", **joint)


def add_guides(
    world: Element, equalities: Element, tendons: Element, scene: MujocoScene, vertex_bodies: list[str]
) -> None:
    """A site cannot lie within a flex. So a guide is a light body that constraints hold at its place there.

    Along each axis, a fixed tendon keeps q_guide - sum_k weight_k q_k at zero. A vertex on a link has no
    slides q, so it gets a guide of its own, which is connected to the link.
    """
    mass, carried = _GUIDE_MASS * scene.masses.mean(), set(scene.mechanism.carried.tolist())
    for vertex in sorted(
        carried & {vertex for each in scene.mechanism.guides.values() for vertex in each[0]}
    ):
        add_particle(world, f"v{vertex}", scene.rest[vertex], mass, scene.radius).set("gravcomp", "1")
        add(equalities, "connect", body1=f"v{vertex}", body2=vertex_bodies[vertex], anchor=(0, 0, 0))
    for name, (vertices, weights) in scene.mechanism.guides.items():
        add_particle(world, name, weights @ scene.rest[vertices], mass, scene.radius).set("gravcomp", "1")
        for letter in "xyz":
            tendon = add(tendons, "fixed", name=name + letter)
            add(tendon, "joint", joint=name + letter, coef=-1)
            for vertex, weight in zip(vertices, weights, strict=True):
                if vertex_bodies[vertex] != "world":
                    add(tendon, "joint", joint=f"v{vertex}{letter}", coef=weight)
            add(equalities, "tendon", tendon1=name + letter)


def add_sites(world: Element, scene: MujocoScene) -> None:
    bodies = {"world": (world, np.zeros(3))}
    bodies |= {
        body.attrib["name"]: (body, np.array(body.attrib["pos"].split(), float))
        for body in world.iter("body")
    }
    bodies |= {link.name: (bodies[link.name][0], link.origin) for link in scene.mechanism.links}
    for name, site in scene.mechanism.sites.items():
        body, origin = bodies[site.body]
        group = 0 if name.startswith("marker") else 3
        add(body, "site", name=name, pos=site.position - origin, size=scene.mechanism.size / 80, group=group)


def _add_inertial(body: Element, link: Link, radius: float) -> None:
    """I = sum m (|r|^2 1 - r r^T), and a little for each ball's `radius`, since they may lie on one line."""
    mass = link.masses.sum()
    centre = link.masses @ link.places / mass
    moments = (link.places - centre).T * link.masses @ (link.places - centre)
    inertia = (np.trace(moments) + 0.4 * mass * radius**2) * np.eye(3) - moments
    entries = inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    add(body, "inertial", pos=centre - link.origin, mass=mass, fullinertia=entries)
