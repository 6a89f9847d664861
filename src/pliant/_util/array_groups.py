"""Groups of named arrays in one flat dictionary, as files store them."""

from typing import Any

import numpy as np


def section(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays named `prefix/...`, without the prefix."""
    return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def sections(**groups: dict[str, Any]) -> dict[str, np.ndarray]:
    """The inverse of `section`, for arrays or tensors."""
    return {
        f"{prefix}/{name}": np.asarray(a) for prefix, group in groups.items() for name, a in group.items()
    }
