"""A hash of a task's parts that is the same in every process, a user's success function included."""

import hashlib
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np


def digest_of(parts: list[Any]) -> str:
    return hashlib.sha256(repr(_described(parts, ())).encode()).hexdigest()


def _described(value: Any, parents: tuple[int, ...]) -> Any:
    """Something that prints in full, with no address. The ids of its `parents` end a cycle."""
    if id(value) in parents:
        return None
    describe = partial(_described, parents=(*parents, id(value)))
    match value:
        case None | str() | bytes() | int() | float():
            return value
        case np.ndarray() | np.generic():
            return value.tolist()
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
        case partial():
            return describe([value.func, value.args, value.keywords])
        case ModuleType() | type():
            return value.__name__
    # Another object: its settings and what calling it does. A private attribute may be a cache.
    public = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
    return describe([type(value), public, vars(type(value)).get("__call__")])


def _function_parts(function: FunctionType) -> list[Any]:
    """Its code and the values that it reads. Another module's functions count by their names alone."""
    read = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    own = [
        each
        for each in read
        if not isinstance(each, FunctionType) or each.__globals__ is function.__globals__
    ]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, own]


def _names_in(code: CodeType) -> list[str]:
    nested = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in nested for name in _names_in(each))]
