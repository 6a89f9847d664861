"""Reads what refers to earlier steps: "again", "that end", "by the same amount"."""

from dataclasses import replace

from pliant.planning.language.arguments import Discourse, Step, take_part
from pliant.planning.language.clause import Clause
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import MAX_STEPS, NotUnderstoodError


def with_references_resolved(clause: Clause, last: Clause, steps: list[Step]) -> Clause:
    """The clause with what it refers to in the `last` one, or in any of the earlier `steps`."""
    amounts = [each for each in last.phrases if each.tag in ("length", "angle", "slightly")]
    parts = [each["part"] for each in steps if each.get("part") not in (None, "all")]
    shapes = [each.get("shape") for each in steps if each["action"] == "shape"]
    # In "then the same anticlockwise" the rest is not the same.
    is_changed = clause.has("sense", "side", "other_way") and any(
        each["action"] in ("turn", "shift") for each in steps[-1:]
    )

    def resolved(phrase: Phrase) -> Phrase:
        if amounts and (phrase.tag == "same_amount" or (phrase.text == "the same" and is_changed)):
            return replace(amounts[-1], preposition=phrase.value or amounts[-1].preposition)
        if parts and phrase.value == "last part":
            return replace(phrase, tag="part", value=(parts[-1],))
        # "Make a U, and turn the U".
        if phrase.tag == "shape" and phrase.value in shapes[-1:] and phrase.said.startswith("the "):
            return replace(phrase, tag="object")
        return phrase

    return replace(clause, phrases=[resolved(each) for each in clause.phrases])


def repeated(clause: Clause, discourse: Discourse, earlier: list[Step], first: int) -> list[Step] | None:
    """The steps of "do it again" and of "then the same with the right edge".

    The last clause gave the `earlier` steps from the index `first` on.
    """
    rest, previous = clause.copy(), discourse.previous
    is_again = rest.accept("again", "same")
    rest.accept("pronoun", "request", *("object",) * is_again)
    if (verb := rest.take("move")) and verb.text not in ("do", "doing"):
        return None
    if rest.has("part") and previous.get("to_middle"):
        rest.accept_particles("in", "up", "down")
    if len(rest.phrases) > 1:
        return None
    steps = earlier[first:]
    # Putting it down cannot be repeated without lifting it again.
    if previous.get("action") == "lower":
        lifts = [index for index, each in enumerate(earlier) if each["action"] == "lift"]
        steps = earlier[lifts[-1] :] if lifts else steps
    if not rest.phrases:
        return steps if is_again else None
    phrase, noun = rest.phrases[0], (previous.get("part") or "").partition(" ")[2]
    if phrase.tag == "count" and phrase.value in range(1, MAX_STEPS) and "more" in phrase.text:
        return steps * round(phrase.value)
    # "Do that twice" counts the time that it has been done.
    if phrase.tag == "count" and phrase.value in range(2, MAX_STEPS) and verb and not is_again:
        if len(steps) < len(earlier):
            raise NotUnderstoodError("it is not clear which steps are to be repeated")
        return steps * round(phrase.value - 1)
    if phrase.tag == "side" and previous.get("action") == "fold" and noun in ("edge", "sleeve"):
        return [previous | {"part": f"{phrase.value} {noun}"}]
    if phrase.tag != "part" or len(phrase.value) > 1 or not noun:
        return None
    if phrase.preposition not in (None, "with", *("on", "to") * is_again):
        return None
    part = take_part(Clause([replace(phrase, preposition=None)]), discourse)
    is_same_noun = noun == "sleeve" and "edge" not in phrase.text
    return [previous | {"part": part.replace("edge", noun) if is_same_noun else part}]
