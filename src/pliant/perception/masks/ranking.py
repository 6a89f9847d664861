"""Chooses the object among candidates, or says why it cannot.

A candidate's score is in log odds. Its area and its misfit in size aside, each term runs from 0 to about 1:

    log(area) + 4 agreement + 4 enclosure + 8 colour fit - size misfit - 2 offset
    + 3 near expected + near last - 1.5 near rivals - 2 ruled out

Cameras are aimed at the work, so the offset from the image's centre counts against it: by 5 if there is no
other clue. The last place and the rivals' tell the object from a look-alike that stays where it is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from pliant.errors import InputError
from pliant.geometry.sampling import subsample_evenly
from pliant.perception.masks.candidates import FAINT, Detection, color_similarities

ADVICE = "Give `clicks` on the object."
# Pixels in all views together. Anything smaller is noise.
_MIN_AREA = 25
# The lead in log odds that the best candidate needs over the next. Without any clue it needs more, since
# being somewhat larger proves nothing.
_MIN_LEAD, _MIN_BLIND_LEAD = 0.7, 1.5
# Metres over which nearness to a predicted or a remembered place falls by a factor of e.
_NEARNESS = 0.05
# The least similarity to the known colours, from 0 to 1, of what is not where the object is expected.
_MIN_COLOR_FIT = 0.3
# The diameters that are possible, relative to `size`. A coiled rope is far smaller than it is long.
_SIZE_RANGE = (0.08, 2.0)
# Metres. What is wholly higher, and is not known by its colours or its place, is a part of the robot.
_MAX_CLEARANCE = 0.05


class Clues(NamedTuple):
    """What is known of the object, each None if it is not.

    Attributes:
        colors: (n, 3) as `Tabletop.features`.
        size: Metres, its diameter or length.
        expected: (m, 3) m, where it is predicted.
        last: (k, 3) m, where it was last seen, and `rivals` where the other candidates were.
    """

    colors: np.ndarray | None = None
    size: float | None = None
    expected: np.ndarray | None = None
    last: np.ndarray | None = None
    rivals: np.ndarray | None = None

    @property
    def is_blind(self) -> bool:
        """Whether nothing is known."""
        return all(clue is None for clue in self)


def marked_candidate(candidates: Sequence[Detection], marks: Sequence[np.ndarray]) -> Detection | None:
    """Those `candidates` together that hold any of the `marks`, (H, W) for each view."""
    pieces = [
        piece
        for each in candidates
        if any(marks[piece.view].flat[piece.pixels].any() for piece in each.pieces)
        for piece in each.pieces
    ]
    return Detection(pieces) if pieces else None


def best_candidate(candidates: Sequence[Detection], clues: Clues) -> Detection:
    """The one that fits the `clues` best.

    Raises:
        InputError: None fits, or several fit about equally.
    """
    candidates = [each for each in candidates if each.area >= _MIN_AREA and len(each.points)]
    if not candidates:
        raise InputError(
            "Found no object: nothing but the robot and shadows stands out from the table in height or "
            f"colour. Check that it is in view. {ADVICE}"
        )
    rated = sorted(((*_rating(each, clues), each) for each in candidates), key=lambda row: -row[0])
    # If the likeliest thing is ruled out, a far less likely one is no answer.
    possible = [
        (score, each) for score, objection, each in rated if not objection and score > rated[0][0] - 2
    ]
    if not possible:
        _, objection, best = rated[0]
        raise InputError(f"Found no object: the likeliest thing, at {_place(best)}, {objection}. {ADVICE}")
    lead = _MIN_BLIND_LEAD if clues.is_blind else _MIN_LEAD
    tied = [each for score, each in possible if score > possible[0][0] - lead]
    if len(tied) > 1:
        raise InputError(
            f"Found {len(tied)} equally likely objects, at {' and '.join(map(_place, tied))}. {ADVICE}"
        )
    return tied[0]


def _rating(candidate: Detection, clues: Clues) -> tuple[float, str | None]:
    """Its score, and why it cannot be the object, if so."""
    points = candidate.points
    agreement, enclosure, offset, contrast = (
        candidate.mean([getattr(piece, name) for piece in candidate.pieces])
        for name in ("agreement", "enclosure", "offset", "contrast")
    )
    expected, last, rivals = (_nearness(points, each) for each in (clues.expected, clues.last, clues.rivals))
    fit = loose_fit = 0.0
    if clues.colors is not None:
        fit = loose_fit = color_similarities([clues.colors, candidate.colors], 48)[0, 1]
        if clues.last is None:
            # Colours that were given, and not seen, may be from under another lamp.
            loose_fit = color_similarities([clues.colors, candidate.colors], 48, widening=1.8)[0, 1]
    diameter = max(float(np.quantile(cdist(points, points).max(1), 0.9)), 1e-3)
    ratio = diameter / (clues.size or diameter)
    # An object is often folded or partly hidden, and hardly ever larger than it should be.
    misfit = 6 * max(math.log(ratio) - 0.2, 0) + 2 * max(-math.log(ratio) - 0.2, 0)
    score = math.log(candidate.area) + 4 * agreement + 4 * enclosure + 4 * (fit + loose_fit) - misfit
    score -= (5 if clues.is_blind else 2) * offset
    most = max(len(piece.pixels) for piece in candidate.pieces)
    large = [piece for piece in candidate.pieces if 2 * len(piece.pixels) > most]
    is_known = fit > 2 * _MIN_COLOR_FIT or expected > 0.7
    # Each of these is usually the robot, the room or the table, unless a clue vouches for it.
    doubts = {
        "is not there in the other cameras, whose poses may be wrong": agreement < 0.3,
        "is a part of something larger": enclosure < 0.35,
        "is not wholly in any image": enclosure < 0.9 and all(piece.is_cropped for piece in large),
        "barely differs from the table": contrast < FAINT,
        "does not rest on the table": min(piece.clearance for piece in large) > _MAX_CLEARANCE,
    }
    objections = {
        "has other colours": clues.colors is not None and loose_fit < _MIN_COLOR_FIT and expected < 0.7,
        f"is {diameter:.2f} m across, which does not fit `size`": not _SIZE_RANGE[0] < ratio < _SIZE_RANGE[1],
        **({} if is_known else doubts),
    }
    objection = next((text for text, holds in objections.items() if holds), None)
    return score + 3 * expected + last - 1.5 * rivals - 2 * (objection is not None), objection


def _nearness(points: np.ndarray, place: np.ndarray | None) -> float:
    """From 0 to 1, how near most `points` (n, 3) m are to `place` (m, 3) m."""
    if place is None or not len(place):
        return 0.0
    return math.exp(-np.median(cdist(subsample_evenly(points, 60), place).min(1)) / _NEARNESS)


def _place(candidate: Detection) -> str:
    x, y, _ = np.median(candidate.points, axis=0)
    return f"({x:.2f}, {y:.2f}) m"
