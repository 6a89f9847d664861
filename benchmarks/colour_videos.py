"""Generated captures reconstructed from colour alone, as `splat-graph` does it, with their ground truth."""

import dataclasses
import hashlib
import inspect
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pliant
from benchmarks.common import Options, code_version, generated
from benchmarks.generated_video import with_true_future
from pliant.data.schema import ACTION_KEYS
from pliant.synthetic import Specimen
from pliant.twin.initial_splats import InitialSplats

CAMERAS = 3


@dataclass(frozen=True)
class ColourVideo:
    """One generated capture, with what is needed to score a prediction of it.

    Attributes:
        specimen: The generated object.
        initial: The video, and the splats of its first frame.
        truth: The simulator's episode.
        future: The points of `initial`, each moving with the nearest point of the true surface.
    """

    specimen: Specimen
    initial: InitialSplats
    truth: pliant.Episode
    future: pliant.Episode

    def extended_to(self, truth: pliant.Episode) -> "ColourVideo":
        """The same start, with a longer `truth` and its actions."""
        episode = self.initial.episode
        later = ((0, truth.frame_count - episode.frame_count), (0, 0), (0, 0))
        points = np.pad(episode.points, later, constant_values=np.nan)
        actions = {key: getattr(truth, key) for key in ACTION_KEYS}
        episode = dataclasses.replace(episode, time=truth.time, points=points, **actions)
        initial = dataclasses.replace(self.initial, episode=episode)
        return ColourVideo(self.specimen, initial, truth, _future(self.specimen, initial, truth))


def colour_videos(
    options: Options, specimen: Specimen, seed: int, count: int, seconds: float
) -> list[ColourVideo]:
    """Cached on disk. The captures keep their depth, which only the scores read."""
    folder, truths = generated(options, specimen, seed, count, seconds, CAMERAS)
    version = hashlib.sha256(Path(inspect.getfile(InitialSplats)).read_bytes()).hexdigest()[:4]
    loaded = []
    for truth in truths:
        film = pliant.Film(folder / "captures" / truth.name)
        stem = folder / f"initial-{code_version('perception', 'splats')}-{version}" / truth.name
        splats, start, future = (stem.with_suffix(each) for each in (".ply", ".npz", ".future.npz"))
        if not future.exists():
            initial = InitialSplats.of(film, depth=False, steps=4 if options.quick else None)
            pliant.save_splats(splats, initial.splats)
            initial.episode.save(start)
            _future(specimen, initial, truth).save(future)
        initial = InitialSplats(film, pliant.load_splats(splats), pliant.load_episode(start, warn=False))
        loaded.append(ColourVideo(specimen, initial, truth, pliant.load_episode(future, warn=False)))
    return loaded


def _future(specimen: Specimen, initial: InitialSplats, truth: pliant.Episode) -> pliant.Episode:
    points = initial.episode.points.copy()
    points[1] = points[0]
    return with_true_future(specimen, truth, initial.episode.with_points(points))
