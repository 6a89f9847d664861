"""A first-order lag followed by a play operator, over time, and its adjoint.

    s[t] = s[t-1] + rate (u[t] - s[t-1])
    p[t] = clamp(p[t-1], s[t] - play, s[t] + play)

The inputs u are (B, T, A). `states` (B, 2, T + 1, A) has s and p, with the given ones in front, and
`constants` (2, A) has each actuator's rate and play.
"""

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine


@subroutine
def _lag_and_play(inputs: ndarray, constants: ndarray, states: ndarray) -> None:
    for rollout in range(len(inputs)):
        lagged, played = states[rollout, 0], states[rollout, 1]
        for t in range(inputs.shape[1]):
            for a in range(inputs.shape[2]):
                rate, play = constants[0, a], constants[1, a]
                lagged[t + 1, a] = now = lagged[t, a] + rate * (inputs[rollout, t, a] - lagged[t, a])
                played[t + 1, a] = min(max(played[t, a], now - play), now + play)


@subroutine
def _lag_and_play_adjoint(
    inputs: ndarray,
    constants: ndarray,
    states: ndarray,
    d_inputs: ndarray,
    d_constants: ndarray,
    d_states: ndarray,
) -> None:
    """`d_states` comes as the loss's gradient, and ends with that of the given states in front."""
    for rollout in range(len(inputs)):
        lagged, played = states[rollout, 0], states[rollout, 1]
        d_lagged, d_played = d_states[rollout, 0], d_states[rollout, 1]
        for t in range(inputs.shape[1] - 1, -1, -1):
            for a in range(inputs.shape[2]):
                rate, play, pull = constants[0, a], constants[1, a], lagged[t + 1, a] - played[t, a]
                if abs(pull) < play:
                    d_played[t, a] += d_played[t + 1, a]
                else:
                    d_lagged[t + 1, a] += d_played[t + 1, a]
                    d_constants[1, a] -= d_played[t + 1, a] * (int(pull > 0.0) - int(pull < 0.0))
                d_inputs[rollout, t, a] = rate * d_lagged[t + 1, a]
                d_constants[0, a] += (inputs[rollout, t, a] - lagged[t, a]) * d_lagged[t + 1, a]
                d_lagged[t, a] += (1.0 - rate) * d_lagged[t + 1, a]


lag_and_play = kernel(_lag_and_play)
lag_and_play_adjoint = kernel(_lag_and_play_adjoint)
