"""TOML files as people type them, whose tables are the arguments of functions."""

import inspect
import os
import tomllib
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from pliant._util.arguments import error_prefix
from pliant._util.text import key_of, listing, named_in, plain, read_text, with_decimal_points
from pliant.errors import InputError

_MAX_FILE_BYTES = 1_000_000


def read_toml(path: Path, text_keys: Collection[str]) -> dict[str, Any]:
    """The values of `text_keys` are names or paths, and are not turned into numbers or lower case."""
    text = read_text(path, _MAX_FILE_BYTES)
    with error_prefix(str(path)):
        try:
            return _normalised(tomllib.loads(text), text_keys)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"It cannot be read as TOML: {error}.") from error


def _normalised(value: Any, text_keys: Collection[str], key: str = "") -> Any:
    """A TOML value with keys and choices in lower case, strings stripped, and quoted numbers parsed."""
    if isinstance(value, list):
        # A list in a list is a place, whatever its key.
        return [_normalised(each, text_keys, "" if isinstance(each, list) else key) for each in value]
    if isinstance(value, dict):
        table = {key_of(name): _normalised(each, text_keys, key_of(name)) for name, each in value.items()}
        if len(table) < len(value):
            raise InputError(f"One of the keys {listing(value)} is given twice. Keep one.")
        return table
    if not isinstance(value, str):
        return value
    if key in text_keys:
        return value.strip() if key == "path" else unicodedata.normalize("NFC", value.strip())
    try:
        number = float(with_decimal_points(value))
    except ValueError:
        return plain(value)
    return int(number) if value.strip().isdecimal() and number < 1e15 else number


def call_with_table(function: Callable[..., Any], arguments: Any) -> Any:
    """Call `function` with a TOML table as its keyword arguments, naming any unknown or missing key."""
    known = inspect.signature(function).parameters
    if not isinstance(arguments, dict):
        raise InputError(f"Give a table with the keys: {', '.join(known)}.")
    if unknown := [key for key in arguments if key not in known]:
        raise InputError(f"There is no key {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if missing := [key for key, each in known.items() if each.default is each.empty and key not in arguments]:
        raise InputError(f"`{missing[0]}` is missing.")
    return function(**arguments)


def path_in(folder: Path, key: str, value: Any) -> Path:
    """The path that the `value` of a `key` names, relative to the file's `folder`."""
    if not isinstance(value, str):
        raise InputError(f"`{key}` is {value!r}. Give a path, as a text.")
    given = folder / os.path.expanduser(value.replace("\\", "/"))  # noqa: PTH111, which can raise
    return named_in(given.parent, given.name)
