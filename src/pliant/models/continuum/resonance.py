"""Finds the frequency at which a robot rings, which gives its stiffness over its mass.

Friction and bumps excite that ringing at random. A fit to the commanded motion cannot predict it, and would
rather damp it away, so it is read from the spectrum.
"""

from collections.abc import Sequence

import numpy as np
from scipy.signal import find_peaks, welch

from pliant.data.actions import ActionTrack, Signal
from pliant.data.episode import Episode
from pliant.geometry.sampling import is_seen, subsample_evenly

# Seconds of one segment of Welch's method, and the frequencies in Hz at which the spectra are added up.
_SEGMENT, _FREQUENCIES = 2.0, np.arange(0.25, 25, 0.05)
# Frequencies below this multiple of the commands' bandwidth may be their harmonics.
_HARMONICS, _BANDWIDTH_POWER = 3.0, 0.9
# A peak has at least this many times the power of the valleys beside it. The logarithm of a spectrum of K
# segments scatters, so this over sqrt(K) is added to that of the ratio.
_PROMINENCE, _SCATTER = 2.0, 5.0
_MAX_EPISODES, _MIN_FRAMES = 64, 32


def ringing_frequency(episodes: Sequence[Episode], marker: int) -> float | None:
    """Hz, the lowest clear peak in the spectrum of the `marker`'s acceleration, if there is one."""
    (motion, commands), segments = np.zeros((2, len(_FREQUENCIES))), 0.0
    for index in subsample_evenly(np.arange(len(episodes)), _MAX_EPISODES):
        episode = episodes[index]
        if is_seen(path := episode.points[:, marker : marker + 1]).sum() >= _MIN_FRAMES:
            times = np.linspace(episode.time[0], episode.time[-1], episode.frame_count)
            motion += _spectrum(times, Signal.bridging_gaps(episode.time, path).at(times)[:, 0])
            commands += _spectrum(times, ActionTrack(episode).controls_at(times))
            segments += max(1, 2 * episode.duration / _SEGMENT - 1)
    bandwidth = _FREQUENCIES[np.searchsorted(commands.cumsum(), _BANDWIDTH_POWER * commands.sum())]
    levels = np.log(motion * _FREQUENCIES**4 + 1e-30)
    peaks = _FREQUENCIES[
        find_peaks(levels, prominence=np.log(_PROMINENCE) + _SCATTER / max(segments, 1) ** 0.5)[0]
    ]
    return next((float(peak) for peak in peaks if peak > _HARMONICS * bandwidth), None)


def _spectrum(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The power of `values` (T, D) at `_FREQUENCIES`. It is constant past the Nyquist frequency."""
    rate = 1 / (times[1] - times[0])
    length = min(len(times), max(round(_SEGMENT * rate), 8))
    frequencies, power = welch(values, rate, nperseg=length, nfft=4 * length, axis=0)
    return np.interp(_FREQUENCIES, frequencies, power.sum(1))
