"""Groups the foreground of several views into candidates for the object, and measures each of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pliant.data.camera import pixel_values
from pliant.geometry.sampling import subsample_evenly
from pliant.perception.images import grown
from pliant.perception.masks.cues import DEPTH_STEP
from pliant.perception.masks.tabletop import CONTRAST, Tabletop

# Glare and the grain of a table seldom have more contrast than this.
FAINT = 1.5 * CONTRAST
# Pieces with fewer pixels are noise, and only the largest few of a view are considered.
_MIN_PIXELS, _MAX_PIECES = 6, 16
# Pixels that stand for a piece in comparisons.
_SAMPLES = 120
# Pixels by which calibration may misplace a point in another view.
REPROJECTION_ERROR = 3
# How alike in colour, from 0 to 1, pieces must be to join. Two views of one place need less.
_ALIKE_ACROSS_VIEWS, _ALIKE_ACROSS_GAP = 0.4, 0.55
# Pixels of bare table that may lie between two pieces of one object.
_MAX_GAP = 5
# Metres of the object that an occluder may hide between two pieces.
_MAX_HIDDEN = 0.3
# Of the kernel that compares colours, in `Tabletop.features`. Lightness varies with shading, so it is wide.
_BANDWIDTHS = np.array([50, 8, 8])
# The chroma up to which it is compared as it is.
_PALE = 15.0


@dataclass(frozen=True, eq=False)
class Piece:
    """A connected part of one view's foreground.

    Attributes:
        view: That view's index.
        pixels: (n,) flat indices into it.
        places: (k, 2) x and y of some of them.
        points: (k', 3) m in the world, of some of them.
        colors: (k, 3) the `Tabletop.features` of some of them.
        enclosure: The fraction of its outline that borders on the table or a step in depth. Clutter counts
            half.
        offset: Its mean squared distance from the image's centre, where the middle of a side is at 1.
        contrast: The upper quartile of its `Tabletop.contrast`.
        clearance: Metres from the table to its lowest point; zero without depth.
        is_cropped: Whether it reaches the image's border.
        agreement: The fraction of its points at which the other cameras do not see the bare table.
    """

    view: int
    pixels: np.ndarray
    places: np.ndarray
    points: np.ndarray
    colors: np.ndarray
    enclosure: float
    offset: float
    contrast: float
    clearance: float
    is_cropped: bool
    agreement: float = 1.0


@dataclass(frozen=True, eq=False)
class Detection:
    """A candidate for the object: pieces, from any views, that are one thing."""

    pieces: list[Piece]

    @cached_property
    def area(self) -> int:
        """Its pixels in all views."""
        return sum(len(piece.pixels) for piece in self.pieces)

    @cached_property
    def points(self) -> np.ndarray:
        """(n, 3) m, a sample of it."""
        return self._pooled([piece.points for piece in self.pieces])

    @cached_property
    def colors(self) -> np.ndarray:
        """(n, 3) a sample of its `Tabletop.features`."""
        return self._pooled([piece.colors for piece in self.pieces])

    def mean(self, values: Sequence[float]) -> float:
        """The mean by area of `values`, one for each piece."""
        return float(np.average(values, weights=[len(piece.pixels) for piece in self.pieces]))

    def _pooled(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        shares = [math.ceil(2 * _SAMPLES * len(piece.pixels) / self.area) for piece in self.pieces]
        return np.vstack([subsample_evenly(*each) for each in zip(samples, shares, strict=True)])

    def masks(self, tops: Sequence[Tabletop]) -> list[np.ndarray]:
        """(H, W) for each view."""
        masks = [np.zeros(top.bins.shape, bool) for top in tops]
        for piece in self.pieces:
            masks[piece.view].flat[piece.pixels] = True
        return masks


def find_candidates(
    tops: Sequence[Tabletop],
    regions: Sequence[np.ndarray],
    foregrounds: Sequence[np.ndarray],
    is_own: np.ndarray,
) -> list[Detection]:
    """The candidates in `regions`, (H, W) for each view.

    `foregrounds` are all that is not bare table, and `is_own` says which colour bins are the object's.
    """
    pieces = [
        piece
        for index, each in enumerate(zip(tops, regions, foregrounds, strict=True))
        for piece in _pieces(index, *each)
    ]
    if not pieces:
        return []
    covered = [foreground | top.excluded for top, foreground in zip(tops, foregrounds, strict=True)]
    links, agreements = _across_views(tops, pieces, covered)
    pieces = [replace(piece, agreement=each) for piece, each in zip(pieces, agreements, strict=True)]
    similarities = color_similarities([piece.colors for piece in pieces], 16)
    # Two parts of the object may differ from each other.
    known = np.array([is_own[tops[piece.view].bins.flat[piece.pixels]].mean() > 0.7 for piece in pieces])
    similarities[np.outer(known, known)] = 1
    # Two cameras may render one surface in different colours, but depth shows that it is one.
    has_depth = np.array([tops[piece.view].view.depth is not None for piece in pieces])
    similarities[links & links.T & np.outer(has_depth, has_depth)] = 1
    # Glare beside the object is in one view only, or is faint.
    contrasts = np.array([piece.contrast for piece in pieces])
    is_fainter = contrasts[:, None] < np.minimum(contrasts / 1.5, FAINT)
    similarities[((agreements > 0.5)[:, None] != (agreements > 0.5)) | is_fainter | is_fainter.T] = 0
    links &= similarities > _ALIKE_ACROSS_VIEWS
    for (i, first), (j, second) in combinations(enumerate(pieces), 2):
        if first.view == second.view and similarities[i, j] > _ALIKE_ACROSS_GAP:
            links[i, j] = _may_join_unseen(first, second, tops[first.view], covered[first.view])
    count, groups = connected_components(links, directed=False)
    return [Detection([pieces[index] for index in np.flatnonzero(groups == group)]) for group in range(count)]


def _pieces(index: int, top: Tabletop, region: np.ndarray, foreground: np.ndarray) -> list[Piece]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
    foreign = np.where(grown(top.clutter, 2), np.float32(0.5), foreground & ~grown(top.steps, 2))
    foreign = np.pad(foreign, 3, constant_values=1)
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
        read = subsample_evenly(pixels[top.has_point.flat[pixels]], _SAMPLES)
        points = top.points.reshape(-1, 3)[read]
        colors = top.features[places[:, 1], places[:, 0]]
        offset = np.square(2 * places / region.shape[::-1] - 1).sum(1).mean()
        contrast = np.sort(top.contrast[places[:, 1], places[:, 0]])[3 * len(places) // 4]
        clearance = top.height.flat[read].min() if len(read) else 0.0
        is_cropped = not (0 < left < region.shape[1] - width and 0 < upper < region.shape[0] - height)
        pieces.append(
            Piece(index, pixels, places, points, colors, enclosure, offset, contrast, clearance, is_cropped)
        )
    return pieces


def color_similarities(colors: Sequence[np.ndarray], samples: int, widening: float = 1.0) -> np.ndarray:
    """(P, P) the cosines between kernel density estimates of P sets of `colors` (n, 3), as `features`.

    Each is made from that many `samples`, with `_BANDWIDTHS` times `widening`.
    """
    scaled = np.vstack([each[np.linspace(0, len(each) - 1, samples).astype(int)] for each in colors])
    # Light moves a saturated colour further than a pale one, so chroma is compressed.
    chroma = np.linalg.norm(scaled[:, 1:], axis=1, keepdims=True) / _PALE + 1e-6
    scaled[:, 1:] *= np.arcsinh(chroma) / chroma
    kernel = np.exp(-cdist(scaled / _BANDWIDTHS, scaled / _BANDWIDTHS, "sqeuclidean") / (2 * widening**2))
    products = kernel.reshape(len(colors), samples, -1, samples).sum((1, 3))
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
    square = np.ones((2 * REPROJECTION_ERROR + 1,) * 2, np.uint8)
    for index, top in enumerate(tops):
        labels = np.zeros(top.bins.shape, np.uint16)
        for number, piece in enumerate(pieces):
            if piece.view == index:
                labels.flat[piece.pixels] = number + 1
        pixels, depths = top.view.camera.project(points)
        inside = pixel_values(np.ones_like(top.has_point), pixels) & (sources != index)
        seen += np.bincount(owners[inside], minlength=count)
        is_bare = ~pixel_values(grown(covered[index], REPROJECTION_ERROR), pixels)
        missed += np.bincount(owners[inside & is_bare], minlength=count)
        if top.view.depth is not None:
            gaps = np.abs(pixel_values(top.view.depth, pixels) - depths)
            inside &= (gaps < 2 * DEPTH_STEP * depths) | ~is_measured
        landed = pixel_values(np.where(labels > 0, labels, cv2.dilate(labels, square)), pixels)
        np.add.at(hits, (owners[inside], landed[inside]), 1)
    return hits[:, 1:] > 0.25 * sizes[:, None], 1 - missed / np.maximum(seen, 1)


def _may_join_unseen(first: Piece, second: Piece, top: Tabletop, covered: np.ndarray) -> bool:
    """Whether two pieces of one view may be joined outside the image, or under what is `covered` (H, W)."""
    if not (len(first.points) and len(second.points)):
        return False
    if (gap := cdist(first.points, second.points).min()) > _MAX_HIDDEN:
        return False
    if first.is_cropped and second.is_cropped:
        return True
    distances = cdist(first.places, second.places)
    i, j = np.unravel_index(distances.argmin(), distances.shape)
    x, y = np.linspace(first.places[i], second.places[j], int(distances[i, j]) + 2).round().astype(int).T
    hides = covered[y, x]
    if top.view.depth is not None:
        hides &= top.clutter[y, x] | ~(top.flat[y, x] & top.shadow[y, x])
    # Pieces may be neighbours in the image and far apart along the line of sight.
    camera = top.view.camera
    pixel = np.linalg.norm(first.points[0] - camera.pose[:3, 3]) / camera.K[0, 0]
    return bool((~hides).sum() <= _MAX_GAP and gap < 4 * pixel * (hides.sum() + _MAX_GAP))
