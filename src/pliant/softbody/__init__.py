"""Differentiable soft robots: build a `Scene`, and give it to a `Simulator`."""

from pliant.physics.scene.builder import Scene
from pliant.physics.scene.meshes import Mesh
from pliant.physics.scene.scene_file import load_scene
from pliant.physics.scene.shapes import Box, Capsule, Cylinder, Ellipsoid, Sphere
from pliant.physics.soft.results import SoftState, Trajectory
from pliant.physics.soft.simulator import Simulator
from pliant.softbody.video import save_video

__all__ = [
    "Box",
    "Capsule",
    "Cylinder",
    "Ellipsoid",
    "Mesh",
    "Scene",
    "Simulator",
    "SoftState",
    "Sphere",
    "Trajectory",
    "load_scene",
    "save_video",
]
