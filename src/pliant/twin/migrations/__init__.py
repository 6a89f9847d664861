"""Brings a twin's file of an older format up to date. No other package knows the older formats.

To change what a twin stores, raise `FORMAT_VERSION` and add its steps to `_MIGRATIONS`.
"""

import numpy as np

from pliant.twin.migrations.grasps import with_shared_grasp
from pliant.twin.migrations.names import Arrays, Header, with_standard_names
from pliant.twin.migrations.particle_grid import with_idle_parts
from pliant.twin.migrations.softbody import with_ideal_actuators
from pliant.twin.migrations.splat_graph import with_implicit_step
from pliant.twin.migrations.springs import with_spring_defaults
from pliant.twin.posterior import Posterior
from pliant.twin.training_log import TrainingLog

FORMAT_VERSION = 2


def _without_a_log(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Format 1 had no intervals and no training log, and kept nothing of the recordings for its radius."""
    unknown = (
        {"errors/shapes": np.zeros((0, 4)), "errors/takes": np.array(0)} if "errors/radius" in arrays else {}
    )
    return header | {"posterior": Posterior().as_json(), "log": vars(TrainingLog())}, arrays | unknown


def _with_ranges_by_control(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Format 1 also kept the largest magnitude of any control, which the range of each one says."""
    actions = header["actions"] and {key: each for key, each in header["actions"].items() if key != "control"}
    return header | {"actions": actions}, arrays


# By version, the steps that lead to the next one.
_MIGRATIONS = {
    1: (
        with_standard_names,
        with_spring_defaults,
        with_shared_grasp,
        with_idle_parts,
        with_implicit_step,
        with_ideal_actuators,
        _without_a_log,
        _with_ranges_by_control,
    )
}


def migrated(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A file's contents in the current format."""
    for version in range(header["version"], FORMAT_VERSION):
        for step in _MIGRATIONS[version]:
            header, arrays = step(header, arrays)
    return header | {"version": FORMAT_VERSION}, arrays
