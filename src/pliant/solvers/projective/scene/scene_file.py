"""Scenes in TOML. Each array of tables is a method of `Scene`, and its keys are that method's arguments."""

import operator
import os
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from pliant._util.arguments import checked_flag, error_prefix
from pliant._util.toml_tables import call_with_table, path_in, read_toml
from pliant.errors import InputError
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.scene.builder import Scene
from pliant.solvers.projective.scene.meshes import Mesh
from pliant.solvers.projective.scene.shapes import (
    Box,
    Capsule,
    Cylinder,
    Ellipsoid,
    Shape,
    Sphere,
    require_shape,
)

VERSION = 1
# Shapes in one union, whose distance function recurses through all of them.
_MAX_PIECES = 100
_PARTS = (
    "solid",
    "cloth",
    "pin",
    "mass",
    "marker",
    "obstacle",
    "bone",
    "torque",
    "muscle",
    "tendon",
    "chamber",
    "actuator",
)
# Keys whose values are names or paths, and so are not normalised to numbers or lower case.
_TEXT_KEYS = ("name", "body", "bone", "parent", "path")
_SHAPES: dict[str, Callable[..., Shape | Mesh]] = {
    "box": Box,
    "sphere": Sphere,
    "ellipsoid": Ellipsoid,
    "capsule": Capsule,
    "cylinder": Cylinder,
    "sheet": Mesh.sheet,
    "mesh": Mesh.read,
}


def load_scene(path: str | os.PathLike) -> Scene:
    """Read a scene from a TOML file. The paths of its meshes are relative to the file's folder."""
    table = read_toml(Path(path), _TEXT_KEYS)
    with error_prefix(str(path)):
        if (version := table.pop("version", VERSION)) != VERSION:
            raise InputError(f"Its `version` is {version!r}, and this Pliant reads {VERSION}.")
        for key, value in table.items():
            if (
                key not in _PARTS
                and isinstance(value, list)
                and any(isinstance(each, dict) for each in value)
            ):
                raise InputError(f"There is no part called {key!r}. Choose from: {', '.join(_PARTS)}.")
        scene = Scene(**{key: value for key, value in table.items() if key not in _PARTS and key != "self"})
        for kind in (key for key in table if key in _PARTS):
            entries = table[kind] if isinstance(table[kind], list) else [table[kind]]
            for number, entry in enumerate(entries, 1):
                with error_prefix(f"[[{kind}]] {number}"):
                    if isinstance(entry, dict) and "shape" in entry:
                        entry["shape"] = _shape(entry["shape"], Path(path).parent)
                    call_with_table(getattr(scene, kind), entry)
        return scene


def assembly_of(scene: Scene | str | os.PathLike) -> Assembly:
    """Assemble a `Scene`, or the scene in a TOML file."""
    if isinstance(scene, Scene):
        return scene.assemble()
    if not isinstance(scene, str | os.PathLike):
        raise InputError(f"`scene` is a {type(scene).__name__}. Give a Scene, or the path of a TOML file.")
    loaded = load_scene(scene)
    with error_prefix(str(scene)):
        return loaded.assemble()


def _shape(value: Any, folder: Path) -> Shape | Mesh:
    """The shape that a TOML value describes. A list is a union, minus its pieces with `cut = true`."""
    if (
        isinstance(value, list)
        and 0 < len(value) <= _MAX_PIECES
        and all(isinstance(each, dict) for each in value)
    ):
        cuts = [checked_flag("cut", each.pop("cut", False)) for each in value]
        pieces = [require_shape(_shape(each, folder)) for each in value]
        if not (joined := [piece for piece, cut in zip(pieces, cuts, strict=True) if not cut]):
            raise InputError("Every piece of its `shape` is cut away.")
        others = (piece for piece, cut in zip(pieces, cuts, strict=True) if cut)
        return reduce(operator.sub, others, reduce(operator.or_, joined))
    if not (isinstance(value, dict) and len(value) == 1 and set(value) <= set(_SHAPES)):
        raise InputError(
            f"A `shape` has one of the keys {', '.join(_SHAPES)}, as in shape.box = {{low = ..., "
            f"high = ...}}. Or it is a list of up to {_MAX_PIECES} such."
        )
    ((kind, arguments),) = value.items()
    if kind == "mesh" and isinstance(arguments, dict) and "path" in arguments:
        arguments["path"] = path_in(folder, "path", arguments["path"])
    with error_prefix(f"shape.{kind}"):
        return call_with_table(_SHAPES[kind], arguments)
