"""Checks a GPU against the CPU once, and caches the verdict on disk.

The check runs in a child process: a bad kernel may hang, crash, or leave CUDA unusable for the rest of its
process. Nothing here starts CUDA or imports Warp, so a caller that ends up on the CPU can still fork.
"""

import hashlib
import json
import logging
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path

import torch
from llvmlite import binding

from pliant._util.atomic import require_writable, write_atomically
from pliant._util.cache import user_cache
from pliant.errors import InputError
from pliant.kernels.compiling import thread_count
from pliant.kernels.gpu.verdict import Verdict

if sys.platform != "win32":
    import fcntl

# The child's program. It needs the models, which are layers above this one, so it is run and not imported.
_PROGRAM = [sys.executable, "-P", "-m", "pliant.models.device_check"]
# Seconds after which a child counts as hung. The check may have to compile all kernels, for both devices.
_CHECK_TIMEOUT, _DRIVER_TIMEOUT = 900.0, 30.0
# The packages whose code runs on the card.
_SOURCES = ("kernels", "models", "solvers", "splats")

_log = logging.getLogger("pliant")


@cache
def verdict_on(card: torch.device, *, recheck: bool = False) -> Verdict:
    """The stored verdict, or with none or with `recheck` that of a new check. It never raises."""
    try:
        name = f"gpu-{_key(card)}.json"
    except (OSError, ValueError) as error:
        return Verdict(f"the card cannot be identified ({error})")
    paths = [folder / name for folder in _cache_folders()]
    if not recheck and (stored := _stored(paths)):
        return stored
    path = next(filter(_is_writable, paths), None)
    if path is None:
        # The check would otherwise add minutes to every run.
        return Verdict("no folder is writable to keep the card's check in; name one in NUMBA_CACHE_DIR")
    with _locked(path.with_suffix(".lock")):
        if not recheck and (stored := _stored(paths)):
            return stored
        _log.warning("Checking the GPU against the CPU, once. It may take minutes; --device cpu skips it.")
        verdict = _check(card)
        if verdict.problem:
            _log.warning("The CPU is used, since %s.", verdict.problem)
        if verdict.is_lasting:
            with suppress(InputError, OSError), write_atomically(path) as file:
                file.write(json.dumps(asdict(verdict)).encode())
    return verdict


def _check(card: torch.device) -> Verdict:
    try:
        status, lines = _run([*_PROGRAM, str(card)], _CHECK_TIMEOUT)
    except TimeoutError:
        return Verdict(f"the card's check did not end within {_CHECK_TIMEOUT:g} s")
    except OSError as error:
        return Verdict(f"the card's check could not be started ({error})", is_lasting=False)
    for line in lines if status == 0 else ():
        # Libraries print as well.
        with suppress(LookupError, TypeError, ValueError):
            return Verdict.from_json(json.loads(line))
    last = f": {lines[-1][:300]}" if lines else ""
    return Verdict(f"the card's check crashed, with status {status}{last}")


def _run(command: list[str], timeout: float) -> tuple[int, list[str]]:
    """Run a command, and return its exit status and the lines that it printed.

    `subprocess.run` waits for a child that it has killed, which is for ever if that is stuck in the driver.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{command[0]} does not answer") from None
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
        output.seek(0)
        return status, output.read().strip().splitlines()


def _key(card: torch.device) -> str:
    """A digest of all that the verdict depends on."""
    cards = sorted(set(_cards()))
    # Cards of one kind share a verdict, so that a machine's workers wait for one check and not for eight.
    which = [str(card), *map(os.environ.get, ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"))]
    facts = [
        [cards, which if len(cards) > 1 else None],
        [binding.get_host_cpu_name(), thread_count(), platform.python_version()],
        [torch.__version__, torch.version.cuda, *map(metadata.version, ("warp-lang", "numba"))],
        _source_digest(),
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def _cards() -> list[str]:
    """Each card's name, memory and driver version, from the tool that comes with the driver."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    status, lines = _run(query, _DRIVER_TIMEOUT)
    if status or not lines:
        raise ValueError(f"nvidia-smi says: {' '.join(lines)[:200] or 'nothing'}")
    return lines


def _source_digest() -> str:
    digest, package = hashlib.sha256(), Path(__file__).parents[2]
    for path in sorted(path for each in _SOURCES for path in (package / each).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _cache_folders() -> list[Path]:
    """In the kernels' cache if the user has named one, and in the user's own."""
    kernels = os.environ.get("NUMBA_CACHE_DIR")
    return [Path(kernels, "pliant"), user_cache()] if kernels else [user_cache()]


def _stored(paths: list[Path]) -> Verdict | None:
    """The first verdict that can be read from `paths`. A damaged file counts as none."""
    for path in paths:
        with suppress(OSError, ArithmeticError, LookupError, TypeError, ValueError):
            return Verdict.from_json(json.loads(path.read_bytes()))
    return None


def _is_writable(path: Path) -> bool:
    try:
        require_writable(path)
    except InputError:
        return False
    return True


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """One check at a time, where files can be locked. Checks side by side would spoil each other's times."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if sys.platform != "win32":
                fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX)
        yield
