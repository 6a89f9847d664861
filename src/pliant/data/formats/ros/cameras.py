"""A bag's cameras: their lenses and poses, and their frames as a capture holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.manifest import MAX_PIXELS
from pliant.data.formats.calibration import Calibration
from pliant.data.formats.draft import Shot, camera_names, in_units
from pliant.data.formats.request import Request
from pliant.data.formats.ros import images
from pliant.data.formats.ros.bag import Bag, frame_name
from pliant.data.formats.ros.frames import Frames
from pliant.data.formats.ros.streams import Stream, Topic
from pliant.data.formats.sources import numbers
from pliant.errors import InputError

# Metres per unit: ROS's own for 16 bits, and ours for floats, which then reach 16 m.
_MILLIMETRE, _FOR_FLOATS = 0.001, 0.00025
# In metres, and in each entry of its rotation, how far a fixed camera's pose may wander.
_STILL = 0.01
_PLAIN_WORDS = (
    "color",
    "colour",
    "rgb",
    "image",
    "image_raw",
    "image_color",
    "image_rect_color",
    "image_rect",
)


def cameras_of(
    bag: Bag,
    streams: Sequence[Stream],
    frames: Frames,
    world: str | None,
    request: Request,
    given: Calibration,
) -> tuple[list[Stream], list[Camera]]:
    """Those that stand still, with their times from the first frame of the first."""
    words = [[word for word in each.color.base.split("/") if word not in _PLAIN_WORDS] for each in streams]
    kept, cameras = [], []
    for stream, name in zip(
        streams, camera_names("_".join(dict.fromkeys(own)) for own in words), strict=True
    ):
        known = given.camera(name, stream.color.name, stream.color.base)
        if len(streams) == len(given.cameras) == 1:
            known = given.cameras[0]
        elif given.cameras and not known:
            request.notes.append(f"The calibration has no camera {name!r}, so that of the bag is used.")
        size = images.size_of(f"{bag.label}: {stream.color.name}", stream.color.first)
        camera = replace(known or _lens(bag, stream.color, size), name=name)
        poses = (
            None
            if camera.world_from_camera is not None or world is None
            else frames.between(world, stream.color.frame, stream.stamps)
        )
        if poses is not None and np.ptp(poses, axis=0).max() > _STILL:
            if request.color or len(streams) == 1:
                raise InputError(
                    f"{bag.label}: {stream.color.name} moves in {world!r}, and cameras must stand still."
                )
            request.notes.append(f"Left out {stream.color.name}, whose camera moves.")
            continue
        if poses is not None:
            camera = replace(
                camera, world_from_camera=request.axes("", 1.0, "z").poses(poses[len(poses) // 2])
            )
        elif camera.world_from_camera is None:
            request.notes.append(
                f"tf does not join the frame {stream.color.frame!r} to a world, so {name} has no pose."
            )
        kept.append(_registered(bag, stream, frames, camera))
        times = (stream.stamps - kept[0].stamps[0]) / 1e9
        cameras.append(replace(camera, times=times, depth_scale=_depth_scale(bag, stream)))
    if not kept:
        raise InputError(f"{bag.label}: all its cameras move in {world!r}, and they must stand still.")
    return kept, cameras


def _infos_beside(bag: Bag, topic: Topic) -> list[str]:
    """RealSense's own recorder has `image/data` and `info/camera_info`."""
    folder = topic.base.removesuffix("/data").rpartition("/")[0]
    return [
        each for each in bag.of_type("CameraInfo") if each.rpartition("/")[0].removesuffix("/info") == folder
    ]


def _lens(bag: Bag, topic: Topic, size: tuple[int, int]) -> Camera:
    infos, beside = bag.of_type("CameraInfo"), _infos_beside(bag, topic)
    if not (
        found := beside
        or [each for each in infos if frame_name(bag.first(each).header.frame_id) == topic.frame]
    ):
        raise InputError(
            f"{bag.label}: has no camera_info for {topic.name}. Add --calibration, with a capture.json."
        )
    label, info = f"{bag.label}: {found[0]}", bag.first(found[0])
    # ROS 1 has these in capitals.
    matrix, projection, lens = (getattr(info, key, getattr(info, key.upper(), ())) for key in "kpd")
    is_rectified = "_rect" in topic.base.rpartition("/")[2] and np.any(projection)
    matrix = numbers(
        f"{label}: K", np.reshape(projection, (3, 4))[:, :3].ravel() if is_rectified else matrix, 9
    )
    if matrix[0] <= 0 or matrix[4] <= 0:
        raise InputError(f"{label}: has no focal length, so the camera is not calibrated. Add --calibration.")
    is_bent = np.any(lens) and not is_rectified
    if is_bent and info.distortion_model not in ("plumb_bob", "rational_polynomial", ""):
        raise InputError(f"{label}: has the lens {info.distortion_model[:40]!r}. Record the rectified image.")
    camera = Camera(
        name=found[0],
        size=(info.width, info.height),
        K=matrix.reshape(3, 3),
        distortion=np.asarray(lens) if is_bent else None,
    )
    if info.roi.width and info.roi.height:
        top, left = info.roi.y_offset, info.roi.x_offset
        camera = camera.cropped(slice(top, top + info.roi.height), slice(left, left + info.roi.width))
    if (
        size != (camera.size[0] // max(info.binning_x, 1), camera.size[1] // max(info.binning_y, 1))
        or size[0] * size[1] > MAX_PIXELS
    ):
        raise InputError(
            f"{label}: is for {camera.size[0]} x {camera.size[1]}, and {topic.name} is {size[0]} x "
            f"{size[1]}. Add --calibration, with a capture.json for that size."
        )
    return camera.resized(size)


def _registered(bag: Bag, stream: Stream, frames: Frames, camera: Camera) -> Stream:
    if (depth := stream.depth) is None:
        return stream
    size = images.depth_of(f"{bag.label}: {depth.name}", depth.first).shape[::-1]
    if size == camera.size and depth.frame in (stream.color.frame, ""):
        lenses = [_lens(bag, own, camera.size).K for own in (stream.color, depth) if _infos_beside(bag, own)]
        if len(lenses) < 2 or np.allclose(lenses[0], lenses[1], atol=0.02 * camera.K[0, 0]):
            return stream
        raise InputError(
            f"{bag.label}: {depth.name} has another lens than its colour, but no frame of its own. Record "
            "the depth that is aligned to the colour, or give --depth none."
        )
    if (poses := frames.between(stream.color.frame, depth.frame, stream.stamps[:1])) is None:
        raise InputError(
            f"{bag.label}: {depth.name} is in the frame {depth.frame!r} and its colour in "
            f"{stream.color.frame!r}, and tf does not join them. Record /tf_static, or the depth that is "
            "aligned to the colour."
        )
    sensor = replace(_lens(bag, depth, (size[0], size[1])), world_from_camera=poses[0])
    finer = int(np.clip(np.ceil(1.2 * camera.K[0, 0] / sensor.K[0, 0]), 1, 6))
    return replace(stream, sensor=sensor.resized((finer * size[0], finer * size[1])))


def _depth_scale(bag: Bag, stream: Stream) -> float | None:
    if stream.depth is None:
        return None
    is_float = images.depth_of(f"{bag.label}: {stream.depth.name}", stream.depth.first).dtype == np.float32
    return _FOR_FLOATS if is_float else stream.unit or _MILLIMETRE


def shots_of(bag: Bag, streams: Sequence[Stream], cameras: Sequence[Camera]) -> Iterator[Shot]:
    """In the order of the bag."""
    uses: dict[str, list[tuple[Stream, Camera, dict[int, int], str]]] = {}
    for stream, camera in zip(streams, cameras, strict=True):
        for topic, stamps, kind in (
            (stream.color, stream.stamps, "color"),
            (stream.depth, stream.depth_stamps, "depth"),
        ):
            if topic:
                numbering = {stamp: frame for frame, stamp in enumerate(stamps.tolist())}
                uses.setdefault(topic.name, []).append((stream, camera, numbering, kind))
    for name, stamp, message in bag.messages(uses):
        for stream, camera, numbering, kind in uses[name]:
            if (frame := numbering.pop(stamp, None)) is not None:
                label = f"{bag.label}: {name}, frame {frame}"
                image = (
                    images.color_of(label, message)
                    if kind == "color"
                    else _depth(label, message, stream, camera)
                )
                yield Shot(camera.name, kind, frame, image)


def _depth(label: str, message: Any, stream: Stream, camera: Camera) -> np.ndarray:
    """(H, W) in the camera's units, as its colour camera would see it."""
    depth, scale = images.depth_of(label, message), camera.depth_scale or _MILLIMETRE
    metres = depth * np.float32(stream.unit or (1 if depth.dtype == np.float32 else scale))
    return in_units(_seen_by(camera, stream.sensor, metres) if stream.sensor else metres, scale)


def _seen_by(camera: Camera, sensor: Camera, depth: np.ndarray) -> np.ndarray:
    """(H, W) m, the nearest of the `sensor`'s readings in each pixel. OpenCV's own crashes on some images."""
    depth = cv2.resize(np.nan_to_num(depth, posinf=0), sensor.size, interpolation=cv2.INTER_NEAREST_EXACT)
    pixels, depths = replace(camera, world_from_camera=np.eye(4)).project(sensor.cloud(depth))
    inside = ((pixels > -0.5) & (pixels < np.subtract(camera.size, 0.5))).all(1)
    nearest = np.full(camera.size[::-1], np.inf)
    np.minimum.at(nearest, tuple(pixels[inside, ::-1].round().astype(np.int64).T), depths[inside])
    return nearest
