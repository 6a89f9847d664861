"""A Hooke spring with a dashpot along it."""

from pliant.kernels.algebra import Vector, dot, sqrt
from pliant.kernels.compiling import inlined
from pliant.kernels.laws import TINY

# stiffness (N/m), damping (N s/m), rest length (m)
SPRING_VALUES = "rrr"


@inlined
def spring(span: Vector, span_rate: Vector, values: tuple) -> Vector:
    """The force on the first node, from the vector to the second and its rate."""
    stiffness, damping, rest_length = values
    length = sqrt(dot(span, span) + TINY)
    inverse = 1.0 / length
    tension = stiffness * (length - rest_length) + damping * dot(span_rate, span) * inverse
    return span * (tension * inverse)


@inlined
def spring_adjoint(span: Vector, span_rate: Vector, values: tuple, d_force: Vector) -> tuple:
    stiffness, damping, rest_length = values
    length = sqrt(dot(span, span) + TINY)
    inverse = 1.0 / length
    stretch = length - rest_length
    speed = dot(span_rate, span) * inverse
    pull = (stiffness * stretch + damping * speed) * inverse
    d_tension = dot(d_force, span) * inverse
    d_product = d_tension * damping * inverse
    d_stretch = d_tension * stiffness
    d_length = d_stretch - d_tension * pull - d_product * speed
    d_span = d_force * pull + span_rate * d_product + span * (d_length * inverse)
    return d_span, span * d_product, (d_tension * stretch, d_tension * speed, -d_stretch)
