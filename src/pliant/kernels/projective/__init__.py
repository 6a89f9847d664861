"""The compiled solve of one projective-dynamics step, in float64. `pliant.solvers.projective` has the method.

arrays.py       the arrays that the kernels work on
minimise.py     the iteration, for a step and for its adjoint
lbfgs.py        the global step: the factored matrix, and its L-BFGS correction
warping.py      the global step of a solid that touches nothing
friction.py     contact forces under Coulomb's law
energy.py       the objective: inertia, hinges and muscle fibres, plus the elements of
tetrahedra.py   solids (corotated elasticity, viscosity, volume) and of
triangles.py    cloth, and the
cables.py       tendons and reinforcing fibres
smoothing.py    nodal strain smoothing, against locking
kinematics.py   bones: forward kinematics and joint forces
proximity.py    the search for node-triangle contacts
rotations.py    nearest rotations in a batch, for skinning
rows.py         vector operations on tables
"""
