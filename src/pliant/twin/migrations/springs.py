"""Format 1 to 2 for `springs` and a `residual`'s backbone: values for what format 1 did not have.

Its material had no slack, plasticity or quadratic drag, and a cloth's bending went by its edges' areas. Those
are reproduced exactly. Its grasp fixed the nodes in an ellipsoid, or else the nearest one, and never slipped.
"""

import math

import numpy as np

from pliant.twin.migrations.names import Arrays, Header

_BACKBONES = {"springs": "parameters/", "residual": "parameters/backbone."}
# In 1/s^2: a fixture's pads, which act as a rigid joint, and those of another gripper. Firmer ones would also
# hold the fringe of its region rigidly.
_FIRM_PADS, _PADS = 1e8, 5e5
# The old grasp held the nodes within its radius of the nearest one. A region this much wider holds about the
# same nodes, and reaches about as far.
_WIDER = 1.55
# In node spacings, the least radius: for a rope or a cloth, and for a solid, of which it held four nodes.
_LEAST_RADIUS, _SOLID_RADIUS = 0.75, 1.15


def with_spring_defaults(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    if (prefix := _BACKBONES.get(str(header.get("model")))) is None:
        return header, arrays
    old = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
    config = header["config"].get("backbone", header["config"])
    new = _material(config["kind"], old, arrays) | _grasp(config["kind"], old)
    new["constants.log.quadratic_drag"] = math.log(1e-12)
    if "constants.log.rolling_friction" in old:
        new["constants.log.taper"] = 0.0
    floats = {prefix + key: np.asarray(value, np.float32) for key, value in new.items()}
    return header, arrays | floats | {f"{prefix}clamps_cloth": np.array(False)}


def _material(kind: str, old: Arrays, arrays: Arrays) -> dict[str, object]:
    share = arrays["config/edge_share"] / arrays["config/node_share"].sum()
    if kind == "cloth":
        return {
            "constants.bend_share": share * 8 / (3 + np.exp(old["constants.log.twist"])),
            "constants.log.slack": math.log(1e-12),
            "constants.log.yield_angle": math.log(2.0),
        }
    return {"constants.bend_share": share} | ({"constants.log.yield_strain": 0.0} if kind == "solid" else {})


def _grasp(kind: str, old: Arrays) -> dict[str, object]:
    centre, fixtures = old["grippers.centre"].copy(), old["grippers.fixture_nodes"]
    held = np.exp(old["grippers.log_radii"] + old["grippers.log_size"][:, None])
    radii = _WIDER * np.maximum(held, _SOLID_RADIUS if kind == "solid" else _LEAST_RADIUS)
    for gripper in np.flatnonzero(fixtures.any(1)):
        offsets = old["grippers.fixture_offsets"][gripper, fixtures[gripper]]
        centre[gripper] = offsets.mean(0)
        radii[gripper] = np.maximum(3 * np.abs(offsets - centre[gripper]).max(0), radii[gripper])
    return {
        "grippers.centre": centre,
        "grippers.log_radii": np.log(radii),
        "grippers.along_surface": np.ones_like(radii),
        "grippers.log_size": np.zeros(len(radii)),
        "grippers.log_stiffness": math.log(_FIRM_PADS if fixtures.any() else _PADS),
        "grippers.log_slip_force": math.log(1e6),
        "grippers.swivel": 1.0 if old["grippers.swivel"] > 0 else -1.0,
    }
