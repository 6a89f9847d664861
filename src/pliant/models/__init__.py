"""The models, and the interface that they share. Each model's package states its equations.

Files:
    interface.py     `Model` and `ObjectModel`
    batch.py         what passes in and out: `Observation`, `Actions`, `State` and `PointMap`
    constants.py     the physical constants, and variants.py, rollouts under several values of them
    capabilities.py  the input that a kind of model supports
    settings.py      the options of a fit that concern the model
    common/          estimators and checks that several models share
    device_check.py  compares a GPU with the CPU on the workloads in device_workloads.py
"""

import warnings

import torch

from pliant.errors import PliantWarning
from pliant.kernels.devices import device_named
from pliant.models.batch import Actions, Observation, PointMap, State  # noqa: F401
from pliant.models.common.registration import PointRegistration  # noqa: F401
from pliant.models.constants import Quantity  # noqa: F401
from pliant.models.continuum.model import Continuum
from pliant.models.device_workloads import workload_of
from pliant.models.interface import GaussianObject, Model, copy_of, set_device  # noqa: F401
from pliant.models.particle_grid.model import ParticleGrid
from pliant.models.residual.model import Residual
from pliant.models.settings import ModelSettings  # noqa: F401
from pliant.models.softbody.model import SoftBody
from pliant.models.splat_graph.model import SplatGraph
from pliant.models.springs.model import Springs

# The other names here are for the layers above, and are private.
__all__ = ["Actions", "Model", "State"]

MODELS: dict[str, type[Model]] = {
    model.name: model for model in (Springs, Residual, ParticleGrid, SplatGraph, SoftBody, Continuum)
}


def device_for(model: Model | type[Model], name: str | torch.device, *, batch: int = 1) -> torch.device:
    """As `device_named`, for `batch` rollouts at a time. It warns if a GPU is named and cannot run them."""
    device = device_named(name, workload_of(model), batch)
    if device.type != "cpu" and name != "auto" and not model.supports.gpu:
        message = f"The `{model.name}` model has no GPU solver, so it is simulated on the CPU."
        warnings.warn(message, PliantWarning, stacklevel=3)
    return device
