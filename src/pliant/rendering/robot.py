"""Draws a robot that follows an episode's grippers."""

import os
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from pliant.data.actions import ActionTrack
from pliant.data.camera import Camera
from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.errors import InputError, PliantWarning
from pliant.geometry.poses import pose_matrices
from pliant.robot.arm import Arm
from pliant.robot.looks import RobotLooks
from pliant.robot.postures import pointing_down, random_postures, strain, tools_for
from pliant.robot.rig import Rig
from pliant.splats.meshes import draw_triangles
from pliant.splats.rasteriser import Picture
from pliant.tracking.recording import Film

_GUESSES, _FIRST_ITERATIONS, _ITERATIONS = 32, 60, 20
# Metres by which a tool may miss its gripper with no warning.
_TOLERANCE = 0.02


class RobotAnimation:
    """The `robot` of `render`, in each frame of an `episode`.

    Attributes:
        extent: (n, 3) m, points of it that a camera should see.
    """

    def __init__(
        self, robot: Arm | Sequence[Arm] | str | os.PathLike[str], episode: Episode | Capture | Film | None
    ) -> None:
        arms = (
            [Arm(robot)]
            if isinstance(robot, str | os.PathLike)
            else [robot]
            if isinstance(robot, Arm)
            else robot
        )
        rig, recorded = Rig(arms), episode.episode if isinstance(episode, Film) else episode
        if not isinstance(recorded, Episode) or recorded.gripper_count != len(rig.hands):
            raise InputError(
                f"{rig.label}: give an episode with as many grippers as it has, {len(rig.hands)}."
            )
        self._looks, self._poses = RobotLooks(rig), rig.tree.poses(_following(rig, recorded))
        self.extent = self._looks.vertices(self._poses[0])

    def pictures(self, frame: int, cameras: Sequence[Camera]) -> list[Picture]:
        triangles = self._looks.vertices(self._poses[frame])[self._looks.faces]
        return [draw_triangles(triangles, camera, self._looks.colors) for camera in cameras]


def _following(rig: Rig, episode: Episode) -> np.ndarray:
    """(T, J), the joints in each frame."""
    track = ActionTrack(episode)
    _, positions, rotations, closed = track.at(episode.time)
    tools = pose_matrices(positions, rotations)
    if (tools[..., 2, 2] > 0.999).all():
        # Grippers that only turn about the vertical, as in a plan, have no frame of a robot's.
        tools = tools_for(rig, pointing_down(positions, np.arctan2(tools[..., 1, 1], tools[..., 0, 1])))
    widest, logged = np.array([hand.openings[-1] for hand in rig.hands]), track.opening_at(episode.time)
    openings = np.where(np.isnan(logged), widest * ~closed, logged)

    def misses(joints: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(rig.tool_poses(rig.tree.poses(joints)) - targets)[..., :3, :] @ [0.05, 0.05, 0.05, 1]

    guesses = rig.inverse_kinematics(tools[[0] * _GUESSES], random_postures(rig, _GUESSES), _FIRST_ITERATIONS)
    path = [guesses[(1e3 * misses(guesses, tools[0]).sum((1, 2)) + strain(rig, guesses)).argmin()]]
    for target, opening in zip(tools, openings, strict=True):
        path.append(
            rig.inverse_kinematics(target[None], rig.with_openings(path[-1], opening)[None], _ITERATIONS)[0]
        )
    joints = np.array(path[1:])
    reached = rig.tool_poses(rig.tree.poses(joints))[..., :3, 3]
    if (gap := np.linalg.norm(reached - tools[..., :3, 3], axis=-1).max()) > _TOLERANCE:
        message = f"{rig.label}: stays up to {gap:.2f} m from the episode's grippers. Check where it stands."
        warnings.warn(message, PliantWarning, stacklevel=4)
    return joints


def merged(first: Picture, second: Picture) -> Picture:
    """Both, with the nearer over the other in each pixel."""
    first, second = (Picture(*(plane.cpu() for plane in each)) for each in (first, second))
    is_in_front = (first.depth < second.depth) & (first.alpha > 0) | (second.alpha == 0)
    shown = torch.where(is_in_front, 1, 1 - second.alpha), torch.where(is_in_front, 1 - first.alpha, 1)
    alphas = shown[0] * first.alpha, shown[1] * second.alpha
    depth = (alphas[0] * first.depth + alphas[1] * second.depth) / (alphas[0] + alphas[1]).clamp(min=1e-3)
    return Picture(
        shown[0][..., None] * first.color + shown[1][..., None] * second.color, depth, alphas[0] + alphas[1]
    )
