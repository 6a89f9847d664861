"""The object's surface as triangles, with a mark that shows which way round it is."""

import numpy as np
from scipy.spatial import KDTree

from pliant.geometry.measures import edge_lengths, unit
from pliant.planning.scene import PlanningScene
from pliant.splats.meshes import balls, tubes

# As shares of a rope's length: the least radius that it is drawn with, and its marked end.
_ROPE_RADIUS, _MARKED_END = 0.014, 0.07
# The particles from which each node is interpolated, in a model with no mesh.
_NEIGHBOURS = 10
# A cloth is subdivided to about so many triangles.
_MAX_TRIANGLES = 20_000


class ObjectSurface:
    """Triangles for any pose of the particles: a tube for a rope, and otherwise the mesh's outer faces.

    Attributes:
        coordinates: (F, 3) m, where on the object each triangle is, whatever the pose.
        neighbourhood: The distance in m between the `coordinates` of triangles that may touch.
    """

    def __init__(self, scene: PlanningScene) -> None:
        self._geometry = geometry = scene.geometry
        self._radius = max(scene.model.object.contact_radius, _ROPE_RADIUS * geometry.size)
        rest, self._cells = geometry.structure.rest, geometry.structure.skin
        self._pieces = np.eye(3)[None]
        self._weights = self._node_weights() if geometry.embedding else None
        self.neighbourhood = 1.6 * float(np.quantile(edge_lengths(rest, geometry.structure.edges), 0.95))
        if self._cells.shape[1] == 2:
            along = self._nodes(geometry.arc_length[:, None])[self._cells].mean(1)[:, 0]
            # `tubes` gives every wall, and then the balls at the ends of each.
            ends = len(balls(rest[:2], 1.0))
            along = np.append(along.repeat(len(tubes(rest[self._cells[:1]], 1.0)) - ends), along.repeat(ends))
            self.coordinates = np.outer(along, [1, 0, 0])
            self._marked = along <= along.min() + _MARKED_END * geometry.size
            return
        corners, start = rest[self._cells], geometry.initial_nodes[self._cells]
        if geometry.kind == "cloth":
            # Wind every face alike, so that most face up at the start.
            plane = np.linalg.svd(rest - rest.mean(0), full_matrices=False)[2][2]
            signs = np.sign(_normals(corners) @ plane)
            signs *= 1 if signs @ _normals(start)[:, 2] >= 0 else -1
            self._cells = np.where(signs[:, None] < 0, self._cells[:, ::-1], self._cells)
            self._pieces = _subdivision(int(np.clip((_MAX_TRIANGLES / len(corners)) ** 0.5, 1, 12)))
        self.coordinates = self._subdivided(rest).mean(1)
        heights = start.mean(1)[:, 2]
        self._marked = (np.abs(_normals(start)[:, 2]) > 0.7) & (heights > (heights.min() + heights.max()) / 2)

    def _node_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """(M, k) particles and weights that interpolate each node, by moving least squares at rest."""
        rest, nodes = self._geometry.rest, self._geometry.structure.rest
        distances, nearest = KDTree(rest).query(nodes, min(_NEIGHBOURS, len(rest)))
        weights = 1 / (distances + 0.1 * distances.mean()) ** 2
        weights /= weights.sum(1, keepdims=True)
        centres = np.einsum("mk,mkd->md", weights, rest[nearest])
        offsets = rest[nearest] - centres[:, None]
        # The ridge keeps a flat or straight neighbourhood from extrapolating across itself.
        moments = np.einsum("mk,mkd,mke->mde", weights, offsets, offsets) + (
            0.2 * distances.mean()
        ) ** 2 * np.eye(3)
        slopes = np.linalg.solve(moments, (nodes - centres)[..., None])[..., 0]
        return nearest, weights * (1 + np.einsum("mkd,md->mk", offsets, slopes))

    def _nodes(self, values: np.ndarray) -> np.ndarray:
        """(M, D) at the nodes, from `values` (P, D) at the particles."""
        if self._weights is None:
            return values
        return np.einsum("mk,mkd->md", self._weights[1], values[self._weights[0]])

    def _subdivided(self, nodes: np.ndarray) -> np.ndarray:
        return np.einsum("sab,fbd->fsad", self._pieces, nodes[self._cells]).reshape(-1, 3, 3)

    def triangles(self, pose: np.ndarray) -> np.ndarray:
        """(F, 3, 3) m, for the particles at `pose` (P, 3) m."""
        nodes = self._nodes(pose)
        return (
            tubes(nodes[self._cells], self._radius) if self._cells.shape[1] == 2 else self._subdivided(nodes)
        )

    def carried(self, triangles: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """(F, 3, 3) m, for the pose `after` (P, 3) m, given the `triangles` of the pose `before` it.

        A crease mostly runs between the particles, so the mesh alone would show it jagged. Where a cloth is
        folded or moved as a whole, the same map of the plane is applied to its finer triangles.
        """
        found = self.triangles(after)
        if self._geometry.kind != "cloth":
            return found
        origin, tolerance = before[0, :2], 0.005 * self._geometry.size
        old, new, corners = (each[..., :2] - origin for each in (before, after, triangles))
        affine = np.linalg.lstsq(np.pad(old, ((0, 0), (0, 1)), constant_values=1), new)[0]
        if np.abs(old @ affine[:2] + affine[2] - new).max() < tolerance:
            found[..., :2] = origin + corners @ affine[:2] + affine[2]
            if np.ptp(rises := (after - before)[:, 2]) < 0.1 * tolerance:
                found[..., 2] = triangles[..., 2] + rises.mean()
            return found
        farthest = np.linalg.norm(new - old, axis=1).argmax()
        normal, middle = unit(old[farthest] - new[farthest]), (old[farthest] + new[farthest]) / 2
        beyond, fine_beyond = (((each - middle) @ normal).clip(0)[..., None] for each in (old, corners))
        if np.abs(old - 2 * beyond * normal - new).max() < tolerance:
            found[..., :2] = origin + corners - 2 * fine_beyond * normal
            # The flap turns about a hinge, at half of this height.
            hinge = np.median((before + after)[beyond[:, 0] > beyond.max() / 2, 2])
            found[..., 2] = np.where(fine_beyond[..., 0] > 0, hinge - triangles[..., 2], triangles[..., 2])
        return found

    def is_marked(self, faces_away: np.ndarray) -> np.ndarray:
        """(F,) which triangles show a cloth's underside, a solid's first top or a rope's first end."""
        return faces_away if self._geometry.kind == "cloth" else self._marked


def _subdivision(count: int) -> np.ndarray:
    """(count^2, 3, 3) the barycentric corners of the pieces of a triangle with sides cut in `count`."""
    cells = [(i, j) for i in range(count) for j in range(count - i)]
    upright = [[(i, j), (i + 1, j), (i, j + 1)] for i, j in cells]
    inverted = [[(i + 1, j), (i + 1, j + 1), (i, j + 1)] for i, j in cells if i + j < count - 1]
    shares = np.array(upright + inverted) / count
    return np.concatenate([1 - shares.sum(-1, keepdims=True), shares], -1)


def _normals(triangles: np.ndarray) -> np.ndarray:
    return unit(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]))
