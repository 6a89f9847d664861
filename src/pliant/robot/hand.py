"""A gripper as a twin feels it: two pads, each of three capsules.

The *pad frame* is fixed to the hand. Its z axis points from the palm to the tips, and the fingers move along
its y axis. Its origin is between the shut pads, a little behind their tips.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RobotHand:
    """One gripper of a rig with J joints.

    Attributes:
        link: The index of the link that carries both frames.
        link_from_tool: (4, 4) m, the tool frame, as joint logs have it.
        link_from_pads: (4, 4) m.
        finger_joints: (F,) the indices of the joints that move its fingers. A bare tool has none.
        openings: (M,) m between the pads, rising.
        finger_positions: (M, F) of those joints at each opening.
        capsules: (M, 6, 7) m, the pads in their frame at each opening.
    """

    link: int
    link_from_tool: np.ndarray
    link_from_pads: np.ndarray
    finger_joints: np.ndarray
    openings: np.ndarray
    finger_positions: np.ndarray
    capsules: np.ndarray

    @property
    def half_width(self) -> float:
        """Metres, of the pads along x."""
        return float((np.abs(self.capsules[0, :, [0, 3]]) + self.capsules[0, :, 6]).max())

    @property
    def tip_radius(self) -> float:
        """Metres, half the thickness of a pad."""
        return float(self.capsules[0, :, 6].max())

    def opening_at(self, joints: np.ndarray) -> np.ndarray:
        """(...) m, at the rig's `joints` (..., J)."""
        if not len(self.finger_joints):
            return np.zeros(joints.shape[:-1])
        table = self.finger_positions[:, 0]
        sign = np.sign(table[-1] - table[0])
        return np.interp(sign * joints[..., self.finger_joints[0]], sign * table, self.openings)

    def set_opening(self, joints: np.ndarray, opening: np.ndarray | float) -> None:
        """Change the fingers among the rig's `joints` (..., J) to an `opening` (...) m."""
        for joint, table in zip(self.finger_joints, self.finger_positions.T, strict=True):
            joints[..., joint] = np.interp(opening, self.openings, table)

    def capsules_at(self, opening: np.ndarray | float) -> np.ndarray:
        """(..., 6, 7) m in the pad frame, at an `opening` (...) m."""
        place = np.interp(opening, self.openings, np.arange(len(self.openings)))
        before = np.minimum(place.astype(int), len(self.openings) - 2)
        share = (place - before)[..., None, None]
        return (1 - share) * self.capsules[before] + share * self.capsules[before + 1]

    def between_tips(self, span: np.ndarray | float) -> np.ndarray:
        """(..., 3) m in the pad frame, level with the foremost tip. A linkage or a single jaw moves it."""
        tips = self.tips_at(span)
        front = tips[..., 2].max(-1, keepdims=True) + self.tip_radius
        return np.concatenate([tips[..., :2].mean(-2), front], -1)

    def tips_at(self, opening: np.ndarray | float) -> np.ndarray:
        """(..., 2, 3) m in the pad frame, the middle of each pad's front edge at an `opening` (...) m."""
        edges = self.capsules_at(opening)[..., ::3, :]
        return (edges[..., :3] + edges[..., 3:6]) / 2
