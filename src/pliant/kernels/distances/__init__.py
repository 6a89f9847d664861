"""Jacobi iterations on weighted distances between particles, and their adjoint.

`pliant.models.common.distance_projection` has the equations, and the reference in PyTorch.
"""
