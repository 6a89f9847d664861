"""What each part of `residual` and each amount of data is worth, on one cable's test clips."""

from typing import Any

import pliant
from benchmarks.common import Options, fitted_twin, print_table

RECORDING = "cable2"
# Steps, not minutes, so that a row that runs faster gets no more of them.
STEPS = 1200
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "full": ("The whole model, all clips", {}),
    "backbone": ("Backbone alone", {"model": "springs"}),
    "no_window": ("No window", {"leave_out": ["window"]}),
    "no_gate": ("No gate", {"leave_out": ["gate"]}),
    "detached": ("Detached physics", {"detached": True}),
    "clips_8": ("8 clips", {"clips": 8}),
    "clips_2": ("2 clips", {"clips": 2}),
}


def measure(options: Options) -> dict[str, float]:
    clips = pliant.load_episodes(options.data / RECORDING / "test")[: 2 if options.quick else None]
    figures, rows = {}, []
    for key, (label, settings) in ROWS.items():
        twin = fitted_twin(options, RECORDING, **{"model": "residual", "steps": STEPS} | settings)
        errors = twin.evaluate(clips).as_dict()["twin"]
        figures[f"{key}_l1_mm"] = errors["l1_mm"]
        measured = errors["l1_mm"], errors["mde_mm"], 1e3 * twin.summary["validation_error"]
        rows.append((label, twin.model.name, *(f"{value:.2f}" for value in measured)))
    print_table((f"{RECORDING}, mm", "Saved model", "Test L1", "Test MDE", "Validation MDE"), rows)
    return figures
