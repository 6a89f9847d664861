"""`track_color`: checks that colour video can be tracked, measures it, and runs the tracker."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from pliant.data.capture.reader import Capture, View
from pliant.data.origin import origin_of_cameras
from pliant.errors import InputError, PliantWarning
from pliant.geometry.structure import Kind
from pliant.kernels.torch_state import own_torch_state
from pliant.models import Springs
from pliant.perception.images import reduced
from pliant.perception.steadiness import require_steady
from pliant.tracking.color.evidence import ImageEvidence
from pliant.tracking.color.first_shape import FirstShape
from pliant.tracking.color.tracker import ColorTrack, ColorTracker

NODES, MAX_NODES = 150, 600
MAX_SECONDS = 60.0
# Pixels along the longer side. Larger images are reduced, since finer outlines would gain nothing.
WORKING_SIZE = 960
# A camera that looks down on the object at less than this angle cannot place it on the table.
_MIN_ELEVATION = math.radians(10)
# Seconds without a mask after which the object is lost.
_LOST_SECONDS = 1.0
# A misfit of more than this share of the object's size gets a warning.
_POOR_FIT = 0.05
# The contact shadows of a cloth and of a solid. With each, a solid may have so many times a cloth's loss.
_SHADOWS, _SOLID_FACTORS = (0.025, 0.06), (0.8, 1.6)
# The share of the progress that goes to the images. The rest goes to the simulation.
_MEASURING = 0.6


def track_color(
    capture: Capture,
    frames: Iterable[list[View]],
    *,
    hands: Sequence[Sequence[float]],
    kind: Kind | None,
    nodes: int,
    twin: Springs | None,
    progress: Callable[[float], None],
) -> ColorTrack:
    """Track the masked `frames` of a `capture`. `hands` are the clicks, and a `kind` of None is found out."""
    scale = min(1.0, WORKING_SIZE / max(capture.cameras[0].size))
    working = ([reduced(view, WORKING_SIZE) for view in views] for views in frames)
    first = next(working)
    shape = first_shape(capture, first[0])
    has_actions = "gripper_position" in capture.actions
    if not has_actions and (first[0].occluder is None or not first[0].occluder.any()):
        raise InputError(
            f"{capture.label}: shows no hand, and has no grippers. Click each hand in the first frame, as in "
            "--hand 366,124. Start the video with the hands in view."
        )
    require_steady(capture, first[0])
    marks = None if has_actions else [scale * np.array(mark) for mark in hands]
    evidence, last_seen = ImageEvidence(first, marks, shape.pixel_width), 0
    for frame, views in enumerate(chain([first], working)):
        evidence.add(views)
        last_seen = frame if any(view.mask is not None and view.mask.any() for view in views) else last_seen
        if capture.time[frame] - capture.time[last_seen] > _LOST_SECONDS:
            break
        progress(_MEASURING * (frame + 1) / len(capture))
    if last_seen < len(capture) - 1:
        _report_loss(capture, last_seen + 1)

    time = capture.time[: last_seen + 1]
    if not has_actions and not any(each.in_contact.any() for each in evidence.fingertips(time)):
        raise InputError(
            f"{capture.label}: no hand is seen to move the object. Check that the clicks are on the object "
            "and on the hands that move it, and keep their fingers in view."
        )
    kinds = [kind] if kind else shape.kinds
    with own_torch_state():
        try:
            trackers = [ColorTracker(capture, time, evidence, shape, each, nodes, twin) for each in kinds]
        except InputError as error:
            raise InputError(f"{capture.label}, frame 0: {error}. Check the object's mask.") from error
        best = trackers[0] if len(trackers) == 1 else _likelier(trackers[0], trackers[1], shape)
        result = best.track(lambda done: progress(_MEASURING + (1 - _MEASURING) * done))
    _report_misfit(capture, result)
    return result


def _likelier(limp: ColorTracker, solid: ColorTracker, shape: FirstShape) -> ColorTracker:
    """The one that explains the video better. Where a cloth does so too, the object's shadow decides."""
    solidity = 1.0 if shape.is_thin else float(np.interp(shape.contact_shadow, _SHADOWS, _SOLID_FACTORS))
    return solid if solid.trial() < solidity * limp.trial() else limp


def first_shape(capture: Capture, view: View) -> FirstShape:
    """From the first camera's first `view`, which must show the whole object on the table."""
    where, ground = f"{capture.label}: camera {view.camera.name!r}, frame 0", capture.ground or 0.0
    if capture.time[-1] - capture.time[0] > MAX_SECONDS:
        raise InputError(
            f"{capture.label}: lasts over {MAX_SECONDS:g} s, the limit without depth. Cut it into clips that "
            "each start with the object spread out on the table."
        )
    if origin_of_cameras(capture.cameras).any():
        raise InputError(
            f"{capture.label}: its cameras are far from the world's origin. Without depth, give their poses "
            "about a point on the table."
        )
    if view.mask is None or view.mask.sum() < 20:
        raise InputError(f"{where}: the object's mask is empty. Start at a frame that shows the object.")
    if view.mask[[0, -1]].any() or view.mask[:, [0, -1]].any():
        raise InputError(
            f"{where}: the object reaches past the edge of the image, and its shape is taken from this "
            "frame. Move the camera back, so that it sees all of it. If it does, the clicks selected "
            "something else: give a box around the object."
        )
    rays = view.camera.rays_at(np.argwhere(view.mask)[::7, ::-1].astype(np.float64))
    descents = -(rays @ view.camera.pose[2, :3]) / np.linalg.norm(rays, axis=1)
    if view.camera.pose[2, 3] <= ground or descents.min() < math.sin(_MIN_ELEVATION):
        raise InputError(
            f"{where}: the object is too near the horizon to lie on the table, at z = {ground:g} m. Start "
            "with it lying there, and film it from 30 to 60 degrees above."
        )
    return FirstShape(view, ground)


def _report_loss(capture: Capture, frame: int) -> None:
    lost = f"{capture.label}, frame {frame}: the object is lost"
    if frame < 2:
        raise InputError(f"{lost}. Check the masks.")
    warnings.warn(f"{lost}, so the episode ends there. Keep it in view.", PliantWarning, stacklevel=4)


def _report_misfit(capture: Capture, result: ColorTrack) -> None:
    if result.misfit > _POOR_FIT * np.linalg.norm(np.ptp(result.episode.points[0], axis=0)):
        warnings.warn(
            f"{capture.label}: no simulation of a {result.model.structure.kind} matches the video well, so "
            "the tracks are unreliable. Check the masks in `pliant track --preview`, and that the object "
            "starts spread out on the table.",
            PliantWarning,
            stacklevel=4,
        )
