"""Finds the process group that torchrun started, and implements its all-gather over gloo.

PyTorch is imported only if there is such a group.
"""

import atexit
import os
import pickle
import secrets
import sys
import time
import weakref
from datetime import timedelta
from functools import cache, partial
from typing import Any

import numpy as np

from pliant.distributed.process_group import SINGLE_PROCESS, LostWorkerError, ProcessGroup
from pliant.errors import InputError

_TORCHRUN_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# A worker that dies closes its sockets and is noticed at once. The timeouts are for a machine that hangs.
_TIMEOUT = timedelta(minutes=30)
# For a wait on work that may itself take hours, such as tracking a long video.
_PATIENT_TIMEOUT = timedelta(days=7)
# Payload bytes sent along with the 8-byte length, so that a short message needs one collective and not two.
_HEAD_BYTES = 248


def find_process_group() -> ProcessGroup:
    """The group in torchrun's environment variables, else the caller's initialised one, else one process."""
    if all(os.environ.get(name) for name in _TORCHRUN_VARIABLES):
        return _torchrun_group()
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return SINGLE_PROCESS
    group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
    return ProcessGroup(group.rank(), group.size(), partial(_all_gather_objects, group))


@cache
def _torchrun_group() -> ProcessGroup:
    """Join torchrun's workers in a separate gloo group, which leaves the default group to the caller."""
    import torch.distributed as distributed

    rank, size = (
        int(text) if (text := os.environ[name]).isdecimal() else -1 for name in _TORCHRUN_VARIABLES[:2]
    )
    if not 0 <= rank < size:
        raise InputError(
            f"RANK is {os.environ['RANK']} and WORLD_SIZE is {os.environ['WORLD_SIZE']}. Start the workers "
            "with torchrun, or unset these variables."
        )
    try:
        store = distributed.PrefixStore("pliant", next(distributed.rendezvous("env://", timeout=_TIMEOUT))[0])
        session_store = distributed.PrefixStore(_agree_on_prefix(store, rank, size), store)
        group = distributed.ProcessGroupGloo(session_store, rank, size, _TIMEOUT) if size > 1 else None
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise LostWorkerError(f"Worker {rank} cannot reach the others: {cause}") from error
    # The agent's store outlives the workers, so it can hold an ID for the launch. Starts are also counted
    # there, because TORCHELASTIC_RESTART_COUNT misses restarts caused by a change of nodes.
    has_agent_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    launch = secrets.token_hex(8) if has_agent_store else os.environ.get("TORCHELASTIC_RUN_ID", "none")
    restarted = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" or store.add(f"starts/{rank}", 1) > 1
    # Gloo's threads must be joined before the interpreter ends: one that frees a tensor then aborts the
    # worker.
    atexit.register([group].clear)
    return ProcessGroup(
        rank,
        size,
        partial(_all_gather_objects, group and weakref.proxy(group)),
        launch=store.compare_set("launch", "", launch).decode(),
        restarted=restarted,
        flag_store=distributed.PrefixStore("notes", store),
    )


def _agree_on_prefix(store: Any, rank: int, size: int) -> str:
    """Agree on a fresh key prefix, since after a restart the store still has the dead workers' keys.

    Each worker posts a random token. Rank 0 answers every token with the prefix until all have acknowledged
    it, so a stale token does no harm.
    """
    prefix = secrets.token_hex(8)
    if rank:
        store.set(f"asks/{rank}", prefix)
        prefix = store.get(f"answer/{prefix}").decode()
        store.set(f"{prefix}/has/{rank}", "")
        return prefix
    missing, deadline = list(range(1, size)), time.monotonic() + _TIMEOUT.total_seconds()
    while missing := [peer for peer in missing if not store.check([f"{prefix}/has/{peer}"])]:
        if time.monotonic() > deadline:
            raise RuntimeError(f"worker {missing[0]} has not started.")
        for peer in missing:
            store.set(f"answer/{store.get(f'asks/{peer}').decode()}", prefix)
        time.sleep(0.02)
    return prefix


def _all_gather_objects(group: Any, value: Any, patient: bool) -> list[Any]:
    """All-gather a picklable `value` through host memory. This worker's comes back uncopied."""
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    head = len(data).to_bytes(8, "little") + data[:_HEAD_BYTES]
    heads = _all_gather_bytes(group, head, 8 + _HEAD_BYTES, _PATIENT_TIMEOUT if patient else _TIMEOUT)
    rest = max(int.from_bytes(message[:8], "little") for message in heads) - _HEAD_BYTES
    tails = _all_gather_bytes(group, data[_HEAD_BYTES:], rest, _TIMEOUT) if rest > 0 else [b""] * len(heads)
    return [
        value if rank == group.rank() else pickle.loads(head[8:] + tail)
        for rank, (head, tail) in enumerate(zip(heads, tails, strict=True))
    ]


def _all_gather_bytes(group: Any, data: bytes, length: int, timeout: timedelta) -> list[bytes]:
    """All-gather each worker's `data`, padded with zeros to `length` bytes."""
    import torch

    send_buffer, receive_buffer = np.zeros(length, np.uint8), np.empty((group.size(), length), np.uint8)
    send_buffer[: len(data)] = np.frombuffer(data, np.uint8)
    try:
        group.allgather(list(torch.from_numpy(receive_buffer)), torch.from_numpy(send_buffer), timeout).wait()
    except RuntimeError as error:
        raise LostWorkerError(
            f"Worker {group.rank()} has lost another, which has ended or is silent."
        ) from error
    return [row.tobytes() for row in receive_buffer]
