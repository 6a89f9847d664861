"""A hanging soft arm whose constants are known, and recordings of it."""

import dataclasses

import numpy as np
import torch

import pliant
from pliant.models import Continuum
from pliant.models.continuum.body import Body
from pliant.models.continuum.material import RodFacts

BASE, LENGTH, DELAY = np.array([0.2, -0.1, 0.6]), 0.3, 0.1
HANGING = np.diag([1.0, -1.0, -1.0])


def hanging_arm(mass=0.2, axes=HANGING):
    """Two controls from -1 to 1 bend it about the base's x and y, and three markers lie along it."""
    markers = BASE + LENGTH * np.array([[0.4], [0.7], [1.0]]) * axes[2]
    arm = Continuum(Body(BASE, axes, LENGTH, markers), 2, 0.02, RodFacts(mass, False, 3.0))
    arm.actuation.initialise(np.zeros(2), np.ones(2), 0.3)
    arm.actuators.initialise(np.ones(2), np.tile([DELAY, 0.03, 0, 0], (2, 1)))
    with torch.no_grad():
        for control in range(2):
            arm.actuation.patterns[:, control, :, 1 + control] = torch.tensor([[1.5], [-1.5]])
    return arm.eval()


def wandering(seed, seconds=3.0, controls=2):
    """The times (T,) at 50 Hz, and smooth commands (T, A) that start at zero."""
    rng, time = np.random.default_rng(seed), np.arange(round(50 * seconds)) / 50
    rates, sizes = rng.uniform(1, 5, (3, controls)), rng.uniform(-0.5, 0.5, (3, controls))
    return time, (sizes * np.sin(rates * time[:, None, None])).sum(1) * np.minimum(1, 2 * time)[:, None]


def recording(arm, seed, seconds=3.0, noise=0.0, **keys):
    """The `arm`'s markers under wandering commands, from rest."""
    time, commands = wandering(seed, seconds)
    still = np.tile(arm.body.markers, (len(time), 1, 1))
    episode = pliant.Episode(time=time, points=still, controls=commands, name=f"take{seed}", **keys)
    points = pliant.Twin(arm).predict(episode).points
    points = points + noise * np.random.default_rng(seed).standard_normal(points.shape)
    return dataclasses.replace(episode, points=points)
