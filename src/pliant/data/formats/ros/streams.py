"""Which of a bag's image topics belong together, and which of their frames pair up."""

import statistics
from array import array
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from pliant.data.camera import Camera
from pliant.data.formats.request import Request
from pliant.data.formats.ros import images
from pliant.data.formats.ros.bag import Bag, frame_name
from pliant.data.text import listing
from pliant.errors import InputError

_IMAGES = ("Image", "CompressedImage")


@dataclass(frozen=True)
class Topic:
    """Of images. `base` is its name without the transport's, and `first` its first message."""

    name: str
    base: str
    frame: str
    first: Any


@dataclass(frozen=True)
class Stream:
    """One camera.

    Attributes:
        stamps: (T,) ns, of the colour frames that are kept, and `depth_stamps` of their partners.
        unit: Metres, of the depth, if the user gives it.
        sensor: The depth camera if it is another, in the colour camera's axes, and no coarser than that.
    """

    color: Topic
    depth: Topic | None
    stamps: np.ndarray
    depth_stamps: np.ndarray
    unit: float | None = None
    sensor: Camera | None = None


def streams_of(bag: Bag, request: Request) -> list[Stream]:
    colors, depths = _chosen(bag, request)
    pairs = _paired(bag, colors, depths, request)
    stamps = {own.name: array("q") for pair in pairs for own in pair if own}
    for name, stamp, _ in bag.messages(stamps):
        stamps[name].append(min(stamp, 2**62))
    unique = {name: np.unique(own) for name, own in stamps.items()}
    for name, own in unique.items():
        steps = np.diff(own)
        lost = (
            int(np.maximum((steps / statistics.median_low(steps)).round() - 1, 0).sum()) if len(steps) else 0
        )
        if lost or len(own) < len(stamps[name]):
            repeats = len(stamps[name]) - len(own)
            request.notes.append(
                f"{name}: dropped {lost} of {len(own) + lost} frames, and repeated {repeats} stamps."
            )
    return [_stream(bag, color, depth, unique, request) for color, depth in pairs]


def _chosen(bag: Bag, request: Request) -> tuple[list[Topic], list[Topic]]:
    def topic(name: str) -> Topic:
        first = bag.first(name)
        base = name.rpartition("/")[0] if name.endswith(("/compressed", "/compressedDepth")) else name
        return Topic(name, base, frame_name(first.header.frame_id), first)

    def once(topics: list[Topic]) -> list[Topic]:
        """Of one image in several transports, the raw one, or else the one that keeps 16 bits."""
        ranked = sorted(topics, key=lambda each: (each.name == each.base, each.name.endswith("Depth")))
        return sorted({each.base: each for each in ranked}.values(), key=lambda each: each.name)

    every = {name: topic(name) for name in bag.of_type(*_IMAGES)}
    depths = [each for each in every.values() if images.is_depth(each.name, each.first)]
    others = [each for each in every.values() if each.base not in {own.base for own in depths}]
    others = [
        each for each in others if "depth" not in each.base.rpartition("/")[0].rpartition("/")[2]
    ] or others
    colors = once(
        [each for each in others if not images.encoding_of(each.first).startswith(("mono", "8uc1"))] or others
    )
    if request.color:
        colors = [every[bag.require(name, "--color", *_IMAGES)] for name in dict.fromkeys(request.color)]
    if not colors:
        raise InputError(f"{bag.label}: has no colour images. Its topics are: {listing(bag.types, 30)}.")
    if request.depth in ((), ("none",)):
        return colors, [] if request.depth else once(depths)
    if len(request.depth) != len(colors):
        raise InputError(
            f"{bag.label}: --depth needs one topic for each of {listing(each.name for each in colors)}."
        )
    return colors, [every[bag.require(name, "--depth", *_IMAGES)] for name in request.depth]


def _paired(
    bag: Bag, colors: list[Topic], depths: list[Topic], request: Request
) -> list[tuple[Topic, Topic | None]]:
    if request.depth and depths:
        return list(zip(colors, depths, strict=True))

    def kinship(color: Topic, depth: Topic) -> tuple[bool, int]:
        alike = map(str.__eq__, color.base.split("/"), depth.base.split("/"))
        return color.frame == depth.frame != "", sum(takewhile(bool, alike))

    pairs = []
    for color in colors:
        own = [
            each for each in depths if kinship(color, each) == max(kinship(other, each) for other in colors)
        ]
        best = [each for each in own if kinship(color, each) == max(kinship(color, other) for other in own)]
        rivals = [each for each in colors if best and kinship(each, best[0]) == kinship(color, best[0])]
        if len(best) > 1 or len(rivals) > 1:
            raise InputError(
                f"{bag.label}: it is not clear which of {listing(each.name for each in best)} is the depth "
                f"of which of {listing(each.name for each in rivals)}. Name them in order with --color and "
                "--depth."
            )
        pairs.append((color, best[0] if best else None))
    return sorted(pairs, key=lambda pair: pair[1] is None and not request.color)


def _stream(
    bag: Bag, color: Topic, depth: Topic | None, stamps: dict[str, np.ndarray], request: Request
) -> Stream:
    """Frames pair up if each is the other's nearest, and they are under half a frame apart."""
    own = stamps[color.name]
    if depth is None:
        request.notes.append(f"{color.name}: {len(own)} frames, with no depth.")
        return Stream(color, None, own, own)
    others = stamps[depth.name]
    nearest = _nearest(others, own)
    step = min(float(np.median(np.diff(each))) if len(each) > 1 else 1e8 for each in (own, others))
    kept = (_nearest(own, others)[nearest] == np.arange(len(own))) & (
        np.abs(others[nearest] - own) <= step / 2
    )
    if not kept.any():
        raise InputError(
            f"{bag.label}: no stamp of {color.name} is near one of {depth.name}; the first are "
            f"{(others[0] - own[0]) / 1e9:.3f} s apart. Record both on one clock."
        )
    count = int(kept.sum())
    request.notes.append(
        f"{color.name} with {depth.name}: {count} frames. {len(own) - count} of colour and "
        f"{len(others) - count} of depth have no partner, and are dropped."
    )
    return Stream(color, depth, own[kept], others[nearest[kept]], request.depth_scale)


def _nearest(stamps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.searchsorted(stamps[:-1] + np.diff(stamps) // 2, wanted)
