"""The `continuum` model: a soft arm on a fixed base, whose actuation is identified from the recordings.

It needs no drawing of the robot. The body is the rod of `pliant.solvers.continuum`, with gravity, inertia and
loads. Whatever moves it, be that tendons, chambers or wires, changes the rod's rest strains:

    q_rest(t) = q_0 + sum_controls (B+ max(f, 0) + B- max(-f, 0)) + slip(t).

f is a control's effort after its actuator's dynamics. B+ and B- say how it bends, twists and stretches each
part of the rod. They differ since a tendon only pulls. The slip is what the first observed pose shows of
friction and creep that the recent commands do not explain. It fades.

Files:
    model.py         `Continuum`: its state, the start of a rollout and its steps
    body.py          the rod's place and size, the tube that is drawn, and the markers on it
    base_finding.py  that place and size, from how the markers move
    drift.py         whether the base is fixed at all
    resonance.py     the frequency at which it rings
    actuation.py     from commands to rest strains
    material.py      stiffness, damping and mass
    object_model.py  the `ObjectModel`

`pliant.fitting.recipes.continuum` fits it.
"""
