"""Cuts a command into tagged phrases. Every word is in exactly one, so none can be skipped unnoticed."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from pliant.planning.language.degrees import DEGREE
from pliant.planning.language.lexicon import longest_match
from pliant.planning.language.schema import SIDES, Vocabulary
from pliant.planning.language.spelling import normalised, with_places_masked
from pliant.planning.language.typos import mended
from pliant.planning.language.words import VERBS

# The tags that a preposition can govern. Before any other, or before none, it is a particle.
_NOUNS: tuple[str, ...] = (
    "place",
    "part",
    "edges",
    "side",
    "length",
    "angle",
    "number",
    "fraction",
    "shape",
    "crease",
)
_NOUNS += ("sense", "itself", "object", "pronoun", "knot", "count", "thick", "same_amount", "unknown")
_GOVERNS = {
    "over": ("place", "part", "edges", "itself"),
    "around": ("place",),
    "in": ("place", "part", "shape", "crease", "knot", "object", "pronoun", "sense", "side", "angle"),
}
# These add nothing before a verb or an adjective, as in "to make a U" and "by folding it".
_LINKS = ("to", "by", "with")


@dataclass(frozen=True, eq=False)
class Phrase:
    """Some words of a command.

    Attributes:
        tag: What kind of phrase it is: a tag of the `lexicon`, or "unknown".
        value: What it says, such as a length in metres or the name of a place.
        preposition: The one that governs it, which `text` includes.
        said: The `text` with its filler.
    """

    tag: str
    value: Any
    text: str
    preposition: str | None = None
    said: str = ""


def phrases_of(command: str, vocabulary: Vocabulary) -> list[Phrase]:
    """The phrases in order, without filler, and with each preposition joined to its noun."""
    text = normalised(command)
    found = _tagged(text, vocabulary)
    unknown = {each.text for each in found if each.tag == "unknown"}
    if (retyped := " ".join(mended(each) if each in unknown else each for each in text.split())) != text:
        found = _tagged(retyped, vocabulary)
    return _with_prepositions_joined(_with_parts_joined(_punctuated(_without_glosses(found))))


def _tagged(text: str, vocabulary: Vocabulary) -> list[Phrase]:
    text, position, said = f"{with_places_masked(text, vocabulary)} . ".lstrip(), 0, ""
    found: list[Phrase] = []
    while position < len(text):
        phrase = Phrase(*longest_match(text, position, vocabulary.kind))
        position += len(phrase.text) + 1
        if phrase.tag == "place":
            name = vocabulary.places[phrase.value]
            phrase = Phrase("place", name, name)
        said = f"{said} {phrase.text}".lstrip()
        if phrase.tag == "break" and found and "more" in said.split():
            # "Press it 1 cm more" does not restate the step before.
            found[-1] = replace(found[-1], said=f"{found[-1].said} more")
        if phrase.tag == "break" and (degree := " ".join(DEGREE.findall(said))):
            said = _kept(degree, found, phrase)
            found.append(replace(phrase, said=phrase.text))
        elif phrase.tag != "filler":
            found, said = [*found, replace(phrase, said=said)], ""
    return found


def _kept(degree: str, found: list[Phrase], ending: Phrase) -> str:
    """Add the "firmly" that ends a clause to the phrases `found`, or return it if it opens the next."""
    words = [index for index, each in enumerate(found) if each.tag != "break"]
    if not words or (ending.value == "comma" and found[-1].tag == "break" and found[-1].value != "comma"):
        return degree
    found[words[-1]] = replace(found[words[-1]], said=f"{found[words[-1]].said} {degree}")
    return ""


def _without_glosses(phrases: list[Phrase]) -> list[Phrase]:
    """An amount that is said again in other units, as in "90 degrees (a quarter turn)", counts once."""
    found: list[Phrase] = []
    for phrase in phrases:
        is_amount = phrase.tag in ("length", "angle", "fraction")
        if is_amount and len(found) > 1 and found[-1].text in ("(", ",", "or"):
            earlier = [each for each in found[-4:] if each.tag == phrase.tag and each.text != phrase.text]
            if earlier and math.isclose(earlier[-1].value, phrase.value, rel_tol=0.02):
                found.pop()
                continue
        found.append(phrase)
    return found


def _punctuated(phrases: list[Phrase]) -> list[Phrase]:
    """Adds the commas that speech lacks, as in "it's crumpled flatten it" and "hi can you fold it"."""
    found: list[Phrase] = []
    is_complete = False
    for phrase, following in itertools.pairwise([*phrases, Phrase("break", "stop", "")]):
        is_order = phrase.tag in VERBS and following.tag in ("object", "pronoun")
        is_order &= not phrase.text.endswith(("ed", "ing", "s"))
        is_order &= is_complete and found[-1].tag not in ("preposition", "request", "copula", "first", *VERBS)
        if is_order or (
            found and phrase.tag == "request" and re.match(r"(?:can|could|would|will) (?:you|u)", phrase.text)
        ):
            found.append(Phrase("break", "comma", ","))
        if phrase.tag in ("break", "not", "result", "because", "purpose", "request"):
            is_complete = False
        elif phrase.tag in ("described", "copula", *VERBS) and phrase.tag != "move":
            is_complete = True
        found.append(phrase)
    return found


def _with_parts_joined(phrases: list[Phrase]) -> list[Phrase]:
    """ "Fold the left edge and the right edge" has one phrase of two parts, and not two clauses."""
    found: list[Phrase] = []
    for phrase in phrases:
        tags = [each.tag for each in found[-3:]]
        is_moved = len(tags) == 3 and (tags[0] in (*VERBS, "particle") or found[-3].text == "in")
        if is_moved and phrase.tag == tags[1] == "part" and found[-1].text == "and":
            found[-2:] = [
                Phrase("part", found[-2].value + phrase.value, f"{found[-2].text} and {phrase.text}")
            ]
        else:
            found.append(phrase)
    return found


def _with_prepositions_joined(phrases: list[Phrase]) -> list[Phrase]:
    found: list[Phrase] = []
    for index in reversed(range(len(phrases))):
        phrase, following = phrases[index], found[-1] if found else Phrase("break", "stop", "")
        if phrase.tag != "preposition":
            found.append(phrase)
            continue
        # An arrow leads from a thing to its target, or from one step to the next.
        is_after_thing = index and phrases[index - 1].tag in ("object", "pronoun", "part", "side", "move")
        if phrase.text == ">" and (
            following.tag in (*VERBS, "knot")
            or not (is_after_thing or following.tag in ("length", "fraction"))
        ):
            found.append(replace(phrase, tag="break", value="then"))
            continue
        # "Fold over the left edge" is "fold the left edge over".
        is_particle = index and phrases[index - 1].tag in ("fold", "tuck", "flip") and following.tag == "part"
        is_particle = is_particle and phrase.text in ("over", "in")
        # In "left over right", unlike in "slide it over left", it is a preposition.
        is_between_sides = (
            following.tag == "side"
            and index
            and (phrases[index - 1].tag == "side" or following.said.startswith("the "))
        )
        is_governed = following.tag in _GOVERNS.get(phrase.value, _NOUNS)
        if (is_governed or (is_between_sides and following.value in SIDES)) and not (
            following.preposition or is_particle
        ):
            found[-1] = replace(
                following,
                text=f"{phrase.text} {following.text}",
                preposition=phrase.value,
                said=f"{phrase.said} {following.said}",
            )
        elif re.search("meet|touch", phrase.text):
            found.append(replace(phrase, tag="together", value=None))
        elif phrase.value == "around" and following.tag == "length":
            continue  # It means "roughly".
        elif phrase.value not in _LINKS or following.tag in ("break", "particle", "first"):
            found.append(replace(phrase, tag="particle"))
    return found[::-1]
