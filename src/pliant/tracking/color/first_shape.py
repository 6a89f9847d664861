"""The shape of an object that lies on the table, from one mask.

A cloth is its mask, projected onto the table. A rope is a tube that rests on it. A solid is the union of the
balls that the mask's largest inscribed circles show, so it has the mask's outline and round limbs.
"""

from functools import cached_property

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes
from scipy.spatial import KDTree

from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.geometry.graphs import unique_edges
from pliant.geometry.sampling import subsample_randomly
from pliant.geometry.shape.centreline import arc_lengths, centreline, resampled
from pliant.geometry.shape.distance_field import DistanceField
from pliant.geometry.shape.sheet import Outline
from pliant.geometry.shape.solid_mesh import mesh_solid
from pliant.geometry.structure import Kind, Structure
from pliant.geometry.structure.cloth import cloth_elements
from pliant.geometry.structure.elements import lumped_shares
from pliant.geometry.structure.tracks import static_tracks
from pliant.perception.images import grown, with_hidden_parts

# A mask that is this many times as long as it is wide shows a rope.
_ROPE_ASPECT = 7.0
_ROPE_NODES = 21
# Metres from the table to the middle of a cloth.
_CLOTH_HEIGHT = 0.002
# The height of a ball's centre, in radii. The table cuts off the rest, or the solid would roll.
_RESTING_HEIGHT = 0.7
# The steepest slope at which a limb descends from the middle of a thicker part to the table.
_LIMB_SLOPE = 0.35
# Voxels along the diagonal of a solid's bounding box.
_VOXELS_ACROSS = 96
# Metres from the outline: the table in the object's shadow, and beyond it.
_SHADOW_RINGS = ((0.005, 0.015), (0.05, 0.06))


class FirstShape:
    """The object in a `view`, on a table at the height `ground` m.

    Attributes:
        mask: (H, W) its pixels, with those behind the hands.
        pixel_width: The metres that one pixel spans there.
    """

    def __init__(self, view: View, ground: float) -> None:
        assert view.mask is not None
        self.view, self.ground = view, ground
        self.mask = view.mask if view.occluder is None else with_hidden_parts(view.mask, view.occluder)
        if not self.is_thin:
            _, parts, stats, _ = cv2.connectedComponentsWithStats(self.mask.view(np.uint8))
            self.mask = binary_fill_holes(parts == 1 + stats[1:, cv2.CC_STAT_AREA].argmax())
        depth = view.camera.project(self.lifted(np.argwhere(self.mask)[:, ::-1].mean(0), 0.0))[1]
        self.pixel_width = float(depth / view.camera.K[0, 0])

    @cached_property
    def is_thin(self) -> bool:
        return bool(self.mask.sum() > _ROPE_ASPECT * (2 * np.quantile(_circles(self.mask)[1], 0.9)) ** 2)

    @property
    def kinds(self) -> list[Kind]:
        """What it may be. A thin outline with one wide part is a knotted rope, or a toy with long limbs."""
        if not self.is_thin:
            return ["cloth", "solid"]
        is_even = self.mask.sum() > _ROPE_ASPECT * (2 * _circles(self.mask)[1].max()) ** 2
        return ["rope"] if is_even else ["rope", "solid"]

    @cached_property
    def contact_shadow(self) -> float:
        """The share of the light that the table loses next to the object. A flat one hardly shades it."""
        view, free = self.view, ~grown(self.mask, 2)
        free &= True if view.occluder is None else ~grown(view.occluder, 6)
        gaps = self.pixel_width * cv2.distanceTransform((~self.mask).view(np.uint8), cv2.DIST_L2, 5)
        near, far = (np.argwhere(free & (gaps > low) & (gaps < high)) for low, high in _SHADOW_RINGS)
        if not (len(near) and len(far)):
            return 0.0
        # Each pixel is compared with the nearest of the outer ring, since the table may not be all around.
        grey, outer = view.color.mean(-1) + 1, far[KDTree(far).query(near)[1]]
        ratios = grey[tuple(near.T)] / grey[tuple(outer.T)]
        on_one_surface = ratios[np.abs(np.log(ratios)) < np.log(2)]
        return 1 - float(np.median(on_one_surface)) if len(on_one_surface) else 0.0

    def radius(self, kind: Kind) -> float:
        """Metres from the nodes to the surface that the camera sees."""
        if kind == "rope":
            return self.pixel_width * float(np.median(_circles(self.mask)[1]))
        return _CLOTH_HEIGHT

    def structure(self, kind: Kind, max_nodes: int) -> Structure:
        """A mesh that is at rest as it lies."""
        if kind == "rope":
            return self._rope(min(max_nodes, _ROPE_NODES))
        if kind == "solid" and (solid := mesh_solid(self.volume, max_nodes, self.ground + _CLOTH_HEIGHT)):
            return Structure.from_nodes(kind, solid[0], **vars(solid[1]))
        stride = max(1, round(np.sqrt(self.mask.sum() / 3000)))
        inner = stride * np.argwhere(self.mask[::stride, ::stride])
        pixels = np.unique(
            np.vstack([inner, np.argwhere(self.mask & ~grown(self.mask, -1))[::stride]]), axis=0
        )
        outline = Outline(self.lifted(pixels[:, ::-1], _CLOTH_HEIGHT))
        if kind == "cloth" and outline.area and (sheet := outline.mesh(max_nodes)):
            nodes, faces = sheet
            elements = cloth_elements(static_tracks(nodes), unique_edges(faces), faces)
            return Structure.from_nodes(kind, nodes, **vars(elements))
        raise InputError(f"its outline cannot be meshed as a {kind} of {max_nodes} nodes")

    def thinness(self, structure: Structure) -> np.ndarray:
        """(E,) for each edge of a solid, the logarithm of its greatest thickness over that at the edge."""
        if structure.kind != "solid":
            return np.zeros(len(structure.edges))
        centres, radii = self._balls()
        depths = radii - np.linalg.norm(
            structure.reference[structure.edges].mean(1)[:, None] - centres, axis=-1
        )
        is_inside = depths >= depths.max(1, keepdims=True).clip(max=0) - 0.1 * radii
        return np.log(radii.max() / (radii * is_inside).max(1))

    def lifted(self, pixels: np.ndarray, height: np.ndarray | float) -> np.ndarray:
        """(..., 3) m, where the rays of `pixels` (..., 2) are `height` m above the table."""
        camera, pixels = self.view.camera, pixels.astype(np.float64)
        return camera.lift(pixels, camera.depth_at_height(pixels, self.ground + height))

    @cached_property
    def volume(self) -> DistanceField:
        """The object as a solid."""
        centres, radii = self._balls()
        low, high = (centres - radii[:, None]).min(0), (centres + radii[:, None]).max(0)
        voxel = float(np.linalg.norm(high - low)) / _VOXELS_ACROSS
        low[2] = self.ground + voxel / 2
        axes = [
            np.arange(first, last + voxel, voxel, dtype=np.float32)
            for first, last in zip(low, high, strict=True)
        ]
        distances = np.full([len(axis) for axis in axes], np.inf, np.float32)
        for centre, radius in zip(centres.tolist(), np.maximum(radii, voxel).tolist(), strict=True):
            x, y, z = np.ix_(*((axis - middle) ** 2 for axis, middle in zip(axes, centre, strict=True)))
            np.minimum(distances, np.sqrt(x + y + z) - radius, out=distances)
        surface = low + voxel * np.argwhere(np.abs(distances) < 0.2 * voxel)
        return DistanceField(distances < 0, low, voxel, surface)

    def _balls(self) -> tuple[np.ndarray, np.ndarray]:
        """Centres (n, 3) m and radii (n,) m. A ball rests on the table, unless a larger one holds it up."""
        camera, (pixels, radii) = self.view.camera, _circles(self.mask)
        heights = (
            _RESTING_HEIGHT * radii - _LIMB_SLOPE * np.linalg.norm(pixels[:, None] - pixels, axis=-1)
        ).max(1)
        # At the depth s, a height of h pixels is h s / f metres.
        slopes = camera.rays_at(pixels) @ camera.pose[2, :3]
        depths = (camera.pose[2, 3] - self.ground) / (heights / camera.K[0, 0] - slopes)
        return camera.lift(pixels, depths), radii * depths / camera.K[0, 0]

    def _rope(self, count: int) -> Structure:
        radius = self.radius("rope")
        cloud = self.lifted(subsample_randomly(np.argwhere(self.mask)[:, ::-1], 1500), radius)
        length = self.mask.sum() * self.pixel_width**2 / (2 * radius)
        line = centreline(cloud, max(3.5 * radius, length / count))
        # The tube's round ends reach one radius beyond its last nodes.
        cap = min(radius / arc_lengths(line)[-1], 0.25)
        nodes = resampled(line, np.linspace(cap, 1 - cap, count))
        edges = np.arange(count - 1)[:, None] + [0, 1]
        node_share, edge_share = lumped_shares(nodes, edges, edges)
        cells = {"edges": edges, "faces": np.empty((0, 3), int), "tetrahedra": np.empty((0, 4), int)}
        return Structure.from_nodes(
            "rope", nodes, rest=nodes, node_share=node_share, edge_share=edge_share, **cells
        )


def _circles(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The medial axis of `mask` (H, W): centres (n, 2) and radii (n,) in pixels, of circles that fill it."""
    distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[
        1:-1, 1:-1
    ]
    pixels, radii = np.argwhere(mask)[:, ::-1].astype(np.float64), distances[mask] - 0.5
    kept = []
    while len(radii):
        largest = radii.argmax()
        kept.append((*pixels[largest], radii[largest]))
        # Circles that hardly reach beyond this one add only the roughness of the outline.
        beyond = np.linalg.norm(pixels - pixels[largest], axis=1) + radii - radii[largest]
        is_needed = beyond > 1.5 + 0.05 * radii[largest]
        pixels, radii = pixels[is_needed], radii[is_needed]
    circles = np.array(kept)
    return circles[:, :2], circles[:, 2]
