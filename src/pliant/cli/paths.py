"""The paths that a command reads and writes. No output may replace an input."""

from collections.abc import Sequence
from pathlib import Path

import pliant
from pliant._util.atomic import require_writable
from pliant.errors import InputError


def captures_in(path: str, *, unless_episodes: bool = False) -> list[Path]:
    """`path` if it is a capture or a video file, or else the captures in it, or else the video files.

    With `unless_episodes`, a folder that also holds episodes gives none.
    """
    from pliant.data.capture.plain_video import is_video_file
    from pliant.data.capture.reader import is_capture

    folder = Path(path)
    try:
        if path and (is_video_file(path) or is_capture(path)):
            return [folder]
        if not (path and folder.is_dir()):
            return []
        if unless_episodes and any(each.suffix.lower() == ".npz" for each in folder.iterdir()):
            return []
        captures = sorted(each.parent for each in folder.glob("[!.]*/capture.json"))
        return captures or sorted(filter(is_video_file, folder.glob("[!.]*")))
    except (OSError, ValueError):
        return []


def episode_paths(folder: str, sources: Sequence["pliant.Episode | pliant.Capture"]) -> list[str]:
    """The output path `folder/NAME.npz` for each source. Sources that share a name are refused."""
    if not folder:
        raise InputError("The output folder's name is empty. Give the folder to write in.")
    taken: dict[str, pliant.Episode | pliant.Capture] = {}
    for source in sources:
        # Some file systems ignore case.
        if (other := taken.setdefault(source.name.casefold(), source)) is not source:
            raise InputError(
                f"{source.label}: has the same name as {other.label}, so one result would replace the other. "
                "Write them into different folders."
            )
    return [str(Path(folder, f"{source.name}.npz")) for source in sources]


def require_new(output: str, *inputs: str) -> None:
    """Refuse an output that is one of the files `inputs`."""
    if Path(output).exists() and any(Path(each).exists() and Path(output).samefile(each) for each in inputs):
        raise InputError(f"{output}: is one of the inputs, and would be replaced. Choose another path.")


def require_outside(capture: Path, *outputs: str | None, tracks: str | None = None) -> None:
    """Refuse outputs that cannot be written, or that would replace one another or a part of the input."""
    protected = [
        capture,
        capture / "capture.json",
        capture / "actions.npz",
        *([Path(tracks)] if tracks else []),
    ]
    taken = {path.resolve() for path in protected}
    for output in outputs:
        if output is not None:
            require_writable(output)
            path = Path(output).resolve()
            if path in taken or (path.exists() and capture.resolve() in path.parents[1:]):
                raise InputError(f"{output}: is a part of the input or another output. Choose another path.")
            taken.add(path)


def require_twin_output(output: str, source: Path | None = None) -> None:
    """Refuse a path that is no place for a twin, or that is the `source` from which it is made."""
    if Path(output).suffix.lower() == ".npz":
        raise InputError(f"{output}: ends in .npz, so it would be taken for an episode. End it in .twin.")
    if source and source.exists() and Path(output).exists() and source.samefile(output):
        raise InputError(f"{output}: is the twin to start from, which would be lost. Choose another output.")
    require_writable(output)
