"""The poses of fixed cameras from their colour images, in the frame and the scale of the robot."""

from pliant.perception.poses.recovery import Recovery, align_poses, recover_poses

__all__ = ["Recovery", "align_poses", "recover_poses"]
