import pytest

import pliant
from tests.scenes import swings


@pytest.fixture(scope="session")
def recordings():
    """Five short swings of one simulated cable."""
    return swings(5)


@pytest.fixture(scope="session")
def twin(recordings):
    return pliant.fit(recordings, model="springs", steps=12)
