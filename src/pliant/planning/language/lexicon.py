"""The grammar's lexicon: its `words`, `nouns`, `quantities`, `idioms`, `constraints` and `filler`.

Each entry is a tag, a pattern and a value, which may be a function of the matched text. The longest match at
a position wins, and of equally long ones the first.
"""

import functools
import re
from typing import Any

from pliant.planning.language import idioms, quantities, words
from pliant.planning.language.constraints import constraints
from pliant.planning.language.filler import FILLER
from pliant.planning.language.nouns import (
    MIDDLE,
    PRONOUN,
    TABLE,
    object_pattern,
    part_names,
    part_pattern,
)
from pliant.planning.language.words import Entry


def _inflected(verbs: str) -> str:
    stems = "|".join(f"{verb}{verb[-1]}?|{verb[:-1] if verb[-1] in 'ey' else verb}" for verb in verbs.split())
    return rf"(?:{verbs.replace(' ', '|')})s?|(?:{stems})(?:ed|ing|es|ie[sd])"


def longest_match(text: str, start: int, kind: str) -> tuple[str, Any, str]:
    """The tag, value and words of the longest entry at `start`, in a `text` that ends with a space."""
    # A regular expression takes its first alternative that fits, not its longest. So the entries must end at
    # a tab, and only the spaces beyond the best match so far are made tabs.
    tag, value, end = "unknown", None, text.index(" ", start)
    marked = tabbed = text.replace(" ", "\t")
    for entry in _entries(kind):
        while match := entry[1].match(marked, start):
            tag, value, end = entry[0], entry[2], match.end()
            marked = text[: end + 1] + tabbed[end + 1 :]
    return tag, value(text[start:end]) if callable(value) else value, text[start:end]


@functools.cache
def _entries(kind: str) -> list[tuple[str, re.Pattern[str], Any]]:
    letter = r"(?:(?:shape|form) of (?:an? |the )?)?(?:(?:capital|uppercase|letter|big|large|nice) )*"
    edges = r"(?:(?:both|one) (?:of )?)?(?:the |its )?(?:two |other |opposite )?"
    height = (
        r"(?: of)?(?:(?: its| the)?(?: "
        r"(?:current|present|original|starting|initial|full|normal|resting|uncompressed))? "
        r"(?:height|thickness)| what it is(?: now)?"
        r"| as (?:thick|tall|high)(?: as it is(?: now)?| as now)?)?"
    )
    tables: dict[str, dict[Any, str]] = {
        "break": words.BREAKS,
        "crease": {name: rf"(?:{each})(?: crease| fold line)?" for name, each in words.CREASES.items()},
        "layers": {
            count: rf"(?:{each})(?: equal| even)?(?: parts| layers| sections| panels)?"
            for count, each in words.LAYERS.items()
        },
        "edges": {
            "lengthwise": rf"{edges}long(?:er)? (?:edge|side)s?",
            "widthwise": rf"{edges}short(?:er)? (?:edge|side|end)s?" + rf"|{edges}ends" * (kind == "cloth"),
        },
        "shape": {
            name: rf"{letter}(?:\" )?(?:{each})(?: \")?"
            r"(?: (?:shaped?|curve|bend|like|config(?:uration)?|formation|pattern|layout|arrangement"
            r"|figure))*"
            for name, each in words.SHAPE_WORDS.items()
        },
        "simile": {
            name: r"(?:like|as if(?: it were| you were)?|as|the way)"
            r"(?: you would| you'd| you| turning| folding| closing| close| shutting| fold| turn)* an? "
            rf"(?:{each})"
            r"(?! (?:\" )?[uvlsco]\b)"
            rf"|(?:{each}) (?:style|fashion)"
            rf"|(?:in)?to (?:make |form )?a (?:little |small )?(?:{each})(?= [,.;!?]| and| then| \d)"
            for name, each in words.SIMILES.items()
        },
        "sense": words.SENSES,
        "particle": words.PARTICLES,
        "preposition": words.PREPOSITIONS,
    }
    entries: list[Entry] = [
        ("filler", FILLER, None),
        ("request", words.REQUEST, None),
        (
            "place",
            rf"(?:(?:{MIDDLE}|top|position|location) of (?:the )?)?place#\d+(?: position| location)?"
            r"|where (?:the )?place#\d+ is",
            lambda text: int(text.split("#")[1].split()[0]),
        ),
        *((tag, each, value) for tag, table in tables.items() for value, each in table.items()),
        # "C for Charlie".
        *(("shape", rf"{letter}{name.lower()} (?:for|as in) {name.lower()}[a-z]+", name) for name in "UVLSC"),
        ("object", object_pattern(kind), None),
        # "The towel's wet". A possessive is part of the entry above.
        ("described", rf"(?:{object_pattern(kind)})'s", None),
        ("pronoun", PRONOUN, None),
        ("pronoun", r"(?:(?:that|this) (?:same )?|the same )(?:end|corner|edge|side)", "last part"),
        *constraints(kind),
        *idioms.outcomes(kind),
        *idioms.connectives(kind),
        ("part", part_pattern(kind), lambda text: part_names(text, kind)),
        # It says where a shirt's hem goes, whichever way the shirt lies.
        *[("part", r"collar|neck(?:line)?|shoulders", ("other",))] * (kind == "cloth"),
        *((verb, _inflected(each), None) for verb, each in words.VERB_WORDS.items()),
        *(
            ("side", rf"(?:{each})(?:(?: side| edge)? of {TABLE})?", side)
            for side, each in words.DIRECTION_WORDS.items()
        ),
        ("copula", words.COPULA, None),
        ("length", quantities.LENGTH, quantities.metres),
        ("angle", quantities.ANGLE, quantities.degrees),
        ("angle", r"(?:a )?right angled?", 90.0),
        (
            "angle",
            r"all the way a?round|(?:a )?full 360(?: degrees)?" + "|a full circle" * (kind != "rope"),
            360.0,
        ),
        ("count", quantities.COUNT, quantities.amount),
        (
            "count",
            r"(?:one|1)(?= (?:(?!end |edge |side |corner |and |then )\w+ ){0,3}"
            r"(?:fold|flip|press|push|nudge)\b)"
            r"|(?:two|three|[23])(?= (?:\w+ ){0,3}(?:folds|flips|presses|pushes|nudges)\b)",
            quantities.amount,
        ),
        ("fraction", rf"(?:{quantities.FRACTION}){height}", quantities.amount),
        ("number", quantities.NUMBER, quantities.amount),
    ]
    return [
        (tag, re.compile(f"(?:{each})".replace(" ", r"\s") + r"(?=\t)"), value)
        for tag, each, value in entries
    ]
