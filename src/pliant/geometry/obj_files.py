"""Parsing the vertices and faces of an OBJ file.

trimesh would tear the mesh apart wherever its material, normals or texture coordinates change, and fill in
concave faces. It also skips indented lines, and misreads a negative index that has more vertices after it.
"""

import re

import numpy as np

from pliant.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_INDEX = re.compile(r"-?0*[1-9]\d{0,8}", re.ASCII)


def parse_obj(text: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """The vertices (N, 3) in the file's units, and one array of faces (F, K) for each number of corners."""
    vertices: list[list[float]] = []
    faces: dict[int, list[list[int]]] = {}
    for line in text.replace("\\\n", " ").split("\n"):
        keyword, *values = line.partition("#")[0].split() or [""]
        if keyword == "v":
            _require(line, values[:3], _NUMBER, "three numbers with decimal points")
            vertices.append([float(value) for value in values[:3]])
        elif keyword == "f":
            values = [value.partition("/")[0] for value in values]
            _require(line, values, _INDEX, "three or more vertex numbers, counted from 1 or back from -1")
            # A negative index counts back from the vertices so far.
            face = [index - 1 if index > 0 else len(vertices) + index for index in map(int, values)]
            faces.setdefault(len(face), []).append(face)
    return np.reshape(vertices, (-1, 3)), [np.array(block) for block in faces.values()]


def _require(line: str, values: list[str], pattern: re.Pattern[str], advice: str) -> None:
    if len(values) < 3 or not all(map(pattern.fullmatch, values)):
        raise InputError(f"It cannot be read as .obj: the line {line.strip()[:60]!r} needs {advice}.")
