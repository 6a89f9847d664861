"""Tracking from colour alone, even from one camera. A simulation supplies what the images leave open.

first_shape.py   the object's mesh, from its first mask and the table
evidence.py      silhouettes, 2D tracks and fingertips, measured in one pass over the video
objective.py     how far a pose of the mesh is from those
hands.py         a hand's path in 3D, given its unknown distance from the camera
move.py          finds those distances, and a rough material, by simulating (least_squares.py)
correction.py    moves the simulated mesh onto the images
tracker.py       runs these in order, and chooses between a cloth and a solid
"""
