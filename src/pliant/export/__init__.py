"""A twin for other programs: a MuJoCo model, and its predicted motion as USD, glTF or splats."""

from pliant.export.flex_model import write_mujoco
from pliant.export.gltf import write_gltf
from pliant.export.sequence import write_splats
from pliant.export.usd import write_usd

__all__ = ["write_gltf", "write_mujoco", "write_splats", "write_usd"]
