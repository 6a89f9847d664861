"""Words such as "firmly" and "completely", which are filler unless they say how far a step goes."""

import re

from pliant.planning.language.schema import RANGES

_EXTENT = "completely|fully|totally|entirely|all the way|the whole way"
_FIRM = "firmly|snugly"
_PRESSURE = "gentl[ey]|lightly|softly|delicately|very|super|really|perfectly"
# By action, the words that its default amount would not obey.
_DEGREES = {
    "squash": f"{_EXTENT}|{_FIRM}|{_PRESSURE}",
    **dict.fromkeys(("shift", "lift", "turn"), _EXTENT),
    **dict.fromkeys(("knot", "wrap"), _FIRM),
}
DEGREE = re.compile(rf"\b(?:{_DEGREES['squash']})\b")


def unobeyed_degree(said: str, step: dict[str, object]) -> str | None:
    """The word in `said` that the `step` would drop. An amount settles it, but a wrap has no tightness."""
    words = _DEGREES.get(str(step["action"]))
    if words is None or any(step.get(key) for key in RANGES if key != "turns"):
        return None
    match = re.search(rf"\b(?:{words})\b", said)
    return match[0] if match else None
