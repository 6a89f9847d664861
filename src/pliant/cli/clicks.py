"""Where a command gets the clicks on a video: from its options, from an earlier command, or from the user."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pliant
from pliant._util.atomic import write_atomically
from pliant._util.cache import cache_key, user_cache
from pliant.cli.options import ScaleOptions, numbers, parse_prompts
from pliant.cli.output import show
from pliant.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from pliant.perception import Board


@dataclass(frozen=True)
class Clicks:
    """The arguments of `pliant.track` and `pliant.load_video` of the same names. `board` is a `Board`'s."""

    object: list[list[float]] = field(default_factory=list)
    hand: list[list[float]] = field(default_factory=list)
    corners: list[list[float]] = field(default_factory=list)
    rectangle: str | list[float] = "A4"
    board: list[Any] = field(default_factory=list)

    @classmethod
    def parse(cls, object: list[str], hand: list[str], scale: ScaleOptions) -> "Clicks":
        if scale.rectangle is not None and not scale.corner:
            raise InputError("--rectangle is the size of what --corner marks. Give its four corners too.")
        board, rectangle = parse_board(scale.board, scale.dictionary), scale.rectangle or "A4"
        return cls(
            **parse_prompts(object, hand),
            corners=[numbers("corner", each, count=2) for each in scale.corner],
            rectangle=numbers("rectangle", rectangle, count=2) if "," in rectangle else rectangle,
            board=list(asdict(board).values()) if board else [],
        )

    @property
    def has_marks(self) -> bool:
        return bool(self.object or self.hand)

    @property
    def has_scale(self) -> bool:
        return bool(self.corners or self.board)

    def completed_by(self, other: "Clicks") -> "Clicks":
        """With the `other`'s marks if it has none, and likewise its scale."""
        marks, scale = self if self.has_marks else other, self if self.has_scale else other
        return replace(scale, object=marks.object, hand=marks.hand)


def parse_board(text: str | None, dictionary: str | None) -> "Board | None":
    """From --board and --dictionary."""
    if text is None:
        if dictionary is not None:
            raise InputError("--dictionary is that of a board's markers. Give --board too, or leave it out.")
        return None
    from pliant.perception import Board

    columns, rows, square, marker = numbers("board", text, whole=2, count=4)
    return Board(int(columns), int(rows), square, marker, dictionary or Board.dictionary)


class ClickedVideo:
    """A capture or a plain video file at `path`, with the `given` clicks, and any others that it needs.

    Attributes:
        capture: Ready to be tracked with the `marks`.
    """

    def __init__(self, path: Path, given: Clicks) -> None:
        from pliant.data.capture.plain_video import PlainVideo, is_video_file
        from pliant.perception import Board

        if is_plain := is_video_file(path):
            image, needs_marks, needs_hand = PlainVideo(path).first, True, True
        else:
            if given.has_scale:
                raise InputError(
                    f"{path}: is a capture, whose capture.json gives the scale. Leave --corner and --board "
                    "out."
                )
            self.capture = pliant.load_capture(path)
            first = self.capture.view(0, 0)
            image, needs_marks = first.color, first.mask is None
            needs_hand = first.occluder is None and not (self.capture.actions or self.capture.depth_cameras())
        # Named by the first frame, so that they also serve a copy that was moved or cut short.
        self._path = user_cache() / "clicks" / f"{cache_key(image.shape, image.tobytes())}.json"
        clicks = given.completed_by(self._kept()) if needs_marks or needs_hand else given
        if clicks != given:
            show(f"{path}: using the clicks that were kept. New ones replace them.", sys.stderr)
        needs_scale = is_plain and not clicks.has_scale
        if (needs_scale or (needs_marks and not clicks.object)) and sys.stdin and sys.stdin.isatty():
            clicks = _asked(image, clicks, needs_scale)
        if is_plain:
            board = Board(*clicks.board) if clicks.board else None
            self.capture = pliant.load_video(
                path, corners=clicks.corners, rectangle=clicks.rectangle, board=board
            )
        self._clicks = clicks

    @property
    def marks(self) -> dict[str, Any]:
        """As arguments of `pliant.track`."""
        return {"object": self._clicks.object, "hand": self._clicks.hand}

    def keep(self) -> None:
        """For later commands, once the clicks have proved usable."""
        if self._clicks.has_marks:
            with suppress(InputError), write_atomically(self._path) as file:
                file.write(json.dumps(asdict(self._clicks.completed_by(self._kept()))).encode())

    def _kept(self) -> Clicks:
        with suppress(OSError, ValueError, TypeError):
            return Clicks(**json.loads(self._path.read_bytes()))
        return Clicks()


def _asked(image: "np.ndarray", known: Clicks, needs_scale: bool) -> Clicks:
    import webbrowser

    from pliant.clicking.server import ClickServer

    with ClickServer(image, known.object, known.hand, needs_scale=needs_scale) as server:
        show(f"Open {server.url}, and click the object and the hands. Ctrl-C stops.", sys.stderr)
        server.open_in(webbrowser.open)
        return Clicks(**server.wait()).completed_by(known)
