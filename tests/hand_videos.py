"""Colour video of two tools that move a cloth, with motions in closed form that no simulation made."""

import dataclasses

import av
import cv2
import numpy as np

from pliant.data.capture.writer import write_capture
from pliant.synthetic.skin import TexturedMesh, tool_mesh
from pliant.synthetic.studio import Studio
from tests.videos import FPS, REST, SHEET, rig

FRAMES, EDGE, BEND = 30, 0.105, 0.02
CAMERA = rig(size=(320, 240), distance=0.6)[0]
CORNERS = np.array([[-EDGE, EDGE, 0], [EDGE, EDGE, 0]])


def travel(frame):
    """Metres that the far edge has moved. It starts and ends at rest."""
    return 0.13 * np.sin(np.pi / 2 * np.clip((frame - 2) / (FRAMES - 4), 0, 1)) ** 2


def peeled(rest, frame):
    """The far edge is raised, and what has left the table hangs from it behind a round bend."""
    lifted = (rest[:, 1] - EDGE + travel(frame)).clip(0)
    angle = np.minimum(lifted / BEND, np.pi / 2)
    rise = BEND * (1 - np.cos(angle)) + lifted - BEND * angle
    return rest + np.column_stack([0 * rise, BEND * np.sin(angle) - lifted, 0.002 + rise])


def dragged(rest, frame):
    return rest + np.array([0, 0.7 * travel(frame), 0.002])


def views_of(motion, camera=CAMERA, frames=FRAMES):
    studio = Studio([camera])
    for frame in range(frames):
        tools = [tool_mesh(corner + np.array([0, 0.004, 0.006]), 0.012) for corner in motion(CORNERS, frame)]
        (view,) = studio.photograph(TexturedMesh(motion(REST, frame), SHEET["faces"], REST), tools)
        yield dataclasses.replace(view, depth=None)


def filmed(folder, motion, camera=CAMERA, frames=FRAMES):
    write_capture(folder, [camera], FPS, ([view] for view in views_of(motion, camera, frames)))
    return folder


def backdrop(size):
    """(H, W, 3) a pattern with corners everywhere."""
    blocks = np.random.default_rng(0).integers(40, 220, (size[1] // 16, size[0] // 16, 3), np.uint8)
    return cv2.GaussianBlur(cv2.resize(blocks, size, interpolation=cv2.INTER_NEAREST), (0, 0), 1.5)


def phone_video(path, images, *, codec="h264", milliseconds=None, degrees=0, mirrored=False):
    """`images` as a player shows them. They are stored on their side if it is to turn them by `degrees`."""
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(
            codec, rate=1000, options={"preset": "ultrafast", "x265-params": "log-level=none"}
        )
        stream.set_display_rotation(degrees, hflip=mirrored)
        for index, image in enumerate(images):
            stored = np.ascontiguousarray(np.rot90(image[:, ::-1] if mirrored else image, -degrees // 90))
            if not index:
                stream.height, stream.width = stored.shape[:2]
            frame = av.VideoFrame.from_ndarray(stored, format="rgb24")
            frame.pts = round(1000 * index / FPS) if milliseconds is None else milliseconds[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
