"""Output that appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from pliant.errors import InputError


def require_writable(path: str | os.PathLike[str]) -> None:
    """Refuse an output path that cannot be written, before long work is spent on it. Creates nothing."""
    given = os.fspath(path)
    if not given or "\0" in given:
        raise InputError(f"{given!r} is not a file name. Give the path of the file to write.")
    try:
        target = _follow_links(given)
        if target.is_dir() or given.endswith(("/", os.sep)):
            raise InputError(f"{given}: is a folder. Give the name of a file to write in it.")
        if target.exists() and not target.is_file():
            raise InputError(f"{given}: is a device or a pipe. Give the name of an ordinary file.")
        folder = next((parent for parent in target.parents if parent.exists()), target.parent)
        if not folder.is_dir():
            raise InputError(f"{given}: {folder} is a file, not a folder. Choose another path.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"{given}: no permission to write in {folder}. Choose another folder.")
    except OSError as error:
        raise _cannot_write(given, error) from error


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` when the block ends without an exception.

    Missing folders are created. After any exception the old file is untouched and nothing new is left.
    """
    require_writable(path)
    target = _follow_links(path)
    temporary = _temporary_beside(target)
    new_folders = list(takewhile(lambda folder: not folder.exists(), target.parents))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError):
            raise _cannot_write(os.fspath(path), error) from error
        raise


@contextmanager
def write_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes the new folder `path` when the block ends without an exception."""
    temporary = _temporary_beside(path)
    try:
        temporary.mkdir(parents=True)
        yield temporary
        temporary.rename(path)
    except OSError as error:
        raise _cannot_write(str(path), error) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


@contextmanager
def write_into_folder(path: Path) -> Iterator[Path]:
    """As `write_folder`, but `path` may exist. Files of the same names are replaced, and the rest stay."""
    if not path.exists():
        with write_folder(path) as temporary:
            yield temporary
        return
    temporary = _temporary_beside(path / "new")
    try:
        temporary.mkdir()
        yield temporary
        moves = {new: path / new.relative_to(temporary) for new in temporary.rglob("*") if new.is_file()}
        for target in moves.values():
            require_writable(target)
        for new, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            new.replace(target)
    except OSError as error:
        raise _cannot_write(str(path), error) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _temporary_beside(target: Path) -> Path:
    # Beside the target, as a rename is atomic only within a file system; hidden, so that readers skip it.
    return target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")


def _follow_links(path: str | os.PathLike[str]) -> Path:
    # Unlike Path.resolve before Python 3.13, realpath does not raise on a loop of links.
    return Path(os.path.realpath(path))


def _cannot_write(given: str, error: OSError) -> InputError:
    return InputError(
        f"{given}: cannot be written ({error.strerror or error}). "
        "Check the path, its permissions and the free space."
    )
