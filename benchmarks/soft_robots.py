"""Twins of soft robots: a real tendon-driven trunk and pneumatic arm, heavy loads, and tip tracking."""

import numpy as np

import pliant
from benchmarks import baselines, heavy_loads, pneumatic_arm, tip_tracking
from benchmarks.common import Options, cached_fit, held_out_clips
from benchmarks.result import Result, table
from pliant.evaluation.metrics import still

MINUTES, OBSERVE = 5, 2


def measure(options: Options) -> Result:
    training = pliant.load_episodes(options.data / "trunk" / "train")[: 3 if options.quick else None]
    twin = cached_fit(options, "trunk", training, model="residual", minutes=MINUTES)
    return (
        trunk(options, twin)
        | pneumatic_arm.measure(options)
        | heavy_loads.measure(options)
        | tip_tracking.tracking(options, twin, _backbone(twin))
    )


def _backbone(twin: pliant.Twin) -> pliant.Twin:
    """Without its network, it is about as far from the twin as the real robot is."""
    return pliant.Twin(twin.model.object.physics or twin.model)


def trunk(options: Options, twin: pliant.Twin) -> Result:
    tests = {
        "trunk": held_out_clips(options, "trunk"),
        "loaded": pliant.load_episodes(options.data / "trunk" / "loaded")[: 1 if options.quick else None],
    }
    ridge, backbone = baselines.on_recording(options, "trunk").ridge, _backbone(twin)
    predictors = {
        "Still": lambda clip: still(clip, OBSERVE),
        "Ridge": lambda clip: ridge.predict(clip, OBSERVE),
        "`continuum` alone": lambda clip: backbone.predict(clip).points,
        "The default, not told of the load": lambda clip: twin.predict(heavy_loads.unloaded(clip)).points,
        "The default": lambda clip: twin.predict(clip).points,
    }
    errors = {
        label: [
            float(np.mean([heavy_loads.tip_error(predict(clip), clip) for clip in clips]))
            for clips in tests.values()
        ]
        for label, predict in predictors.items()
    }
    rows = [(label, *(f"{error:.1f}" for error in each)) for label, each in errors.items()]
    columns = "Tip error, mm", "Test clips", "With 100 g"
    return Result(
        {"trunk": table(columns, rows, budget=f"a fit of at most {MINUTES} minutes")},
        dict(zip(("trunk_tip_mm", "trunk_loaded_tip_mm"), errors["The default"], strict=True)),
    )
