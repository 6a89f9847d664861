"""Runs a batch of rollouts on all cores: plain arrays in, plain arrays out."""

import numpy as np
from numpy import ndarray

from pliant.errors import InputError
from pliant.kernels import rollout
from pliant.kernels.compiling import in_parallel
from pliant.kernels.elements import PER_STEP, ROWS_PER_ELEMENT, VALUES_PER_ELEMENT, Elements
from pliant.kernels.layout import KernelPath, Layout, aligned_zeros

# Eight rollouts in lanes cost about as much as three on their own.
SMALLEST_LANE_BATCH = 4


class Rollouts:
    """B rollouts of `steps` steps, each of `substeps` substeps of `dt` seconds.

    `start` (B, 2, R, 4) holds the poses and rates. Per kind of element, `rows` is (E, C) and `values` is
    (B or 1, E, V), or (B or 1, steps, E, V) for holds. With no `path`, float32 takes the fastest one and
    float64 the scalar one. The choice ignores the number of cores, so results do too.
    """

    def __init__(
        self,
        start: ndarray,
        rows: Elements,
        values: Elements,
        *,
        steps: int,
        substeps: int,
        dt: float,
        path: KernelPath | None = None,
    ) -> None:
        _validate(start, rows, values, steps, substeps)
        if path is None:
            lanes: KernelPath = "batch" if len(start) >= SMALLEST_LANE_BATCH else "elements"
            path = lanes if start.dtype == np.float32 else "scalar"
        layout = self._layout = Layout(path, start.dtype, start.shape[2])
        self._start, self._values = start, values
        self._steps, self._substeps, self._dt = steps, int(substeps), float(dt)
        self._rows = Elements(*map(layout.pack_rows, rows))
        self._shared = [layout.pack_values(kind) if len(kind) == 1 else None for kind in values]
        firsts = range(0, len(start), layout.job_size)
        self._jobs = [slice(first, min(first + layout.job_size, len(start))) for first in firsts]
        self._kept: dict[int, tuple[ndarray, Elements]] = {}

    def forward(self, *, keep: bool = False) -> ndarray:
        """The state after each step, (B, steps, 2, R, 4). `backward` needs `keep`."""
        layout = self._layout
        result = np.empty((len(self._start), self._steps, *self._start.shape[1:]), layout.dtype)

        def run(job: slice) -> None:
            count = job.stop - job.start
            pairs = zip(self._shared, self._values, strict=True)
            values = Elements(
                *(layout.pack_values(own[job]) if all_ is None else all_ for all_, own in pairs)
            )
            states = layout.tables(self._steps + 1, 2)
            layout.plain_tables(states)[:count, 0] = self._start[job]
            rollout.forward(states, layout.tables(3), self._rows, values, self._dt, self._substeps)
            result[job] = layout.plain_tables(states)[:count, 1:]
            if keep:
                self._kept[job.start] = states, values

        in_parallel(run, self._jobs)
        return result

    def backward(self, d_result: ndarray) -> tuple[ndarray, Elements]:
        """The gradients of `start` and `values`, from that of `forward`'s result."""
        layout = self._layout
        length = min(self._substeps, rollout.TAPE_LENGTH)
        pieces = -(-self._substeps // length)

        def run(job: slice) -> list[ndarray]:
            count = job.stop - job.start
            states, values = self._kept[job.start]
            d_states, d_start = layout.tables(self._steps, 2), layout.tables(3)
            layout.plain_tables(d_states)[:count] = d_result[job]
            d_values = Elements(*(aligned_zeros(kind.shape, layout.dtype) for kind in values))
            scratch = layout.tables(pieces, 3), layout.tables(length + 1, 3)
            timing = self._dt, self._substeps
            rollout.backward(states, *scratch, self._rows, values, *timing, d_states, d_start, d_values)
            gradients = [layout.plain_tables(d_start)[:count, :2]]
            for packed, given in zip(d_values, self._values, strict=True):
                plain = layout.plain_values(packed, given.shape[-2])[:count]
                gradients.append(plain.sum(0, keepdims=True) if len(given) == 1 else plain)
            return gradients

        d_start, *d_values = map(np.concatenate, zip(*in_parallel(run, self._jobs), strict=True))
        pairs = zip(d_values, self._values, strict=True)
        return d_start, Elements(*(d.sum(0, keepdims=True) if len(given) == 1 else d for d, given in pairs))


def _validate(start: ndarray, rows: Elements, values: Elements, steps: int, substeps: int) -> None:
    """The kernels check no bounds, so everything that they index is checked here."""
    if start.ndim != 4 or start.shape[1::2] != (2, 4) or start.dtype not in (np.float32, np.float64):
        raise InputError(f"The start must be floats of shape (B, 2, R, 4), not {start.dtype} {start.shape}.")
    if steps < 1 or not 1 <= substeps <= rollout.MAX_SUBSTEPS:
        raise InputError(
            f"A rollout needs at least one step of 1 to {rollout.MAX_SUBSTEPS} substeps, "
            f"not {steps} of {substeps}."
        )
    kinds = zip(Elements._fields, rows, values, ROWS_PER_ELEMENT, VALUES_PER_ELEMENT, PER_STEP, strict=True)
    for name, own_rows, own_values, columns, size, per_step in kinds:
        if own_rows.shape[1:] != (columns,):
            raise InputError(f"The rows of {name} must have shape (E, {columns}), not {own_rows.shape}.")
        if own_rows.size and (own_rows.min() < 0 or own_rows.max() >= start.shape[2]):
            raise InputError(f"The {name} name a row outside 0 to {start.shape[2] - 1}.")
        shape = (steps, len(own_rows), size) if per_step else (len(own_rows), size)
        if own_values.shape[1:] != shape or len(own_values) not in (1, len(start)):
            raise InputError(
                f"The values of {name} must be {shape} for 1 or {len(start)} rollouts, not {own_values.shape}."
            )
