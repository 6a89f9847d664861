"""First poses for the bundle adjustment, as `camera_from_world` (C, 3, 4)."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from pliant.perception.poses.bundle import match_misses, triangulate
from pliant.perception.poses.features import Matches
from pliant.perception.poses.tool import Sightings

FEWEST_MATCHES, _FEWEST_SIGHTINGS, _FEWEST_SHARED = 20, 6, 8
# In pixels, how far a feature and a tool may be from where they should be.
_FEATURE_SLACK, _TOOL_SLACK = 1.5, 5.0


def by_tool(count: int, tool: Sightings, pixel: float) -> np.ndarray | None:
    """In the robot's frame, if each camera has seen the tool at enough places, not all in one line."""
    poses = []
    for own in (tool.select(tool.cameras == camera) for camera in range(count)):
        if len(own.places) < _FEWEST_SIGHTINGS:
            return None
        spreads = np.linalg.svd(own.places - own.places.mean(0), compute_uv=False)
        if not spreads[1] > 0.1 * spreads[0]:
            return None
        if (pose := _resected(own.places, own.rays, _TOOL_SLACK * pixel, len(own.places) // 2)) is None:
            return None
        poses.append(pose)
    return np.array(poses)


def by_features(count: int, matches: Sequence[Matches], pixel: float) -> np.ndarray | None:
    """In a frame and a scale of their own: the best pair first, and then one camera after another."""
    pair, slack = max(matches, key=lambda each: len(each.is_backdrop)), _FEATURE_SLACK * pixel
    trials = []
    for second in _relative_poses(pair, slack):
        poses = np.full((count, 3, 4), np.nan)
        poses[list(pair.cameras)] = np.eye(3, 4), second
        while np.isnan(poses).any() and _add_camera(poses, matches, slack):
            pass
        if not np.isnan(poses).any():
            trials.append(poses)
    # A flat scene fits two motions, and it takes the other points to tell which.
    return max(
        trials, key=lambda poses: sum(fitting(poses, each, slack).sum() for each in matches), default=None
    )


def fitting(poses: np.ndarray, matches: Matches, slack: float) -> np.ndarray:
    """(n,) which of the `matches` agree with the `poses` to within `slack`, at a depth of one."""
    return np.linalg.norm(match_misses(poses, matches), axis=1) < slack


def _relative_poses(pair: Matches, slack: float) -> list[np.ndarray]:
    if len(pair.is_backdrop) < FEWEST_MATCHES:
        return []
    first, second, poses = *np.ascontiguousarray(pair.rays), []
    essential, inliers = cv2.findEssentialMat(
        first, second, np.eye(3), cv2.USAC_ACCURATE, 0.9999, slack, 20_000
    )
    if essential is not None:
        poses.append(np.hstack(cv2.recoverPose(essential[:3], first, second, np.eye(3), mask=inliers)[1:3]))
    homography, _ = cv2.findHomography(first, second, cv2.USAC_ACCURATE, 2 * slack, maxIters=20_000)
    if homography is not None:
        _, turns, shifts, _ = cv2.decomposeHomographyMat(homography, np.eye(3))
        poses += [
            np.hstack([turn, shift / np.linalg.norm(shift)])
            for turn, shift in zip(turns, shifts, strict=True)
            if shift.any()
        ]
    return [each for each in poses if np.isfinite(each).all()]


def _add_camera(poses: np.ndarray, matches: Sequence[Matches], slack: float) -> bool:
    """Fill in the pose of one that shows points which others have placed. Returns whether there is one."""
    is_known = ~np.isnan(poses[:, 0, 0])
    placed: dict[int, list[np.ndarray]] = {}
    for each in (each for each in matches if is_known[list(each.cameras)].all()):
        good = each.select(fitting(poses, each, 2 * slack))
        points = triangulate(poses[list(good.cameras)], good.rays)
        for camera, rays in zip(good.cameras, good.rays, strict=True):
            placed.setdefault(camera, []).append(np.hstack([rays, points]))
    shared: dict[int, list[np.ndarray]] = {}
    for each in matches:
        for side, (old, new) in enumerate((each.cameras, each.cameras[::-1])):
            if old in placed and not is_known[new] and len(rows := np.vstack(placed[old])):
                gaps, nearest = KDTree(rows[:, :2]).query(each.rays[side])
                shared.setdefault(new, []).append(
                    np.hstack([each.rays[1 - side], rows[nearest, 2:]])[gaps < slack]
                )
    for new, rows in sorted(
        ((new, np.vstack(own)) for new, own in shared.items()), key=lambda each: -len(each[1])
    ):
        if (pose := _resected(rows[:, 2:], rows[:, :2], 3 * slack, _FEWEST_SHARED)) is not None:
            poses[new] = pose
            return True
    return False


def _resected(points: np.ndarray, rays: np.ndarray, slack: float, fewest: int) -> np.ndarray | None:
    """(3, 4) of a camera that sees at least the `fewest` of `points` (n, 3) at their `rays` (n, 2)."""
    if len(points) < max(fewest, _FEWEST_SIGHTINGS):
        return None
    given = np.ascontiguousarray(points), np.ascontiguousarray(rays), np.eye(3), np.zeros(4)
    try:
        found, turn, shift, inliers = cv2.solvePnPRansac(
            *given, iterationsCount=2000, reprojectionError=slack, flags=cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # It asserts that the points are spread out.
        return None
    return np.hstack([cv2.Rodrigues(turn)[0], shift]) if found and len(inliers) >= fewest else None
