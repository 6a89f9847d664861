"""Writes predicted motion as a skinned glTF 2.0 mesh.

Morph targets are not used: their weights would grow with the square of the number of frames.
"""

import base64
import json
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.atomic import require_writable, write_atomically
from pliant._version import __version__
from pliant.errors import InputError
from pliant.export.common import COLOR, linear, printable
from pliant.export.skinned_mesh import SkinnedMesh
from pliant.twin.twin import Twin

GLTF_SUFFIXES = (".glb", ".gltf")
# The specification's codes for an accessor's component type and shape, and for a buffer view's target.
_COMPONENTS = {"<u2": 5123, "<u4": 5125, "<f4": 5126}
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963
# glTF has y up. This quaternion, with w last, rotates z up to that: -90 degrees about x.
_Y_UP = [-(0.5**0.5), 0, 0, 0.5**0.5]
# Joint indices have 16 bits.
_MAX_JOINTS = 2**16


def write_gltf(
    path: str | os.PathLike[str],
    twin: Twin,
    episode: Any = None,
    *,
    observe: int | None = None,
    name: str = "twin",
) -> int:
    """Write the twin's predicted motion as an animated glTF 2.0 mesh, in metres with y up.

    Args:
        path: The file to write: binary `.glb`, or `.gltf` with its data embedded.
        twin: The twin to animate.
        episode: The episode or capture to predict, as for `Twin.animate`. With none, the twin is at rest.
        observe: The number of initial frames that the twin sees; by default as in `Twin.predict`.
        name: The name of the mesh's node.

    Returns:
        The number of frames written.
    """
    require_writable(path)
    if (suffix := Path(path).suffix.lower()) not in GLTF_SUFFIXES:
        raise InputError(f"{path}: ends in neither .glb nor .gltf, which choose the format.")
    mesh, arrays = SkinnedMesh.from_prediction(twin, episode, observe), _GltfBuffer()
    if mesh.positions.shape[1] > _MAX_JOINTS:
        raise InputError(
            f"{path}: the twin needs over {_MAX_JOINTS:,} joints, the most in glTF. Export it as USD."
        )
    document = _document(mesh, arrays, printable(name))
    buffer: dict[str, Any] = {"byteLength": len(arrays.content)}
    if suffix == ".gltf":
        buffer["uri"] = "data:application/octet-stream;base64," + base64.b64encode(arrays.content).decode()
    text = json.dumps(
        document | {"buffers": [buffer], "bufferViews": arrays.views, "accessors": arrays.accessors}
    ).encode()
    with write_atomically(path) as file:
        if suffix == ".glb":
            text += b" " * (-len(text) % 4)
            # A header of 12 bytes, then two chunks with 8 bytes of header each.
            file.write(
                struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(arrays.content), len(text), b"JSON")
            )
            file.writelines([text, struct.pack("<I4s", len(arrays.content), b"BIN"), arrays.content])
        else:
            file.write(text)
    return len(mesh.time)


class _GltfBuffer:
    """The file's one binary buffer, with a buffer view and an accessor for each array in it."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def add(
        self, array: np.ndarray, dtype: str = "<f4", target: int | None = None, *, bounds: bool = False
    ) -> int:
        """Append an array and return its accessor's index. No row needs padding to 4 bytes."""
        rows = np.asarray(array, dtype).reshape(len(array), -1)
        view = {"buffer": 0, "byteOffset": len(self.content), "byteLength": rows.nbytes}
        self.views.append(view | ({"target": target} if target else {}))
        self.content += rows.tobytes()
        accessor = {
            "bufferView": len(self.accessors),
            "componentType": _COMPONENTS[dtype],
            "count": len(rows),
            "type": _TYPES[rows.shape[1]],
        }
        self.accessors.append(
            accessor | ({"min": rows.min(0).tolist(), "max": rows.max(0).tolist()} if bounds else {})
        )
        return len(self.accessors) - 1


def _document(mesh: SkinnedMesh, arrays: _GltfBuffer, name: str) -> dict[str, Any]:
    """The glTF's JSON, apart from its buffer.

    Node 0 has the mesh. Node 1, the parent of the joints, rotates them to y up and translates them to the
    mesh's origin, which is exact in JSON but would not be in a float32 buffer. The bind pose is frame 0.
    """
    count, upright = mesh.positions.shape[1], Rotation.from_quat(_Y_UP)
    rotations = np.tile(np.eye(4)[3], (count, 1)) if mesh.rotations is None else mesh.rotations[0]
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = (upright * Rotation.from_quat(rotations)).as_matrix()
    poses[:, :3, 3] = upright.apply(mesh.positions[0])
    attributes = {
        "POSITION": arrays.add(upright.apply(mesh.vertices(0)), target=_ARRAY_BUFFER, bounds=True),
        "JOINTS_0": arrays.add(np.pad(mesh.joints, ((0, 0), (0, 1))), "<u2", _ARRAY_BUFFER),
        "WEIGHTS_0": arrays.add(np.pad(mesh.weights, ((0, 0), (0, 1))), target=_ARRAY_BUFFER),
    }
    if mesh.colors is not None:
        attributes["COLOR_0"] = arrays.add(linear(mesh.colors), target=_ARRAY_BUFFER)
    tint = COLOR if mesh.colors is None else (1, 1, 1)
    primitive = {
        "attributes": attributes,
        "indices": arrays.add(mesh.faces.ravel(), "<u4", _ELEMENT_ARRAY_BUFFER),
        "material": 0,
    }
    joints = list(range(2, count + 2))
    x, y, z = mesh.origin.tolist()
    offset = {"translation": [x, z, -y]} if mesh.origin.any() else {}
    document = {
        "asset": {"version": "2.0", "generator": f"Pliant {__version__}"},
        "scene": 0,
        "scenes": [{"nodes": [0, 1]}],
        "nodes": [
            {"name": name, "mesh": 0, "skin": 0},
            {"name": "joints", "rotation": _Y_UP, "children": joints} | offset,
            *(
                {"translation": position.tolist(), "rotation": rotation.tolist()}
                for position, rotation in zip(mesh.positions[0], rotations, strict=True)
            ),
        ],
        "skins": [{"joints": joints, "inverseBindMatrices": arrays.add(np.linalg.inv(poses).mT.round(9))}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [
            {
                "doubleSided": True,
                "pbrMetallicRoughness": {"baseColorFactor": [*tint, 1], "metallicFactor": 0},
            }
        ],
    }
    if len(mesh.time) == 1:
        return document
    times = arrays.add(mesh.time, bounds=True)
    tracks = {"translation": mesh.positions, "rotation": mesh.rotations}
    channels = [
        (joint, kind, keyframes[:, joint])
        for kind, keyframes in tracks.items()
        if keyframes is not None
        for joint in range(count)
    ]
    animation = {
        "name": "prediction",
        "samplers": [{"input": times, "output": arrays.add(keyframes)} for _, _, keyframes in channels],
        "channels": [
            {"sampler": index, "target": {"node": joints[joint], "path": kind}}
            for index, (joint, kind, _) in enumerate(channels)
        ],
    }
    return document | {"animations": [animation]}
