"""The rules for moving, turning and flattening any object. See `steps` for what a rule is."""

import re
from dataclasses import replace

from pliant.planning.language.arguments import (
    LIGHT_VERBS,
    SLIGHT,
    Discourse,
    Step,
    take_direction,
    take_distance,
    take_part,
)
from pliant.planning.language.clause import Clause
from pliant.planning.language.schema import OPPOSITES, SIDES, NotUnderstoodError
from pliant.planning.language.words import VERBS

# The light verbs that lift with "up", and those that flatten with "out".
_RAISING = re.compile(
    r"\b(?:mov|tak|bring|brought|get|go|com|carr|shift|translat|send|hav|put|position|eas|jog|displac|leav"
    r"|end)"
)
_SPREADING = re.compile(r"\b(?:la[iy]|set|put|arrang|plac|eas|work|stretch|extend|even|pull|tug|draw)")


def move(clause: Clause, discourse: Discourse) -> list[Step] | None:
    # "Left end, red marker" has no preposition. In "move the tray" it is the place that would move.
    is_terse = not clause.has(*VERBS) or (clause.has("part") and clause.phrases[-1].tag == "place")
    is_terse |= any(
        each.tag == "move" and each.text.startswith(("cover", "visit")) for each in clause.phrases
    )
    if not (place := clause.take("place", "to", "on", "in", "over", *(None,) * is_terse)):
        return None
    clause.take("place", "from")
    clause.accept(*LIGHT_VERBS, "lift", "pick", "lower", "aloft")
    clause.accept_particles("over", "up", "down", "back")
    return [{"action": "move", "part": take_part(clause, discourse), "place": place.value}]


def shift(clause: Clause, discourse: Discourse) -> list[Step] | None:
    previous, part = discourse.previous, take_part(clause, discourse)
    verbs = clause.verbs
    if verbs == "give" and clause.text.endswith("to me"):
        return None  # That is a handover.
    is_undone = previous.get("action") == "shift" and not clause.has("length")
    if is_undone and [each.text for each in clause.phrases if each.tag == "side"] == ["back"]:
        clause.accept("side", "again", *LIGHT_VERBS)
        return [previous | {"part": part, "direction": OPPOSITES[previous["direction"]]}]
    sides = [each for each in clause.phrases if each.tag == "side"]
    is_back = [each.text for each in sides] == ["back"]
    # After another step "back" may ask to undo it, which would need to know where the object was.
    is_put_back = is_back and bool(previous or re.search(r"\b(?:again|put|return)\b", clause.text))
    is_as_far = any(
        each.tag == "length" and each.value == previous.get("distance") for each in clause.phrases
    )
    if is_back and is_as_far and previous.get("direction") in ("left", "right", "far"):
        raise NotUnderstoodError("it is not clear whether 'back' means away, or to where it was")
    # A bare "from left to right" says how something lies.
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
    # What slides stays on the table, which is then seen as a page.
    for particle, way in (("up", "far"), ("down", "near")):
        is_level = direction == way == "near" or (
            direction in (None, way) and re.search(r"\b(?:slid|scoot)", verbs)
        )
        if is_level and clause.accept_particles(particle):
            direction = way
    if not direction:
        return None
    clause.accept(*LIGHT_VERBS, *("stretch",) * (part != "all"))
    clause.accept_particles("over", "out", "in", "along")
    # "Set it down 10 cm to the left".
    if (
        re.search(r"\b(?:put|set|place|lay|drop)\b", verbs)
        and previous.get("action") != "lift"
        and not is_back
    ):
        clause.accept("lower")
        clause.accept_particles("down")
    return [{"action": "shift", "part": part, "direction": direction, "distance": take_distance(clause)}]


def lift(clause: Clause, discourse: Discourse) -> list[Step] | None:
    lowering = [{"action": "lower"}] * any(each.value == "and lower" for each in clause.phrases)
    # "Stand it up" and "push it off the table" are no lifts.
    if clause.has("move", "push") and not (
        clause.has("lift", "pick", "pull", "grasp") or _RAISING.search(clause.verbs)
    ):
        return None
    is_held_high = clause.has("grasp") and clause.has("thick")
    if not clause.accept_particles("up") | clause.accept("lift", "aloft") | is_held_high:
        return None
    clause.accept(
        *LIGHT_VERBS, "pick", "thick", *("stretch",) * clause.has("part"), *("hang",) * clause.has("length")
    )
    clause.take("place", "from")
    # A height above the table is a distance, unless it is in the air already.
    is_absolute = discourse.previous.get("action") != "lift"
    if is_absolute and clause.take("thick", "to", "on"):
        distance = take_distance(clause, "of")
    else:
        distance = take_distance(clause, *("to",) * is_absolute)
    held = clause.take("part", "in", "on", values=[("middle",)])
    part = "middle" if held else take_part(clause, discourse)
    return [{"action": "lift", "part": part, "distance": distance}, *lowering]


def lower(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_held = discourse.previous.get("action") == "lift"
    is_put_down = (
        clause.has("move") or (discourse.previous and not clause.has(*VERBS))
    ) and clause.accept_particles("down", *("back",) * is_held) | clause.accept("table")
    # "Take it down" from the bar has no place to go.
    is_put_down = is_put_down and discourse.previous.get("action") != "hang"
    if not (clause.accept("lower") or is_put_down):
        return None
    clause.accept("move", "grasp", "again")
    clause.accept_particles("down", "back")
    clause.take("part", values=[(discourse.previous["part"],)] if discourse.previous.get("part") else None)
    return [{"action": "lower"}]


def turn(clause: Clause, discourse: Discourse) -> list[Step] | None:
    said = clause.said
    # "Give it a 180".
    is_idiom = any(
        each.tag == "number" and re.match(r"a (?:45|90|180|360)$", each.said) for each in clause.phrases
    )
    is_idiom |= bool(re.search(r"\bswing\b.*round", clause.text)) and clause.has("number")
    if not (clause.accept("turn") or clause.has("angle", "sense") or is_idiom):
        return None
    clause.accept(*LIGHT_VERBS, "in_place")
    is_around = clause.accept_particles("around") | clause.accept("reversed")
    degrees = 180.0 if is_around else SLIGHT["degrees"] if clause.accept("slightly") else None
    if angle := clause.take("angle", None, "by", "through", "with", "of", "on"):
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
    elif not signs and (degrees or 0) > 0 and re.search(r"\b(?:more|another|further)\b", said):
        signs = {-1} if (discourse.previous.get("degrees") or 0) < 0 else set()
    clause.accept_particles("further")
    if len(signs) > 1 or (signs == {1} and (degrees or 0) < 0):
        raise NotUnderstoodError("it turns both clockwise and anticlockwise")
    if signs:
        degrees = signs.pop() * abs(90.0 if degrees is None else degrees)
    return [{"action": "turn", "degrees": degrees}]


def flip(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_over = clause.accept_particles("over") and clause.has("turn", "roll")
    # "Turn it to the other side".
    if discourse.vocabulary.kind == "cloth" and clause.has("turn", "flip"):
        is_over |= bool(clause.take("part", "to", "on", values=[("other",)]))
    if not clause.accept("flip") | clause.accept("inverted") | is_over:
        return None
    clause.accept(*LIGHT_VERBS, "turn", "roll", "tip", "in_place")
    clause.take("angle", None, "by", values=(180,))
    if discourse.previous.get("action") == "flip":
        clause.accept_particles("back")
    # "From the left side to the right side".
    clause.phrases = [
        replace(each, tag="side", value=each.value[0].split()[0])
        if each.tag == "part"
        and each.preposition in ("from", "to", "towards")
        and re.fullmatch(r"\w+ (?:edge|side)", each.value[0])
        else each
        for each in clause.phrases
    ]
    return [{"action": "flip", "direction": take_direction(clause)}]


def tip(clause: Clause, discourse: Discourse) -> list[Step] | None:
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


def squash(clause: Clause, discourse: Discourse) -> list[Step] | None:
    if discourse.vocabulary.kind != "solid":
        return None
    is_down, is_out = clause.accept_particles("down"), clause.accept_particles("out")
    # "A height of 2 cm", unlike "reduce it of 2 cm".
    is_measure = bool(re.search(r"(?:height|thickness) of (?!the|it)", clause.text))
    is_thickness = clause.accept("thick") | bool(clause.take("thick", "to", "in"))
    is_left = any(each.text.startswith("leav") for each in clause.phrases)
    is_less = clause.accept("thinner")
    is_pressed = (is_down and clause.has("push", "squeeze")) or (is_out and clause.has("roll", "spread"))
    is_halved = (
        is_thickness and any(each.text == "halve" for each in clause.phrases) and clause.accept("fold")
    )
    is_less |= (
        is_thickness
        and clause.accept("reduce", "lower")
        and not any(each.preposition for each in clause.phrases)
    )
    is_thinned = is_less or (is_thickness and not clause.has("lift", "aloft", "grasp"))
    if not (clause.accept("squash", "flat") or is_halved or is_pressed or is_thinned):
        return None
    clause.accept(*LIGHT_VERBS, "squeeze", "roll", "spread", *("tip",) * is_less)
    clause.accept_particles("further")
    clause.take("part", None, "on", "from", values=[("top",)])
    step: Step = {"action": "squash"}
    for tag in ("length", "fraction"):
        if phrase := clause.take(tag, None, "to", "by", "of"):
            is_change = phrase.preposition == "by" or (is_less and phrase.preposition != "to")
            is_change |= phrase.preposition == "of" and not is_measure
            is_change |= tag == "length" and not (phrase.preposition or is_thickness or is_left)
            if tag == "length":
                return [step | {"distance" if is_change else "height": phrase.value}]
            return [step | {"fraction": round(1 - phrase.value, 9) if is_change else phrase.value}]
    if is_halved or clause.take("layers", values=(2,)):
        return [step | {"fraction": 0.5}]
    return [step | {"fraction": SLIGHT["fraction"] if clause.accept("slightly") else None}]


def flatten(clause: Clause, discourse: Discourse) -> list[Step] | None:
    is_laid_out = clause.accept_particles("out") and bool(_SPREADING.search(clause.verbs))
    is_laid_out &= not (clause.has("pull") and discourse.previous.get("place"))  # Out of the slot.
    if discourse.vocabulary.kind == "solid" or not clause.accept("spread", "flat", "straight") | is_laid_out:
        return None
    clause.accept(*LIGHT_VERBS, "stretch", "wrinkles", "squash", "again")
    clause.accept_particles("up", "down", "back")
    if discourse.vocabulary.kind == "cloth":
        return [{"action": "flatten"}]
    clause.take("shape", None, "in", "to", values=("line",))
    clause.take("part", None, "by", "on", "from", values=[("left end", "right end")])
    return [{"action": "shape", "shape": "line"}]
