"""Small sets of Gaussians, and a camera that sees them."""

import dataclasses

import numpy as np
import torch

from pliant.synthetic.studio import ring_of_cameras

# Its pixels are skewed, oblong and off centre, and its image is no whole number of tiles.
CAMERA = dataclasses.replace(
    ring_of_cameras(3)[1], size=(70, 45), K=np.array([[60.0, 3.0, 38.0], [0, 66.0, 20.0], [0, 0, 1]])
)


def random_axes(count, degree, dtype=torch.float64):
    """The arguments of `Splats.from_axes`, which all take gradients."""
    rng = np.random.default_rng(0)
    parts = (
        rng.uniform(-0.25, 0.25, (count, 3)),
        rng.uniform(0.003, 0.06, (count, 3)),
        rng.normal(size=(count, 4)),
        rng.uniform(0.1, 0.98, count),
        rng.normal(0, 0.6, (count, (degree + 1) ** 2, 3)),
    )
    return [torch.tensor(each, dtype=dtype, requires_grad=True) for each in parts]
