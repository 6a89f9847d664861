"""Differentiable soft robots: build a `Scene`, and give it to a `Simulator`."""

from pliant.physics.scene.builder import Scene
from pliant.physics.scene.meshes import Mesh
from pliant.physics.scene.scene_file import load_scene
from pliant.physics.scene.shapes import Box, Capsule, Cylinder, Ellipsoid, Shape, Sphere
from pliant.physics.soft.assembly import Assembly, World
from pliant.physics.soft.results import Convergence, SoftState, Trajectory
from pliant.physics.soft.simulator import Simulator
from pliant.softbody.video import save_video

__all__ = [
    "Assembly",
    "Box",
    "Capsule",
    "Convergence",
    "Cylinder",
    "Ellipsoid",
    "Mesh",
    "Scene",
    "Shape",
    "Simulator",
    "SoftState",
    "Sphere",
    "Trajectory",
    "World",
    "load_scene",
    "save_video",
]
