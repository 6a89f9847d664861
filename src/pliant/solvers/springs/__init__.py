"""An explicit, differentiable mass-spring solver for ropes, cloth and solids, with beams and contact.

It extends the spring-mass model of Jiang et al., "PhysTwin" (arXiv 2503.17973).

State. Each node has a position x (m) and a velocity v (m/s). With beams it also has a *frame*: a unit
quaternion q, its rotation from the rest shape, with an angular velocity w (rad/s), called its spin.

Time stepping. A step is cut into substeps of dt seconds, short enough to be stable
(`SpringSystem.substep_rate`). A substep is semi-implicit (symplectic) Euler, with constraints applied to the
velocities:

    1. forces     f, tau = sums over springs, beams and tetrahedra of their laws at (x, q, v, w)
    2. kick       v <- rho (v + dt (f / m + g)),    w <- rho (w + dt tau / I)
    3. table      an inelastic impulse with Coulomb friction changes v, and w if the node can roll
    4. holds      a held node gets v = (target - x) / (time left in the step); a held frame likewise
    5. grasps     one Gauss-Seidel pass of impulses pulls the grasped surface along with the grippers
    6. contact    one Gauss-Seidel pass of impulses over edge-edge and node-triangle pairs changes v
    7. drift      x <- x + dt v,    q <- normalise(q + dt / 2 (0, w) q)

with mass m (kg), rotary inertia I (kg m^2), gravity g (m/s^2), and the air drag rho of `laws.motion`. A
*hold* is a kinematic constraint: it is how driven points, tools and obstacles move. After each step, the
*history variables* are updated: the grasps may slip, and plastic elements take a new rest shape.

Gradients. The backward pass is the discrete adjoint: reverse-mode differentiation of exactly these substeps,
with a hand-written adjoint beside each law. Only the state after each step is stored, and a step's substeps
are recomputed when the backward pass reaches it (checkpointing). The lists of contacts count as fixed.

Files, in the order to read them:

    system.py              physical parameters -> the kernels' per-element values; the stability limit
    reference.py           the substep in plain PyTorch, without steps 5 and 6: the method at its shortest
    autograd.py            `rollout`, the entry point: the compiled solver as a `torch.autograd.Function`
    colliders.py           obstacles as held nodes with a radius
    frames.py              chooses the edges from which the initial frames are estimated
    frame_equilibrium.py   relaxes those frames until their torques vanish

The laws, each with its equation, and the compiled loops are in `pliant.kernels.springs`.
"""
