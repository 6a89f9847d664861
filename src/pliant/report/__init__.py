"""An evaluation as one self-contained HTML page."""

from pliant.report.page import Exhibit, write_report

__all__ = ["Exhibit", "write_report"]
