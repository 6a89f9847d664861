"""The first guess of a rope on a table."""

import dataclasses

import numpy as np

import pliant
from tests.scenes import at_rest, chain, simulate, springs


def test_a_stiff_curved_rope_that_pivots_on_a_finger_is_not_taken_for_a_limp_one():
    x = np.linspace(-0.2, 0.2, 11)
    shape = {"points": np.column_stack([x, 0.02 * np.sin(12 * x), 0 * x + 0.004]), "edges": chain(11)}
    script = at_rest(shape, 1.6, rate=30, ground=0.0)
    path = np.add([0, -0.02, 0.004], np.outer(script.time, [0, 0.07, 0]))
    script = dataclasses.replace(
        script,
        gripper_position=path[:, None],
        gripper_closed=np.zeros((len(path), 1), bool),
        gripper_radius=[0.01],
    )
    truth = springs(script, rests_as_seen=True, bend=0.1, stretch=300.0, clearance=0.004, taper=0.5)
    push = script.with_points(simulate(truth, script).points)
    near_end, far_end = (push.points[-1] - push.points[0])[[0, -1], 1]
    assert abs(near_end - far_end) > 0.05

    twin = pliant.fit(push, model="springs", steps=12)
    assert np.linalg.norm(twin.predict(push).points[-1] - push.points[-1], axis=1).mean() < 0.008
