"""The recurrence in an actuator's response. `pliant.solvers.actuation` has the model."""
