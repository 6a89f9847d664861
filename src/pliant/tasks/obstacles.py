"""The fixed things on a task's table."""

import math
import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pliant._util.arguments import numbers, within
from pliant.errors import InputError
from pliant.robot.link_meshes import primitive_mesh
from pliant.tasks.starts import place
from pliant.twin.obstacle_file import load_obstacle

# The points on a surface are at most so many metres apart, unless that makes more than so many across it.
_SPACING, _MOST_ACROSS = 0.008, 80


class Obstacle:
    """One of five shapes, which stands on `position`.

    Args:
        position: (3,) m, the middle of its underside, or a mesh's origin.
        box: (3,) m, its sides.
        bin: (3,) m, the outer sides of four walls that are `wall` m thick. The table is its floor.
        clip: (3,) m: two jaws that are so long along x, so far apart, and so high. Each is `wall` m thick.
        post: (2,) m, its radius and its height.
        mesh: A file, as for `load_obstacle`, in `units`.
        wall: Metres.
        units: Those of the `mesh`.
        yaw: Radians by which it is turned about the vertical.
        color: Red, green and blue, from 0 to 255.

    Attributes:
        keys: Its arrays in an episode.
        triangles: (F, 3, 3) m, its surface.
    """

    def __init__(
        self,
        position: ArrayLike,
        *,
        box: ArrayLike | None = None,
        bin: ArrayLike | None = None,
        clip: ArrayLike | None = None,
        post: ArrayLike | None = None,
        mesh: str | os.PathLike[str] | None = None,
        wall: float = 0.01,
        units: str | float | None = None,
        yaw: float = 0.0,
        color: ArrayLike = (150, 150, 160),
    ) -> None:
        given = {"box": box, "bin": bin, "clip": clip, "post": post, "mesh": mesh}
        if len(kinds := [key for key, value in given.items() if value is not None]) != 1:
            raise InputError(f"Give one of: {', '.join(given)}.")
        position, self.color = place("position", position, 3), checked_color(color)
        turn = Rotation.from_euler("z", within("yaw", yaw, -2 * math.pi, 2 * math.pi, "rad"))
        quaternion = turn.as_quat(scalar_first=True)
        if mesh is not None:
            self.keys = load_obstacle(mesh, units=units, position=position, rotation=quaternion)
            self.triangles = self.keys["obstacle_vertices"][self.keys["obstacle_faces"]]
            return
        (kind,) = kinds
        size = np.array(
            [within(kind, each, 1e-3, 10, "m") for each in numbers(kind, given[kind], 3 - (kind == "post"))]
        )
        if kind == "post":
            radius, top = size[0], max(size[1] - size[0], 0)
            self.keys = {"capsules": np.array([[*position, *np.add(position, [0, 0, top]), radius]])}
            vertices, faces = primitive_mesh("capsule", np.array([radius, top]))
            self.triangles = (vertices + position + [0, 0, top / 2])[faces]
            return
        boxes, triangles = [], []
        for centre, sides in _boxes(kind, size, within("wall", wall, 1e-3, 1, "m")):
            boxes.append([*position + turn.apply([*centre, size[2] / 2]), *sides, size[2], *quaternion])
            vertices, faces = primitive_mesh("box", np.append(sides, size[2]))
            triangles.append((turn.apply(vertices) + boxes[-1][:3])[faces])
        self.keys, self.triangles = {"boxes": np.array(boxes)}, np.vstack(triangles)

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3) m, the corners of the box around it."""
        return np.array([self.triangles.min((0, 1)), self.triangles.max((0, 1))])

    @cached_property
    def surface(self) -> np.ndarray:
        """(n, 3) m, points all over it."""
        from trimesh.remesh import subdivide_to_size

        corners = self.triangles.reshape(-1, 3)
        spacing = max(_SPACING, np.ptp(corners, axis=0).max() / _MOST_ACROSS)
        points = subdivide_to_size(corners, np.arange(len(corners)).reshape(-1, 3), spacing)[0]
        return points[np.unique((points / (spacing / 2)).round(), axis=0, return_index=True)[1]]

    def touches(self, points: np.ndarray, margin: float) -> bool:
        """Whether any of the `points` (n, 3) m is within about `margin` m of its surface."""
        reach = margin + _SPACING / 2
        near = points[((points > self.bounds[0] - reach) & (points < self.bounds[1] + reach)).all(1)]
        return bool(len(near) and KDTree(self.surface).query(near)[0].min() < reach)


def checked_color(color: ArrayLike) -> np.ndarray:
    """(3,) from 0 to 1."""
    return np.array([within("color", each, 0, 255) for each in numbers("color", color, 3)]) / 255


def _boxes(kind: str, size: np.ndarray, wall: float) -> list[tuple[tuple[float, float], tuple[float, float]]]:
    """The centre and the sides of each, in metres along x and y."""
    x, y = size[:2].tolist()
    if kind == "box":
        return [((0, 0), (x, y))]
    if kind == "clip":
        return [((0, side * (y + wall) / 2), (x, wall)) for side in (-1, 1)]
    if min(x, y) <= 2 * wall:
        raise InputError(f"The `bin` has no room between walls of {wall:g} m. Make it larger.")
    return [
        each
        for side in (-1, 1)
        for each in (((0, side * (y - wall) / 2), (x, wall)), ((side * (x - wall) / 2, 0), (wall, y)))
    ]


def episode_keys(obstacles: Sequence[Obstacle]) -> dict[str, np.ndarray]:
    """Those of all the `obstacles` together."""
    parts: dict[str, list[np.ndarray]] = {}
    for obstacle in obstacles:
        first = sum(map(len, parts.get("obstacle_vertices", ())))
        for key, value in obstacle.keys.items():
            parts.setdefault(key, []).append(value + first if key == "obstacle_faces" else value)
    return {key: np.vstack(values) for key, values in parts.items()}
