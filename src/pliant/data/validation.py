"""Checks on the values of an episode, and their conversion to one form."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pliant.data.schema import AXIS_NOUNS, FIELDS, ArrayHeader, check_layouts, describe_field, stored_type
from pliant.data.timestamps import without_repeated_stamps
from pliant.data.wrenches import WRENCH_KEYS
from pliant.errors import InputError

LARGEST_VALUE = np.finfo(np.float32).max
# A norm this near to one is rounding. A farther one suggests other data, such as Euler angles.
QUATERNION_TOLERANCE = 0.05
# Metres from the tool centre. A finger that is given in millimetres reaches farther.
_LARGEST_FINGER = 2.0


def normalise(label: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a value for every key of an episode, in its stored form and in memory of its own."""
    arrays = {key: as_array(label, key, value) for key, value in given.items() if value is not None}
    shapes = check_layouts(
        label, {key: ArrayHeader(array.shape, array.dtype) for key, array in arrays.items()}
    )
    arrays = {key: _convert(label, key, arrays[key].reshape(shape), shapes) for key, shape in shapes.items()}

    if "gripper_rotation" in arrays:
        # Trackers write zeros for a pose that they have lost.
        arrays["gripper_rotation"][~arrays["gripper_rotation"].any(axis=-1)] = np.nan
    arrays = without_repeated_stamps(label, arrays)
    _check_signs(label, arrays)
    _check_fingers(label, arrays)
    _check_connectivity(label, arrays)
    _check_seen(label, arrays)
    if "gripper_rotation" in arrays:
        _make_unit(label, "gripper_rotation", arrays["gripper_rotation"])
    if "boxes" in arrays:
        _make_unit(label, "boxes", arrays["boxes"][:, 6:])

    defaults = dict.fromkeys(FIELDS) | {"tracked": True, "driven": np.empty(0, np.int64)}
    return defaults | {key: array if array.ndim else array.item() for key, array in arrays.items()}


def as_array(label: str, key: str, value: Any) -> np.ndarray:
    """Turn an array-like into an array, without a copy where possible. Masked numbers become NaN."""
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "iuf":
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{label}: `{key}` is not a rectangular array of numbers ({error}). Give {describe_field(key)}."
        ) from error


def _convert(label: str, key: str, array: np.ndarray, shapes: Mapping[str, tuple[int, ...]]) -> np.ndarray:
    field = FIELDS[key]
    has_gaps = array.dtype.kind == "f" and _check_floats(label, key, array)
    if field.kind == "flag":
        _refuse(label, key, array, (array != 0) & (array != 1), "Give true or false, or 1 or 0.")
    if field.kind == "index":
        _refuse(label, key, array, array % 1 != 0, "Indices must be whole numbers.")
        indexed, noun = ("obstacle_vertices", "vertices") if key == "obstacle_faces" else ("points", "points")
        count = shapes[indexed][-2]
        advice = f"That index is out of range: `{indexed}` has {count} {noun}, so use 0 to {count - 1}."
        _refuse(label, key, array, (array < 0) | (array >= np.int64(count)), advice)
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN is harmless.
        stored = array.astype(stored_type(key, array.dtype), order="C")
    # A position is seen whole or not at all, but a sensor may measure only some components of a wrench.
    if has_gaps and key not in WRENCH_KEYS:
        stored[np.isnan(stored).any(axis=-1)] = np.nan
    return stored


def _check_floats(label: str, key: str, array: np.ndarray) -> bool:
    """Refuse infinities, huge values and misplaced NaN. Return whether there are gaps."""
    if array.min() >= -LARGEST_VALUE and array.max() <= LARGEST_VALUE:
        return False
    may_have_gaps = FIELDS[key].may_have_gaps
    advice = "Mark what was not seen with NaN." if may_have_gaps else "Give a finite number."
    _refuse(label, key, array, np.isinf(array), f"Infinite values cannot be used. {advice}")
    too_large = (array > LARGEST_VALUE) | (array < -LARGEST_VALUE)
    _refuse(label, key, array, too_large, f"That is too large for float32. {advice}")
    if not may_have_gaps:
        _refuse(label, key, array, np.isnan(array), f"This key cannot have gaps. {advice}")
    return True


def _refuse(label: str, key: str, array: np.ndarray, is_bad: np.ndarray, advice: str) -> None:
    """Raise for the first entry of `array` that `is_bad` marks, if there is one."""
    if is_bad.any():
        index = np.unravel_index(is_bad.argmax(), is_bad.shape)
        found = str(array[index]).replace("nan", "NaN")
        raise InputError(f"{label}: `{key}` is {found}{_place(key, index)}. {advice}")


def _place(key: str, index: tuple[np.intp, ...]) -> str:
    axes = zip(FIELDS[key].shape, index, strict=False)
    parts = [f"{AXIS_NOUNS[axis]} {position}" for axis, position in axes if isinstance(axis, str)]
    return " at " + ", ".join(parts) if parts else ""


def _check_signs(label: str, arrays: Mapping[str, np.ndarray]) -> None:
    for key in ("mass", "load_mass", "gripper_radius"):
        if key in arrays:
            _refuse(label, key, arrays[key], arrays[key] <= 0, "Give a positive number, or leave it out.")
    for key, columns in (("spheres", slice(3, 4)), ("capsules", slice(6, 7)), ("boxes", slice(3, 6))):
        if key in arrays:
            sizes = arrays[key][:, columns]
            _refuse(label, key, sizes, sizes <= 0, f"Sizes must be positive. Give {describe_field(key)}.")
    for key in ("gripper_opening", "finger_openings"):
        if key in arrays:
            _refuse(label, key, arrays[key], arrays[key] < 0, "It cannot be negative: use 0 for shut.")


def _check_fingers(label: str, arrays: Mapping[str, np.ndarray]) -> None:
    if "finger_capsules" in arrays:
        radii, openings = arrays["finger_capsules"][..., 6], arrays["finger_openings"]
        is_bad = (radii <= 0) | ~np.isclose(radii, radii[:, :1])
        advice = "A capsule's radius comes last, and must be positive and the same at every opening."
        _refuse(label, "finger_capsules", radii, is_bad, advice)
        falls = np.diff(openings, prepend=-1) <= 0
        _refuse(label, "finger_openings", openings, falls, "Give each gripper's openings in rising order.")
        sizes = np.abs(arrays["finger_capsules"])
        _refuse(label, "finger_capsules", arrays["finger_capsules"], sizes > _LARGEST_FINGER, "Give metres.")
        if (opening := arrays.get("gripper_opening")) is not None and openings.shape[1] > 1:
            advice = f"The fingers open to {openings.max():g} m. Give the gap in metres."
            _refuse(label, "gripper_opening", opening, opening > 1.5 * openings[:, -1], advice)


def _check_connectivity(label: str, arrays: Mapping[str, np.ndarray]) -> None:
    for key in ("driven", "edges", "faces", "obstacle_faces"):
        if key not in arrays:
            continue
        if key != "obstacle_faces" and not arrays.get("tracked", True):
            raise InputError(
                f"{label}: `{key}` names points by index, but `tracked` is false, so an index means another "
                f"point in each frame. Leave `{key}` out, or set `tracked` to true."
            )
        ordered = np.sort(arrays[key], axis=-1)
        repeats = ordered[..., 1:] == ordered[..., :-1]
        if repeats.any():
            index = np.unravel_index(repeats.argmax(), repeats.shape)
            advice = "List each point once." if key == "driven" else "Remove it, or join different points."
            raise InputError(
                f"{label}: `{key}` names point {ordered[index]} twice{_place(key, index[:-1])}. {advice}"
            )


def _check_seen(label: str, arrays: Mapping[str, np.ndarray]) -> None:
    never_seen = np.isnan(arrays["points"][..., 0]).all(axis=0)
    if never_seen.all():
        raise InputError(f"{label}: `points` is NaN throughout, so no point is ever seen. Give positions.")
    if "driven" in arrays and never_seen[arrays["driven"]].any():
        point = arrays["driven"][never_seen[arrays["driven"]].argmax()]
        raise InputError(
            f"{label}: `driven` names point {point}, which is never seen (NaN in every frame). "
            "Give its motion, or take it out of `driven`."
        )
    for key in ("gripper_position", "gripper_rotation"):
        if key in arrays and (missing := np.isnan(arrays[key][..., 0]).all(axis=0)).any():
            raise InputError(
                f"{label}: `{key}` is NaN in every sample of gripper {missing.argmax()}, which is thus "
                "never seen. Give at least one sample, or leave that gripper out."
            )


def _make_unit(label: str, key: str, quaternions: np.ndarray) -> None:
    length = np.linalg.norm(quaternions, axis=-1)
    departure = np.abs(length - 1)
    advice = "Give unit quaternions, w first: (1, 0, 0, 0) is no rotation."
    _refuse(label, key, quaternions, departure > QUATERNION_TOLERANCE, advice)
    # Dividing again would change last bits, and saving and loading should give the same episode back.
    rough = departure > 1e-14
    quaternions[rough] /= length[rough, None]
