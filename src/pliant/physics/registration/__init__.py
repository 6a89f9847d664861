"""Lays a structure's nodes onto points that are not its own, and follows them through a recording."""

from pliant.physics.registration.following import Following, follow
from pliant.physics.registration.template import Template

__all__ = ["Following", "Template", "follow"]
