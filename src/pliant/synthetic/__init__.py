"""Recordings with known ground truth, simulated by MuJoCo and never by Pliant's own solvers."""

from pliant.synthetic.cable import CABLE_BENDING_STIFFNESS, CABLE_LENGTH, CABLE_MASS, generate_cable

__all__ = ["CABLE_BENDING_STIFFNESS", "CABLE_LENGTH", "CABLE_MASS", "generate_cable"]
