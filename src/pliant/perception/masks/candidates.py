"""Groups the foreground of several views into candidates for the object, and measures each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pliant.data.camera import pixel_values
from pliant.geometry.sampling import subsample_evenly
from pliant.perception.images import grown
from pliant.perception.masks.cues import DEPTH_STEP
from pliant.perception.masks.tabletop import Tabletop

# Pieces with fewer pixels are noise, and only the largest few of a view are considered.
_MIN_PIXELS, _MAX_PIECES = 6, 16
# Pixels that stand for a piece in comparisons.
_SAMPLES = 120
# Pixels by which calibration may misplace a point in another view.
_REPROJECTION_ERROR = 3
# Pieces of one object are at least this alike in colour, by the Bhattacharyya coefficient.
_MIN_SIMILARITY = 0.4
# Pixels of bare table that may lie between two pieces of one object.
_MAX_GAP = 6


@dataclass(frozen=True, eq=False)
class Piece:
    """A connected part of one view's foreground.

    Attributes:
        view: That view's index.
        pixels: (n,) flat indices into it.
        places: (k, 2) x and y of some of them.
        points: (k', 3) m in the world, of some of them.
        enclosure: The fraction of its outline that borders on the table or on clutter.
    """

    view: int
    pixels: np.ndarray
    places: np.ndarray
    points: np.ndarray
    enclosure: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """Pieces that are one object.

    Attributes:
        agreement: The fraction of its points at which the other cameras do not see the bare table.
    """

    pieces: list[Piece]
    agreement: float

    @property
    def area(self) -> int:
        """Its pixels in all views."""
        return sum(len(piece.pixels) for piece in self.pieces)

    @property
    def points(self) -> np.ndarray:
        """(n, 3) m, a sample of it."""
        return np.vstack([piece.points for piece in self.pieces])

    @property
    def enclosure(self) -> float:
        """The mean of its pieces', by area."""
        return sum(piece.enclosure * len(piece.pixels) for piece in self.pieces) / self.area

    def masks(self, tops: Sequence[Tabletop]) -> list[np.ndarray]:
        """(H, W) for each view."""
        masks = [np.zeros(top.bins.shape, bool) for top in tops]
        for piece in self.pieces:
            masks[piece.view].flat[piece.pixels] = True
        return masks


def find_candidates(
    tops: Sequence[Tabletop], regions: Sequence[np.ndarray], foregrounds: Sequence[np.ndarray]
) -> list[Candidate]:
    """The candidates in `regions`, (H, W) for each view. `foregrounds` are all that is not bare table."""
    pieces = [
        piece
        for index, each in enumerate(zip(tops, regions, foregrounds, strict=True))
        for piece in _pieces(index, *each)
    ]
    if not pieces:
        return []
    covered = [foreground | top.excluded for top, foreground in zip(tops, foregrounds, strict=True)]
    links, agreements = _across_views(tops, pieces, covered)
    alike = _similarities(tops, pieces) > _MIN_SIMILARITY
    for (i, first), (j, second) in combinations(enumerate(pieces), 2):
        if first.view == second.view and alike[i, j]:
            links[i, j] = _is_cut_by_occluder(first, second, tops[first.view], covered[first.view])
    count, groups = connected_components(links & alike, directed=False)
    areas = np.array([len(piece.pixels) for piece in pieces])
    return [
        Candidate(
            [pieces[index] for index in members], np.average(agreements[members], weights=areas[members])
        )
        for members in (np.flatnonzero(groups == group) for group in range(count))
    ]


def _pieces(index: int, top: Tabletop, region: np.ndarray, foreground: np.ndarray) -> list[Piece]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
    foreign = np.pad(foreground & ~grown(top.clutter, 3), 3, constant_values=True)
    pieces = []
    for label in 1 + np.argsort(-stats[1:count, cv2.CC_STAT_AREA])[:_MAX_PIECES]:
        left, upper, width, height, area = stats[label]
        if area < _MIN_PIXELS:
            break
        own = labels[upper : upper + height, left : left + width] == label
        rows, columns = np.nonzero(own)
        pixels = (rows + upper) * region.shape[1] + columns + left
        padded = np.pad(own, 3)
        ring = grown(padded, 3) & ~grown(padded, 2)
        enclosure = 1 - foreign[upper : upper + height + 6, left : left + width + 6][ring].mean()
        places = np.column_stack(np.divmod(subsample_evenly(pixels, _SAMPLES), region.shape[1])[::-1])
        points = top.points.reshape(-1, 3)[subsample_evenly(pixels[top.has_point.flat[pixels]], _SAMPLES)]
        pieces.append(Piece(index, pixels, places, points, enclosure))
    return pieces


def _similarities(tops: Sequence[Tabletop], pieces: Sequence[Piece]) -> np.ndarray:
    """(P, P) the cosine between the pieces' kernel density estimates of colour."""
    colors = [
        tops[piece.view].features.reshape(-1, 3)[np.resize(subsample_evenly(piece.pixels, 16), 16)]
        for piece in pieces
    ]
    scaled = np.vstack(colors) / [50, 12, 12]
    products = np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2).reshape(len(pieces), 16, -1, 16).sum((1, 3))
    return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def _across_views(
    tops: Sequence[Tabletop], pieces: Sequence[Piece], covered: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """(P, P) whether a piece lands on another in that one's view, and (P,) each piece's agreement."""
    count, points = len(pieces), np.vstack([piece.points for piece in pieces])
    sizes = np.array([len(piece.points) for piece in pieces])
    owners = np.repeat(np.arange(count), sizes)
    sources = np.array([piece.view for piece in pieces])[owners]
    is_measured = np.array([top.view.depth is not None for top in tops])[sources]
    hits, seen, missed = np.zeros((count, count + 1)), np.zeros(count), np.zeros(count)
    square = np.ones((2 * _REPROJECTION_ERROR + 1,) * 2, np.uint8)
    for index, top in enumerate(tops):
        labels = np.zeros(top.bins.shape, np.uint16)
        for number, piece in enumerate(pieces):
            if piece.view == index:
                labels.flat[piece.pixels] = number + 1
        pixels, depths = top.view.camera.project(points)
        inside = pixel_values(np.ones_like(top.has_point), pixels) & (sources != index)
        seen += np.bincount(owners[inside], minlength=count)
        is_bare = ~pixel_values(grown(covered[index], _REPROJECTION_ERROR), pixels)
        missed += np.bincount(owners[inside & is_bare], minlength=count)
        if top.view.depth is not None:
            gaps = np.abs(pixel_values(top.view.depth, pixels) - depths)
            inside &= (gaps < 2 * DEPTH_STEP * depths) | ~is_measured
        landed = pixel_values(np.where(labels > 0, labels, cv2.dilate(labels, square)), pixels)
        np.add.at(hits, (owners[inside], landed[inside]), 1)
    return hits[:, 1:] > 0.25 * sizes[:, None], 1 - missed / np.maximum(seen, 1)


def _is_cut_by_occluder(first: Piece, second: Piece, top: Tabletop, covered: np.ndarray) -> bool:
    """Whether the shortest line between two pieces of one view crosses next to no bare table."""
    distances = cdist(first.places, second.places)
    i, j = np.unravel_index(distances.argmin(), distances.shape)
    x, y = np.linspace(first.places[i], second.places[j], int(distances[i, j]) + 2).round().astype(int).T
    return bool((~covered[y, x]).sum() <= _MAX_GAP and len(x) < 0.3 * max(top.bins.shape))
