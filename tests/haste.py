"""Narrower searches, for tests of what is done with a fit and not of how good the fit is."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from pliant.fitting.identification import levenberg_marquardt
from pliant.fitting.recipes import particle_grid
from pliant.splats import reconstruction


@contextmanager
def haste(splat_steps=40):
    """Within it, every stage of a fit still runs, with fewer starts, first guesses and steps for splats."""
    with ExitStack() as stack:
        for module, name, value in (
            (levenberg_marquardt, "_STARTS", 8),
            (particle_grid, "_MATERIALS", particle_grid._MATERIALS[:2]),
            (reconstruction, "_FEWEST_STEPS", splat_steps),
            (reconstruction, "_STEPS_PER_VIEW", 1),
        ):
            stack.enter_context(patch.object(module, name, value))
        yield
