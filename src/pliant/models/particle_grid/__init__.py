"""The `particle-grid` model: learned dynamics of any cloud of particles, with no mesh and no material.

It follows Zhang et al., "Particle-Grid Neural Dynamics for Learning Deformable Object Models from RGB-D
Videos" (RSS 2025, arXiv 2506.15680).

State. Each of P particles has a position x (m) and its last three velocities (m/s). The state also keeps the
first cloud's lengths and 24 patches of it, and what the tools hold. A tool is a gripper or a driven point.

One step of dt seconds:

1. Each particle gets its features, and 10 basis velocities b_k such as that of the nearest tool.
2. A PointNet and two transformer blocks encode those. They give a latent code, and the momentum c that the
   particle carries into the step.
3. Codes, bases and momenta are averaged onto the grid nodes around the particles, with B-spline weights w.
4. An MLP gives each node n the velocity u_n = c_n + sum_k gain_k b_k + a free term.
5. Grid velocity editing imposes the pushers, the table and the grasps on u_n.
6. The particles move at sum_n w_n u_n + flip (c - sum_n w_n c_n). None enters the table, and grasps pull.
7. Attention to 44 landmark particles restores the lengths that the network thinks matter.

Files:
    model.py      `ParticleGrid`: the start of a rollout, and the steps in order
    object_model.py  which episodes it accepts
    features.py   step 1: the vectors
    situation.py  step 1: the scalars
    network.py    steps 2 and 4
    grid.py       the transfers between particles and grid
    editing.py    step 5
    lengths.py    step 7
    rest.py       the landmarks, and the lengths to them
    tools.py      the tools' motion
    grasping.py   the grasp
    state.py      the state, and its estimate from observed frames
    scales.py     the units of length, speed and time that the network works in

It starts from pretrained weights, which `pliant.fitting.recipes.particle_grid` adapts.
"""
