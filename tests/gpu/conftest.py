import pytest
import torch

from pliant.kernels.devices import device_named, why_no_gpu
from tests.gpu.stand_in import standing_in


@pytest.fixture
def stand_in():
    with standing_in() as device:
        yield device


@pytest.fixture
def gpu(request):
    """A card if there is one, and otherwise the stand-in. The test must make use of it."""
    if why_no_gpu():
        stand_in = request.getfixturevalue("stand_in")
        yield device_named("cuda")
        assert stand_in.reads
    else:
        before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
        yield device_named("cuda")
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > before
