"""safetensors with one JSON header: the container of twins and of checkpoints. Reading runs no code."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from pliant._util.atomic import write_atomically
from pliant._util.text import require_file, unreadable
from pliant.errors import InputError

MAX_BYTES = 2**31
_KEY = "pliant"
_LOOKALIKES = {b"PK": "a zip archive, such as an episode", b"\x80": "a pickle", b"\x93NUMPY": "a NumPy array"}


def write_tensor_file(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    data = safetensors.numpy.save(contiguous, {_KEY: json.dumps(header, sort_keys=True, allow_nan=False)})
    with write_atomically(path) as file:
        file.write(data)


def read_tensor_file(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a file whose `format` is `kind`, of at most `version`."""
    file = Path(path)
    require_file(path)
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise InputError(f"{path}: has {size:,} bytes, past the limit of {MAX_BYTES:,} for a {kind}.")
        with file.open("rb") as stream:
            start = stream.read(9)
        if start[8:] != b"{":
            seems = next((what for magic, what in _LOOKALIKES.items() if start.startswith(magic)), None)
            found = f"seems to be {seems}" if seems else "has no safetensors header" if size else "is empty"
            raise InputError(f"{path}: is not a {kind}: it {found}. Give a file that `pliant fit` wrote.")
        with safe_open(file, framework="numpy") as tensors:
            header = _header(path, (tensors.metadata() or {}).get(_KEY), kind, version)
            return header, {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
    except OSError as error:
        raise unreadable(path, error) from error
    except (SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: the {kind} is truncated or damaged ({error}). Copy it again.") from error


def _header(path: str | os.PathLike[str], text: str | None, kind: str, version: int) -> dict[str, Any]:
    try:
        header = json.loads(text or "null")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: the {kind}'s header is damaged ({error}). Copy it again.") from error
    if not isinstance(header, dict) or header.get("format") != kind:
        raise InputError(
            f"{path}: is a safetensors file, but not a {kind}. Give one that `pliant fit` wrote."
        )
    found = header.get("version")
    if not isinstance(found, int) or found < 1:
        raise InputError(
            f"{path}: the {kind}'s format version is {found!r}, so it is damaged. Copy it again."
        )
    if found > version:
        raise InputError(
            f"{path}: the {kind} has format version {found}, from a newer Pliant; this one reads up to "
            f"version {version}. Upgrade Pliant."
        )
    return header
