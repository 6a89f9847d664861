"""One rule for each action. A rule consumes the phrases of a clause that it can obey, and leaves the rest.

It returns the fields of the steps that the clause asks for, or None if the clause is not about its action.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pliant.planning.language.clause import Clause
from pliant.planning.language.schema import OPPOSITES, SIDES, NotUnderstoodError, Vocabulary
from pliant.planning.language.words import VERBS

Step = dict[str, Any]
# These only say that something moves.
LIGHT_VERBS = ("move", "push", "pull", "grasp")
# What "slightly" and "a bit" mean.
SLIGHT = {"distance": 0.03, "degrees": 15.0, "fraction": 0.85}
# The names of places that things are hung on, so that "hang it up" needs no place.
_BAR = re.compile(r"\b(?:bar|rail|rod|rack|line|hanger)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Discourse:
    """What a clause may refer to: the `previous` step, and the `subject`, the part that "it" means."""

    vocabulary: Vocabulary
    previous: Step
    subject: str


def take_part(clause: Clause, discourse: Discourse) -> str:
    """The one part that moves."""
    phrase = clause.take("part", None, "by", "from", "with")
    if phrase is None:
        return discourse.subject
    if len(phrase.value) > 1:
        raise NotUnderstoodError(f"{phrase.text!r} are several parts, and a step moves one")
    name, (side, _, noun) = phrase.value[0], (discourse.previous.get("part") or "").partition(" ")
    if name == "other" and side in OPPOSITES and " " not in noun:
        return f"{OPPOSITES[side]} {noun}"
    if name.split()[0] in ("other", "any"):
        raise NotUnderstoodError(f"{phrase.text!r} does not say which")
    return name


def take_direction(clause: Clause) -> str | None:
    """The side that something goes to, as in "to the left", "away", and "from right to left"."""
    sides = [each for each in clause.phrases if each.tag == "side"]
    if len(sides) == 2 and sides[1].preposition and not sides[0].preposition:
        start = clause.take("side")
    else:
        start = clause.take("side", "from")
    found = []
    while phrase := clause.take("side", None, "to", "towards", "in", "along", values=SIDES):
        found.append(phrase.value)
    if start:
        found.append(OPPOSITES.get({"back": "far"}.get(start.value, start.value), start.value))
    if clause.take("side", "to", "towards", values=("back",)):
        found.append("far")
    # "Further" and "back" add nothing to another direction.
    vague = {each.value for each in sides if each in clause.phrases and not each.preposition}
    if "forward" in vague and (found or clause.has("push", "pull")):
        found += [] if found[:1] in (["near"], ["far"]) else ["far" if clause.has("push") else "near"]
        clause.accept_particles("forward")
    elif not found and vague & {"back", "further"} and not clause.has("pull"):
        found.append("far")
    if len(set(found)) > 1:
        raise NotUnderstoodError(f"one step cannot go both {found[0]} and {found[-1]}")
    if found:
        clause.accept_particles("back", "further")
    return found[0] if found else None


def _take_distance(clause: Clause, *prepositions: str) -> float | None:
    is_slight = clause.accept("slightly")
    length = clause.take("length", None, "by", *prepositions)
    return length.value if length else SLIGHT["distance"] if is_slight else None


def _move(clause: Clause, discourse: Discourse) -> list[Step] | None:
    # "Left end, red marker" has no preposition. In "move the tray" it is the place that would move.
    is_terse = not clause.has(*VERBS) or (clause.has("part") and clause.phrases[-1].tag == "place")
    if not (place := clause.take("place", "to", "on", "in", "over", *(None,) * is_terse)):
        return None
    clause.take("place", "from")
    clause.accept(*LIGHT_VERBS, "lift", "pick", "lower", "aloft")
    clause.accept_particles("over", "up", "down", "back")
    return [{"action": "move", "part": take_part(clause, discourse), "place": place.value}]


def _shift(clause: Clause, discourse: Discourse) -> list[Step] | None:
    previous, part = discourse.previous, take_part(clause, discourse)
    is_undone = previous.get("action") == "shift" and not clause.has("length")
    if is_undone and [each.text for each in clause.phrases if each.tag == "side"] == ["back"]:
        clause.accept("side", "again", *LIGHT_VERBS)
        return [previous | {"part": part, "direction": OPPOSITES[previous["direction"]]}]
    sides = [each for each in clause.phrases if each.tag == "side"]
    # "Put it back" after a lift lowers it, and a bare "from left to right" says how something lies.
    is_put_back = previous.get("action") == "lift" and [each.text for each in sides] == ["back"]
    is_span = any(each.preposition == "from" for each in sides) and not clause.has(*VERBS)
    if (is_put_back or is_span) and not clause.has("length"):
        return None
    direction = take_direction(clause)
    # "To the left side" is a direction for the whole object, and the target of a fold for a part.
    if not direction and part == "all" and (side := clause.take("part", "to", "towards")):
        direction = side.value[0].split()[0] if side.text.endswith(" side") else None
    if not direction and previous.get("action") == "shift" and clause.accept("other_way"):
        direction = OPPOSITES[previous["direction"]]
    if (
        not direction
        and previous.get("action") == "shift"
        and clause.has("length")
        and not clause.has("lift")
    ):
        direction = previous["direction"]
    if not direction:
        return None
    clause.accept(*LIGHT_VERBS, *("stretch",) * (part != "all"))
    clause.accept_particles("over", "out", "in", "along")
    return [{"action": "shift", "part": part, "direction": direction, "distance": _take_distance(clause)}]


def _lift(clause: Clause, discourse: Discourse) -> list[Step] | None:
    lowering = [{"action": "lower"}] * any(each.value == "and lower" for each in clause.phrases)
    is_held_high = clause.has("grasp") and clause.has("thick")
    if not clause.accept_particles("up") | clause.accept("lift", "aloft") | is_held_high:
        return None
    clause.accept(*LIGHT_VERBS, "pick", "thick")
    clause.take("place", "from")
    # A height above the table is a distance, unless it is in the air already.
    is_absolute = discourse.previous.get("action") != "lift"
    if is_absolute and clause.take("thick", "to", "on"):
        distance = _take_distance(clause, "of")
    else:
        distance = _take_distance(clause, *("to",) * is_absolute)
    held = clause.take("part", "in", "on", values=[("middle",)])
    part = "middle" if held else take_part(clause, discourse)
    return [{"action": "lift", "part": part, "distance": distance}, *lowering]


def _lower(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_held = discourse.previous.get("action") == "lift"
    is_put_down = (
        clause.has("move") or (discourse.previous and not clause.has(*VERBS))
    ) and clause.accept_particles("down", *("back",) * is_held) | clause.accept("table")
    if not (clause.accept("lower") or is_put_down):
        return None
    clause.accept("move", "grasp", "again")
    clause.accept_particles("down", "back")
    clause.take("part", values=[(discourse.previous["part"],)] if discourse.previous.get("part") else None)
    return [{"action": "lower"}]


def _turn(clause: Clause, discourse: Discourse) -> list[Step] | None:
    # "Give it a 180".
    is_idiom = any(
        each.tag == "number" and re.match(r"a (?:45|90|180|360)$", each.said) for each in clause.phrases
    )
    if not (clause.accept("turn") or clause.has("angle", "sense") or is_idiom):
        return None
    clause.accept(*LIGHT_VERBS, "in_place")
    is_around = clause.accept_particles("around") | clause.accept("reversed")
    degrees = 180.0 if is_around else SLIGHT["degrees"] if clause.accept("slightly") else None
    if angle := clause.take("angle", None, "by", "through", "with"):
        degrees = angle.value
    elif share := clause.take("fraction", None, "by"):
        degrees = 360 * share.value
    elif bare := clause.take("number", None, "by", values=[*range(-360, -9), *range(10, 361)]):
        degrees = bare.value
    signs = set()
    while phrase := clause.take("sense", None, "in") or clause.take(
        "side", None, "to", "towards", values=SIDES[:2]
    ):
        signs.add(-1 if phrase.value in ("clockwise", "right") else 1)
    if discourse.previous.get("action") == "turn" and clause.accept("other_way") | clause.accept_particles(
        "back"
    ):
        earlier = discourse.previous.get("degrees") or 90.0
        signs, degrees = signs or {-1 if earlier > 0 else 1}, degrees or abs(earlier)
    if len(signs) > 1 or (signs == {1} and (degrees or 0) < 0):
        raise NotUnderstoodError("it turns both clockwise and anticlockwise")
    if signs:
        degrees = signs.pop() * abs(90.0 if degrees is None else degrees)
    return [{"action": "turn", "degrees": degrees}]


def _flip(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_over = clause.accept_particles("over") and clause.has("turn", "roll")
    if not clause.accept("flip") | clause.accept("inverted") | is_over:
        return None
    clause.accept(*LIGHT_VERBS, "turn", "roll", "tip", "in_place")
    clause.take("angle", None, "by", values=(180,))
    if discourse.previous.get("action") == "flip":
        clause.accept_particles("back")
    return [{"action": "flip", "direction": take_direction(clause)}]


def _tip(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_pushed_over = clause.accept_particles("over") and clause.has("push") and not clause.has("length")
    side = clause.take("part", "on", values=[(f"{each} side",) for each in SIDES])
    is_on_side = clause.accept("on_side") or side
    if not (clause.accept("tip") or is_on_side or (is_pushed_over and not clause.has("side"))):
        return None
    direction = side.value[0].split()[0] if side else take_direction(clause)
    clause.take("side", None, "to", "towards", values=(direction,))
    clause.take("angle", None, "by", values=(90,))
    clause.accept(*LIGHT_VERBS, *("turn", "roll", "flip") * bool(is_on_side))
    clause.accept_particles("down")
    return [{"action": "tip", "direction": direction}]


def _squash(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if discourse.vocabulary.kind != "solid":
        return None
    is_down, is_out = clause.accept_particles("down"), clause.accept_particles("out")
    is_thickness = clause.accept("thick") | bool(clause.take("thick", "to", "in"))
    is_less = clause.accept("thinner")
    is_pressed = (is_down and clause.has("push", "squeeze")) or (is_out and clause.has("roll", "spread"))
    is_halved = (
        is_thickness and any(each.text == "halve" for each in clause.phrases) and clause.accept("fold")
    )
    is_less |= (
        is_thickness and clause.accept("reduce") and not any(each.preposition for each in clause.phrases)
    )
    is_thinned = is_less or (is_thickness and not clause.has("lift", "aloft", "grasp"))
    if not (clause.accept("squash", "flat") or is_halved or is_pressed or is_thinned):
        return None
    clause.accept(*LIGHT_VERBS, "squeeze", "roll", "spread")
    clause.accept_particles("further")
    clause.take("part", None, "on", "from", values=[("top",)])
    step: Step = {"action": "squash"}
    for tag in ("length", "fraction"):
        if phrase := clause.take(tag, None, "to", "by", "of"):
            is_change = phrase.preposition == "by" or is_less
            is_change |= tag == "length" and not (phrase.preposition or is_thickness)
            if tag == "length":
                return [step | {"distance" if is_change else "height": phrase.value}]
            return [step | {"fraction": round(1 - phrase.value, 9) if is_change else phrase.value}]
    if is_halved or clause.take("layers", values=(2,)):
        return [step | {"fraction": 0.5}]
    return [step | {"fraction": SLIGHT["fraction"] if clause.accept("slightly") else None}]


def _flatten(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_laid_out = clause.accept_particles("out") and clause.has("move", "pull", "stretch")
    if discourse.vocabulary.kind == "solid" or not clause.accept("spread", "flat", "straight") | is_laid_out:
        return None
    clause.accept(*LIGHT_VERBS, "stretch", "wrinkles", "squash", "again")
    clause.accept_particles("up", "down", "back")
    if discourse.vocabulary.kind == "cloth":
        return [{"action": "flatten"}]
    clause.take("shape", None, "in", "to", values=("line",))
    clause.take("part", None, "by", values=[("left end", "right end")])
    return [{"action": "shape", "shape": "line"}]


def _hang(clause: Clause, discourse: Discourse) -> list[Step] | None:
    bars = [each for each in discourse.vocabulary.directed if _BAR.search(each)]
    if is_named := clause.accept("hang"):
        place = clause.take("place", None, "over", "on", "from")
    else:
        place = clause.take("place", "over", values=discourse.vocabulary.directed)
        place = place or clause.take("place", "on", values=bars)
    if discourse.vocabulary.kind == "solid" or not (place or (is_named and len(bars) == 1)):
        return None
    clause.accept(*LIGHT_VERBS, "lift", "pick", "fold")
    clause.accept_particles("up", "out")
    return [{"action": "hang", "place": place.value if place else bars[0]}]


def _shape(clause: Clause, discourse: Discourse) -> list[Step] | None:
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


def _thread(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if not (place := clause.take("place", "through", *(None, "in") * clause.has("thread"))):
        return None
    clause.accept(*LIGHT_VERBS, "thread", "leading")
    clause.accept_particles("in")
    return [{"action": "thread", "place": place.value, "part": _take_leading_end(clause, discourse)}]


def _cross(clause: Clause, discourse: Discourse) -> list[Step] | None:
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
    if (loop := clause.take("shape", None, "in")) and "loop" not in loop.text:
        clause.phrases.append(loop)
    return [{"action": "cross", "part": opposite if other and other.preposition == "under" else part}]


def _knot(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if not clause.take("knot", None, "in", "with"):
        return None
    clause.accept("tie", "move", "hang", "knot")
    # The knot's typical shape has it there.
    clause.take("part", "in", "on", values=[("middle",)])
    clause.accept_particles("up")
    for tag in ("count", "number"):
        clause.take(tag, values=(1,))
    return [{"action": "knot"}]


def _wrap(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if not (place := clause.take("place", "around", *(None, "on") * clause.has("wrap"))):
        return None
    is_wound = clause.accept("wrap", "bend")
    clause.accept(*LIGHT_VERBS)
    turns = None
    if angle := clause.take("angle", None, "by", "with"):
        turns = angle.value / 360
    elif count := clause.take("count", None, "with") or clause.take("fraction"):
        turns = count.value
    elif not is_wound:
        return None  # "Move it around the post" may mean a detour.
    sense = clause.take("sense", None, "in")
    return [{"action": "wrap", "place": place.value, "turns": turns, "sense": sense and sense.value}]


Rule = Callable[[Clause, Discourse], list[Step] | None]
# Where two rules could consume a clause, the first is meant.
RULES: tuple[Rule, ...] = (
    *(_knot, _wrap, _thread, _hang, _cross, _shape, _flatten, _squash),
    *(_tip, _flip, _move, _turn, _shift, _lift, _lower),
)
