"""Adds the parts that a `particle-grid` network of format 1 lacks, with weights that switch them off."""

import numpy as np

from pliant.models import ParticleGrid
from pliant.models.particle_grid.lengths import IDLING
from pliant.twin.migrations.names import Arrays, Header

# A logit that saturates a sigmoid or a softmax.
_SATURATED = 60.0


def with_idle_parts(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Zero weights add nothing to a code. The biases carry no momentum, and give all attention to idling."""
    if header.get("model") != ParticleGrid.name:
        return header, arrays
    weights = ParticleGrid.from_config(header["config"], {}).state_dict()
    parts = ("encoder.material", "encoder.situation.", "encoder.blocks.", "momentum.", "lengths.")
    added = {
        f"parameters/{key}": np.zeros(value.shape, np.float32)
        for key, value in weights.items()
        if key.startswith(parts)
    }
    added["parameters/momentum.gates.bias"][:] = -_SATURATED
    added["parameters/lengths.scalars.bias"][IDLING] = _SATURATED
    return header, arrays | added
