"""Makes the weights that the learned models start from, on episodes of Pliant's own spring simulator.

    python -m pretraining particle-grid --minutes 120

No recording and no MuJoCo scene takes part, so both remain a test.

Files:
    objects.py        random shapes and materials
    moves.py          random gripper motions
    corpus.py         simulates them, and keeps the result
    windows.py        batches of that, as a camera or markers would show it
    particle_grid.py  the rollouts that train that model
    splat_graph.py    likewise
    training.py       the training loop
"""
