"""Packs plain arrays into the layouts of `tables`, one job at a time, and unpacks the results."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

from pliant.kernels.lanes import WIDTH

KernelPath = Literal["scalar", "elements", "batch"]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> ndarray:
    """Zeros that start on a cache line, so that no register straddles two."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@dataclass(frozen=True)
class Layout:
    """A job is one rollout, or eight on the `batch` path. Plain arrays lead with the job's rollouts."""

    path: KernelPath
    dtype: np.dtype
    row_count: int

    @property
    def job_size(self) -> int:
        return WIDTH if self.path == "batch" else 1

    def table_shape(self) -> tuple[int, ...]:
        if self.path == "batch":
            return (self.row_count, 4, WIDTH)
        # Lanes past the last element work on a spare row.
        return (self.row_count + (self.path == "elements"), 4)

    def tables(self, *leading: int) -> ndarray:
        return aligned_zeros((*leading, *self.table_shape()), self.dtype)

    def plain_tables(self, tables: ndarray) -> ndarray:
        """A view (job size, ..., R, 4) of packed tables."""
        if self.path == "batch":
            return np.moveaxis(tables, -1, 0)
        return tables[None, ..., : self.row_count, :]

    def pack_rows(self, rows: ndarray) -> ndarray:
        """Element rows (E, C)."""
        if self.path == "elements":
            rows = self._deal(rows, self.row_count)
        return np.ascontiguousarray(rows, np.uint32)

    def pack_values(self, values: ndarray) -> ndarray:
        """Element values (rollouts, ..., E, V). One rollout's serve all; missing rollouts get zeros."""
        if self.path == "batch":
            packed = aligned_zeros((*values.shape[1:], WIDTH), self.dtype)
            packed[..., : WIDTH if len(values) == 1 else len(values)] = np.moveaxis(values, 0, -1)
            return packed
        arranged = self._deal(values[0], 0) if self.path == "elements" else values[0]
        packed = aligned_zeros(arranged.shape, self.dtype)
        packed[...] = arranged
        return packed

    def plain_values(self, packed: ndarray, count: int) -> ndarray:
        """(job size, ..., count, V) from packed values."""
        if self.path == "batch":
            return np.moveaxis(packed, -1, 0)
        if self.path == "elements":
            *leading, blocks, size, _ = packed.shape
            packed = np.moveaxis(packed, -1, -3).reshape(*leading, WIDTH * blocks, size)[..., :count, :]
        return packed[None]

    @staticmethod
    def _deal(array: ndarray, padding: int) -> ndarray:
        """(..., E, V) to (..., E / 8, V, 8), an eighth of the list per lane.

        Neighbours in the list tend to share a node. Dealt like this they never meet in one register,
        where each would wait for the other's store.
        """
        *leading, count, size = array.shape
        blocks = -(-count // WIDTH)
        padded = np.full((*leading, blocks * WIDTH, size), padding, array.dtype)
        padded[..., :count, :] = array
        return np.moveaxis(padded.reshape(*leading, WIDTH, blocks, size), -3, -1)
