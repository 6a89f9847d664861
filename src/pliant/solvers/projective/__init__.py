"""An implicit, differentiable finite-element solver for soft solids, cloth and bones, by projective dynamics.

State. x (R, 3) has a row per node (its position, m) and then a row per joint (a rotation vector in rad, or a
translation in m). A bone's nodes follow from the joints by forward kinematics, and pinned nodes are given.
The other nodes are *flesh*.

Time stepping. A step minimises the incremental potential, subject to contact with Coulomb friction:

    G(x) = 1 / (2 w) (x - y)^T M (x - y) + E(x) - f^T x

M (kg) is the lumped mass matrix and f (N) the external load. The integrator gives the inertial prediction y
(m) and the weight w (s^2); for implicit Euler they are x + h v and h^2. E (J) is corotated elasticity,
viscosity, volume preservation, bending, muscles and cables; `pliant.kernels.projective` lists its terms.

Projective dynamics (Bouaziz et al., 2014) is a quasi-Newton method (Liu, Bouaziz and Kavan, 2017) whose
Hessian is a constant matrix A = M / w + L, with L a stiffness-weighted Laplacian. A is factored once. Then:

    1. local step    g = grad G(x) - J^T lambda, which projects each element onto its nearest rotation
    2. contact       the forces lambda (N), by Gauss-Seidel sweeps, such that the next x obeys Coulomb's law
    3. global step   x <- x - H g with a line search, where H is A^-1 corrected by L-BFGS

until the residual acceleration is below the tolerance. A solid with no bones that touches nothing takes its
whole Hessian at rest in place of A, turned with the material, and needs far fewer iterations. Each contact,
attachment (*hold*) and joint limit constrains a *gap*: a 3-vector J x + offset, with J and the normal fixed
during the solve.

Gradients. By the implicit function theorem, as in Du et al., "DiffPD" (2021). For a loss l and any input p,

    Hess G z = dl/dx,        dl/dp = -z^T d(grad G)/dp

The same iteration and factor solve for z, with each contact kept open, sticking or sliding as it ended. No
iteration is stored. The rest of a step is ordinary PyTorch, so autograd chains the steps. Bones and actuators
follow Qiao, Liang, Koltun and Lin, "Differentiable Simulation of Soft Multi-body Systems" (2021).

Files, in the order to read them:

    simulator.py       `Simulator.step`, the entry point; results.py has its states and trajectories
    assembly.py        the input: a scene as validated arrays, which scene/ builds from shapes and meshes
    integrator.py      y and w for implicit Euler, BDF2 and generalised-alpha
    step_energy.py     G, from elements.py (rest shapes), material.py, actuators.py, cables.py and water.py
    system_matrix.py   A, its factor, and the joints' block; rest_hessian.py has the matrix without contact
    chamber_shifts.py  the gradient by a chamber's place
    workspace.py       the kernels' scratch arrays
    contact.py         collision detection; limits.py adds joint limits, and gaps.py joins them with the holds
    autograd.py        the solve and its adjoint as a `torch.autograd.Function`
    joints.py          joint coordinates from positions; attachments.py embeds points in the mesh
    checkpoint.py      recomputes small functions in the backward pass, to save memory
"""
