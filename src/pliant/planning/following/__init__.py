"""Trajectory tracking: a point of an actuated object follows a reference, by model predictive control.

The twin runs beside the robot, under the commands that were sent, so its state holds the actuators' memory.
In each control period:

1. The twin is rolled out over the horizon under the last plan U, and with each control stepped up and down.
2. A Kalman filter updates the disturbance, by which the observed point z differs from the twin's y:

       z = y + d + K (y - y_0).

   The offset d changes quickly, and the error K of the gain slowly. Both correct the rollouts.
3. The step responses, shifted in time, give the Jacobian G of the point by the commands, as in dynamic matrix
   control. With the reference r and the neutral commands u_0, one Gauss-Newton step solves

       minimise    |z(U) + G (U' - U) - r|^2 + a |dU'/dt|^2 + b |U' - u_0|^2
       subject to  the controls' ranges and rate limits.

4. The first command of U' is sent, and the rest starts the next period.

Files:
    reference.py    `ReferenceTrajectory`, and the point that follows it
    files.py        a reference from an episode or a table
    controller.py   `TrackingController`, the loop above
    predictor.py    the twin beside the robot
    disturbance.py  step 2
    horizon.py      step 3
    open_loop.py    `follow`, the same loop with no observations
"""
