"""The numbers that tell a pretrained network what an object is made of. All zeros mean "unknown"."""

import math

import numpy as np

from pliant.geometry.structure import KINDS, Kind

MATERIAL_WIDTH = 8


def material_code(
    kind: Kind,
    *,
    bending: float = 0.12,
    stiffness: float = 20.0,
    friction: float = 0.5,
    drag: float = 0.5,
    is_plastic: bool = False,
) -> np.ndarray:
    """(MATERIAL_WIDTH,), each about one in size. The defaults are the middle of what pretraining shows.

    Args:
        kind: Of the object.
        bending: A rope's or a cloth's bending length (bend / g)^(1/3), as a share of its size.
        stiffness: A solid's modulus, over the stress in it when it hangs.
        friction: On the table.
        drag: 1/s, in the air.
        is_plastic: Whether a dent stays.
    """
    code = [
        *(kind == each for each in KINDS),
        math.log(bending / 0.12) * (kind != "solid"),
        math.log(stiffness / 20) * (kind == "solid"),
        2 * math.log(friction / 0.5),
        math.log(drag / 0.5),
        2 * is_plastic,
    ]
    return np.array(code, np.float32)
