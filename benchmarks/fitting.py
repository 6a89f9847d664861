"""What a short fit with default settings achieves, and whether it knows its own error."""

import numpy as np

import pliant
from benchmarks import fitting_intervals, fitting_table
from benchmarks.baselines import unfitted_twin
from benchmarks.common import RECORDINGS, Options, cached_fit, fitted_twin, generated, held_out_clips
from benchmarks.generated_video import tracked_captures
from benchmarks.result import Result, table, value_table
from pliant.synthetic import Specimen

CABLES, FEW_CLIPS = ("cable1", "cable2", "cable3"), 8
MINUTES = dict.fromkeys(RECORDINGS, 1.0) | {"foam": 3.0}
PUSHES, PUSH_MINUTES = ("single_push_rope", "single_push_rope_4"), 0.5
# The episodes, their seconds, and the minutes of the short fit on tracked RGB-D video.
EPISODES, SECONDS, FIT_MINUTES = 2, 2.5, 2 / 3
# The foam's last marker.
TIP = 2


def measure(options: Options) -> Result:
    result = _real(options) | _pushed_ropes(options)
    if options.seed:
        # The generated sets have seeds of their own.
        return result
    return result | fitting_table.measure(options) | fitting_intervals.measure(options) | _demo(options)


def _real(options: Options) -> Result:
    cases = [(name, "residual", None) for name in MINUTES] + [("foam", "springs", None)]
    cases += [(name, "residual", FEW_CLIPS) for name in CABLES]
    rows, figures = [], {}
    for name, model, clips in cases[-4:-2] if options.quick else cases:
        minutes = MINUTES[name] if model == "residual" else 1.0
        twin = fitted_twin(options, name, clips, model=model, minutes=minutes)
        evaluation = twin.evaluate(held_out_clips(options, name), observe=RECORDINGS.get(name))
        errors, key = (
            evaluation.mean("twin"),
            name + (f"_{clips}_clips" if clips else "") + "_springs" * (model == "springs"),
        )
        found = {
            "validation_mm": 1e3 * twin.summary["validation_error"],
            "mde_mm": 1e3 * errors.mde,
            "l1_mm": 1e3 * errors.l1,
            "coverage_percent": 100 * evaluation.coverage(),
        }
        if name == "foam":
            pairs = zip(evaluation.predictions, evaluation.episodes, strict=True)
            tips = [
                np.linalg.norm(one.points - other.points, axis=-1)[evaluation.observe :, TIP]
                for one, other in pairs
            ]
            found["tip_mm"] = 1e3 * float(np.nanmean(np.concatenate(tips)))
        figures |= {f"{key}_{measure}": value for measure, value in found.items()}
        cells = [f"{value:.2f}" if measure == "l1_mm" else f"{value:.1f}" for measure, value in found.items()]
        rows.append(
            (f"`{name}`", f"`{model}`", str(clips or "all"), f"{minutes:g}", *cells, *[""] * (5 - len(cells)))
        )
    columns = ("Recording", "Model", "Clips", "Minutes", "Printed validation, mm", "Test MDE, mm", "L1, mm")
    return Result({"real": table((*columns, "Within the radius, %", "Tip, mm"), rows)}, figures)


def _pushed_ropes(options: Options) -> Result:
    """Fitted on the first 70% of one push, and scored on the rest, open loop from the start."""
    rows, errors, inside = [], [], []
    for name in PUSHES[:1] if options.quick else PUSHES:
        first, whole = (
            pliant.load_episode(options.data / "rope-push" / name / f"{part}.npz")
            for part in ("first", "whole")
        )
        twin = cached_fit(options, name, [first], model="residual", minutes=PUSH_MINUTES)
        prediction, rest = twin.predict(whole), slice(first.frame_count, None)
        assert prediction.error_radius is not None
        distances, radii = (
            np.linalg.norm(prediction.points - whole.points, axis=-1)[rest],
            prediction.error_radius[rest],
        )
        errors.append(1e3 * float(np.nanmean(distances)))
        inside.append(100 * float(np.mean(distances <= radii)))
        values = (1e3 * twin.summary["validation_error"], errors[-1], 1e3 * radii.mean(), inside[-1])
        rows.append((f"`{name}`", *(f"{value:.1f}" for value in values)))
    columns = ("Last 30%", "Printed validation, mm", "MDE, mm", "Mean radius, mm", "Within the radius, %")
    figures = {"rope_push_mm": float(np.mean(errors)), "rope_push_coverage_percent": min(inside)}
    return Result({"pushes": table(columns, rows, budget=f"fits of {60 * PUSH_MINUTES:g} s")}, figures)


def _demo(options: Options) -> Result:
    """A first try with a cloth and three depth cameras, scored on the tracks of one more episode."""
    size = (2, 0.5) if options.quick else (EPISODES + 1, SECONDS)
    *training, test = tracked_captures(*generated(options, Specimen("cloth"), 0, *size, cameras=3))
    settings = {"max_nodes": 40} if options.quick else {}
    twins = {
        "Unfitted": unfitted_twin(training, **settings),
        "Fitted": cached_fit(options, "demo", training, model="springs", minutes=FIT_MINUTES, **settings),
    }
    errors = {name: 1e3 * twin.evaluate(test).mean("twin").mde for name, twin in twins.items()}
    rows = {f"{name}, MDE in mm": f"{error:.1f}" for name, error in errors.items()}
    return Result(
        {"demo": value_table(rows, budget=f"a fit of {60 * FIT_MINUTES:g} s")},
        {"demo_over_unfitted": errors["Fitted"] / errors["Unfitted"]},
    )
