"""Recordings with known ground truth, simulated by MuJoCo and never by Pliant's own solvers."""

from pliant.synthetic.cable import CABLE_BENDING_STIFFNESS, CABLE_LENGTH, CABLE_MASS, generate_cable
from pliant.synthetic.specimen import Specimen
from pliant.synthetic.tabletop import Observer, cameras_for, simulate_episode, synthesise
from pliant.synthetic.world import World

__all__ = [
    "CABLE_BENDING_STIFFNESS",
    "CABLE_LENGTH",
    "CABLE_MASS",
    "Observer",
    "Specimen",
    "World",
    "cameras_for",
    "generate_cable",
    "simulate_episode",
    "synthesise",
]
