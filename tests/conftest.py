import gc
import os
from collections import Counter

import pytest

import pliant
from pliant._util.cache import user_cache
from pliant.cli import main
from pliant.synthetic import studio
from tests.haste import haste
from tests.scenes import swings

# Only there do results repeat bit for bit. The tests of the GPU ask for it by name.
os.environ["PLIANT_DEVICE"] = "cpu"
# Files with few tests that take long. One that began last would leave the other worker idle.
LONG_FILES = (
    "tests/benchmarks/test_quick.py",
    "tests/distributed/",
    "tests/tasks/",
    "tests/cli/test_splat_graph.py",
    "tests/twin/test_auto.py",
    "tests/twin/test_registration.py",
    "tests/test_examples.py",
)


def pytest_configure(config):
    """pytest-xdist would put the files in an order of its own."""
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(config, items):
    """For parallel workers: the long files first, and then those with the most tests."""
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: (not item.nodeid.startswith(LONG_FILES), -counts[item.path], item.path))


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
