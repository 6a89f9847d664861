"""Whether episodes follow the same points, the structure that suits them, and their translation if not."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.data.sampling import is_seen, scatter, spread
from pliant.errors import InputError
from pliant.models.interface import ModelSettings
from pliant.models.translation import Translation
from pliant.physics.registration import Template, follow
from pliant.physics.registration.cells import Places
from pliant.physics.shape import Scan, structure_from_scans
from pliant.physics.shape.build import is_solid
from pliant.physics.structure import KINDS, MAX_NODES, Structure, build_structure, nodes_from_points
from pliant.physics.structure.geometry import edge_lengths
from pliant.physics.structure.node_choice import MOST_MARKERS

_POOLED_POINTS = 4_000_000
_POOLED_FRAMES = 4000
_CLOUD_NODES, _SCAN_NODES = 400, 150


def find_structure(episodes: Sequence[Episode], settings: ModelSettings) -> Structure:
    """On the episodes' own points where they are markers or a mesh, and otherwise completed from scans."""
    if settings.structure not in (None, *KINDS):
        raise InputError(f"There is no structure {settings.structure!r}. Choose from: {', '.join(KINDS)}.")
    if settings.max_nodes is not None and not 2 <= settings.max_nodes <= MAX_NODES:
        raise InputError(f"`max_nodes` is {settings.max_nodes}. Give 2 to {MAX_NODES}.")
    first = max(episodes, key=lambda each: (_is_meshed(each), each.tracked, each.point_count))
    alike = [each for each in episodes if each is first or _share_points(first, each)]
    try:
        if _is_scanned(episodes, alike, first, settings):
            scans = [Scan.of(each) for each in episodes]
            return structure_from_scans(scans, settings.structure, settings.max_nodes or _SCAN_NODES)
        share = max(2, min(_POOLED_FRAMES, _POOLED_POINTS // first.point_count) // len(alike))
        return build_structure(
            np.concatenate([each.points[spread(np.arange(each.frame_count), share)] for each in alike]),
            edges=next((each.edges for each in alike if each.edges is not None), None),
            faces=next((each.faces for each in alike if each.faces is not None), None),
            kind=settings.structure,
            max_nodes=settings.max_nodes or _CLOUD_NODES,
        )
    except InputError as error:
        raise InputError(f"{first.label}: {error}") from error


def _is_meshed(episode: Episode) -> bool:
    return episode.edges is not None or episode.faces is not None


def _is_scanned(
    episodes: Sequence[Episode], alike: Sequence[Episode], first: Episode, settings: ModelSettings
) -> bool:
    if not first.tracked or _is_meshed(first) or first.point_count <= MOST_MARKERS:
        return not first.tracked
    if first.world_from_camera is not None or len(alike) < len(episodes):
        return True
    # A dense cloud of a solid on a table has no underside, wherever it comes from.
    is_dense = first.ground is not None and first.point_count > _CLOUD_NODES
    return is_dense and (
        settings.structure == "solid" or (not settings.structure and is_solid([Scan.of(first)]))
    )


def _share_points(first: Episode, other: Episode) -> bool:
    """Whether the points that are neighbours in one episode are so in the other."""
    if not (first.tracked and other.tracked and first.point_count == other.point_count):
        return False
    frame = first.points[is_seen(first.points).sum(1).argmax()]
    seen = np.flatnonzero(is_seen(frame))
    probes = scatter(seen, 200)
    pairs = np.column_stack(
        [probes, seen[KDTree(frame[seen]).query(frame[probes], [min(2, len(seen))])[1][:, 0]]]
    )
    lengths = edge_lengths(other.points[spread(np.arange(other.frame_count), 32)], pairs)
    usual = edge_lengths(first.points[spread(np.arange(first.frame_count), 32)], pairs)
    return not (np.ma.median(np.ma.masked_invalid(lengths)) > 2 * np.ma.median(np.ma.masked_invalid(usual)))


def length_ratios(structure: Structure, episode: Episode, frames: slice) -> np.ndarray | None:
    """The edges' lengths in `frames` over those at rest; None if the points are not the structure's own."""
    if not episode.tracked or episode.point_count != len(structure.point_owner):
        return None
    points = episode.points[frames]
    nodes = nodes_from_points(structure, points[spread(np.arange(len(points)), 32)])
    ratios = edge_lengths(nodes, structure.edges) / edge_lengths(structure.rest, structure.edges)
    ratios = ratios[~np.isnan(ratios)]
    return None if ((ratios < 0.5) | (ratios > 2)).sum() > 0.25 * len(ratios) + 1 else ratios


def translate(template: Template, episode: Episode, frames: int) -> Translation:
    """By registration. A driven point carries the nearest of the structure's own points with it."""
    structure = template.structure
    following = follow(template, Scan.of(episode, slice(frames)))
    points = np.full((episode.frame_count, len(structure.point_owner), 3), np.nan, np.float32)
    points[:frames] = Places(structure.point_nodes, structure.point_weights).on(following.path)
    driven, first = [], int(is_seen(points).any(1).argmax())
    for path in ActionTrack(episode).at(episode.time)[0].swapaxes(0, 1):
        if (nearest := np.nanargmin(np.linalg.norm(points[first] - path[first], axis=1))) not in driven:
            driven.append(nearest)
            points[:, nearest] = path + (points[first, nearest] - path[first])
    own = dataclasses.replace(
        episode,
        points=points,
        tracked=True,
        driven=np.sort(driven),
        edges=None,
        faces=None,
        error_radius=None,
    )
    return Translation(episode, own, *following.places, following.outward, structure.kind == "rope")
