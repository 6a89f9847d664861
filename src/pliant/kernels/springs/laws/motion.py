"""Semi-implicit Euler for nodes and frames, with the table's contact and with holds (kinematic constraints).

The `kick` of a node at the height z (m), under the force f (N), over a substep dt (s):

    u = rho (v + dt (f / m + g)) / (1 + dt q |v|)                the free velocity
    j = max(0, min((floor - z) / dt, ESCAPE_SPEED) - u_z)        the normal impulse per mass (m/s)
    v <- u + j e_z - min(1, mu j / |u_t|) u_t                    Coulomb friction on the horizontal part u_t

rho is the `retention`, which models linear air drag, q (1/m) the coefficient of quadratic drag, and mu that
of friction. The impact is inelastic.
"""

from pliant.kernels.algebra import Quaternion, Real, Vector, cross, dot, if_positive, sqrt, upward, vertical
from pliant.kernels.compiling import inlined
from pliant.kernels.springs.laws import TINY
from pliant.kernels.springs.laws.rotation import (
    normalise,
    normalise_adjoint,
    relative_rotation,
    relative_rotation_adjoint,
)

# gravity (m/s^2), 1 / mass (1/kg), share of the velocity that a substep keeps, floor (m), friction, q (1/m)
NODE_VALUES = "vrrrrr"
# 1 / inertia (1/(kg m^2)), share of the spin that a substep keeps
FRAME_VALUES = "rr"
# held (1 or 0), position at the end of the step (m)
HOLD_VALUES = "rv"
# held (1 or 0), frame at the end of the step
FRAME_HOLD_VALUES = "rrv"

# A node that starts under the table rises at this speed (m/s) and is not thrown.
ESCAPE_SPEED = 0.05


@inlined
def table_contact(height: Real, free: Vector, floor: Real, dt: float) -> tuple:
    """The vertical speed that just reaches the floor, the normal impulse j, u_t and 1 / |u_t|."""
    landing_speed = (floor - height) * (1.0 / dt)
    shortfall = if_positive(landing_speed - ESCAPE_SPEED, ESCAPE_SPEED, landing_speed) - vertical(free)
    sliding = free - upward(vertical(free))
    return (
        landing_speed,
        if_positive(shortfall, shortfall, 0.0),
        sliding,
        1.0 / sqrt(dot(sliding, sliding) + TINY),
    )


@inlined
def kick(position: Vector, velocity: Vector, force: Vector, values: tuple, dt: float) -> Vector:
    """The new velocity. Coulomb friction removes at most the whole slide, so a node truly sticks."""
    gravity, inverse_mass, retention, floor, friction, quadratic_drag = values
    slowing = quadratic_drag * dt * sqrt(dot(velocity, velocity) + TINY) + 1.0
    free = (velocity + (force * inverse_mass + gravity) * dt) * (retention / slowing)
    _, normal_impulse, sliding, inverse_speed = table_contact(vertical(position), free, floor, dt)
    friction_ratio = friction * normal_impulse * inverse_speed
    return free + upward(normal_impulse) - sliding * if_positive(1.0 - friction_ratio, friction_ratio, 1.0)


@inlined
def kick_adjoint(
    position: Vector, velocity: Vector, force: Vector, values: tuple, dt: float, d_result: Vector
) -> tuple:
    gravity, inverse_mass, retention, floor, friction, quadratic_drag = values
    speed = sqrt(dot(velocity, velocity) + TINY)
    slowing = quadratic_drag * dt * speed + 1.0
    kept = retention / slowing
    undamped = velocity + (force * inverse_mass + gravity) * dt
    landing_speed, normal_impulse, sliding, inverse_speed = table_contact(
        vertical(position), undamped * kept, floor, dt
    )
    friction_ratio = friction * normal_impulse * inverse_speed

    d_ratio = if_positive(1.0 - friction_ratio, -dot(d_result, sliding) * inverse_speed, 0.0)
    d_sliding = d_result * if_positive(1.0 - friction_ratio, -friction_ratio, -1.0) - sliding * (
        d_ratio * friction_ratio * inverse_speed
    )
    d_normal_impulse = if_positive(normal_impulse, vertical(d_result) + d_ratio * friction, 0.0)
    d_floor = if_positive(landing_speed - ESCAPE_SPEED, 0.0, d_normal_impulse * (1.0 / dt))
    d_free = d_result + d_sliding - upward(vertical(d_sliding) + d_normal_impulse)
    d_undamped, d_retention = d_free * kept, dot(d_free, undamped) / slowing
    d_gravity, d_slowing = d_undamped * dt, -d_retention * kept
    d_velocity = d_undamped + velocity * (d_slowing * quadratic_drag * dt / speed)
    d_friction, d_drag = d_ratio * normal_impulse, d_slowing * dt * speed
    d_values = (d_gravity, dot(d_gravity, force), d_retention, d_floor, d_friction, d_drag)
    return upward(-d_floor), d_velocity, d_gravity * inverse_mass, d_values


@inlined
def kick_frame(spin: Vector, torque: Vector, values: tuple, dt: float) -> Vector:
    """The new spin, in world axes. A frame's inertia is isotropic, so it has no gyroscopic term."""
    inverse_inertia, retention = values
    return (spin + torque * (inverse_inertia * dt)) * retention


@inlined
def kick_frame_adjoint(spin: Vector, torque: Vector, values: tuple, dt: float, d_result: Vector) -> tuple:
    inverse_inertia, retention = values
    d_spin = d_result * retention
    d_values = (dot(d_spin, torque) * dt, dot(d_result, spin + torque * (inverse_inertia * dt)))
    return d_spin, d_spin * (inverse_inertia * dt), d_values


@inlined
def hold(position: Vector, velocity: Vector, values: tuple, time_left: float) -> Vector:
    """The velocity that takes a held node straight to its target."""
    held, target = values
    return if_positive(held, (target - position) * (1.0 / time_left), velocity)


@inlined
def hold_adjoint(values: tuple, time_left: float, d_result: Vector) -> tuple:
    held, _ = values
    d_target = if_positive(held, d_result * (1.0 / time_left), 0.0)
    return -d_target, if_positive(held, 0.0, d_result), (held * 0.0, d_target)


@inlined
def hold_frame(frame: Quaternion, spin: Vector, values: tuple, time_left: float) -> Vector:
    """The spin that takes a held frame to its target by the shorter way, to first order in the angle."""
    held, target_w, target_axis = values
    error_w, error_axis = relative_rotation(frame, (target_w, target_axis))
    return if_positive(held, error_axis * if_positive(error_w, 2.0 / time_left, -2.0 / time_left), spin)


@inlined
def hold_frame_adjoint(frame: Quaternion, values: tuple, time_left: float, d_result: Vector) -> tuple:
    held, target_w, target_axis = values
    target, zero = (target_w, target_axis), held * 0.0
    error_w, _ = relative_rotation(frame, target)
    d_axis = if_positive(held, d_result * if_positive(error_w, 2.0 / time_left, -2.0 / time_left), 0.0)
    d_frame, d_target = relative_rotation_adjoint(frame, target, (zero, d_axis))
    return d_frame, if_positive(held, 0.0, d_result), (zero, d_target[0], d_target[1])


@inlined
def _drift_unnormalised(frame: Quaternion, half_angle: Vector) -> Quaternion:
    return frame[0] - dot(half_angle, frame[1]), frame[1] + half_angle * frame[0] + cross(
        half_angle, frame[1]
    )


@inlined
def drift_frame(frame: Quaternion, spin: Vector, dt: float) -> Quaternion:
    """normalise(q + dt / 2 (0, spin) q): the frame q one substep later."""
    return normalise(_drift_unnormalised(frame, spin * (0.5 * dt)))


@inlined
def drift_frame_adjoint(frame: Quaternion, spin: Vector, dt: float, d_result: Quaternion) -> tuple:
    half_angle = spin * (0.5 * dt)
    d_w, d_axis = normalise_adjoint(_drift_unnormalised(frame, half_angle), d_result)
    d_frame = (d_w + dot(d_axis, half_angle), d_axis - half_angle * d_w + cross(d_axis, half_angle))
    return d_frame, (d_axis * frame[0] - frame[1] * d_w + cross(frame[1], d_axis)) * (0.5 * dt)
