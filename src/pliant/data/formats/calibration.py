"""The cameras and the robot of a `capture.json`, for a source that lacks them."""

from pathlib import Path

from pliant.data.camera import Camera
from pliant.data.capture import manifest
from pliant.data.text import plain


class Calibration:
    """Attributes:
    further: Its entries other than the cameras, as they are written.
    """

    def __init__(self, path: str | None) -> None:
        """With no `path` it is empty."""
        self.path = Path(path or "", manifest.NAME if Path(path or "").is_dir() else "")
        _, self.cameras, self.further = (
            manifest.read_manifest(self.path, alone=True) if path else (None, [], {})
        )

    def camera(self, *names: str) -> Camera | None:
        """The one that has any of these names."""
        return next((each for each in self.cameras if plain(each.name) in map(plain, names)), None)
