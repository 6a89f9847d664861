"""A twin in the browser, to drag about and to play back. It needs the `viewer` extra."""

from pliant.viewer.page import Viewer

__all__ = ["Viewer"]
