"""Exports a twin's physics as a MuJoCo model.

`from_springs`, `from_softbody` and `from_continuum` convert a model to a `scene.MujocoScene`, which `mjcf`
turns into XML. `replay` runs that XML beside the twin, and `writer` saves it and reports the drift.

A scene's `mechanism` has its links, tendons and controls, which `mjcf_links` and `mjcf_controls` write. For a
`softbody`, they come from `bones` and `soft_actuators`.
"""
