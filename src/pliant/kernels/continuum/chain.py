"""The kinematics of n links, of which the first starts at the origin. At zero strain they lie along z.

A link's *strain* is a row (e, theta). It is (1 + e) times as long as at rest, and is turned against the link
before it by the quaternion (1, theta / 2), normalised. For small angles theta is the rotation vector in rad.
"""

from typing import NamedTuple

from numpy import ndarray

from pliant.kernels.algebra import Vector, cross, dot, upward, vertical
from pliant.kernels.compiling import inlined, subroutine
from pliant.kernels.springs.laws.rotation import compose, inverse, normalise, rotate
from pliant.kernels.springs.tables import set_values, values_of


class Chain(NamedTuple):
    """The links, and P points that they carry.

    Attributes:
        length: Metres, of one link at rest.
        links: (P,) that carry the points, at `places` (P, 3) m in their own axes at rest.
        frames: (n, 7) scratch: each link's start in m, and its quaternion.
        sums: (n, 7) scratch: the force on each link, its moment about the origin, and its stretching work.
    """

    length: float
    links: ndarray
    places: ndarray
    frames: ndarray
    sums: ndarray


@subroutine
def pose(chain: Chain, strains: ndarray, positions: ndarray) -> None:
    """Fill the `frames`, and the points' `positions` (P, 3) m, for the `strains` (n, 4)."""
    stretch, angles = values_of(strains, 0, "rv")
    one, start = stretch * 0.0 + 1.0, angles * 0.0
    rotation = (one, start)
    for link in range(len(strains)):
        stretch, angles = values_of(strains, link, "rv")
        rotation = compose(rotation, normalise((one, angles * 0.5)))
        set_values(chain.frames, link, (start, rotation))
        start = start + rotate(rotation, upward((stretch + 1.0) * chain.length))
    for point in range(len(positions)):
        link, place = chain.links[point], vector_of(chain.places, point)
        start, w, axis = values_of(chain.frames, link, "vrv")
        stretched = place + upward(vertical(place) * values_of(strains, link, "rv")[0])
        set_values(positions, point, (start + rotate((w, axis), stretched),))


@subroutine
def generalised_forces(
    chain: Chain, strains: ndarray, positions: ndarray, forces: ndarray, result: ndarray
) -> None:
    """`result` (n, 4) = J^T `forces` (P, 3), with J = d positions / d strains. Call `pose` first.

    A joint feels the moment t of all forces beyond it. In the axes before the joint, and with g = theta / 2,
    its generalised force is (t - g x t) / (1 + |g|^2).
    """
    for link in range(len(strains)):
        for column in range(7):
            chain.sums[link, column] = 0.0
    for point in range(len(positions)):
        link, own = chain.links[point], vector_of(forces, point)
        force, moment, work = values_of(chain.sums, link, "vvr")
        w, axis = values_of(chain.frames, link, "vrv")[1:]
        work = work + dot(own, rotate((w, axis), upward(vertical(vector_of(chain.places, point)))))
        set_values(chain.sums, link, (force + own, moment + cross(vector_of(positions, point), own), work))
    force = moment = values_of(strains, 0, "rv")[1] * 0.0
    for link in range(len(strains) - 1, -1, -1):
        start, w, axis = values_of(chain.frames, link, "vrv")
        own_force, own_moment, work = values_of(chain.sums, link, "vvr")
        work = work + vertical(rotate(inverse((w, axis)), force)) * chain.length
        force, moment = force + own_force, moment + own_moment
        gibbs = values_of(strains, link, "rv")[1] * 0.5
        # In the axes after the joint, as here, the cross product has the other sign.
        torque = rotate(inverse((w, axis)), moment - cross(start, force))
        set_values(result, link, (work, (torque + cross(gibbs, torque)) / (dot(gibbs, gibbs) + 1.0)))


@inlined
def vector_of(vectors: ndarray, index: int) -> Vector:
    """A row of an array (n, 3)."""
    return values_of(vectors, index, "v")[0]
