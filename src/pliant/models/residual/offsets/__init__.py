"""`residual` around `continuum` or `softbody`: a network that is trained on replays of its backbone.

The network moves the particles after the physics. H *handles* are spread over the body, and in each step it
gives each an offset o_h in the body's axes R. With smooth weights w_ih that vanish where the body is fixed,

    particle_i = node_i + R sum_h w_ih (o_h(t) - o_h(0) exp(-t / 0.25 s)).

The last term makes a rollout start at the observed points. The network has no state of its own. It sees the
actuators' responses and the backbone's shape, and fixed filters give it their recent past. What it mostly
learns of a real robot is how its actuators interact, as when one tendon slackens another.

Files:
    model.py    `OffsetResidual`
    inputs.py   the handles, and what the network sees
    network.py  an ensemble of small perceptrons
"""
