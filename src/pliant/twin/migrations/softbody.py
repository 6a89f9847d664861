"""Format 1 to 2: `softbody` got tendons, reinforced chambers, a stiffening material and actuator dynamics."""

import numpy as np

from pliant.twin.migrations.names import Arrays, Header

_TENDON_ARRAYS = (
    "tendon_controls",
    "tendon_signs",
    "tendon_bodies",
    "by_length",
    "tendon_stiffness",
    "slack",
)


def with_ideal_actuators(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """It has none of them."""
    if header.get("model") != "softbody":
        return header, arrays
    materials, chambers, controls = (
        arrays[f"config/assembly.{name}"] for name in ("materials", "by_volume", "strengths")
    )
    per_chamber, per_control = np.zeros(len(chambers)), np.zeros(len(controls))
    assembly = dict.fromkeys((*_TENDON_ARRAYS, "routes", "route_tendons"), np.zeros(0)) | {
        "materials": np.pad(materials, ((0, 0), (0, 1))),
        "reinforcement": per_chamber,
        "chamber_axes": np.tile([0.0, 0.0, 1.0], (len(chambers), 1)),
        "dynamics": np.zeros((len(controls), 4)),
    }
    parameters = {
        "constants.log.tendon_stiffness": np.zeros(0),
        "constants.log.reinforcement": per_chamber,
        "adjustments.coordinates.stiffening": np.zeros(len(materials)),
        "adjustments.coordinates.slack": np.zeros(0),
        "adjustments.coordinates.routes": np.zeros((0, 3)),
        "adjustments.coordinates.chamber_shifts": np.zeros((len(chambers), 3)),
        "actuators.neutral": per_control,
        "actuators.were_moved": np.ones(len(controls), bool),
        "actuators.ranges": per_control + 1,
    } | {f"actuators.coordinates.{name}": per_control for name in ("delay", "lag", "dead_band", "hysteresis")}
    added = {f"config/assembly.{name}": each for name, each in assembly.items()}
    return header, arrays | added | {f"parameters/{name}": each for name, each in parameters.items()}
