"""A hash of a task's parts that is the same in every process, a user's success function included."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor


def digest_of(parts: list[Any]) -> str:
    """Follows the user's own functions, classes, objects and modules to the values that they name.

    It does not see what a function reads from a file, imports in its body or looks up by a computed name,
    nor what an installed package keeps in its modules, its classes or its objects' private attributes.
    """
    return hashlib.sha256(repr(_described(parts, ())).encode()).hexdigest()


def _described(value: Any, parents: tuple[int, ...]) -> Any:
    """Something that prints in full, with no address. The ids of its `parents` end a cycle."""
    if id(value) in parents:
        return None
    describe = partial(_described, parents=(*parents, id(value)))
    match value:
        case None | str() | bytes() | int() | float():
            return value
        case np.ndarray() if not value.dtype.hasobject:
            # A mesh would take seconds to print.
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        case np.ndarray() | np.generic() | Tensor():
            return describe(value.tolist())
        case list() | tuple():
            return list(map(describe, value))
        case set() | frozenset():
            return sorted(repr(describe(each)) for each in value)
        case Mapping():
            return describe(list(value.items()))
        case CodeType():
            return describe([value.co_code, value.co_consts, value.co_names])
        case FunctionType():
            return describe(_function_parts(value))
        case MethodType():
            return describe([value.__func__, value.__self__])
        case staticmethod() | classmethod():
            return describe(value.__func__)
        case property():
            return describe(value.fget)
        case partial():
            return describe([value.func, value.args, value.keywords])
        case ModuleType():
            return value.__name__
        case type():
            return describe([value.__name__, *map(_members, value.__mro__)])
    if not _is_installed(type(value).__module__):
        # Its attributes, in slots too.
        return describe([type(value), object.__getstate__(value)])
    # A package's private attributes are often caches.
    public = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
    return describe([type(value), public, vars(type(value)).get("__call__")])


def _is_installed(module: str | None) -> bool:
    """Whether the module of that name is Python's, Pliant's or a package's, and so not the user's own."""
    package = (module or "").partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    is_packaged = "site-packages" in folders or "dist-packages" in folders
    return (
        package in sys.stdlib_module_names or package == "pliant" or (is_packaged and package != "__main__")
    )


def _members(kind: type) -> dict[str, Any]:
    """The constants and the methods of a user's class."""
    members = {} if _is_installed(kind.__module__) else vars(kind)
    return {key: each for key, each in members.items() if key == "__call__" or not key.startswith("__")}


def _function_parts(function: FunctionType) -> list[Any]:
    """Its code and the values that it reads. Another package's functions count by their names alone."""
    names = _names_in(function.__code__)
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    read = [function.__globals__.get(name) for name in names]
    read += [each for value in (*read, *enclosed) for each in _module_attributes(value, frozenset(names))]
    own = [
        each
        for each in read
        if not isinstance(each, FunctionType)
        or each.__globals__ is function.__globals__
        or not _is_installed(each.__module__)
    ]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, own]


def _module_attributes(value: Any, names: frozenset[str]) -> Iterator[Any]:
    """If it is a user's module, those with one of the `names`, as in `config.H` or `lab.config.H`."""
    if isinstance(value, ModuleType) and not _is_installed(value.__name__):
        for name in sorted(names & vars(value).keys()):
            yield vars(value)[name]
            yield from _module_attributes(vars(value)[name], names - {name})


def _names_in(code: CodeType) -> list[str]:
    nested = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in nested for name in _names_in(each))]
