import os

import pytest

import pliant
from pliant._util.cache import user_cache
from pliant.cli import main
from tests.scenes import swings

# Only there do results repeat bit for bit. The tests of the GPU ask for it by name.
os.environ["PLIANT_DEVICE"] = "cpu"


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
