"""The `residual` model: a physical backbone, and a network that learns what it misses.

It follows Patel et al., "Learning Physics-Guided Residual Dynamics for Deformable Object Simulation" (arXiv
2607.13451), with a much smaller network and with gradients through the physics.

Around `continuum` and `softbody` the network shifts the particles after the physics, as `offsets` describes.
Around `springs` on a table it slides them, as `table` describes. Around `springs` in the air it gives forces,
as follows.

State. That of the backbone, the network's memory, and its last correction.

About every 0.1 s the network gives each particle i two vectors u_i and w_i in (-1, 1)^3, in the particle's
own axes R_i. They become an acceleration (m/s^2) and an offset (m), which are zero for an attached particle:

    a_i = a_max (R_i u_i - 0.85 mean_j R_j u_j),    s_i = s_max R_i w_i,

where j runs over its neighbours. Until the next correction the backbone is stepped with a_i added to gravity.
The model reports the backbone's nodes plus the offsets, which are interpolated in time and never accumulate.
The network's output starts at zero, so an untrained model is exactly its backbone.

Files:
    base.py      what the forms share
    model.py     `Residual`: the loop that alternates the network and the backbone
    state.py     the state
    features.py  the network's 44 inputs per particle
    network.py   its architecture: an encoder, a decoder, attention over recent steps, and a gate
    compiled.py  rollouts without gradients, by `pliant.kernels.residual`, which mirrors the files above
    weights.py   packs the network's weights for those kernels
    table/       `TableResidual`
    offsets/     `OffsetResidual`

`pliant.fitting.recipes.residual` trains it.
"""
