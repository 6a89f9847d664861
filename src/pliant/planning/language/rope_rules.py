"""The rules for what is done with a rope, and for hanging. See `steps` for what a rule is."""

import re

from pliant.planning.language.arguments import LIGHT_VERBS, Discourse, Step, take_part
from pliant.planning.language.clause import Clause
from pliant.planning.language.schema import OPPOSITES, SIDES

# The names of places that things are hung on, so that "hang it up" needs no place.
_BAR = re.compile(r"\b(?:bar|rail|rod|rack|line|hanger)\b", re.IGNORECASE)


def hang(clause: Clause, discourse: Discourse) -> list[Step] | None:
    bars = [each for each in discourse.vocabulary.directed if _BAR.search(each)]
    if is_named := clause.accept("hang"):
        place = clause.take("place", None, "over", "on", "from", "to")
    else:
        place = clause.take("place", "over", values=discourse.vocabulary.directed)
        place = place or clause.take("place", "on", values=bars)
    if discourse.vocabulary.kind == "solid" or not (place or (is_named and len(bars) == 1)):
        return None
    clause.accept(*LIGHT_VERBS, "lift", "pick", "fold")
    clause.accept_particles("up", "out")
    clause.take("part", "by", "on", "from", values=[("middle",)])
    clause.take("part", values=[("middle",)])
    return [{"action": "hang", "place": place.value if place else bars[0]}]


def shape(clause: Clause, discourse: Discourse) -> list[Step] | None:
    shape = clause.take("shape", None, "in", "to")
    is_elbow = (not shape or shape.value == "L") and clause.take(
        "angle", None, "in", "to", "on", values=(90,)
    )
    if not (shape or (is_elbow and (clause.has("bend") or is_elbow.text.count("right")))):
        return None
    name = shape.value if shape else "L"
    # "Like a horseshoe, a U".
    clause.take("shape", None, "in", values=(name,))
    clause.accept(
        *LIGHT_VERBS, "bend", "wrap", "turn", "fold", "again", *("straight", "stretch") * (name == "line")
    )
    clause.accept_particles("out", "up", "down", "back", "around")
    if name in ("U", "V", "L"):
        clause.take("part", "in", "on", values=[("middle",)])
    if name == "circle":
        clause.accept("together")
        clause.take("part", None, "with", values=[("left end", "right end")])
    return [{"action": "shape", "shape": name}]


def _take_leading_end(clause: Clause, discourse: Discourse) -> str | None:
    """The rope's end that is carried, or None if either will do."""
    if clause.take(
        "part", None, "with", values=[("any",), ("left end", "right end"), ("right end", "left end")]
    ):
        return None
    return take_part(clause, discourse)


def thread(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if not (place := clause.take("place", "through", *(None, "in") * clause.has("thread"))):
        return None
    clause.accept(*LIGHT_VERBS, "thread", "leading")
    clause.accept_particles("in")
    return [{"action": "thread", "place": place.value, "part": _take_leading_end(clause, discourse)}]


def cross(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_named = clause.accept("cross") or (clause.has("on_top") and clause.has("shape"))
    other = clause.take("part", "over", "under", "on") or clause.take("itself", "over", "on")
    other = other or clause.take("side", "over", "under")
    if discourse.vocabulary.kind != "rope" or not (is_named or (other and other.preposition != "on")):
        return None
    part = _take_leading_end(clause, discourse)
    if part in (None, "all") and (side := clause.take("side", values=SIDES)):
        part = f"{side.value} end"
    elif part is None and clause.has("part"):
        part = take_part(clause, discourse)
    opposite = f"{OPPOSITES.get((part or '-').split()[0])} end"
    if (
        other
        and other.tag != "itself"
        and other.value not in [(opposite,), ("other",), ("middle",), opposite[:-4]]
    ):
        clause.phrases.append(other)
    clause.accept(*LIGHT_VERBS, "on_top", "wrap", "lift", "thread", "tuck")
    clause.accept_particles("over")
    clause.accept("itself")
    clause.take("count", values=(1,))
    clause.take("number", values=(1,))
    if (loop := clause.take("shape", None, "in")) and "loop" not in loop.text:
        clause.phrases.append(loop)
    return [{"action": "cross", "part": opposite if other and other.preposition == "under" else part}]


def knot(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if not clause.take("knot", None, "in", "with"):
        return None
    clause.accept("tie", "move", "hang", "knot")
    # The knot's typical shape has it there.
    clause.take("part", "in", "on", values=[("middle",)])
    clause.accept_particles("up")
    for tag in ("count", "number"):
        clause.take(tag, values=(1,))
    return [{"action": "knot"}]


def wrap(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if not (place := clause.take("place", "around", *(None, "on") * clause.has("wrap", "angle", "count"))):
        return None
    is_wound = clause.accept(
        "wrap", "bend", *("turn", "roll") * (place.preposition == "around" and clause.has("count"))
    )
    clause.accept(*LIGHT_VERBS)
    # "Turn it 90 degrees on the red marker" winds nothing.
    if (
        not is_wound
        and place.preposition != "around"
        and not re.search(r"\b(?:turns|loops|wraps|coils)\b", clause.text)
    ):
        return None
    turns = None
    if angle := clause.take("angle", None, "by", "with"):
        turns = angle.value / 360
    elif count := clause.take("count", None, "with") or clause.take("fraction"):
        turns = count.value
    elif not is_wound:
        return None  # "Move it around the post" may mean a detour.
    sense = clause.take("sense", None, "in")
    return [{"action": "wrap", "place": place.value, "turns": turns, "sense": sense and sense.value}]
