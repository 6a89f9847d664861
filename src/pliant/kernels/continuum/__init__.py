"""The compiled solver of a clamped rod, in float64. `pliant.solvers.continuum` has the method.

chain.py     forward kinematics, and the generalised forces of forces on points
newton.py    the minimisation that a time step and a fit to markers both are
stepping.py  rollouts and their adjoint
"""
