"""Data sets that stay on disk. Here any size counts as large."""

import copy
import dataclasses
import gc
import itertools
import json
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.data import lazy, stored
from pliant.data.schema import FIELDS
from pliant.fitting import split
from pliant.fitting.split import split_of
from tests.scenes import arc, shaken

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.chdir(tmp_path)


def saved(episodes, folder="train"):
    for index, episode in enumerate(episodes):
        episode.save(f"{folder}/{index:03}.npz")
    return folder


def eager(folder):
    return [pliant.load_episode(path) for path in sorted(Path(folder).iterdir())]


def most_held(work):
    """Bytes. Mapped pages do not count here; `benchmarks distributed` measures the whole process."""
    # The tests' own threshold would leave garbage that a user's process collects.
    threshold = gc.get_threshold()
    gc.set_threshold(700)
    tracemalloc.start()
    try:
        # Paths intern their parts, and now and then Python rebuilds its table of those, which takes
        # megabytes. So make it do that first.
        for number in itertools.count():
            sys.intern(f"part {number}")
            if tracemalloc.get_traced_memory()[1] > 1e6:
                break
        tracemalloc.clear_traces()
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.set_threshold(*threshold)


@pytest.mark.parametrize("form", ["plain", "compressed", "big-endian", "fortran", "partly unseen"])
def test_a_lazy_episode_has_what_its_file_has(recordings, form):
    points = recordings[0].points.copy()
    points[3, 4, 0] = np.nan if form == "partly unseen" else 0.0
    points = {"big-endian": points.astype(">f8"), "fortran": np.asfortranarray(points)}.get(form, points)
    (np.savez_compressed if form == "compressed" else np.savez)(
        "a.npz", time=recordings[0].time, points=points
    )
    (episode,), expected = pliant.load_episodes("a.npz"), pliant.load_episode("a.npz")
    assert isinstance(vars(episode)["points"].file, stored._SourceFile) == (form == "plain")
    copies = pickle.loads(pickle.dumps(episode)), copy.deepcopy(episode), dataclasses.replace(episode)
    for each in (episode, *copies):
        for key in (*FIELDS, "name", "frame_count", "point_count", "duration"):
            np.testing.assert_array_equal(getattr(each, key), getattr(expected, key))
    with pytest.raises(ValueError, match="read-only"):
        episode.points[0] = 0


def test_only_a_large_set_is_lazy_and_then_all_of_it(recordings, monkeypatch):
    monkeypatch.setattr(lazy, "MOST_BYTES_IN_MEMORY", 4 * recordings[0].points.nbytes)
    assert {type(each) for each in pliant.load_episodes(saved(recordings[:4]))} == {pliant.Episode}
    assert {type(each) for each in pliant.load_episodes(saved(recordings))} == {lazy.LazyEpisode}


def test_bad_files_are_refused_at_once_and_changed_ones_when_read(recordings):
    first, second, *_ = pliant.load_episodes(saved(recordings))
    recordings[1].save(first.source)
    Path(second.source).unlink()
    for episode, message in ((first, "000.npz: has changed"), (second, "001.npz: can no longer be read")):
        with pytest.raises(pliant.InputError, match=message):
            pliant.fit([episode], steps=1)
    np.savez("train/last.npz", time=recordings[0].time, points=np.inf * (1 + recordings[0].points ** 2))
    with pytest.raises(pliant.InputError, match=r"last.npz.*Infinite"):
        pliant.load_episodes("train")


@pytest.mark.parametrize(("model", "is_registered"), [("auto", False), ("springs", True)])
def test_a_lazy_fit_gives_the_same_twin(recordings, model, is_registered):
    episodes = [
        each.with_points(each.points + np.array([50.0, 0, 0])) for each in recordings[:3]
    ] + recordings[3:]
    if is_registered:
        episodes[1] = dataclasses.replace(
            episodes[1], points=episodes[1].points[:, :-1], driven=[0, 1, 7], edges=None
        )
    for name, given in (("lazy", pliant.load_episodes(saved(episodes))), ("eager", eager("train"))):
        twin = pliant.fit(given, model=model, steps=4)
        twin.save(name)
    assert Path("lazy").read_bytes() == Path("eager").read_bytes()
    assert not is_registered or twin.model.stats.registered


def test_a_model_is_built_from_a_sample_that_has_every_kind(recordings, monkeypatch):
    monkeypatch.setattr(split, "_MAX_BUILD_EPISODES", 2)
    episodes = [dataclasses.replace(recordings[0], ground=-1 if index == 5 else None) for index in range(12)]
    studied = split_of(pliant.load_episodes(saved(episodes)), 0).episodes_to_build_from()
    assert [each.ground for each in studied] == [None, -1, None]


def test_memory_does_not_follow_the_size_of_the_data_set(twin, run, monkeypatch):
    monkeypatch.setattr(split, "_MAX_BUILD_EPISODES", 4)
    episode = shaken(arc(), [0, 1, 7, 8], seconds=10)
    size = 40 * episode.points.nbytes
    saved([episode] * 40)
    assert most_held(lambda: split_of(eager("train"), 0)) > size
    assert (
        most_held(lambda: split_of(pliant.load_episodes("train"), 0).episodes_to_build_from()) < 0.25 * size
    )
    twin.save("a.twin")
    # The first run imports the commands, which would count too.
    run("predict", "a.twin", "train/000.npz", "-o", "first")
    assert most_held(lambda: run("predict", "a.twin", "train", "-o", "out")) < 0.5 * size
    assert len(list(Path("out").iterdir())) == 40


def test_predictions_and_scores_are_the_same(twin, recordings, run):
    twin.save("a.twin")
    result = json.loads(run("eval", "a.twin", saved(recordings), "--json", "--report", "a.html")[1])
    assert result == twin.evaluate(eager("train")).as_dict()
    held = twin.evaluate(pliant.load_episodes("train/000.npz")).predictions[0]
    assert all(isinstance(vars(held)[key], stored.StoredArray) for key in ("points", "error_radius"))
    assert run("predict", "a.twin", "train", "-o", "out")[0] == 0
    for prediction, episode in zip(eager("out"), recordings, strict=True):
        np.testing.assert_array_equal(prediction.points, twin.predict(episode).points)


def test_views_of_many_episodes_keep_few_files_open(recordings, monkeypatch):
    monkeypatch.setattr(stored, "_MOST_MAPPINGS", len(stored._mappings) + 3)
    episodes = pliant.load_episodes(saved(recordings * 8))
    before = len(list(Path("/dev/fd").iterdir()))
    firsts = [each.points[0] for each in episodes]
    assert len(list(Path("/dev/fd").iterdir())) < before + 10
    np.testing.assert_array_equal(firsts[-1], recordings[-1].points[0])
    assert not firsts[-1].flags.writeable


def test_an_episode_outlives_being_saved_over_its_source(recordings):
    episode = pliant.load_episodes(saved(recordings))[0]
    episode.save(episode.source)
    np.testing.assert_array_equal(episode.points, recordings[0].points)
