"""An intent in plain English: the caption of its picture, and what a local model is to say."""

from pliant.planning.language.schema import Intent

_DIRECTIONS = {"left": "left", "right": "right", "near": "towards me", "far": "away"}


def wording(intent: Intent) -> str:
    """A command that the grammar reads as this intent."""
    part = "it" if intent.part in (None, "all") else f"the {intent.part}"
    direction = _DIRECTIONS.get(intent.direction or "", "")
    towards = f"to the {direction}" if direction in ("left", "right") else direction
    by = f"by {_length(intent.distance)}" if intent.distance else ""
    article = "an" if intent.shape in ("L", "S") else "a"
    words = {
        "move": f"move {part} to the {intent.place}",
        "shift": f"move {part} {direction} {by}",
        "lift": f"lift {part} {by}",
        "lower": "put it down",
        "turn": f"rotate it {_angle(intent.degrees)}",
        "flip": f"flip it over {towards}",
        "tip": f"tip it onto its side {towards}",
        "squash": f"squash it {by} {_thickness(intent)}",
        "fold": f"fold {part} {_fold(intent)} {by}",
        "flatten": "spread it out",
        "hang": f"hang it over the {intent.place}",
        "shape": "straighten it" if intent.shape == "line" else f"shape it into {article} {intent.shape}",
        "thread": f"thread {part} through the {intent.place}",
        "cross": f"cross {part} over" if intent.part else "cross the ends",
        "knot": "tie a knot",
        "wrap": f"wrap it around the {intent.place} {intent.sense or ''} {_times(intent.turns)}",
    }[intent.action]
    words += f" and keep the {intent.keep} still" * bool(intent.keep)
    return " ".join((words + " without lifting it" * bool(intent.push_only)).split())


def _length(metres: float) -> str:
    return f"{100 * metres:.4g} cm"


def _angle(degrees: float | None) -> str:
    return "" if degrees is None else f"{abs(degrees):.4g} degrees {'anti' * (degrees >= 0)}clockwise"


def _times(turns: float | None) -> str:
    return "" if turns is None else {1.0: "once", 2.0: "twice"}.get(turns, f"{turns:.4g} times")


def _thickness(intent: Intent) -> str:
    if intent.fraction:
        return f"to {100 * intent.fraction:.4g}% of its height"
    return f"to {_length(intent.height)}" if intent.height else ""


def _fold(intent: Intent) -> str:
    crease = "diagonally" if intent.crease == "diagonal" else intent.crease or ""
    if intent.thirds:
        return f"in thirds {crease}"
    if intent.to_middle:
        return f"to the middle {crease}"
    if intent.part:
        return f"{'in' if 'sleeve' in intent.part else 'over'} {crease}"
    return f"in half {crease}"
