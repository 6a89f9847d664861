"""A limit that spares the search most moves that an arm cannot make. Inverse kinematics has the last word."""

import numpy as np
import torch
from torch import Tensor

from pliant.planning.costs import Limit, Rollout
from pliant.robot.postures import pointing_down, tools_for
from pliant.robot.rig import Rig

# Metres between the distances that are tried, and above the table.
_STEP, _HEIGHT = 0.02, 0.03


class Reach(Limit):
    """Each closed hand stays on the ring about its base in which it can point down at the `table`.

    The ring is measured along the line to the hand at `home` (J,).
    """

    def __init__(self, rig: Rig, home: np.ndarray, table: float) -> None:
        pads, self._bases = rig.pad_poses(rig.tree.poses(home)), rig.hand_bases[:, :2]
        outward = np.angle((pads[:, :2, 3] - self._bases) @ [1, 1j])
        radii = np.arange(0, max(arm.reach for arm in rig.arms), _STEP)
        places = self._bases + radii[:, None, None] * np.column_stack([np.cos(outward), np.sin(outward)])
        wanted = pointing_down(np.insert(places, 2, table + _HEIGHT, -1), np.arctan2(*pads[:, 1::-1, 1].T))
        joints = rig.inverse_kinematics(tools_for(rig, wanted), np.tile(home, (len(radii), 1)), 30)
        reached = rig.pad_poses(rig.tree.poses(joints))
        is_good = (np.linalg.norm((reached - wanted)[..., :3, 3], axis=-1) < 0.002) & (
            reached[..., 2, 2] < -0.9
        )
        self._inner = np.where(is_good, radii[:, None], np.inf).min(0) - _STEP
        self._outer = np.where(is_good, radii[:, None], 0).max(0) + _STEP

    def __call__(self, rollout: Rollout) -> Tensor:
        motion, tensor = rollout.motion, rollout.motion.position.new_tensor
        radii = (motion.position[..., :2] - tensor(self._bases)).norm(dim=-1)
        beyond = torch.maximum(tensor(self._inner) - radii, radii - tensor(self._outer)).relu()
        return beyond.where(motion.closed, 0).amax((1, 2))
