"""The dynamics of `splat-graph` twins that were stored in format 1. No fit makes such a twin.

All that they learned lies in the constants of an implicit Euler step. No weights of today's network would
predict as well without the recordings, so they keep that step.

    dynamics.py  one step, and the state that it needs
    energy.py    the constants, and the terms of the step's energy
    solver.py    Newton's method on that energy
"""
