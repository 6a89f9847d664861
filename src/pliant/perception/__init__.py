"""From RGB-D video to tracked points."""

from pliant.perception.calibration import Board, calibrate
from pliant.perception.similarity import fit_similarity

__all__ = ["Board", "calibrate", "fit_similarity"]
