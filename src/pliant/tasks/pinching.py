"""When a robot's closing fingers grasp the twin.

The solver's grasp begins on a signal, and a robot gives only an opening. So the signal comes once the pads
have closed on material that lies between them, and the fingers then stall on it until they are told to open.
Until then they only push.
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
# Metres of cloth that must lie between the fingers. They slide off less.
_LEAST_CLOTH = 0.02


class Pinches:
    """What the H `hands` hold, in B scenes.

    Attributes:
        holding: (B, H).
        stall: (B, H) m, the opening that the material allows.
    """

    def __init__(self, hands: list[RobotHand], shape: ObjectShape, count: int) -> None:
        self._hands, self._shape = hands, shape
        self.holding = np.zeros((count, len(hands)), bool)
        self.stall, self._widths = np.zeros((2, *self.holding.shape))

    def reset(self, rows: np.ndarray) -> None:
        self.holding[rows], self.stall[rows] = False, 0.0

    def measure(self, nodes: np.ndarray, pads: np.ndarray, openings: np.ndarray, least: np.ndarray) -> None:
        """Find the material between the fingers that may close during the coming action.

        Args:
            nodes: (B, P, 3) m.
            pads: (B, H, 4, 4) m.
            openings: (B, H) m now.
            least: (B, H) m, the least that is commanded.
        """
        self._widths[~self.holding] = 0
        for row, index in np.argwhere(~self.holding & (least < openings - _CLOSED_ON / 2)):
            local = (nodes[row] - pads[row, index, :3, 3]) @ pads[row, index, :3, :3]
            self._widths[row, index] = self._width(self._hands[index], local, openings[row, index])
        squeezed = _SQUEEZED[self._shape.kind] * self._widths
        # Fingers that were shut already have nothing between them, whatever they press on.
        self._widths[~self.holding & (openings < _RELEASE)] = 0
        self.stall = np.where(self._widths > 0, squeezed, 0.0)

    def update(self, openings: np.ndarray, commanded: np.ndarray) -> np.ndarray:
        """(B, H) whether each holds during a step in which its fingers come to `openings` (B, H) m."""
        squeezes = (self._widths > 0) & (commanded < self.stall + _RELEASE)
        self.holding = squeezes & (self.holding | (openings < self._widths + _CLOSED_ON))
        return self.holding

    def _width(self, hand: RobotHand, nodes: np.ndarray, opening: float) -> float:
        """Metres across the material between the pads, or zero, for `nodes` (P, 3) m in their frame."""
        radius, tips = self._shape.radius, hand.tips_at(opening)
        front = tips[:, 2].max() + hand.capsules[0, :, 6].max()
        # The tips need only touch a cloth, but must be about level with a rope's centreline.
        reach = {"cloth": radius + _CLOSED_ON, "rope": radius / 4, "solid": -_LEAST_DEPTH}[self._shape.kind]
        low = np.array([-hand.half_width - radius, tips[0, 1], front - PAD_LENGTH])
        high = np.array([hand.half_width + radius, tips[1, 1], front + reach])
        if (nodes.max(0) < low).any() or (nodes.min(0) > high).any():
            return 0.0
        samples = self._shape.surface(nodes)
        across = samples[((samples > low) & (samples < high)).all(1), 1]
        width = min(float(np.ptp(across)) + 2 * radius, opening) if len(across) else 0.0
        return 0.0 if self._shape.kind == "cloth" and width < min(_LEAST_CLOTH, opening / 2) else width
