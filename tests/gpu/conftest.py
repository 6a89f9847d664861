import pytest

from pliant.kernels.devices import device_named, why_no_gpu
from tests.gpu.stand_in import standing_in


@pytest.fixture
def stand_in():
    with standing_in() as device:
        yield device


@pytest.fixture
def gpu(request):
    """A card if there is one, and otherwise the stand-in."""
    if why_no_gpu():
        request.getfixturevalue("stand_in")
    return device_named("cuda")
