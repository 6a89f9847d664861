"""A task's cameras: calibrated ones from a capture, and others that are fixed or ride on the robot."""

import math
import os
import re
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pliant._util.arguments import checked_flag, numbers, require_whole, within
from pliant._util.text import listing
from pliant.data.camera import Camera, cameras_named
from pliant.data.capture.reader import Capture, load_capture
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.robot.arm import rigid_transform
from pliant.robot.rig import Rig
from pliant.tasks.starts import MAX_COORDINATE, place
from pliant.tracking.recording import Film

_SIZE, _FIELD_OF_VIEW, _MAX_SIDE = (224, 224), 1.0, 2048


class TaskCamera:
    """A camera whose images a policy sees. Its axes are OpenCV's: x right, y down and z forward.

    Args:
        name: Of letters, digits, `_` and `-`. Its colour image is `observation.images.NAME`.
        capture: A capture that has a camera of this name. It gives the calibration, the background and the
            colours. Without one, give `pose`, or `position` and `look_at`.
        size: The images' width and height, both even. By default the capture's, or 224 by 224.
        link: The robot's link that it rides on, and that its pose is relative to. By default the world.
        hand: In place of that, the number of a hand. Its z axis points along the fingers, from their tips.
        pose: (4, 4) m, link from camera, as a hand-eye calibration gives it.
        position: (3,) m.
        look_at: (3,) m, the point in the middle of the image.
        up: (3,) the direction that is up in the image. By default z.
        fov: Radians across the image's width. By default 1.
        intrinsics: (3, 3) pixels at that `size`, in place of `fov`.
        distortion: OpenCV's coefficients.
        depth: Whether it also gives `observation.depth.NAME`, in metres along its axis.
        mask: Whether it also gives `observation.masks.NAME`: 1 on the object, 2 on the robot, 3 on obstacles.

    Attributes:
        lens: It as a `Camera`, whose pose is relative to what it rides on.
        source: The capture's camera, at its own size.
    """

    def __init__(
        self,
        name: str,
        *,
        capture: Capture | str | os.PathLike[str] | None = None,
        size: ArrayLike | None = None,
        link: str | None = None,
        hand: int | None = None,
        pose: ArrayLike | None = None,
        position: ArrayLike | None = None,
        look_at: ArrayLike | None = None,
        up: ArrayLike = (0, 0, 1),
        fov: float | None = None,
        intrinsics: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        depth: bool = False,
        mask: bool = False,
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name)):
            raise InputError(f"The camera's `name` is {name!r}. Give letters, digits, `_` and `-`.")
        self.name, self.link, self.hand = name, link, hand
        self.depth, self.mask = checked_flag("depth", depth), checked_flag("mask", mask)
        self.capture: Capture | None = None
        self.source: Camera | None = None
        if capture is not None:
            if any(
                each is not None
                for each in (link, hand, pose, position, look_at, fov, intrinsics, distortion)
            ):
                raise InputError("The `capture` gives the camera's pose and lens. Leave those out.")
            self.capture = capture if isinstance(capture, Capture) else load_capture(capture)
            if self.capture.cameras[0].world_from_camera is None:
                self.capture = Film(self.capture).capture
            (self.source,) = cameras_named(self.capture.label, self.capture.cameras, [name])
            own = [side - side % 2 for side in self.source.size]
            self.lens = replace(self.source.resized(_checked_size(own if size is None else size)), times=None)
            return
        if fov is not None and intrinsics is not None:
            raise InputError("Give either `fov` or `intrinsics`.")
        width, height = _checked_size(_SIZE if size is None else size)
        focal = (
            width / 2 / math.tan(within("fov", _FIELD_OF_VIEW if fov is None else fov, 0.05, 2.8, "rad") / 2)
        )
        centred = [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]
        matrix = numbers("intrinsics", centred if intrinsics is None else intrinsics, 3, 3)
        if not (matrix.diagonal()[:2] > 0).all() or matrix[2].tolist() != [0, 0, 1]:
            raise InputError("`intrinsics` is no camera matrix. Give [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].")
        if not (0 < matrix[0, 2] < width and 0 < matrix[1, 2] < height) or (
            intrinsics is not None and size is None
        ):
            raise InputError("Give as `size` that of the images which the `intrinsics` were calibrated on.")
        self.lens = Camera(
            name=name,
            size=(width, height),
            K=matrix,
            distortion=None if distortion is None else numbers("distortion", distortion, -1),
            world_from_camera=_pose(pose, position, look_at, up),
        )

    def mount(self, rig: Rig) -> tuple[int, np.ndarray]:
        """The index of the `rig`'s link that it rides on, and its pose (4, 4) m on that. 0 is the world."""
        offset = float(np.linalg.norm(self.lens.pose[:3, 3]))
        if offset > (MAX_COORDINATE if self.hand is None and self.link is None else 2):
            raise InputError(
                f"Camera {self.name!r}: is {offset:.0f} m from what it is placed on. Give metres."
            )
        if self.hand is not None:
            require_whole("hand", self.hand, 0)
            if self.link is not None or self.hand >= len(rig.hands):
                raise InputError(
                    f"Camera {self.name!r}: give a `link`, or a `hand` up to {len(rig.hands) - 1}."
                )
            return rig.hands[self.hand].link, rig.hands[self.hand].link_from_pads @ self.lens.pose
        if self.link is not None and self.link not in rig.tree.links[1:]:
            links = listing(rig.tree.links[1:], 40)
            raise InputError(f"Camera {self.name!r}: the robot has no link {self.link!r}. It has: {links}.")
        return rig.tree.links.index(self.link or ""), self.lens.pose


def _checked_size(size: ArrayLike) -> tuple[int, int]:
    width, height = sides = numbers("size", size, 2)
    if (sides % 2).any() or sides.min() < 16 or sides.max() > _MAX_SIDE:
        raise InputError(f"`size` is {sides.tolist()}. Give even numbers of pixels, from 16 to {_MAX_SIDE}.")
    return int(width), int(height)


def _pose(
    pose: ArrayLike | None, position: ArrayLike | None, look_at: ArrayLike | None, up: ArrayLike
) -> np.ndarray:
    if pose is not None and position is None and look_at is None:
        return rigid_transform("pose", pose)
    if pose is not None or position is None or look_at is None:
        raise InputError("Give the camera a `capture`, a `pose`, or a `position` and a `look_at`.")
    origin = place("position", position, 3)
    forward = unit(place("look_at", look_at, 3) - origin)
    if np.linalg.norm(right := np.cross(forward, unit(numbers("up", up, 3)))) < 1e-3:
        raise InputError("The camera looks along `up`, or at its own position. Give another `up`.")
    return np.vstack(
        [np.column_stack([unit(right), np.cross(forward, unit(right)), forward, origin]), [0, 0, 0, 1]]
    )
