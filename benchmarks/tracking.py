"""`track` against the truth of generated video, and on a real plush toy."""

import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import pliant
from benchmarks.common import Options, generated
from benchmarks.result import Result, table, value_table
from pliant.data.camera import Camera, pixel_values
from pliant.kernels.triangles import rasterise
from pliant.perception.masks.prompts import HAND, OBJECT
from pliant.perception.masks.source import Masker
from pliant.perception.table import place_cameras
from pliant.synthetic import Specimen, World
from pliant.synthetic.skin import Skin, TexturedMesh, tool_mesh

KINDS = ("rope", "cloth", "solid")
# Two episodes, so that each of an object's two scripted moves comes first once.
# The tracker's settings were chosen on seed 0.
EPISODES, SEED = 2, 100
PLUSH_CLICKS = {"object": [(180, 132)], "hand": [(220, 33)]}
PLUSH_LABELS = {
    "plush_cloud_p90_mm": "Distance from the observed cloud to a seen point, 90th percentile, mm",
    "plush_length_change_percent": "Change of the distances between neighbours, median, %",
    "plush_colour_error": "Change of the points' colours since the first frame, mean, of 255",
}
# Metres. A point is in view if its depth is this close to the rendered depth of its pixel.
_IN_VIEW_WITHIN = 0.005


def measure(options: Options) -> Result:
    rows = []
    for kind in KINDS[:1] if options.quick else KINDS:
        specimen = Specimen(kind)
        size = (1, 0.3) if options.quick else (EPISODES, 4.0)
        folder, truths = generated(options, specimen, SEED, *size, cameras=3)
        for count in (3, 1):
            scores = [score(specimen, truth, folder / "captures" / truth.name, count) for truth in truths]
            rows.append((kind, count, *np.mean(scores, axis=0).tolist()))
    accuracy = table(
        ("Object", "Cameras", "Mean error, mm", "Reported, % of the points in view", "Frames/s"),
        [
            (kind.capitalize(), str(count), f"{mm:.1f}", f"{100 * share:.0f}", f"{fps:.0f}")
            for kind, count, mm, share, fps in rows
        ],
        scene_seeds=[SEED],
    )
    figures = {f"track_mm_{count}cam": max(row[2] for row in rows if row[1] == count) for count in (3, 1)}
    figures |= {
        "reported_fraction": min(row[3] for row in rows),
        "fps": min(row[4] for row in rows if row[1] == 1),
    }
    return Result({"generated": accuracy}, figures) | (
        Result() if options.quick else plush(options.data / "plush")
    )


def score(
    specimen: Specimen, truth: pliant.Episode, folder: Path, cameras: int
) -> tuple[float, float, float]:
    """The mean error in mm, the share of the points in view that is reported, and the frames per second.

    A point's truth is the place on the object that is nearest to it when it is first reported.
    """
    capture = pliant.load_capture(folder)
    capture = capture.with_cameras(capture.cameras[:cameras])
    began = time.perf_counter()
    tracked = pliant.track(capture).points
    fps = len(capture) / (time.perf_counter() - began)
    if len(tracked) < len(capture):
        raise RuntimeError(f"{folder}: the object was lost.")
    assert truth.gripper_position is not None
    # Each triangle is sampled at a lattice of barycentric coordinates, with 12 steps to an edge.
    skin, steps = Skin(World(specimen)), np.mgrid[:13, :13].reshape(2, -1).T
    barycentric = np.column_stack([steps, 12 - steps.sum(1)])[steps.sum(1) <= 12] / 12
    samples, errors, in_view = np.full(tracked.shape[1], -1), [], []
    for points, vertices, tool in zip(tracked, truth.points, truth.gripper_position[:, 0], strict=True):
        mesh, reported = skin(vertices), ~np.isnan(points[:, 0])
        surface = (barycentric @ mesh.vertices[mesh.faces]).reshape(-1, 3)
        if (new := reported & (samples < 0)).any():
            samples[new] = KDTree(surface).query(points[new])[1]
        errors.append(np.linalg.norm(points - surface[samples], axis=1)[reported])
        meshes = mesh, tool_mesh(tool, specimen.parameters.tool_radius)
        visible = np.any([_in_view(camera, meshes, surface[samples]) for camera in capture.cameras], axis=0)
        in_view.append(reported[visible & (samples >= 0)])
    return 1e3 * float(np.concatenate(errors).mean()), float(np.concatenate(in_view).mean()), fps


def plush(folder: Path) -> Result:
    """With no ground truth: the last frame's distance to its cloud, and its change of shape and colour."""
    capture, ground = place_cameras(pliant.load_capture(folder))
    marks = {OBJECT: PLUSH_CLICKS["object"], HAND: PLUSH_CLICKS["hand"]}
    *_, (last,) = Masker(capture, ground, marks, "auto", print)
    start, *_, end = pliant.track(capture, **PLUSH_CLICKS).points
    camera, seen = capture.cameras[0], ~np.isnan(end[:, 0])
    gaps = KDTree(end[seen]).query(camera.cloud(last.depth, last.mask))[0]
    start, end = (each[seen & ~np.isnan(start[:, 0])] for each in (start, end))
    before, neighbours = KDTree(start).query(start, np.arange(2, 8))
    change = np.abs(np.linalg.norm(end[neighbours] - end[:, None], axis=-1) / before - 1)
    colours = [
        pixel_values(view.color, camera.project(at)[0])
        for view, at in ((capture.view(0, 0), start), (last, end))
    ]
    figures = {
        "plush_cloud_p90_mm": 1e3 * float(np.quantile(gaps, 0.9)),
        "plush_length_change_percent": 100 * float(np.median(change)),
        "plush_colour_error": float(np.abs(np.subtract(*colours, dtype=float)).mean()),
    }
    values = {PLUSH_LABELS[key]: f"{value:.1f}" for key, value in figures.items()}
    return Result({"plush": value_table(values)}, figures)


def _in_view(camera: Camera, meshes: tuple[TexturedMesh, ...], points: np.ndarray) -> np.ndarray:
    shape = camera.size[::-1]
    depth, face, weights = (
        np.full(shape, 1e3, np.float32),
        np.empty(shape, np.int32),
        np.empty((*shape, 3), np.float32),
    )
    for mesh in meshes:
        rasterise(*map(np.ascontiguousarray, camera.project(mesh.vertices)), mesh.faces, depth, face, weights)
    pixels, depths = camera.project(points)
    return np.abs(pixel_values(depth, pixels) - depths) < _IN_VIEW_WITHIN
