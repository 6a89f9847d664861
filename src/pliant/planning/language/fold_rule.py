"""The grammar's rule for folds, which have the most ways of being said."""

import re

from pliant.planning.language.arguments import LIGHT_VERBS, Discourse, Step, take_direction
from pliant.planning.language.clause import Clause
from pliant.planning.language.nouns import sides_in
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import CORNERS, OPPOSITES, SLEEVES, NotUnderstoodError
from pliant.planning.language.words import VERBS

_TO = ("to", "towards", "on", "over", "in")
_ACROSS = {"lengthwise": "widthwise", "widthwise": "lengthwise"}


def fold(clause: Clause, discourse: Discourse) -> list[Step] | None:
    """Also reads a part that is taken to another, as in "bring the left edge to the right edge"."""
    kind, previous = discourse.vocabulary.kind, discourse.previous
    if thirds := clause.take("thirds"):
        clause.accept("fold", *LIGHT_VERBS)
        clause.take("layers", values=(3,))
        return [{"action": "fold", "thirds": True, "part": _parts_at(thirds.value, kind)[0]}]
    is_named = clause.accept("fold") | clause.accept("hem") or (clause.has("strip") and clause.has("length"))
    # "Turn back the top 4 cm".
    is_named |= clause.has("turn") and clause.has("length") and clause.has("part", "side") and kind == "cloth"
    is_named |= any(
        each.tag == "crease" and each.text.endswith(("triangle", "crease")) for each in clause.phrases
    )
    is_tucked = clause.accept_particles("in")
    named = " ".join(each.text for each in clause.phrases if each.tag == "part")
    # In "flip it from the left side to the right side" the whole object goes.
    is_whole = any(each.tag == "part" and each.preposition == "from" for each in clause.phrases)
    if is_whole and clause.has(*VERBS) and not (is_named or clause.has("layers")):
        return None
    carried = _take_carried(clause, discourse)
    if set(carried) & set(SLEEVES):
        is_tucked |= clause.accept("body")
    target = clause.take("part", *_TO, *("beside",) * (kind == "rope" and is_named))
    target = target or (clause.take("side", *_TO) if carried else None)
    if target and target.value == ("middle",) and not (carried or clause.has("edges")):
        # "Fold it in the middle" says where the crease is.
        target = None if re.match(r"(?:in|at|on) ", target.text) else target
    is_joined = clause.accept("together") | bool(clause.take("itself", *_TO))
    if is_joined and not carried:
        clause.accept_particles("back")  # "Back on itself" is no direction.
    edges = clause.take("edges", None, "with")
    # Without the verb, "the left end to the right" is a shift.
    lands = target and (
        target.preposition == "over"
        or carried == ("any",)
        or (target.tag == "part" and target.preposition != "towards")
    )
    is_implied = bool((carried or edges) and (lands or is_joined or clause.has("edges")))
    # "Then bottom to top".
    is_implied = is_implied or bool(
        previous.get("action") == "fold" and carried and target and not clause.has(*VERBS)
    )
    is_implied = is_implied or bool(is_tucked and (clause.has("tuck") or set(carried) & set(SLEEVES)))
    if kind == "solid" or not (is_named or is_implied or clause.has("layers")):
        return None
    if previous and not (carried or is_joined) and any(each.text == "back" for each in clause.phrases):
        raise NotUnderstoodError("it is not clear whether 'back' means away, or to how it was")
    if (
        len(carried) == 2
        and clause.accept("leading")
        and (first := clause.take("part") or clause.take("side"))
    ):
        side = first.value if first.tag == "side" else first.value[0].split()[0]
        carried = tuple(sorted(carried, key=lambda each: each.split()[0] != side))
    if carried == ("any",) and target and target.tag == "side":
        carried = _parts_at(OPPOSITES.get(target.value, "near"), kind)
    if edges:
        clause.take("edges", *_TO, values=(edges.value,))
    elif not carried and (direction := take_direction(clause)):
        carried = _parts_at(OPPOSITES[direction], kind)
    elif not carried and target and target.value[0].split()[0] in OPPOSITES:
        carried = (_opposite(target.value[0]),)
    step: Step = {"action": "fold", "crease": _take_crease(clause, edges, previous)}
    # "Both edges" are those along the crease.
    if step["crease"] and carried == ("left edge", "right edge") and not sides_in(named):
        carried = ()
    if not (carried or step["crease"]) and any(each.text == "across" for each in clause.phrases):
        step["crease"] = "widthwise"
    count = 1
    if is_named and not clause.has("layers"):
        clause.take("fraction", "by", values=(0.5,))
    if layers := clause.take("layers"):
        # "In half twice, to get quarters".
        if layers.value == 2 and clause.has("count") and (quarters := clause.take("layers", values=(4,))):
            layers = quarters
        clause.take("layers", values=(layers.value,))
        count = {4: 2, 8: 3}.get(layers.value, 1)
        # "Twice, into quarters" says one thing in two ways.
        clause.take("count", values=(count,))
    step["thirds"] = layers.value == 3 if layers else None
    if step["thirds"] is not False and clause.take("simile", values=("thirds",)):
        step["thirds"] = True
    if (
        is_named
        and not layers
        and (length := clause.take("length", None, "by", *("of",) * clause.has("strip")))
    ):
        step["distance"] = length.value
        clause.accept("strip")
    is_to_middle = bool(target and target.value == ("middle",))
    if previous.get("to_middle") and (met := clause.take("pronoun", "to")):
        is_to_middle = "meet" in met.text  # The part that was folded before.
        clause.phrases += [met] * (not is_to_middle)
    if is_to_middle or (is_tucked and not (target or layers or step["thirds"] or step.get("distance"))):
        clause.take("fraction", values=(0.5,))
        step["to_middle"] = not set(carried) & set(SLEEVES)
        if layers:
            raise NotUnderstoodError(f"it folds both to the middle and {layers.text}")
    else:
        carried = _checked_against(carried, target, is_joined, clause)
    clause.accept_particles(*("back",) * bool(carried))
    if (
        carried
        and (direction := take_direction(clause))
        and any(OPPOSITES[direction] not in each.split() for each in carried)
    ):
        raise NotUnderstoodError(f"the {carried[0]} cannot be folded {direction}")
    clause.accept(*LIGHT_VERBS, "tuck", "on_top", *("flip", "lift", "pick", "turn", "bend") * bool(carried))
    clause.accept_particles(
        "over", "up", *("around",) * bool(target), *("down",) * bool(carried or is_joined)
    )
    if step.get("to_middle") and set(carried) <= set(CORNERS):
        clause.take("simile", values=("envelope",))
    clause.accept(*("leading",) * bool(carried))
    if len(carried) > 1 and not (step.get("to_middle") or step.get("distance") or carried[0] in SLEEVES):
        raise NotUnderstoodError("it does not say where the parts are folded to")
    parts = [None if each.startswith("any") else each for each in carried] or [None]
    later = step
    # "In quarters, lengthwise first".
    if step["crease"] and clause.accept("leading"):
        count, later = 2 if clause.take("count", values=(2,)) else count, step | {"crease": None}
    return [*(step | {"part": each} for each in parts), *[later] * (count - 1)]


def _parts_at(side: str, kind: str) -> tuple[str, ...]:
    return (f"{'far' if side == 'back' else side} {'end' if kind == 'rope' else 'edge'}",)


def _opposite(part: str) -> str:
    return " ".join(OPPOSITES.get(word, word) for word in part.split())


def _take_carried(clause: Clause, discourse: Discourse) -> tuple[str, ...]:
    """The parts that are carried over, if any is named."""
    if phrase := clause.take(
        "part", None, "from", "by", "with", *("of", "along", "on") * clause.has("length")
    ):
        earlier = discourse.previous.get("part") or ""
        if phrase.value == ("other",) and " " in earlier:
            return (_opposite(earlier),)
        if earlier in SLEEVES and phrase.text.endswith(" one"):
            return tuple(each.replace("edge", "sleeve") for each in phrase.value)
        if phrase.value == ("any corner",):
            clause.phrases.append(Phrase("crease", "diagonal", phrase.text))
        if phrase.value == ("any sleeve",):
            raise NotUnderstoodError(f"{phrase.text!r} does not say which")
        return phrase.value
    # "Then by 4 cm again".
    if (
        discourse.previous.get("action") == "fold"
        and discourse.previous.get("distance")
        and clause.has("length")
        and not clause.has("side")
    ):
        return (discourse.previous["part"],)
    if discourse.subject != "all" and not clause.has("layers", "crease"):
        return (discourse.subject,)
    # The first side of "left over right", and the side of "fold the top down".
    sides = [each for each in clause.phrases if each.tag in ("side", "part") and not _is_adverb(each, clause)]
    if (
        sides
        and not sides[0].preposition
        and (len(sides) == 2 or sides[0].text in ("top", "bottom") or _precedes_length(sides[0], clause))
    ):
        clause.phrases.remove(sides[0])
        return _parts_at(sides[0].value, discourse.vocabulary.kind)
    return ()


def _is_adverb(phrase: Phrase, clause: Clause) -> bool:
    """Whether it is the "back" of "fold back the top", and not that of "back to front"."""
    return phrase.text == "back" and not any(
        each.tag == "side" and each.preposition for each in clause.phrases
    )


def _precedes_length(phrase: Phrase, clause: Clause) -> bool:
    """As in "fold the left 5 cm over"."""
    following = clause.phrases[clause.phrases.index(phrase) + 1 :]
    return bool(following) and following[0].tag == "length" and not following[0].preposition


def _take_crease(clause: Clause, edges: Phrase | None, previous: Step) -> str | None:
    creases = {edges.value} if edges else set()
    while phrase := clause.take("crease", None, "in", "on", "to", "from", "with", "along"):
        creases.add(phrase.value)
    if len(creases) > 1:
        raise NotUnderstoodError(f"one fold cannot be both {' and '.join(sorted(creases))}")
    # A fold that says no more crosses the one before it anyway.
    if not creases and previous.get("action") == "fold" and clause.accept("other_way"):
        return _ACROSS.get(previous.get("crease") or "")
    return next(iter(creases), None)


def _checked_against(
    carried: tuple[str, ...], target: Phrase | None, is_joined: bool, clause: Clause
) -> tuple[str, ...]:
    """The carried parts of a fold in half. A `target` that is not opposite to them goes back unconsumed."""
    if len(carried) == 2 and is_joined and not target and carried[1] == _opposite(carried[0]):
        return ("any",) if carried[0].endswith("end") else carried[:1]
    names: tuple[str, ...] = () if target is None else target.value
    if target and target.tag == "side":
        names = _parts_at(target.value, "rope" if carried[0].endswith("end") else "cloth")
    # A corner to its neighbour, or two corners to the other two, carries the edge that they share.
    if carried and set(carried) <= set(CORNERS) and names != (_opposite(carried[0]),):
        shared = set.intersection(*(set(each.split()[:2]) for each in carried))
        if len(carried) == 1 and len(names) == 1 and names[0] in CORNERS:
            shared -= set(names[0].split())
        if len(shared) == 1 and all(OPPOSITES[min(shared)] in each.split() for each in names):
            return _parts_at(min(shared), "cloth")
    if target and not (carried and names in [("other",), (_opposite(carried[0]),)]):
        clause.phrases.append(target)
    return carried
