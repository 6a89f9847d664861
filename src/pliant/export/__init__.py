"""A twin for other programs: a MuJoCo model, and its predicted motion as USD, glTF or splats."""

from pliant.export.flex_model import MujocoReport, write_mujoco
from pliant.export.gltf import GLTF_SUFFIXES, write_gltf
from pliant.export.sequence import write_splats
from pliant.export.usd import USD_SUFFIXES, write_usd

__all__ = [
    "GLTF_SUFFIXES",
    "USD_SUFFIXES",
    "MujocoReport",
    "write_gltf",
    "write_mujoco",
    "write_splats",
    "write_usd",
]
