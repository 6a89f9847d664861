"""What can be measured in images: camera poses, masks, hands, and with depth the tracks of points."""

from pliant.perception.calibration import Board, calibrate
from pliant.perception.similarity import fit_similarity

__all__ = ["Board", "calibrate", "fit_similarity"]
