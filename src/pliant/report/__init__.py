"""An evaluation as one self-contained HTML page."""

from pliant.report.page import write_report
from pliant.report.score_page import write_score

__all__ = ["write_report", "write_score"]
