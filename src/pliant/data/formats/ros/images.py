"""The pixels of `sensor_msgs` images, raw and compressed."""

import struct
from typing import Any

import cv2
import numpy as np

from pliant.data.formats.draft import opened, pixels
from pliant.errors import InputError

# The type, the channels, and the conversion to RGB. OpenCV names a Bayer pattern by its second row.
_RAW: dict[str, tuple[str, int, int | None]] = {
    "rgb8": ("u1", 3, None),
    "bgr8": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "rgba8": ("u1", 4, cv2.COLOR_RGBA2RGB),
    "bgra8": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "mono8": ("u1", 1, cv2.COLOR_GRAY2RGB),
    "8uc1": ("u1", 1, cv2.COLOR_GRAY2RGB),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "bayer_rggb8": ("u1", 1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": ("u1", 1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": ("u1", 1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": ("u1", 1, cv2.COLOR_BayerGB2RGB),
    **dict.fromkeys(("16uc1", "mono16"), ("u2", 1, None)),
    "32fc1": ("f4", 1, None),
}
_DEPTHS = ("16uc1", "mono16", "32fc1")
_PNG = b"\x89PNG"


def encoding_of(message: Any) -> str:
    """A compressed image has that of its original in front of its `format`."""
    return (message.format.partition(";")[0] if is_compressed(message) else message.encoding).strip().lower()


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def is_depth(topic: str, message: Any) -> bool:
    """By its type or its name. Infrared also comes as `mono16`."""
    names = topic.lower().split("/")
    own = names[-3:-1] if is_compressed(message) or names[-1] == "data" else names[-2:]
    is_named = names[-1] == "compresseddepth" or any("depth" in name for name in own)
    return encoding_of(message) in ("16uc1", "32fc1") or (
        is_named and _RAW.get(encoding_of(message), ("", 1))[1] == 1
    )


def color_of(label: str, message: Any) -> bytes | np.ndarray:
    """A file's bytes, or (H, W, 3) RGB bytes."""
    if is_compressed(message):
        return bytes(message.data)
    if encoding_of(message) in _DEPTHS:
        raise InputError(f"{label}: is {message.encoding}, which is no colour image.")
    image, conversion = _raw(label, message), _RAW[encoding_of(message)][2]
    try:
        return image if conversion is None else cv2.cvtColor(image, conversion)
    except cv2.error as error:
        raise InputError(
            f"{label}: {message.width} x {message.height} is no size for {message.encoding}."
        ) from error


def depth_of(label: str, message: Any) -> np.ndarray:
    """(H, W), as 16 bits in the sensor's units or as float32 metres."""
    if not is_compressed(message):
        depth = _raw(label, message)[..., 0]
    elif "rvl" in message.format.lower():
        raise InputError(f"{label}: is compressed as RVL, which is not read. Record it raw, or as PNG.")
    else:
        # compressedDepth has twelve bytes in front, with the two constants of its inverse depth.
        content = bytes(message.data)
        has_header = content[12:16] == _PNG
        depth = pixels(label, content[12 * has_header :])
        if has_header and encoding_of(message) == "32fc1" and depth.dtype == np.uint16:
            factor, offset = struct.unpack("<4xff", content[:12])
            with np.errstate(all="ignore"):
                return np.where(depth > 0, factor / (depth - np.float32(offset)), 0).astype(np.float32)
    if depth.ndim != 2 or depth.dtype not in (np.uint16, np.float32):
        raise InputError(
            f"{label}: has 8 bits, so it is only a picture of depth. Record the raw topic or its "
            "compressedDepth, since `compressed` keeps no more."
        )
    return depth


def size_of(label: str, message: Any) -> tuple[int, int]:
    return (
        opened(label, bytes(message.data)).size if is_compressed(message) else (message.width, message.height)
    )


def _raw(label: str, message: Any) -> np.ndarray:
    """(H, W, channels)."""
    if encoding_of(message) not in _RAW:
        raise InputError(
            f"{label}: has the encoding {message.encoding[:40]!r}. Record one of: {', '.join(_RAW)}."
        )
    code, channels, _ = _RAW[encoding_of(message)]
    dtype = np.dtype((">" if message.is_bigendian else "<") + code)
    used, height = message.width * channels * dtype.itemsize, message.height
    if not (0 < used <= message.step and 0 < height * message.step == len(message.data)):
        raise InputError(
            f"{label}: has {len(message.data):,} bytes, which do not make {message.width} x {height}."
        )
    rows = np.ascontiguousarray(np.reshape(message.data, (height, -1))[:, :used])
    return rows.view(dtype).reshape(height, -1, channels).astype(code)
