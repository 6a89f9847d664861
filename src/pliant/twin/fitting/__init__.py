"""One trainer for every model."""

from pliant.twin.fitting.budget import FitProgress
from pliant.twin.fitting.fit import FitInterrupted, fit

__all__ = ["FitInterrupted", "FitProgress", "fit"]
