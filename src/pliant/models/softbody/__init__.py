"""The `softbody` model: a differentiable finite-element simulator of soft solids, cloth and bones, as a twin.

It follows Qiao et al., "Differentiable Simulation of Soft Multi-body Systems" (NeurIPS 2021), and for the
adjoint Du et al., "DiffPD: Differentiable Projective Dynamics" (arXiv 2101.05917).

State. The positions x (m) of the mesh's nodes and the coordinates of the joints, with the history that the
integrator needs, the actuators' memory, and what the grippers hold.

One step of h seconds is implicit, and `pliant.solvers.projective` takes it. For backward Euler it is

    x' = argmin_z (z - s)' M (z - s) / (2 h^2) + E(z),    s = x + h v + h^2 M^-1 f,

with the masses M, the velocities v, the external forces f and the elastic energy E, subject to contact and
friction. The default integrator, BDF2, has the same form with other s and h. Grasps and driven points are
springs on points of the mesh. A fit scales the scene's material by a few factors, and refines the grasp.

Files:
    model.py         `SoftBody`: creation, storage, the start of a rollout and its loop
    state.py         the state
    constants.py     the fitted factors on the material
    adjustments.py   the fitted changes to tendons' routes and slack, chambers' places and the stiffening
    binding.py       the interface between the mesh and an episode's points
    marked.py        that binding for markers on a scene that the user has built
    embedded.py      that binding for a tracked solid, which is meshed automatically
    holding.py       grippers and driven points, as the simulator's constraints and obstacles
    pads.py          the springs of a grasp, and the force at which they slip
    object_model.py  the `ObjectModel`

`pliant.fitting.recipes.softbody` fits it.
"""
