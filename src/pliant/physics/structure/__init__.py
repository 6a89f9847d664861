"""From tracked points to the nodes and elements of a spring model, and the maps between the two."""

from pliant.physics.structure.build import build_structure
from pliant.physics.structure.completion import complete_nodes
from pliant.physics.structure.definition import KINDS, MAX_NODES, Kind, Structure
from pliant.physics.structure.point_map import nodes_from_points

__all__ = [
    "KINDS",
    "MAX_NODES",
    "Kind",
    "Structure",
    "build_structure",
    "complete_nodes",
    "nodes_from_points",
]
