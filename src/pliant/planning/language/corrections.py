"""Applies what a speaker takes back, as in "to the red marker, sorry, I mean the blue one"."""

from dataclasses import replace

from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import NotUnderstoodError


def corrected(phrases: list[Phrase]) -> list[Phrase]:
    """The phrases, where each that follows a correction has replaced the last of its kind before it."""
    start = next((index for index, each in enumerate(phrases) if each.tag == "correction"), None)
    if start is None:
        return phrases
    before, after = phrases[:start], phrases[start + 1 :]
    while before and before[-1].tag == "break":
        before.pop()
    while after and (after[0].tag == "correction" or after[0].value in ("comma", "stop")):
        after.pop(0)
    opening = max(
        (index + 1 for index, each in enumerate(before) if each.value in ("stop", "then", "and")), default=0
    )
    open_to_change = list(range(opening, len(before)))
    while after and (
        alike := [index for index in open_to_change if before[index].tag == after[0].tag != "break"]
    ):
        old, new = before[alike[-1]], after.pop(0)
        # Which of "the left end to the right end" is meant shows only in a preposition.
        if len(alike) > 1 and new.preposition != old.preposition:
            raise NotUnderstoodError(f"it is not clear what {new.said!r} corrects")
        before[alike[-1]] = replace(new, preposition=new.preposition or old.preposition)
        open_to_change.remove(alike[-1])
    if len(open_to_change) == len(before) - opening:
        raise NotUnderstoodError(f"it is not clear what {phrases[start].text!r} takes back")
    return corrected(before + after)
