"""Motion planning and closed-loop control of a deformable object, with any twin as the dynamics model.

    found = planning.plan(twin, start, planning.Command("fold the cloth in half"))
    found.episode.save("plan.npz")

Problem
-------
The twin gives the dynamics s_{t+1} = f(s_t, u_t). A state s holds the particles x (P, 3) m, and an action u
holds the tools' poses, the grippers' closing and the actuators' controls. A plan approximately solves

    minimise    J(u) = sum_i w_i c_i(x, u)     goals (m from the target at the end), effort, users' costs
    subject to  g_j(x, u) <= 0                 speed, workspace, stretch, obstacles, table

Method
------
A plan is a sequence of moves, through the goal's stages. A move is a motion primitive: a grasp or a push,
a path along a cubic spline with the knots U, and optionally a release. Each is found in five steps.

1. Heuristics propose contacts and knots. The best four become the means of separate searches.
2. Model predictive path integral control (MPPI) samples U_k = U + noise, rolls them out as one batch, and
   sets, over the samples that satisfy the limits,

       U <- sum_k a_k U_k,    a = softmax(-(J_k - J_min) / lambda),    lambda = 0.25 median_k(J_k - J_min).

3. Optional gradient refinement (`polish`) differentiates through the twin. With S the diagonal matrix of the
   noise's scales, and the step length alpha from a line search,

       U <- U - alpha S^2 grad J / |S grad J|.

4. The best candidates are ranked by their mean cost over materials from the fit's posterior.
5. In that order they get their approach, and with a robot their joint trajectory. One is accepted if the
   whole plan satisfies the limits and the goals' cost falls by over 3%. If none does, a move is taken after
   which a second one gains much.

In closed loop, `Controller` advances the twin through the executed motion, and corrects the predicted mesh
y towards the observed cloud {z_n} by Gauss-Newton steps on

    sum_n rho(distance from z_n to the surface of y) + E_stretch(y) + beta E_bend(y; predicted shape),

with a Cauchy loss rho and an annealed weight beta. It then replans, warm-started from the unexecuted motion.

Symbols in shapes: B rollouts, T time steps, P particles, G grippers, H tools (the grippers, then the clamps
that driven points form), A actuators.

Files
-----
Entry points    planner (`plan`), controller, sight (`look`), settings, result (`Plan`)
Trajectories    following/ (`TrackingController` and `follow`, for actuators)
Costs           costs (base classes), limits, objective (J, g)
Goals           goals, cloud_goals, photo_goal, generated_goal, sequence, topology, crossings, language/
Search          search, mppi, primitives (knots to motion), initial_guesses, guesses, carries, pushes
What moves      tools (bare ones), arms/ (a robot)
The twin        simulation, scene, motion, start, object_geometry, local_frame, materials, state_correction
Gymnasium       environment, environment_batch, environment_task
Pictures        visualisation, preview, panels, arrows, object_surface, dragging
"""

from pliant.data.capture.reader import View
from pliant.planning.cloud_goals import GoalCloud, GoalImage
from pliant.planning.controller import Controller
from pliant.planning.costs import Cost, Effort, Goal, Limit, Rollout
from pliant.planning.following.controller import TrackingController
from pliant.planning.following.files import load_trajectory
from pliant.planning.following.open_loop import follow
from pliant.planning.following.reference import ReferenceTrajectory
from pliant.planning.generated_goal import ImaginedGoal
from pliant.planning.goals import GoalPoints, Keypoints
from pliant.planning.language.command import Command
from pliant.planning.language.models import Endpoint, LocalModel
from pliant.planning.limits import Obstacles, Speed, Stretch, Workspace
from pliant.planning.photo_goal import GoalPhoto
from pliant.planning.planner import plan
from pliant.planning.preview import draw_goal
from pliant.planning.result import Plan
from pliant.planning.sequence import InOrder
from pliant.planning.sight import look
from pliant.planning.topology import Crossed, Knotted, Wrapped
from pliant.planning.visualisation import save_video
from pliant.robot.arm import Arm

__all__ = [
    "Arm",
    "Command",
    "Controller",
    "Cost",
    "Crossed",
    "Effort",
    "Endpoint",
    "Goal",
    "GoalCloud",
    "GoalImage",
    "GoalPhoto",
    "GoalPoints",
    "ImaginedGoal",
    "InOrder",
    "Keypoints",
    "Knotted",
    "Limit",
    "LocalModel",
    "Obstacles",
    "Plan",
    "ReferenceTrajectory",
    "Rollout",
    "Speed",
    "Stretch",
    "TrackingController",
    "View",
    "Workspace",
    "Wrapped",
    "draw_goal",
    "follow",
    "load_trajectory",
    "look",
    "plan",
    "save_video",
]
