"""A hanging soft arm whose constants are known, and recordings of it."""

import dataclasses

import numpy as np
import torch

import pliant
from pliant.models import Continuum
from pliant.models.continuum.body import Body
from pliant.models.continuum.material import RodFacts
from pliant.twin.action_range import ActionRange

BASE, LENGTH, DELAY = np.array([0.2, -0.1, 0.6]), 0.3, 0.1
HANGING = np.diag([1.0, -1.0, -1.0])


def hanging_arm(mass=0.2, axes=HANGING):
    """Two controls from -1 to 1 bend it about the base's x and y, and three markers lie along it."""
    markers = BASE + LENGTH * np.array([[0.4], [0.7], [1.0]]) * axes[2]
    arm = Continuum(Body(BASE, axes, LENGTH, markers, np.zeros(3, bool)), 2, 0.02, RodFacts(mass, False, 3.0))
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


def arm_twin(neutral=0.0, gain=1.0, **keys):
    """A twin of the `hanging_arm`, whose controls were recorded within 1 of `neutral`."""
    arm = hanging_arm(**keys)
    arm.actuators.neutral += neutral
    arm.actuation.patterns.data *= gain
    rest = arm.object.rest_episode()
    swept = dataclasses.replace(rest, controls=rest.controls + np.array([[-1], [1]]))
    return pliant.Twin(arm, actions=ActionRange.of_all([swept]))


def circle(radius=0.04, seconds=3.0):
    """The times (T,) s, and a path (T, 3) m on which the tip spirals out from rest, once round in 2 s."""
    time = np.linspace(0, seconds, round(20 * seconds) + 1)
    radii = radius * np.sin(np.pi / 2 * time.clip(max=1)) ** 2
    rise = radii**2 / (1.5 * LENGTH)
    return time, BASE + np.column_stack(
        [radii * np.cos(np.pi * time), radii * np.sin(np.pi * time), rise - LENGTH]
    )
