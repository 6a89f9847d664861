"""Whether episodes track the same points, the mesh that suits them, and registration if they do not."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.data.scans import scan_of
from pliant.errors import InputError
from pliant.geometry.measures import edge_lengths, unit
from pliant.geometry.registration import Template, placed_in, track_template
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.geometry.sampling import is_seen, subsample_evenly, subsample_randomly
from pliant.geometry.shape import structure_from_scans
from pliant.geometry.shape.build import is_solid
from pliant.geometry.structure import (
    KINDS,
    MAX_NODES,
    Structure,
    build_structure,
    nodes_from_points,
    subdivide,
)
from pliant.geometry.structure.clamps import GripperPoses
from pliant.geometry.structure.node_choice import MAX_MARKERS
from pliant.models.common.registration import PointRegistration
from pliant.models.settings import ModelSettings

# Bounds on the data that a mesh is built from, which bound the memory and the time.
_POOLED_POINTS, _POOLED_FRAMES = 4_000_000, 4000
# The default node counts for a tracked cloud and for a scan. More are slower to simulate.
_CLOUD_NODES, _SCAN_NODES = 400, 150
# The most episodes that a given shape is compared with before it is registered to each.
_SIZED_EPISODES = 8
# The frames of each episode that give a solid's rest shape.
_START_FRAMES = 4


def find_structure(episodes: Sequence[Episode], settings: ModelSettings) -> Structure:
    """The object's mesh: of a given shape, on the points if they are markers or a mesh, or from scans."""
    if settings.structure not in (None, *KINDS):
        raise InputError(f"There is no structure {settings.structure!r}. Choose from: {', '.join(KINDS)}.")
    if settings.max_nodes is not None and not 2 <= settings.max_nodes <= MAX_NODES:
        raise InputError(f"`max_nodes` is {settings.max_nodes}. Give 2 to {MAX_NODES}.")
    if shape := settings.shape:
        scans = [
            scan_of(episodes[index]) for index in subsample_evenly(np.arange(len(episodes)), _SIZED_EPISODES)
        ]
        try:
            return placed_in(shape.structure(settings.structure, settings.max_nodes or _SCAN_NODES), scans)
        except InputError as error:
            raise InputError(f"{shape.name}: {error}") from error
    first = max(episodes, key=lambda each: (_is_meshed(each), each.tracked, each.point_count))
    if _is_meshed(first) and (settings.max_nodes or MAX_NODES) < first.point_count:
        raise InputError(
            f"{first.label}: its `edges` or `faces` make nodes of all {first.point_count} points, and "
            f"`max_nodes` is {settings.max_nodes}. Leave out the one or the other."
        )
    matching = [each for each in episodes if each is first or _share_points(first, each)]
    try:
        if _is_scanned(episodes, matching, first, settings):
            scans = [scan_of(each) for each in episodes]
            return structure_from_scans(scans, settings.structure, settings.max_nodes or _SCAN_NODES)
        share = max(2, min(_POOLED_FRAMES, _POOLED_POINTS // first.point_count) // len(matching))
        frames = [subsample_evenly(np.arange(each.frame_count), share) for each in matching]
        points = np.concatenate([each.points[own] for each, own in zip(matching, frames, strict=True)])
        build = partial(
            build_structure,
            edges=next((each.edges for each in matching if each.edges is not None), None),
            faces=next((each.faces for each in matching if each.faces is not None), None),
            max_nodes=settings.max_nodes or _CLOUD_NODES,
        )
        structure = build(points, kind=settings.structure)
        if structure.kind == "solid" and (starts := _starts_on_table(matching, points)) is not None:
            return build(starts, kind="solid")
        grippers = _gripper_poses(matching, frames)
        driven = first.driven.tolist()
        return subdivide(structure, points, max_nodes=settings.max_nodes, driven=driven, grippers=grippers)
    except InputError as error:
        raise InputError(f"{first.label}: {error}") from error


def _starts_on_table(episodes: Sequence[Episode], points: np.ndarray) -> np.ndarray | None:
    """(T, N, 3) m, the first frames, in which a solid is free of dents. None if they miss some `points`."""
    if any(each.ground is None for each in episodes):
        return None
    starts = np.concatenate([each.points[:_START_FRAMES] for each in episodes])
    return starts if (is_seen(starts).any(0) >= is_seen(points).any(0)).all() else None


def _gripper_poses(episodes: Sequence[Episode], frames: Sequence[np.ndarray]) -> GripperPoses | None:
    """The grippers that all `episodes` have, in each one's `frames`; None if there are none."""
    if not (count := min(each.gripper_count for each in episodes)):
        return None
    samples = [ActionTrack(each).at(each.time[own])[1:] for each, own in zip(episodes, frames, strict=True)]
    return GripperPoses.of(
        *(np.vstack([part[:, :count] for part in parts]) for parts in zip(*samples, strict=True))
    )


def _is_meshed(episode: Episode) -> bool:
    return episode.edges is not None or episode.faces is not None


def _is_scanned(
    episodes: Sequence[Episode], matching: Sequence[Episode], first: Episode, settings: ModelSettings
) -> bool:
    """Whether the points show only part of the object, so that its shape must be completed."""
    if not first.tracked or _is_meshed(first) or first.point_count <= MAX_MARKERS:
        return not first.tracked
    if first.world_from_camera is not None or len(matching) < len(episodes):
        return True
    # A dense cloud of a solid on a table has no underside, wherever it comes from.
    is_dense = first.ground is not None and first.point_count > _CLOUD_NODES
    return is_dense and (
        settings.structure == "solid" or (not settings.structure and is_solid([scan_of(first)]))
    )


def _has_another_mesh(episode: Episode, faces: np.ndarray) -> bool:
    """Each video gets its own mesh. Two of one object can be so alike that lengths do not tell them apart."""
    if episode.world_from_camera is None or episode.faces is None:
        return False
    own, other = (np.unique(np.sort(each), axis=0) for each in (episode.faces, faces))
    return not np.array_equal(own, other)


def _share_points(first: Episode, other: Episode) -> bool:
    """Whether the points that are neighbours in one episode are so in the other."""
    if not (first.tracked and other.tracked and first.point_count == other.point_count):
        return False
    if first.faces is not None and _has_another_mesh(other, first.faces):
        return False
    frame = first.points[is_seen(first.points).sum(1).argmax()]
    seen = np.flatnonzero(is_seen(frame))
    probes = subsample_randomly(seen, 200)
    pairs = np.column_stack(
        [probes, seen[KDTree(frame[seen]).query(frame[probes], [min(2, len(seen))])[1][:, 0]]]
    )
    lengths = edge_lengths(other.points[subsample_evenly(np.arange(other.frame_count), 32)], pairs)
    expected = edge_lengths(first.points[subsample_evenly(np.arange(first.frame_count), 32)], pairs)
    return not (
        np.ma.median(np.ma.masked_invalid(lengths)) > 2 * np.ma.median(np.ma.masked_invalid(expected))
    )


def length_ratios(structure: Structure, strain: float, episode: Episode, frames: slice) -> np.ndarray | None:
    """The edges' lengths in `frames` over those at rest; None if the points are not the structure's own.

    They are not if a fifth of the edges are steadily more out of proportion than their `strain` allows.
    """
    if not episode.tracked or episode.point_count != len(structure.point_owner):
        return None
    if structure.nodes_are_points and _has_another_mesh(episode, structure.outer_faces):
        return None
    points = episode.points[frames]
    nodes = nodes_from_points(structure, points[subsample_evenly(np.arange(len(points)), 32)])
    # Between few markers the object is curved, so their distances are compared with those of a typical pose.
    edges, usual = (
        structure.observed_edges,
        structure.reference if structure.is_subdivided else structure.rest,
    )
    ratios = edge_lengths(nodes, edges) / edge_lengths(usual, edges)
    seen = ~np.isnan(ratios)
    if (np.abs(ratios - 1) > 0.1).any():
        # At quite another scale, only an exact copy is taken as the same points in the wrong unit.
        scale = np.median(ratios[seen]) + 1e-12
        wrong = np.abs(ratios / scale - 1) > (0.25 if 0.5 < scale < 2 else 0.1) + 4 * strain
        if (wrong.sum(0) > 0.75 * seen.sum(0)).sum() > max(1, 0.2 * seen.any(0).sum()):
            return None
    return ratios[seen]


def register(template: Template, episode: Episode, frames: int) -> PointRegistration:
    """Track the `template` through the first `frames`, and give the episode in the template's points."""
    structure = template.structure
    track = track_template(template, scan_of(episode, slice(frames)))
    points = np.full((episode.frame_count, len(structure.point_owner), 3), np.nan, np.float32)
    points[:frames] = BarycentricPoints(structure.point_nodes, structure.point_weights).on(track.path)
    first = int(is_seen(points).any(1).argmax())
    carried = _driven_paths(structure, points[first], ActionTrack(episode).at(episode.time)[0], first)
    for point, path in carried.items():
        points[:, point] = path
    driven = np.array(sorted(carried))
    registered = dataclasses.replace(
        episode, points=points, tracked=True, driven=driven, edges=None, faces=None, error_radius=None
    )
    return PointRegistration(episode, registered, track, template.samples, structure.kind == "rope")


def _driven_paths(
    structure: Structure, twin_points: np.ndarray, driven: np.ndarray, first: int
) -> dict[int, np.ndarray]:
    """The paths (T, 3) m of the `twin_points` (N, 3) m that the `driven` points (T, K, 3) m carry.

    Each driven point carries the one that is nearest in frame `first`. Two driven points at one node of a
    rope are a clamp, which needs a second node to hold its direction.
    """
    nearest = np.nan_to_num(np.linalg.norm(twin_points - driven[first, :, None], axis=-1), nan=np.inf).argmin(
        1
    )
    paths = {}
    for point in np.unique(nearest).tolist():
        markers = driven[:, nearest == point]
        centre, node = markers.mean(1), structure.point_owner[point]
        paths[point] = centre + twin_points[point] - centre[first]
        adjacent = np.isin(structure.point_owner, structure.edges[(structure.edges == node).any(1)]) & (
            structure.point_owner != node
        )
        if (
            structure.kind == "rope"
            and markers.shape[1] > 1
            and adjacent.any()
            and not adjacent[nearest].any()
        ):
            second = int(
                np.where(adjacent, np.linalg.norm(twin_points - centre[first], axis=1), np.inf).argmin()
            )
            axes = unit(markers[:, -1] - markers[:, 0])
            for each in (point, second):
                offset = twin_points[each] - centre[first]
                paths[each] = centre + offset + (axes - axes[first]) * (offset @ axes[first])
    return paths
