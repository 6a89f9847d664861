"""From RGB-D video to tracked points."""

from pliant.perception.calibration import Board, Calibration, calibrate
from pliant.perception.similarity import Similarity, fit_similarity

__all__ = ["Board", "Calibration", "Similarity", "calibrate", "fit_similarity"]
