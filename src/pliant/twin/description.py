"""A twin in words, as `fit`, `check` and the report show it."""

from pliant._util.text import counted
from pliant.models import MODELS
from pliant.twin.storage import TwinData


def description_of(twin: TwinData) -> list[tuple[str, str]]:
    """Rows of a label and a value: the model, how the fit went, and the material."""
    rows = [("Model", twin.model.describe()), *_fit_rows(twin)]
    if drawn := twin.appearance or twin.model.object.gaussians:
        rows.append(("Splats", drawn.splats.describe()))
    rows += [
        (value.name[0].upper() + value.name[1:], value.text) for value in twin.posterior.material(twin.model)
    ]
    if twin.posterior.keys:
        rows.append(("Intervals", "in brackets, hold 90% and allow for the model's own error"))
    elif twin.summary.get("made_without_recordings"):
        rows.append(("Material", "is a guess, except where it is given"))
    elif loose := twin.summary.get("unconstrained"):
        rows.append(("Not constrained", f"{', '.join(map(str, loose))} (twice or half fits as well)"))
    elif twin.log.stages and twin.model.object.physics:
        rows.append(("Intervals", "none, since the fit ended before it had found them"))
    return rows


def _fit_rows(twin: TwinData) -> list[tuple[str, str]]:
    summary, rows = twin.summary, []
    requested_model = twin.settings.get("model", twin.model.name)
    if isinstance(error := summary.get("validation_error"), float):
        measure = "from the masks" if twin.model.supports.video_start else "mean distance"
        extent = f"over up to {summary.get('validation_horizon')} s, after {summary.get('steps')} steps"
        rows.append(("Validation", f"{1e3 * error:.2f} mm {measure} {extent}"))
    if summary.get("depth_is_inferred"):
        rows.append(("Depth", "was inferred from colour, and the errors and intervals here leave that out"))
    if twin.log.diverged or twin.log.dropped_gradients:
        diverged, dropped = (
            counted(twin.log.diverged, "step"),
            counted(twin.log.dropped_gradients, "gradient"),
        )
        rows.append(("Training", f"{diverged} with a diverged rollout, and {dropped} dropped"))
    if summary.get("edited"):
        rows.append(("Edited", "since the fit, so its validation error and error radius may not hold"))
    if failure := summary.get("failure"):
        rows.append(("Failed", str(failure)))
    if requested_model != twin.model.name:
        rows.append(("Network", "did not beat its backbone on validation, so the backbone alone was kept"))
    elif isinstance(error := summary.get("backbone_error"), float):
        rows.append(("Backbone alone", f"{1e3 * error:.2f} mm"))
    if isinstance(mass := summary.get("measured_mass"), float):
        rows.append(("Mass by the wrenches", f"{mass:.3g} kg"))
    if isinstance(comparison := summary.get("comparison"), dict):
        for name in filter(comparison.__contains__, MODELS):
            if isinstance(result := comparison[name], float):
                text = f"{1e3 * result:.2f} mm on the held-out part" + ", kept" * (name == requested_model)
            else:
                text = f"not fitted ({result})"
            rows.append((f"Tried {name}", text))
    return rows
