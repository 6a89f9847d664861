"""`Expert`: a scripted demonstrator for each kind of success."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pliant._util.arguments import numbers
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.tasks.motions import Script, Steps
from pliant.tasks.success import Folded, Inside, Through
from pliant.tasks.task import Task

_UP = np.array([0.0, 0.0, 1.0])
# Metres: how far inside an end or a corner it grasps, and how far it keeps above what it crosses.
_INSET, _CLEARANCE = 0.025, 0.03
# Metres by which a fold stops short, since its rounded crease takes up some cloth.
_FOLD_LOOP = 0.03


class Expert(Script):
    """Does a task whose success is `Inside`, `Through` or `Folded` with one grasp, from the true `nodes`.

    Args:
        task: The task.
        grasp_error: (3,) m, added to where it grasps. This and the next make a worse policy.
        place_error: (2,) m, added to where it takes the object.
    """

    def __init__(
        self, task: Task, *, grasp_error: ArrayLike = (0, 0, 0), place_error: ArrayLike = (0, 0)
    ) -> None:
        if not isinstance(task.success, Inside | Through | Folded):
            raise InputError(
                "The expert cannot do a task whose `success` is a function. Give your own policy."
            )
        super().__init__(task)
        self._grasp_error = numbers("grasp_error", grasp_error, 3)
        self._place_error = np.append(numbers("place_error", place_error, 2), 0)

    def run(self) -> Steps:
        if isinstance(success := self.task.success, Inside):
            yield from self._put(success)
        elif isinstance(success, Through):
            yield from self._route(success)
        else:
            yield from self._fold()
        yield from self.release()

    def _put(self, region: Inside) -> Steps:
        nodes = self.nodes
        yield from self.pick((nodes.min(0) + nodes.max(0)) / 2, error=self._grasp_error)
        # A rope or a cloth hangs from the fingers.
        below = self.tips[2] - nodes[:, 2].min() if self.shape.kind == "solid" else self.shape.size / 2
        walls = max((each.triangles[..., 2].max() for each in self.task.obstacles), default=self.task.table)
        end = np.append(
            (region.low + region.high)[:2] / 2, self.tips[2] + max(region.low[2] - self.task.table, 0) + 0.01
        )
        end += self._place_error
        height = max(walls + _CLEARANCE + below, end[2])
        yield from self.carry(np.append(self.tips[:2], height), np.append(end[:2], height), end)

    def _route(self, gate: Through) -> Steps:
        """It leads the rope's head over the gate and lays it down, so that the rest falls into the gap."""
        nodes, along = self.nodes, self.shape.flat[:, 0]
        from_head, forward = np.abs(along - along[gate.head(self.shape, nodes)]), gate.forward(nodes)
        order = np.argsort(from_head)
        place = np.array([np.interp(_INSET, from_head[order], each) for each in nodes[order].T])
        yield from self.pick(place, error=self._grasp_error)
        middle, reach = gate.middle + self._place_error, min(0.3 * self.shape.size, 0.15)
        over = middle + (gate.height + _CLEARANCE / 2) * _UP
        yaw = math.atan2(forward[0], -forward[1])
        yield from self.carry(np.append(self.tips[:2], over[2]), over - 0.05 * forward, yaw=yaw)
        yield from self.carry(over + 0.06 * forward, middle + reach * forward + 0.003 * _UP)

    def _fold(self) -> Steps:
        nodes, flat = self.nodes, self.shape.flat
        fold = Folded.easiest(self.shape, nodes)
        depth = flat @ fold.normal
        is_outermost = depth > depth.max() - 0.02 * self.shape.size
        start, end = (each[is_outermost].mean(0) for each in (nodes, fold.mirror @ nodes))
        inward = unit((end - start) * [1, 1, 0])
        # One finger drags the corner up against the other, so that it hangs from them and can swing over.
        yield from self.pick(
            start + _INSET / 2 * inward, math.atan2(inward[1], inward[0]), error=self._grasp_error
        )
        # That has moved the cloth, so it looks again at what it holds and where that belongs.
        nodes, start = self.nodes, self.tips
        distances = np.linalg.norm((nodes - start)[:, :2], axis=1)
        end = (fold.mirror @ nodes)[distances < distances.min() + _INSET / 2].mean(0)
        end = np.append(end[:2], start[2] + 0.02) - _FOLD_LOOP * inward + self._place_error
        phases = np.linspace(0, math.pi, 16)[1:, None]
        # Lower than a half circle, so that the cloth stays slack and its other half lies still.
        arc = 0.33 * np.linalg.norm(end - start) * np.sin(phases) * _UP
        yield from self.carry(*start + (end - start) * (1 - np.cos(phases)) / 2 + arc)
