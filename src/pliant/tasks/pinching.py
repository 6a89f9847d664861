"""When a robot's closing fingers grasp the twin.

The solver's grasp begins on a signal, and a robot gives only an opening. So the signal comes once the pads
have closed on material that lies between them, and the fingers then stall on it until they are told to open.
Until then they only push. A finger that has come down on top of a solid is jammed there by friction, so the
hand catches nothing until it has been lifted clear.
"""

import numpy as np

from pliant.robot.hand import RobotHand
from pliant.robot.pads import PAD_LENGTH
from pliant.tasks.shape import ObjectShape

# The share of its width to which the fingers squeeze the material. A cloth is gathered up.
_SQUEEZED = {"rope": 0.9, "cloth": 0.0, "solid": 0.85}
# Metres: how near the pads must be to have closed on the material, and by how much the command must exceed
# the stall to let go.
_CLOSED_ON, _RELEASE = 0.001, 0.004
# Metres by which the tips must be past the top of a solid. Above it they catch nothing.
_LEAST_DEPTH = 0.005
# Metres from a fingertip within which a surface touches it.
_TOUCHING = 0.002


class Pinches:
    """What the H `hands` hold, in B scenes.

    Attributes:
        holding: (B, H).
        stall: (B, H) m, the opening that the material allows.
    """

    def __init__(self, hands: list[RobotHand], shape: ObjectShape, count: int) -> None:
        self._hands, self._shape = hands, shape
        self.holding, self._is_jammed = np.zeros((2, count, len(hands)), bool)
        self.stall, self._widths = np.zeros((2, *self.holding.shape))

    def reset(self, rows: np.ndarray) -> None:
        self.holding[rows], self._is_jammed[rows], self.stall[rows] = False, False, 0.0

    def measure(self, nodes: np.ndarray, pads: np.ndarray, openings: np.ndarray, least: np.ndarray) -> None:
        """Find the material between the fingers that may close during the coming steps.

        Args:
            nodes: (B, P, 3) m.
            pads: (B, H, 4, 4) m.
            openings: (B, H) m now.
            least: (B, H) m, the least that is commanded.
        """
        self._widths[~self.holding] = 0
        is_solid, may_close = self._shape.kind == "solid", least < openings - _CLOSED_ON / 2
        for row, index in np.argwhere(~self.holding & (may_close | is_solid)):
            local = (nodes[row] - pads[row, index, :3, 3]) @ pads[row, index, :3, :3]
            width, is_on_top = self._material_at(self._hands[index], local, openings[row, index])
            self._is_jammed[row, index] = (
                is_solid and width > 0 and (is_on_top or self._is_jammed[row, index])
            )
            self._widths[row, index] = width * (may_close[row, index] and not self._is_jammed[row, index])
        squeezed = _SQUEEZED[self._shape.kind] * self._widths
        # Fingers that were shut already have nothing between them, whatever they press on.
        self._widths[~self.holding & (openings < _RELEASE)] = 0
        self.stall = np.where(self._widths > 0, squeezed, 0.0)

    def update(self, openings: np.ndarray, commanded: np.ndarray) -> np.ndarray:
        """(B, H) whether each holds during a step in which its fingers come to `openings` (B, H) m."""
        squeezes = (self._widths > 0) & (commanded < self.stall + _RELEASE)
        self.holding = squeezes & (self.holding | (openings < self._widths + _CLOSED_ON))
        return self.holding

    def _material_at(self, hand: RobotHand, nodes: np.ndarray, opening: float) -> tuple[float, bool]:
        """Metres across the material between the pads, or zero, and whether a tip stands on some.

        The `nodes` (P, 3) m are in the pads' frame.
        """
        radius, tips, tip_radius = self._shape.radius, hand.tips_at(opening), hand.tip_radius
        front = hand.between_tips(opening)[2]
        # The tips must press on a cloth, and be about level with a rope's centreline.
        reach = {"cloth": radius, "rope": radius / 4, "solid": -_LEAST_DEPTH}[self._shape.kind]
        low = np.array([-hand.half_width - radius, tips[0, 1], front - PAD_LENGTH])
        high = np.array([hand.half_width + radius, tips[1, 1], front + reach])
        if (nodes.max(0) < low).any() or (nodes.min(0) > high).any():
            return 0.0, False
        samples = self._shape.surface(nodes)
        across = samples[((samples > low) & (samples < high)).all(1), 1]
        width = min(float(np.ptp(across)) + 2 * radius, opening) if len(across) else 0.0
        beneath = np.abs(samples[:, None] - np.column_stack([tips[:, :2], [front] * 2]))
        is_on_top = (beneath < [hand.half_width, tip_radius / 2, radius + _TOUCHING]).all(-1).any()
        # A cloth that ends before the line on which the fingers meet is shoved along, and does not buckle.
        return width * (self._shape.kind != "cloth" or width >= opening / 2), bool(is_on_top)
