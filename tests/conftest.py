import functools
import gc
import os
from collections import Counter
from pathlib import Path

import pytest

import pliant
from pliant._util.cache import user_cache
from pliant.cli import main
from pliant.geometry import mesh_files
from pliant.synthetic import studio
from tests.haste import haste
from tests.scenes import swings

# Only there do results repeat bit for bit. The tests of the GPU ask for it by name.
os.environ["PLIANT_DEVICE"] = "cpu"
ROBOTS = (Path(__file__).resolve().parents[2] / "shared" / "data" / "originals" / "robots").resolve()
# The order for parallel workers. While one compiles the common kernels in the first file, the other runs
# files that need few. Then come those with few but long tests, which at the end would leave a worker idle.
FIRST_FILES = (
    "tests/benchmarks/test_quick.py",
    "tests/planning/test_grammar.py",
    "tests/solvers/",
    "tests/importers/",
    "tests/data/",
    "tests/geometry/",
    "tests/tasks/",
    "tests/cli/test_splat_graph.py",
    "tests/twin/test_auto.py",
    "tests/twin/test_registration.py",
    "tests/test_examples.py",
    "tests/viewer/",
    # By now its kernels are cached. Otherwise each of its processes would compile them.
    "tests/distributed/",
)


def pytest_configure(config):
    """pytest-xdist would put the files in an order of its own."""
    config.option.loadscopereorder = False
    # Importing and compiling make many objects that last, which the collector would visit again and again.
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(config, items):
    """For parallel workers: `FIRST_FILES`, and then those with the most tests."""

    def rank(item):
        places = (index for index, each in enumerate(FIRST_FILES) if item.nodeid.startswith(each))
        return next(places, len(FIRST_FILES)), -counts[item.path], item.path

    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=rank)


def pytest_collection_finish():
    """What has been imported stays, so the garbage collector need not walk through it again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def shared_tables():
    """The bare table is drawn once for each camera. A studio only ever draws on copies of it."""
    draw, drawn = studio._table, {}

    def table(camera):
        key = camera.size, camera.K.tobytes(), camera.pose.tobytes(), str(camera.distortion)
        drawn[key] = drawn.pop(key, None) or draw(camera)
        if len(drawn) > 16:
            del drawn[next(iter(drawn))]
        return drawn[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(studio, "_table", table)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_robot_meshes():
    """Each mesh of the real robots is parsed once, and not for every arm."""
    read = mesh_files._read_surface
    kept = functools.cache(read)

    def surface(path, suffix):
        if path.resolve().is_relative_to(ROBOTS):
            return tuple(each.copy() for each in kept(path.resolve(), suffix))
        return read(path, suffix)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mesh_files, "_read_surface", surface)
        yield


@pytest.fixture
def hasty():
    """`haste` for one test. Fixtures of a wider scope, such as `twin`, are made before it begins."""
    with haste():
        yield


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test sees the clicks or tracks that another has kept. Downloaded models stay where they are."""
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache().with_name("huggingface"))))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def recordings():
    """Five short swings of one simulated cable."""
    return swings(5)


@pytest.fixture(scope="session")
def twin(recordings):
    return pliant.fit(recordings, model="springs", steps=12)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            main(arguments)
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
