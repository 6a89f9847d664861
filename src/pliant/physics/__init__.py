"""Solvers, and the structures that they act on."""
