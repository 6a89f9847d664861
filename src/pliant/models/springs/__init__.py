"""The `springs` model: a differentiable spring-mass model of a rope, a cloth or a solid.

It follows Jiang et al., "PhysTwin: Physics-Informed Reconstruction and Simulation of Deformable Objects from
Videos" (arXiv 2503.17973), with beams and volume springs in place of its dense springs.

State. Each of P nodes has a position x (m) and a velocity v (m/s). In a rope or a cloth it also has a frame,
which is a unit quaternion, and an angular velocity.

One step is a number of semi-implicit Euler substeps of h seconds, which `pliant.solvers.springs` takes:

    v' = exp(-drag h) (v + h (f / m + g)) / (1 + h quadratic_drag |v|),    x' = x + h v'.

The force f sums a damped spring on each edge, a beam on each edge of a rope or a cloth, and a volume spring
in each tetrahedron of a solid. Contact impulses act between the two updates. Driven nodes follow
prescribed paths, and grippers hold the surface by elastic pads. The stability limit sets h. After each step,
a solid may have dented and a cloth creased.

Files:
    model.py         `Springs`: creation, storage, and the start and the steps of a rollout
    state.py         the state
    material.py      the fitted constants, and each element's mass, stiffness and damping
    rest_shape.py    the fitted stress-free shape
    driven.py        driven points and clamps
    grasping.py      the grippers' anchors when a rollout starts; `common/grasp.py` has their parameters
    contact.py       tools, obstacles and self-contact
    boundary.py      the prescribed motion, as the solver takes it
    simulator.py     calls the solver, with more substeps if it diverges
    packing.py       from the state to the solver's rows, and back
    wrenches.py      the forces and torques on grippers and clamps
    devices.py       runs the solver on the CPU or a GPU
    object_model.py  the `ObjectModel`

`pliant.fitting.recipes.springs` fits it. A model that wraps it uses only the names below.
"""

from pliant.models.springs.boundary import BoundaryConditions
from pliant.models.springs.devices import Solve, run_on_device
from pliant.models.springs.model import Springs
from pliant.models.springs.packing import Steps
from pliant.models.springs.state import SpringState

__all__ = ["BoundaryConditions", "Solve", "SpringState", "Springs", "Steps", "run_on_device"]
