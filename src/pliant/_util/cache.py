"""The user's cache folder, and keys for what is kept in it."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


def user_cache() -> Path:
    """Pliant's folder in `XDG_CACHE_HOME`, which by default is ~/.cache. It may not exist yet."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111, it never raises
    return Path(home, "pliant")


def cache_key(*parts: object, files: Iterable[Path] = ()) -> str:
    """A name that changes with the `repr` of any part, and when one of the `files` is written or moved."""
    stamps = [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files]
    return hashlib.sha256(repr((parts, stamps)).encode()).hexdigest()[:24]


def source_key(folder: Path) -> str:
    """A name that changes with the Python code in `folder`, and survives installing the same code again."""
    return cache_key([path.read_bytes() for path in sorted(folder.rglob("*.py"))])
