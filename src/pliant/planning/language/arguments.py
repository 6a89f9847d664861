"""What the grammar's rules share: the context of a clause, and its part, direction and distance."""

from dataclasses import dataclass
from typing import Any

from pliant.planning.language.clause import Clause
from pliant.planning.language.schema import OPPOSITES, SIDES, NotUnderstoodError, Vocabulary

Step = dict[str, Any]
# These only say that something moves.
LIGHT_VERBS = ("move", "push", "pull", "grasp")
# What "slightly" and "a bit" mean.
SLIGHT = {"distance": 0.03, "degrees": 15.0, "fraction": 0.85}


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
    if name == "other" and side in OPPOSITES and (" " not in noun or "opposite" in phrase.text):
        return " ".join(OPPOSITES.get(word, word) for word in f"{side} {noun}".split())
    if name.split()[0] in ("other", "any"):
        raise NotUnderstoodError(f"{phrase.text!r} does not say which")
    return name


def take_direction(clause: Clause) -> str | None:
    """The side that something goes to, as in "to the left", "away", and "from right to left"."""
    sides = [each for each in clause.phrases if each.tag == "side"]
    if (
        len(sides) == 2
        and sides[1].preposition
        and not sides[0].preposition
        and sides[0].value in (*SIDES, "back")
    ):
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


def take_distance(clause: Clause, *prepositions: str) -> float | None:
    is_slight = clause.accept("slightly")
    length = clause.take("length", None, "by", "of", "with", *prepositions)
    return length.value if length else SLIGHT["distance"] if is_slight else None
