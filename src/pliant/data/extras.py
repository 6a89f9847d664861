"""Libraries that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from pliant.errors import InputError


def from_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs the `{extra}` extra: pip install 'pliant[{extra}]'.") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without that library's remarks on its own deprecations."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
