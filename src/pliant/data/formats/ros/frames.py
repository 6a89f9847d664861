"""The tree of `tf`, and poses over time."""

import re
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.actions import Signal
from pliant.data.formats.request import Request
from pliant.data.formats.ros.bag import Bag, frame_name, stamp_of
from pliant.data.text import listing
from pliant.errors import InputError

# The names of frames that have z up by ROS's conventions. A camera's own root may point any way.
_LEVEL = re.compile(
    r"(?!.*(cam|kinect|zed|sense|oak))(.*[_/])?(world|map|odom|base|base_link|base_footprint|link_?0|link_base|table)"
)


class Track:
    """Poses as they arrive, in any order."""

    def __init__(self, label: str) -> None:
        self._label, self._stamps, self._values = label, array("q"), array("d")

    def add(self, stamp: int, position: Any, rotation: Any) -> None:
        self._stamps.append(min(stamp, 2**62))
        self._values.extend(
            (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)
        )

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Stamps (S,) ns and poses (S, 7) with w last, without those that a tracker sends when it is lost."""
        values = np.array(self._values).reshape(-1, 7)
        with np.errstate(all="ignore"):
            is_sound = (np.abs(values) < 1e9).all(1) & (
                np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1) < 0.1
            )
        stamps, first = np.unique(np.array(self._stamps)[is_sound], return_index=True)
        if not len(stamps):
            raise InputError(f"{self._label}: has no pose with finite numbers and a unit quaternion.")
        return stamps, values[is_sound][first]

    def at(self, stamps: np.ndarray) -> np.ndarray:
        """(T, 4, 4), held before the first and after the last."""
        own, values = self.samples()
        clock, times = (own - own[0]) / 1e9, (stamps - own[0]) / 1e9
        turns = Signal.bridging_gaps(clock, values[:, None, 3:].copy(), quaternions=True).at(times)[:, 0]
        poses = np.tile(np.eye(4), (len(stamps), 1, 1))
        poses[:, :3, :3] = Rotation.from_quat(turns).as_matrix()
        poses[:, :3, 3] = Signal(clock, values[:, None, :3]).at(times)[:, 0]
        return poses


class Frames:
    def __init__(self, bag: Bag, notes: list[str]) -> None:
        self._label = bag.label
        self._parents: dict[str, str] = {}
        self._tracks: dict[str, Track] = {}
        for topic, recorded, message in bag.messages(bag.of_type("TFMessage", "tfMessage")):
            for each in message.transforms:
                parent, child = frame_name(each.header.frame_id), frame_name(each.child_frame_id)
                if self._parents.setdefault(child, parent) != parent:
                    note = f"tf gives {child!r} several parents, and only {self._parents[child]!r} is used."
                    if note not in notes:
                        notes.append(note)
                    continue
                if child not in self._tracks or topic.endswith("_static"):
                    self._tracks[child] = Track(f"{bag.label}: the frame {child!r}")
                self._tracks[child].add(
                    stamp_of(each) or recorded, each.transform.translation, each.transform.rotation
                )

    @property
    def names(self) -> list[str]:
        return sorted({*self._parents, *self._parents.values()})

    def stamps(self, target: str, source: str) -> np.ndarray:
        """(S,) ns, of the link between them that changes most often."""
        links = set(self._chain(target)) ^ set(self._chain(source))
        own = [self._tracks[link].samples()[0] for link in sorted(links)]
        return max(own, key=len, default=np.zeros(1, np.int64))

    def between(self, target: str, source: str, stamps: np.ndarray) -> np.ndarray | None:
        """(T, 4, 4) target from source, or None if nothing joins them."""
        chains = self._chain(target), self._chain(source)
        if chains[0][-1] != chains[1][-1]:
            return None
        poses = [np.tile(np.eye(4), (len(stamps), 1, 1)) for _ in chains]
        for side, chain in enumerate(chains):
            for link in (link for link in chain if link not in chains[1 - side]):
                poses[side] = self._tracks[link].at(stamps) @ poses[side]
        return np.linalg.inv(poses[0]) @ poses[1]

    def world(self, request: Request, camera: str, robot: Sequence[str]) -> str | None:
        """The frame that all poses are to be in, if the user names it or its name says that it is level."""
        known = [*self.names, camera, *robot]
        if request.world is not None:
            if frame_name(request.world) not in known:
                raise InputError(
                    f"{self._label}: --world is {request.world!r}. Choose from: "
                    f"{listing(sorted(set(known)), 30)}."
                )
            return frame_name(request.world)
        above = [frame for own in (*robot[:1], camera) for frame in self._chain(own)[::-1]]
        if level := next((frame for frame in above if _LEVEL.fullmatch(frame.lower())), None):
            request.notes.append(f"The world is the frame {level!r}.")
        elif robot or request.up:
            raise InputError(
                f"{self._label}: does not state which frame is the world. Add --world, with one that stands "
                f"still and has z up, from: {listing(dict.fromkeys(above), 30)}."
            )
        return level

    def _chain(self, frame: str) -> list[str]:
        chain = {frame: None}
        while frame in self._parents:
            if (frame := self._parents[frame]) in chain:
                raise InputError(f"{self._label}: its tf has a loop through {frame!r}.")
            chain[frame] = None
        return list(chain)
