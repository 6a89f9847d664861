"""Creates the elements of an MJCF. A user's text only ever becomes the value of an attribute."""

from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from pliant.export.common import printable

TIME_STEP = 0.002  # s
# Constraints and contacts are nearly rigid: critically damped, with time constants of one and two steps.
EQUALITY = {"solref": (TIME_STEP, 1), "solimp": (0.999, 0.9999, 0.001)}
CONTACT = {"solref": (2 * TIME_STEP, 1), "solimp": (0.99, 0.999, 0.001)}


def add(parent: Element | None, tag: str, **values: Any) -> Element:
    """Create an element under `parent`. Attributes may be text, numbers or arrays."""
    texts = {
        key: value if isinstance(value, str) else " ".join(map(_format_number, np.ravel(value)))
        for key, value in values.items()
    }
    return Element(tag, texts) if parent is None else SubElement(parent, tag, texts)


def add_particle(
    parent: Element, name: str, position: np.ndarray, mass: float, radius: float, letters: str = "xyz"
) -> Element:
    """Add a body that only translates, with a slide joint `name` + letter along each of those axes."""
    body = add(parent, "body", name=name, pos=position)
    add(body, "inertial", pos=(0, 0, 0), mass=mass, diaginertia=[mass * radius**2] * 3)
    for letter in letters:
        add(body, "joint", name=name + letter, type="slide", axis=np.eye(3)["xyz".index(letter)])
    return body


def distinct_names(names: Iterable[str]) -> list[str]:
    """The names in printable letters. One that is then empty or taken gets underscores."""
    found: list[str] = []
    for name in map(printable, names):
        while not name or name in found:
            name += "_"
        found.append(name)
    return found


def _format_number(value: float) -> str:
    """Large values get 16 digits, since 10 would round a map coordinate to millimetres."""
    return f"{value:.10g}" if abs(value) < 10 else f"{value:.16g}"
