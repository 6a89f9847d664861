"""Serves the page on loopback, under a secret path, and shows the masks that its clicks give."""

import json
import secrets
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any, Self

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.perception.images import reduced
from pliant.perception.masks.prompts import NAMES, OBJECT, Prompt
from pliant.perception.masks.sam import SamSegmenter, SamUnavailableError, load_sam
from pliant.perception.rectangle import camera_from_rectangle, rectangle_sides

_FILES = {"": ("page.html", "text/html; charset=utf-8"), "page.js": ("page.js", "text/javascript")}
_MAX_REQUEST_BYTES, _MAX_MARKS = 10_000, 20
# Pixels along the longer side of the image that is shown and segmented.
_SIZE = 1280
# BGRA, of the background, the object and the hands.
_TINTS = np.array([[0, 0, 0, 0], [0, 215, 255, 115], [200, 60, 255, 115]], np.uint8)


class ClickServer:
    """A context manager that serves an `image` (H, W, 3) in RGB bytes, with any clicks that are known.

    Attributes:
        url: The page. Its path is secret, so that no other user of the machine and no other site can read it.
    """

    def __init__(
        self,
        image: np.ndarray,
        object: Sequence[Sequence[float]],
        hand: Sequence[Sequence[float]],
        *,
        needs_scale: bool,
    ) -> None:
        self._size = image.shape[1], image.shape[0]
        self._view = reduced(View(Camera(name="first", size=self._size, K=np.eye(3)), image), _SIZE)
        self._start = {"size": self._size, "object": object, "hand": hand, "needsScale": needs_scale}
        self._prefix, self._result = f"/{secrets.token_urlsafe(16)}/", dict[str, Any]()
        self._is_done, self._segmenting = threading.Event(), threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_PageRequest, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._prefix}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def open_in(self, browser: Callable[[str], object]) -> None:
        """Start a `browser` on the page, without waiting for it."""
        threading.Thread(target=browser, args=[self.url], daemon=True).start()

    def wait(self) -> dict[str, Any]:
        """Once the user is done, returns `object` and `hand`, and any `corners` and `rectangle`."""
        self._is_done.wait()
        return self._result

    def answer(self, path: str, body: bytes | None) -> tuple[str, bytes] | None:
        """The type and the content for a GET, or for a POST of a `body`. None if there is no such path."""
        if not secrets.compare_digest(path[: len(self._prefix)].encode(), self._prefix.encode()):
            return None
        name = path.removeprefix(self._prefix)
        if body is not None:
            act = {"masks": self._masks, "done": self._finish}.get(name)
            return act(json.loads(body)) if act else None
        if name in _FILES:
            return _FILES[name][1], files(__package__).joinpath(_FILES[name][0]).read_bytes()
        if name == "frame.png":
            return _png(self._view.color[..., ::-1])
        return ("application/json", json.dumps(self._start).encode()) if name == "start.json" else None

    def after_answer(self) -> None:
        """The server may stop only once the page has heard that it is done."""
        if self._result:
            self._is_done.set()

    @cached_property
    def _segmenter(self) -> SamSegmenter | SamUnavailableError:
        try:
            return SamSegmenter(load_sam())
        except SamUnavailableError as error:
            return error

    def _prompts(self, clicks: dict[str, Any], scale: float) -> dict[int, Prompt]:
        if any(len(clicks[name]) > _MAX_MARKS for name in NAMES.values()):
            raise InputError(f"Give at most {_MAX_MARKS} clicks on each.")
        prompts = {
            label: Prompt.of("The page", name, clicks[name], self._size)
            for label, name in NAMES.items()
            if clicks[name]
        }
        return {
            label: Prompt(scale * each.clicks, None if each.box is None else scale * each.box)
            for label, each in prompts.items()
        }

    def _masks(self, clicks: dict[str, Any]) -> tuple[str, bytes]:
        prompts = self._prompts(clicks, self._view.camera.size[0] / self._size[0])
        labels = np.zeros(self._view.color.shape[:2], np.uint8)
        with self._segmenting:
            if isinstance(self._segmenter, SamUnavailableError):
                raise InputError(f"The masks cannot be shown, since {self._segmenter.reason}.")
            labels = self._segmenter.start(self._view, prompts) if prompts else labels
        return _png(_TINTS[labels])

    def _finish(self, clicks: dict[str, Any]) -> tuple[str, bytes]:
        if OBJECT not in self._prompts(clicks, 1.0):
            raise InputError("Click the object, or drag a box around it.")
        keys = ["object", "hand"]
        if self._start["needsScale"]:
            if np.shape(clicks["corners"]) != (4, 2):
                raise InputError("Click the four corners of the rectangle.")
            try:
                camera_from_rectangle(
                    self._size, np.array(clicks["corners"], np.float64), rectangle_sides(clicks["rectangle"])
                )
            except InputError as error:
                raise InputError(f"{str(error)[0].upper()}{str(error)[1:].removesuffix('.')}.") from error
            keys += ["corners", "rectangle"]
        self._result = {key: clicks[key] for key in keys}
        return "text/plain", b""


class _PageRequest(BaseHTTPRequestHandler):
    """One request to a `ClickServer`."""

    def __init__(self, page: ClickServer, *arguments: Any) -> None:
        self._page = page
        super().__init__(*arguments)

    def do_GET(self) -> None:
        self._respond(has_body=False)

    def do_POST(self) -> None:
        self._respond(has_body=True)

    def log_message(self, *_: Any) -> None:
        pass

    def _respond(self, *, has_body: bool) -> None:
        try:
            length = min(max(int(self.headers.get("Content-Length", 0)), 0), _MAX_REQUEST_BYTES)
            found = self._page.answer(self.path, self.rfile.read(length) if has_body else None)
            status, (kind, content) = (
                HTTPStatus.OK if found else HTTPStatus.NOT_FOUND,
                found or ("text/plain", b""),
            )
        except (ValueError, TypeError, LookupError) as error:
            message = str(error) if isinstance(error, InputError) else "The clicks cannot be read."
            status, kind, content = HTTPStatus.BAD_REQUEST, "text/plain; charset=utf-8", message.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(content)
        self._page.after_answer()


def _png(image: np.ndarray) -> tuple[str, bytes]:
    return "image/png", cv2.imencode(".png", image)[1].tobytes()
