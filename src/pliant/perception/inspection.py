"""What a capture holds, and what looks wrong with it."""

import numpy as np

from pliant.data.capture.reader import Capture
from pliant.data.sampling import spread
from pliant.perception.agreement import disagreements

_MOST_LISTED = 8
_FRAMES_COMPARED = 3
_LARGEST_DISAGREEMENT = 0.005  # m


def describe_capture(capture: Capture, ground: float | None) -> tuple[list[tuple[str, str]], list[str]]:
    """Rows of a label and a value, and warnings. The cameras have poses. Every image is read."""
    rows = [("frames", f"{len(capture):,} over {capture.time[-1] - capture.time[0]:.4g} s")]
    readings = np.zeros(len(capture.cameras))
    for views in capture:
        readings += [0.0 if view.depth is None else (view.depth > 0).mean() for view in views]
    rows.append(("cameras", str(len(capture.cameras))))
    for camera, footage, share in list(zip(capture.cameras, capture.footage, readings, strict=True))[
        :_MOST_LISTED
    ]:
        parts = [f"{camera.size[0]} x {camera.size[1]}"]
        if "depth" in footage.folders:
            parts.append(f"depth in {share / len(capture):.0%} of the pixels")
        parts += [
            f"{len(own.paths)} of {kind}"
            for kind, own in footage.folders.items()
            if kind in ("mask", "occluder")
        ]
        parts.append("at " + ", ".join(f"{x:.3f}" for x in camera.pose[:3, 3]) + " m")
        rows.append((f"  {camera.name}", "; ".join(parts)))
    rows.append(("table", "not seen" if ground is None else f"at z = {ground:.3f} m"))
    rows.append(("actions", ", ".join(key for key in capture.actions if key != "gripper_time") or "none"))
    agreement, found = _agreement(capture, ground, _FRAMES_COMPARED)
    return rows + agreement, found + _clocks(capture)


def suspicions(capture: Capture, ground: float | None) -> list[str]:
    """The same warnings, from the first frame alone."""
    return _agreement(capture, ground, 1)[1] + _clocks(capture)


def _agreement(capture: Capture, ground: float | None, count: int) -> tuple[list[tuple[str, str]], list[str]]:
    listed = capture.with_cameras(capture.cameras[:_MOST_LISTED])
    frames = [disagreements(listed.views(frame), ground) for frame in spread(np.arange(len(capture)), count)]
    rows, found = [], []
    for pair in frames[0]:
        known = [metres for each in frames if (metres := each[pair]) is not None]
        gap = f"{1e3 * np.median(known):.1f} mm" if known else "they share no surface"
        rows.append((f"disagreement of {pair[0]} and {pair[1]}", gap))
        if not known or np.median(known) > _LARGEST_DISAGREEMENT:
            found.append(
                f"Cameras {pair[0]!r} and {pair[1]!r} disagree: {gap}. Check their poses and `depth_scale`."
            )
    return rows, found


def _clocks(capture: Capture) -> list[str]:
    found = []
    if len(capture) > 1 and (gap := capture.largest_time_gap()) > np.median(np.diff(capture.time)):
        found.append(f"The cameras' frames are up to {gap:.3g} s apart, and will be taken as one instant.")
    clock = capture.actions.get("gripper_time", ())
    if len(clock) > 1 and (clock[0] > capture.time[-1] or clock[-1] < capture.time[0]):
        found.append(
            "`gripper_time` does not overlap the video. Give the cameras' `times` on the same clock."
        )
    return found
