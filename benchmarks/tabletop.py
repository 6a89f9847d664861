"""Twins fitted on tracked video, scored on the true motion of episodes that they have not seen."""

import dataclasses
import warnings

import numpy as np
import torch

import pliant
from benchmarks import baselines
from benchmarks.common import Options, cached_fit
from benchmarks.crossings import crossings, overlap
from benchmarks.generated_video import OBSERVE, first_frames, tracked, training_truths, unseen
from benchmarks.result import Result, table, value_table
from pliant.evaluation.metrics import score
from pliant.geometry.registration.cells import CellLocator
from pliant.models import Springs
from pliant.synthetic import Specimen

KINDS = ("rope", "cloth", "solid")
# Settings were chosen on the training seed and on seed 1.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, CAMERAS, MINUTES = 8, 3, 5
# A fold counts if it leaves this share of the true cloth on top of the rest.
_OVERLAPPING = 0.1
_CONDITIONS = {"budget": f"fits of {MINUTES} minutes", "scene_seeds": (TRAINING_SEED, TEST_SEED)}
_FOLD_LABELS = {
    "folds": "Episodes that end folded",
    "overlapping_in_the_twin": "Of those, predicted as folded",
    "crossings": "Crossings in their last frames",
    "crossings_in_worst_frame": "Crossings in their worst frames",
    "crossings_without_contact": "Crossings in their last frames, with self-contact off",
}


def measure(options: Options) -> Result:
    rows, ratios, folding = [], {}, Result()
    for kind in KINDS[1:2] if options.quick else KINDS:
        specimen = Specimen(kind)
        settings = {"max_nodes": 40} if options.quick else {}
        training = tracked(options, specimen, TRAINING_SEED, EPISODES, CAMERAS)
        twin = cached_fit(options, kind, training, model="residual", minutes=MINUTES, **settings)
        truths = unseen(options, specimen, TEST_SEED, EPISODES)
        with warnings.catch_warnings(action="ignore", category=pliant.PliantWarning):
            from_truth = 1e3 * twin.evaluate(truths, observe=OBSERVE).mean("twin").mde
        starts = [first_frames(options, specimen, truth, CAMERAS) for truth in truths]
        paths = [particle_path(twin, start) for start in starts]
        from_video = 1e3 * np.mean([_true_error(twin, *pair) for pair in zip(paths, truths, strict=True)])
        others = baselines.score_baselines(
            training_truths(options, specimen, TRAINING_SEED, EPISODES, CAMERAS),
            truths,
            OBSERVE,
            baselines.unfitted_twin(training, **settings),
            options.seed,
        ).millimetres("mde")
        ratios[f"{kind}_ratio"] = float(max(from_video, from_truth) / min(others["still"], others["carried"]))
        errors = f"{from_truth:.1f}", f"{from_video:.1f}"
        rows.append((kind.capitalize(), *baselines.cells(others), *errors, f"`{twin.model.name}`"))
        if kind == "cloth":
            folding = folds(twin, truths, starts, paths)
    columns = "MDE, mm", *baselines.BASELINES.values(), "From true vertices", "From video", "Saved model"
    figures = {"ratio_to_baseline": max(ratios.values())} | ratios
    return Result({"accuracy": table(columns, rows, **_CONDITIONS)}, figures) | folding


@torch.no_grad()
def particle_path(twin: pliant.Twin, episode: pliant.Episode) -> np.ndarray:
    """(T, P, 3) m, with the start in place of the observed frames. The twin's step is one frame."""
    state, _, actions = twin.start(episode, observe=OBSERVE)
    path = torch.cat([state.positions.expand(OBSERVE, -1, -1), twin.model.advance(state, actions)[0][0]])
    return path[: episode.frame_count].double().numpy()


def folds(
    twin: pliant.Twin, truths: list[pliant.Episode], starts: list[pliant.Episode], paths: list[np.ndarray]
) -> Result:
    """Crossings in the last frame and in the worst, summed over the folds, and those without self-contact."""
    backbone = _backbone(twin)
    faces, scene = backbone.structure.faces, backbone.stats
    chosen = [k for k, truth in enumerate(truths) if overlap(truth.points[-1], truth.faces) >= _OVERLAPPING]
    backbone.stats = dataclasses.replace(scene, self_contact=False)
    without = sum(crossings(particle_path(twin, starts[k])[-1], faces) for k in chosen)
    backbone.stats = scene
    figures = {
        "folds": len(chosen),
        "overlapping_in_the_twin": sum(overlap(paths[k][-1], faces) >= _OVERLAPPING for k in chosen),
        "crossings": sum(crossings(paths[k][-1], faces) for k in chosen),
        "crossings_in_worst_frame": sum(max(crossings(pose, faces) for pose in paths[k]) for k in chosen),
        "crossings_without_contact": without,
    }
    counts = {_FOLD_LABELS[key]: str(count) for key, count in figures.items()}
    return Result({"folds": value_table(counts, **_CONDITIONS)}, figures)


def _true_error(twin: pliant.Twin, path: np.ndarray, truth: pliant.Episode) -> float:
    """Metres. Each true vertex is embedded in the twin's first pose, so errors of that pose count."""
    cells = CellLocator(_backbone(twin).structure.bulk, path[0])
    return score(cells.locate(truth.points[OBSERVE - 1], extrapolate=True).on(path), truth, OBSERVE).mde


def _backbone(twin: pliant.Twin) -> Springs:
    return getattr(twin.model, "backbone", twin.model)
