import numpy as np

from benchmarks.crossings import crossings, overlap

NODES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0.2, 0.2, 0.1], [0.3, 0.2, 1], [2, 2, 1]])
FACES = np.array([[0, 1, 2], [3, 4, 5]])


def test_a_corner_above_a_face_overlaps_it_and_one_below_crosses_it():
    assert (crossings(NODES, FACES), overlap(NODES, FACES)) == (0, 2 / 6)
    sunk = NODES.copy()
    sunk[3, 2] = -0.1
    assert crossings(sunk, FACES) == 2
