"""`residual` for an object on a table, where static friction would cancel a small corrective force.

As in the paper, the correction comes after the physics and moves the particles themselves. In each step the
network gives each particle i six gains g_ik in (-1, 1), for six horizontal vectors b_ik that vanish at rest:

    offset_i <- offset_i + sum_k g_ik b_ik,    particle_i = node_i + offset_i.

The backbone does not feel the offsets while it is handled. So its rollouts can be computed once, and the
network gets dozens of updates in the time that one takes through contact. When the object is grasped anew,
the backbone is moved to where its particles are seen, so that the gripper takes the same material.

Files:
    model.py    `TableResidual`
    inputs.py   what the network sees of the grippers, the table and other layers, and the vectors b
    network.py  its architecture, and the sum above
"""
