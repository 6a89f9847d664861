"""The layout of an action, and the joint targets that it means."""

from typing import Any

import numpy as np
from torch import Tensor

from pliant.errors import InputError
from pliant.geometry.poses import pose_matrices, quaternions_of
from pliant.robot.rig import Rig, name_prefixes

ACTION_KINDS = ("tool", "joints")
_TOOL_NAMES = ("x", "y", "z", "qw", "qx", "qy", "qz", "opening")
# A number that is further than this beyond its bounds is in other units. A nearer one is clipped.
_OTHER_UNITS = 2.0
# The same in metres for an opening, which is often given as a share from 0 to 1.
_OTHER_OPENING_UNITS = 0.1


class ActionLayout:
    """Actions of A numbers, of one `kind`, for a `rig` whose joints start at `home` (J,).

    "tool": for each hand, its tool's position in metres, its quaternion (world from tool, w first), and the
    opening in metres. "joints": the arms' joint targets in radians or metres, and then each hand's opening.

    Attributes:
        names: Of the A numbers.
        low, high: (A,) their bounds.
    """

    def __init__(self, rig: Rig, kind: str, home: np.ndarray) -> None:
        if kind not in ACTION_KINDS:
            raise InputError(f"`actions` is {kind!r}. Choose from: {', '.join(ACTION_KINDS)}.")
        self.rig, self.kind, tree, hands = rig, kind, rig.tree, rig.hands
        self._home_rotations = quaternions_of(rig.tool_poses(tree.poses(home)))
        prefixes = name_prefixes(len(hands))
        if kind == "tool":
            self.names = [prefix + name for prefix in prefixes for name in _TOOL_NAMES]
            bases = np.array([arm.world_from_base[:3, 3] for arm in rig.arms])
            reach = max(arm.reach for arm in rig.arms)
            self.low = np.tile([*bases.min(0) - reach, -1, -1, -1, -1, 0], len(hands))
            self.high = np.ravel([[*bases.max(0) + reach, 1, 1, 1, 1, hand.openings[-1]] for hand in hands])
        else:
            self.names = [tree.joints[joint] for joint in rig.arm_joints] + [
                f"{each}opening" for each in prefixes
            ]
            self.low = np.append(tree.lower[rig.arm_joints].clip(-1e3), np.zeros(len(hands)))
            self.high = np.append(
                tree.upper[rig.arm_joints].clip(max=1e3), [hand.openings[-1] for hand in hands]
            )
        is_opening = np.isin(self.names, [f"{each}opening" for each in prefixes])
        self._margins = np.where(is_opening, _OTHER_OPENING_UNITS, _OTHER_UNITS)

    def checked(self, actions: Any, *batch: int) -> np.ndarray:
        """(*batch, A) finite numbers, from whatever a policy has returned."""
        shape = (*batch, len(self.names))
        wanted = f"Give numbers of shape {shape}: {', '.join(self.names)}."
        try:
            array = np.array(
                actions.numpy(force=True) if isinstance(actions, Tensor) else actions, np.float64
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"The action is a {type(actions).__name__}. {wanted}") from error
        if array.shape not in (shape, (1, *shape)):
            raise InputError(
                f"The action {'is None' if actions is None else f'has shape {array.shape}'}. {wanted}"
            )
        if len(
            bad := np.argwhere(~((array > self.low - self._margins) & (array < self.high + self._margins)))
        ):
            column = bad[0, -1]
            raise InputError(
                f"The action's `{self.names[column]}` is {array[tuple(bad[0])]:g}. Give a number from "
                f"{self.low[column]:.3g} to {self.high[column]:.3g}, in metres or radians."
            )
        if self.kind == "tool" and (np.abs(array.reshape(-1, 8)[:, 3:7]).max(1) < 1e-6).any():
            raise InputError("The action's quaternion is zero. Give the tool's rotation, w first.")
        return array.reshape(shape)

    def joint_targets(self, actions: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """(B, J) within the limits, for `actions` (B, A), near the `previous` targets (B, J)."""
        rig = self.rig
        if self.kind == "joints":
            arms, openings = np.split(actions.clip(self.low, self.high), [len(rig.arm_joints)], 1)
            targets = rig.with_openings(previous, openings)
            targets[:, rig.arm_joints] = arms
            return targets
        parts = actions.reshape(len(actions), -1, len(_TOOL_NAMES))
        tools = pose_matrices(parts[..., :3], parts[..., 3:7])
        return rig.inverse_kinematics(tools, rig.with_openings(previous, parts[..., 7]))

    def of_joints(self, joints: np.ndarray) -> np.ndarray:
        """(..., A), the action that would hold the `joints` (..., J) where they are."""
        rig = self.rig
        if self.kind == "joints":
            return np.concatenate([joints[..., rig.arm_joints], rig.openings(joints)], -1)
        return self._packed(rig.tool_poses(rig.tree.poses(joints)), rig.openings(joints))

    def of_tools(self, tools: np.ndarray, openings: np.ndarray, joints: np.ndarray) -> np.ndarray:
        """(A,) for the `tools` (H, 4, 4) m and `openings` (H,) m, with the robot now at `joints` (J,)."""
        if self.kind == "tool":
            return self._packed(tools, openings)
        reached = self.rig.inverse_kinematics(tools[None], joints[None].astype(np.float64))[0]
        return np.append(reached[self.rig.arm_joints], openings)

    def _packed(self, tools: np.ndarray, openings: np.ndarray) -> np.ndarray:
        # q and -q are one rotation. Near the start's, the numbers that a policy learns do not jump.
        rotations = quaternions_of(tools)
        rotations *= np.where((rotations * self._home_rotations).sum(-1, keepdims=True) < 0, -1, 1)
        return np.concatenate([tools[..., :3, 3], rotations, openings[..., None]], -1).reshape(
            *tools.shape[:-3], -1
        )
