"""The range of the actions that a twin was fitted on, so that it can warn of extrapolation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.models.common.dataset_stats import reaches_table

# Speeds are taken over this many seconds, so that noise and single jumps don't count.
_SPEED_INTERVAL = 0.1
# A measure is far outside when it is over this factor times the fit's, plus this margin.
_FAR = {
    "speed": (2.0, 0.05, "its holds move at up to {:.2g} m/s"),
    "spin": (2.0, 1.0, "its grippers turn at up to {:.2g} rad/s"),
    "reach": (1.25, 0.01, "its holds are up to {:.2g} m apart"),
    "rise": (2.0, 0.1, "its holds rise or fall by {:.2g} m"),
    "load": (2.0, 0.0, "its loads weigh {:.2g} kg"),
}
# A control is far outside when it passes its range in the fit by this share of that range.
_FAR_CONTROL = 0.3


@dataclass(frozen=True)
class ActionRange:
    """The extremes of some episodes' actions. A hold is a driven point or a closed gripper.

    Attributes:
        speed: Metres per second, of a driven point or a closed gripper.
        spin: Radians per second, of a closed gripper.
        reach: Metres, the diagonal of the box around the holds.
        rise: Metres, between the lowest and the highest that a hold gets.
        load: Kilograms, of all loads together.
        grippers: How many are ever closed.
        driven: How many points are driven.
        on_table: Whether the object ever reaches a table, and `in_air` whether there ever is none.
        controls: The lowest and the highest value of each control.
    """

    speed: float
    spin: float
    reach: float
    rise: float
    load: float
    grippers: int
    driven: int
    on_table: bool
    in_air: bool
    controls: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "controls", tuple((low, high) for low, high in self.controls))
        *sizes, controls = vars(self).values()
        sizes += [high - low for low, high in controls]
        if not all(0 <= size < math.inf for size in sizes):
            raise ValueError("its range of actions is malformed")

    @classmethod
    def of(cls, episode: Episode, track: ActionTrack) -> "ActionRange":
        driven, grippers, rotations, closed = track.at(
            np.arange(episode.time[0], episode.time[-1], _SPEED_INTERVAL)
        )
        holds = (
            np.concatenate([driven, np.where(closed[..., None], grippers, np.nan)], 1)
            if closed.size
            else driven
        )
        agreement = np.abs((rotations[1:] * rotations[:-1]).sum(-1))[closed[1:]]
        controls = track.controls_at(episode.action_time)
        return cls(
            speed=_longest(holds[1:] - holds[:-1]) / _SPEED_INTERVAL,
            spin=2 * math.acos(agreement.min(initial=1.0)) / _SPEED_INTERVAL,
            reach=_longest(_range(holds, 1)),
            rise=_longest(_range(holds[..., 2:], 0)),
            load=0.0 if episode.load_mass is None else float(episode.load_mass.sum()),
            grippers=int(closed.any(0).sum()),
            driven=driven.shape[1],
            on_table=reaches_table(episode),
            in_air=episode.ground is None,
            controls=tuple((float(each.min()), float(each.max())) for each in controls.T),
        )

    @classmethod
    def of_all(cls, episodes: Sequence[Episode]) -> "ActionRange":
        return cls.widest([cls.of(episode, ActionTrack(episode)) for episode in episodes])

    @classmethod
    def widest(cls, ranges: Sequence["ActionRange"]) -> "ActionRange":
        *sizes, controls = zip(*(vars(each).values() for each in ranges), strict=True)
        spans = np.array([each for each in controls if each] or np.zeros((1, 0, 2)))
        widest = zip(spans[..., 0].min(0).tolist(), spans[..., 1].max(0).tolist(), strict=True)
        return replace(cls(*map(max, sizes)), controls=tuple(widest))

    def novelty(self, new: "ActionRange") -> float:
        """The largest factor by which `new` actions exceed these: one if none does, two for a new kind."""
        ratios = [
            (getattr(new, name) + margin) / (getattr(self, name) + margin + 1e-9)
            for name, (_, margin, _) in _FAR.items()
            if getattr(self, name) + margin
        ]
        ratios += [1 + share for share in self._control_excesses(new)]
        return max(1.0, *ratios, 2.0 * bool(self.excesses(new)))

    def excesses(self, new: "ActionRange") -> list[str]:
        """How `new` actions lie far outside these."""
        found = [
            f"{wording.format(getattr(new, name))}, against {getattr(self, name):.2g}"
            for name, (factor, margin, wording) in _FAR.items()
            if getattr(new, name) > factor * getattr(self, name) + margin
        ]
        for index, share in enumerate(self._control_excesses(new)):
            if share > _FAR_CONTROL:
                found.append(
                    "its control {} goes from {:.4g} to {:.4g}, against {:.4g} to {:.4g}".format(
                        index, *new.controls[index], *self.controls[index]
                    )
                )
        for name, wording in (("grippers", "closed grippers"), ("driven", "driven points")):
            if getattr(new, name) > getattr(self, name):
                found.append(f"it has {getattr(new, name)} {wording}, against {getattr(self, name)}")
        if new.in_air > self.in_air:
            found.append("it has no `ground`, so the object can fall, and the fit always had a table")
        if new.on_table > self.on_table:
            found.append("it reaches its `ground`, and the fit never saw the object on a table")
        return found

    def _control_excesses(self, new: "ActionRange") -> list[float]:
        """How far each of the `new` controls passes its range here, as a share of that, and at most four."""
        return [
            min(4.0, max(low - new_low, new_high - high, 0) / (high - low or 1e-30))
            for (low, high), (new_low, new_high) in zip(self.controls, new.controls, strict=False)
        ]


def _longest(vectors: np.ndarray) -> float:
    return math.sqrt(np.fmax.reduce(np.einsum("...i,...i", vectors, vectors), None, initial=0.0))


def _range(points: np.ndarray, axis: int) -> np.ndarray:
    """Maximum minus minimum along `axis`, ignoring NaN."""
    return np.fmax.reduce(points, axis, initial=np.nan) - np.fmin.reduce(points, axis, initial=np.nan)
