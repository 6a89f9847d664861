"""Moving splats, as a PLY for each frame."""

import os
from pathlib import Path
from typing import Any

from pliant.data.atomic import require_writable, write_folder
from pliant.errors import InputError
from pliant.export.figure import require_twin
from pliant.splats.files import save_splats
from pliant.twin.twin import Twin


def write_splats(path: str | os.PathLike[str], twin: Twin, episode: Any = None, *, observe: int = 2) -> int:
    """Fill a new folder with `000000.ply` and so on, and `times.txt` with each one's seconds.

    Returns:
        The number of frames.
    """
    require_writable(Path(path, "times.txt"))
    if Path(path).exists() and any(Path(path).iterdir()):
        raise InputError(
            f"{path}: is not empty, and older frames would mix with the new. Choose a new folder."
        )
    require_twin(twin)
    animation = twin.animate(episode, observe=observe)
    if not animation.has_splats:
        raise InputError("The twin has no splats. Fit it on a capture, or export its mesh as .glb or .usd.")
    with write_folder(Path(path)) as folder:
        for frame in range(len(animation)):
            save_splats(folder / f"{frame:06d}.ply", animation.splats(frame))
        (folder / "times.txt").write_text("".join(f"{seconds:.6f}\n" for seconds in animation.time))
    return len(animation)
