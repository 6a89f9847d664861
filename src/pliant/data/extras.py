"""Libraries that only an extra installs."""

from importlib import import_module
from types import ModuleType

from pliant.errors import InputError


def from_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs the `{extra}` extra: pip install 'pliant[{extra}]'.") from error
