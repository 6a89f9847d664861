"""The `splat-graph` model: a graph network on a hierarchy of clusters of Gaussians, learned from video.

It follows Huang et al., "SoMA: A Real-to-Sim Neural Simulator for Robotic Soft-body Manipulation" (ICML
2026), with a much smaller network and a recurrent decoder. It has no stiffness, mass or energy.

State. The Gaussians form K = 40 to 96 fine clusters, which form C = 8 to 12 coarse ones. A fine cluster has a
centre (m), a velocity (m/s) and a rotation. It has fixed edges to 8 near and 6 far clusters.

One step of dt seconds, given the grippers' motion:

1. Forces on the fine clusters: gravity, the support of the table or a lower layer, and a learned robot force.
   Each parent gets the mean of its children's.
2. The graph network runs on the coarse level, and gives the gains of its decoder.
3. The decoder moves the parents in rounds of messages, which keep to the table, the pushers and the grasp.
4. The children inherit their parents' moves and codes, and steps 2 and 3 run again on the fine level.
5. The rotations follow the near edges. Each Gaussian blends the rigid motions of its 4 nearest clusters.
6. What slipped sideways on the table sets a rope rolling, which moves its clusters in the next step.

Files:
    model.py         `SplatGraph`: creation, storage, the start of a rollout and its loop
    dynamics.py      one step, as above
    forces.py        step 1
    features.py      step 2: the edges and the inputs
    network.py       step 2: the architecture
    outputs.py       step 2: what the outputs mean
    decoder.py       step 3
    rotations.py     step 5
    rolling.py       step 6
    grasping.py      the grasp
    state.py         the state, and the graph that stays fixed in a rollout
    hierarchy.py     clustering, neighbours and geodesics
    body.py          the Gaussians on their clusters, and the mesh that registers them to observed points
    object_model.py  the `ObjectModel`
    implicit/        the step of twins that were stored in format 1

It starts from pretrained weights, which `pliant.fitting.recipes.splat_graph` adapts.
"""
