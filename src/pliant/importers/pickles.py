"""Builds the arrays and plain containers of a pickle, and nothing else.

Python's own unpickler is not used, even with a list of allowed classes: it allocates whatever a file claims,
and hashes keys of any depth. Here nothing that a file names is imported or called.
"""

import io
import math
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pliant._util.text import read_bytes
from pliant.data.schema import MAX_BYTES
from pliant.errors import InputError
from pliant.importers.sources import reader_errors

MAX_OPERATIONS = 5_000_000
_LITERAL_OPCODE = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|UNICODE|BYTES|STRING|BYTEARRAY)\d?")
_EMPTY_OBJECTS: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_DICT": dict,
    **dict.fromkeys(("EMPTY_LIST", "EMPTY_SET"), list),
}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False)
class _PendingObject:
    """An object that waits for the BUILD opcode to give its state. `value` then takes its place."""

    kind: str
    value: Any = None


def load_pickle(path: Path) -> Any:
    """Load lists, dicts, tuples, text, numbers and arrays, joblib's too. A set becomes a list."""
    stream = io.BytesIO(read_bytes(path, MAX_BYTES))
    with reader_errors(path, "a pickle"):
        return _RestrictedUnpickler(str(path), stream).run()


class _RestrictedUnpickler:
    """The pickle stack machine, for the opcodes that arrays and plain containers need."""

    def __init__(self, label: str, stream: io.BytesIO) -> None:
        self._label, self._stream = label, stream
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._bytes_left = 2 * len(stream.getbuffer()) + 1000

    def run(self) -> Any:
        values = {opcode.name for opcode in pickletools.opcodes if _LITERAL_OPCODE.fullmatch(opcode.name)}
        for count, (code, argument, _) in enumerate(pickletools.genops(self._stream)):
            if count > MAX_OPERATIONS:
                raise InputError(
                    f"{self._label}: has over {MAX_OPERATIONS:,} items. Save its lists as arrays."
                )
            if code.name in values:
                self._stack.append(argument)
            elif code.name not in ("PROTO", "FRAME", "STOP"):
                self._apply(code.name, argument)
        return self._pop(1)[0]

    def _pop(self, count: int | None) -> list[Any]:
        """Pop `count` items from the stack, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self._stack) - count
        if start < 0:
            raise ValueError("it ends too soon")
        taken = [item.value if isinstance(item, _PendingObject) else item for item in self._stack[start:]]
        del self._stack[start:]
        return taken

    def _apply(self, name: str, argument: Any) -> None:
        stack = self._stack
        if name in _EMPTY_OBJECTS:
            stack.append(_EMPTY_OBJECTS[name]())
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(self._memo[argument])
        elif name in (*_TUPLES, "TUPLE", "FROZENSET", "LIST"):
            stack.append((list if name == "LIST" else tuple)(self._pop(_TUPLES.get(name))))
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._pop(1 if name == "APPEND" else None)
            list.extend(stack[-1], items)
        elif name in ("SETITEM", "SETITEMS", "DICT"):
            items = self._pop(2 if name == "SETITEM" else None)
            if not all(isinstance(key, str | bytes | int | float | None) for key in items[::2]):
                raise ValueError("a dict has a key that is neither text nor a number")
            stack += [{}] * (name == "DICT")
            dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(self._constructor(argument if name == "GLOBAL" else " ".join(self._pop(2))))
        elif name in ("REDUCE", "NEWOBJ"):
            builder, arguments = self._pop(2)
            stack.append(builder(*arguments))
        elif name == "BUILD":
            state = self._pop(1)[0]
            stack[-1].value = self._with_state(stack[-1], state)
        else:
            raise ValueError(f"it uses {name}, which no array or plain container needs")

    def _constructor(self, name: str) -> Callable[..., Any]:
        """A safe stand-in for the global that the pickle names as "module name". Others are refused."""
        builders: dict[str, Callable[..., Any]] = {
            "numpy ndarray": lambda *_: None,
            "numpy dtype": lambda code, *_: _PendingObject("dtype", _dtype(code)),
            "numpy.core.multiarray _reconstruct": lambda *_: _PendingObject("array"),
            "numpy.core.multiarray scalar": lambda dtype, data: self._array(data, dtype, (), "C").item(),
            "numpy.core.numeric _frombuffer": self._array,
            "joblib.numpy_pickle NumpyArrayWrapper": lambda: _PendingObject("joblib"),
            "collections OrderedDict": lambda: {},
            "collections defaultdict": lambda *_: {},
            "_codecs encode": lambda text, _: self._bytes(text),
            **dict.fromkeys(("builtins dict", "builtins list"), lambda: None),
            **dict.fromkeys(("builtins bytes", "__builtin__ bytes"), lambda: b""),
        }
        if (builder := builders.get(name.replace("numpy._core", "numpy.core"))) is None:
            raise InputError(
                f"{self._label}: holds a {name.replace(' ', '.')[:80]}. Only arrays and plain containers are "
                "read from a pickle, since anything else could run code. Save it as those."
            )
        return builder

    def _with_state(self, target: _PendingObject, state: Any) -> Any:
        if target.kind == "dtype":
            return target.value.newbyteorder(state[1])
        if target.kind == "array":
            *_, shape, dtype, is_fortran, data = state
            return self._array(data, dtype, shape, "F" if is_fortran else "C")
        # joblib writes the array's bytes into the stream, after a length and so much padding.
        if state.get("numpy_array_alignment_bytes"):
            self._stream.read(ord(self._stream.read(1)))
        data = self._stream.read(_element_count(state["shape"]) * state["dtype"].itemsize)
        return self._array(data, state["dtype"], state["shape"], state["order"])

    def _array(self, data: Any, dtype: np.dtype, shape: tuple, order: Any, axes: Any = None) -> np.ndarray:
        if not isinstance(dtype, np.dtype) or _element_count(shape) * dtype.itemsize != len(data):
            raise ValueError("an array's shape does not fit its bytes")
        flat = np.frombuffer(self._bytes(data) if isinstance(data, str) else data, dtype)
        return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)

    def _bytes(self, text: str) -> bytes:
        # A memoised string can be encoded any number of times, so the total is bounded.
        self._bytes_left -= len(text)
        if self._bytes_left < 0:
            raise ValueError("it unpacks to more than it holds")
        return text.encode("latin-1")


def _dtype(code: Any) -> np.dtype:
    if not (isinstance(code, str) and re.fullmatch(r"[biufUS]\d{1,4}", code)):
        raise ValueError("it has an array of objects or records, and only numbers and text are read")
    return np.dtype(code)


def _element_count(shape: Any) -> int:
    if not (
        isinstance(shape, tuple)
        and len(shape) <= 32
        and all(type(n) is int and 0 <= n < 2**40 for n in shape)
    ):
        raise ValueError("an array has an impossible shape")
    return math.prod(shape)
