"""The grammar's lexicon: its `words`, `nouns` and `quantities`, and the set phrases that are made of them.

Each entry is a tag, a pattern and a value, which may be a function of the matched text. The longest match at
a position wins, and of equally long ones the first.
"""

import functools
import re
from typing import Any

from pliant.planning.language import quantities, words
from pliant.planning.language.constraints import constraints
from pliant.planning.language.nouns import (
    MIDDLE,
    PRONOUN,
    TABLE,
    object_pattern,
    part_names,
    part_pattern,
    sides_in,
)
from pliant.planning.language.words import END, Entry


def _inflected(verbs: str) -> str:
    stems = "|".join(f"{verb}{verb[-1]}?|{verb[:-1] if verb[-1] in 'ey' else verb}" for verb in verbs.split())
    return rf"(?:{verbs.replace(' ', '|')})s?|(?:{stems})(?:ed|ing|es|ie[sd])"


def _outcomes(kind: str) -> list[Entry]:
    """Phrases that say how the object is to end up."""
    face = r"(?:(?:other|reverse|back|wrong|opposite|bottom) (?:side|face)|under ?side|bottom|back)"
    inverted = (
        r"upside down|face down|(?<=it )(?:face up|(?:the )?(?:right|other) way up)|other side up"
        rf"|(?:on|onto) its (?:other side|head|reverse(?: side)?{'|back' * (kind == 'cloth')})"
        r"|(?<=over )(?:on)?to (?:the|its) other side|under ?side up"
        rf"|(?:the |its )?{face} (?:(?:is|ends up) (?:facing )?|fac(?:es|ing) )"
        rf"(?:up(?:wards?)?|on top|showing|visible)|(?:the |its )?{face} shows"
    )
    flaws = r"(?:wrinkle|crease|fold|kink|bend|curve|rumple|wiggle)s?"
    spread = (
        r"(?:get rid of|remove|undo|(?:take|get|work|smooth|shake|pull) out) (?:all )?(?:of )?"
        rf"(?:the |its |any |those |that )?{flaws}|(?:wrinkles|creases|kinks|bends)(?= out\b)"
        rf"|(?:with )?(?:no|without(?: any)?) (?:more )?{flaws}|there (?:are|aren't) (?:no|any) {flaws}"
        r"|(?:wrinkle|crease) free"
    )
    third = r"(?:left|right|near|far|top|bottom|front|back) third"
    return [
        ("inverted", inverted, None),
        *[("on_side", r"(?:on|onto|to) (?:its|one|a) side", None)] * (kind == "solid"),
        ("spread", spread, None),
        (
            "filler",
            r"(?:with )?(?:the |both )?(?:crease|fold line|fold)s? (?:should |must )?(?:run(?:s|ning)?|go(?:es|ing)?)(?= \w+(?:wise|ways)| along| diag| parallel)",
            None,
        ),
        ("wrinkles", r"(?:any |those )?(?:wrinkles|creases|kinks|bends)", None),
        (
            "knot",
            r"(?:(?:simple|single|basic|plain|loose|overhand|regular|ordinary|normal|standard) )*knot"
            r"|knotted|overhand|(?:simple|basic|plain|ordinary|overhand) one",
            None,
        ),
        (
            "thirds",
            rf"{third}(?: (?:over|in|up|down|,|and|then|fold|the))+ {third}"
            r"(?: (?:over|in|up|down|on top|that))*",
            lambda text: sides_in(text.split()[0])[0],
        ),
        ("hem", r"(?:to (?:make|form|create)|as|like|for) a (?:hem|cuff|flap)", None),
        ("strip", r"(?:wide )?(?:strip|flap|cuff|hem|band|margin)", None),
        ("body", r"(?:across|over|onto|on|towards?) (?:the|its) (?:body|chest|torso|front(?= [,.;]))", None),
        ("cross", r"(?:in|into|to (?:make|form)) an x", None),
        (
            "reversed",
            r"(?:fac|point)(?:e?s|e|ing)? (?:the (?:other|opposite) (?:way|direction)|backwards)",
            None,
        ),
        (
            "itself",
            r"itself|each other|one another|(?:the )?rest of (?:it|the \w+)|the rest|its own body",
            None,
        ),
        ("on_top", r"(?:the one )?(?:that's |that is )?on top|uppermost|(?:the one )?above(?= [,.;])", None),
        ("together", r"together|meet(?:s|ing)?|touch(?:es|ing)?|(?:line|lined|match) up|end to end", None),
        ("aloft", rf"(?:in|into) the air|(?:off(?: of)?|above|clear of|from) {TABLE}|higher|aloft", None),
        ("table", rf"(?:on|onto|to|across|along|over|against) {TABLE}", None),
        (
            "in_place",
            rf"in place|on the spot|where it (?:is|lies|sits)|(?:about|a?round) (?:its|the) (?:own )?"
            rf"(?:{MIDDLE}|(?:vertical|z) axis)",
            None,
        ),
        ("thick", r"thick(?:ness)?|tall|high|height|thin", None),
        (
            "thinner",
            r"thinner|shorter|flatter|los(?:es?|ing)|off (?:of )?(?:its|the) (?:height|thickness)",
            None,
        ),
        ("reduce", r"(?:reduc|decreas)(?:e|es|ed|ing)|shrink(?:s|ing)?", None),
    ]


def _connectives(kind: str) -> list[Entry]:
    """Verbs of several words, and phrases that refer to other steps."""
    it = rf"(?:{PRONOUN}|{object_pattern(kind)})"
    return [
        ("move", rf"cent(?:er|re)(?= {it})|cent(?:ere|re)d|line(?= {it} up)", None),
        ("move", rf"put {it} away(?= (?:in|on|into|onto)\b)", None),
        ("grasp", r"(?:take|get|grab) (?:a )?hold of", None),
        ("lower", rf"let(?: {it})? (?:go(?: of)?|(?:back )?down|drop)", None),
        ("fold", r"doubled? (?:up|back)|dog ear|half(?= it\b)", None),
        ("tie", r"tying", None),
        ("lift", r"(?:lift|raise) and (?:then )?lower", "and lower"),
        ("fold", r"bend(?= (?:\w+ ){0,3}(?:in half|double|back on itself))", None),
        ("squash", rf"pancake(?= {it})", None),
        ("move", rf"rest(?= {it})|us(?:e|ing)(?= the \w+ end)", None),
        (
            "leading",
            r"as the lead(?:ing)?(?: end| one)?|to lead|(?:lead|start)(?= with the \w+ (?:end|edge|side))",
            None,
        ),
        ("flip", r"end over end" + r"|reverse" * (kind == "cloth"), None),
        ("straight", r"as straight as (?:you can|possible)", None),
        *[("flat", r"as flat as (?:you can|possible)", None)] * (kind == "cloth"),
        (
            "stay",
            rf"(?:keep|hold|leave) {it} (?:up )?(?:there|like that|that way|steady|still)"
            r"|(?:hold|keep holding)(?: it)?(?: there| up| steady| in place| position| that (?:pose|position))?(?= [,.;!]| then)"
            r"|(?:stay|stop|keep|leave) there"
            rf"|keep {it} (?:up|raised|in the air|held up)|(?:don't|do not) (?:let go|put it down)"
            rf"|(?:pull|draw|push) {it} (?:all the way |right )?through(?= [,.;!]| and| then)",
            None,
        ),
        (
            "slightly",
            r"a (?:little|tiny|wee|small|short) (?:bit|ways?|amount|distance)|somewhat|a (?:bit|little|touch|tad|smidge|smidgen|hair)|slight(?:ly)?",
            None,
        ),
        (
            "slightly",
            r"(?:little|small|tiny|light)(?= (?:push|nudge|shove|tug|twist|turn|squash|squish|press)\b)",
            None,
        ),
        ("again", r"again|once (?:more|again)|one more time|a second time|another time", None),
        ("same", r"(?:the )?same(?: thing| way| direction)?|likewise|repeat", None),
        (
            "same_amount",
            r"(?:the )?same (?:amount|distance|angle|width)|(?:just )?as (?:much|far)(?: again)?",
            None,
        ),
        ("other_way", r"(?:in )?(?:the )?(?:other|opposite) (?:way|direction)", None),
        (
            "leading",
            rf"(?:(?<=end )|(?<=tip )|(?<=side )|(?<=edge )|(?<=one )|(?<=sleeve )|(?<=left )|(?<=right ))"
            rf"(?:(?:go(?:ing|es) )?(?:in |through )?first|lead(?:ing|s)(?: the way)?|in the lead){END}",
            None,
        ),
        (
            "first",
            r"first(?:ly)?(?: of all| off| up| though)?|beforehand"
            r"|before (?:that|anything else|you do(?: that)?)"
            r"|before doing (?:that|so)",
            None,
        ),
        ("not", r"don't|dont|do not|not|never|no need to|without|instead of|rather than", None),
        ("result", r"so(?: that)?|(?:in )?such (?:a way )?that|until|till|til|so as", None),
        (
            "result",
            r"(?:in order )?to(?= (?:make|form|create|get|reveal|expose|show) (?:an?|the|its)\b)",
            None,
        ),
        ("because", rf"because|since|cause|cos|given that|seeing as|{words.AS_BECAUSE}", None),
        # It belongs to a remark, and forbids nothing.
        (
            "unknown",
            r"(?:is|are|was|does|did|has|will|it's) not|(?:i|we) (?:don't|do not) (?:have|know)",
            None,
        ),
        ("purpose", words.PURPOSE, None),
    ]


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
    letter = r"(?:(?:shape|form) of (?:an? |the )?)?(?:(?:capital|uppercase|letter|big|wide|large|nice) )*"
    edges = r"(?:(?:both|one) (?:of )?)?(?:the |its )?(?:two |other |opposite )?"
    height = (
        r"(?: of)?(?:(?: its| the)?(?: (?:current|present|original|starting|initial|full|normal|resting|uncompressed))? "
        r"(?:height|thickness)| what it is(?: now)?"
        r"| as (?:thick|tall|high)(?: as it is(?: now)?| as now)?)?"
    )
    tables: dict[str, dict[Any, str]] = {
        "break": words.BREAKS,
        "crease": words.CREASES,
        "layers": {
            count: rf"(?:{each})(?: equal| even)?(?: parts| layers| sections| panels)?"
            for count, each in words.LAYERS.items()
        },
        "edges": {
            "lengthwise": rf"{edges}long(?:er)? (?:edge|side)s?",
            "widthwise": rf"{edges}short(?:er)? (?:edge|side|end)s?" + rf"|{edges}ends" * (kind == "cloth"),
        },
        "shape": {
            name: rf"{letter}(?:\" )?(?:{each})(?: \")?(?: (?:shaped?|curve|bend))*"
            for name, each in words.SHAPE_WORDS.items()
        },
        "simile": {
            name: rf"(?:like|as if(?: it were| you were)?|as|the way)(?: you would| you'd| you| turning| folding| fold| turn)* an? (?:{each})"
            rf"|(?:{each}) (?:style|fashion)|(?:in)?to (?:make |form )?a (?:little |small )?(?:{each})(?= [,.;!?]| and| then| \d)"
            for name, each in words.SIMILES.items()
        },
        "sense": words.SENSES,
        "particle": words.PARTICLES,
        "preposition": words.PREPOSITIONS,
    }
    entries: list[Entry] = [
        ("filler", words.FILLER, None),
        ("request", words.REQUEST, None),
        ("place", rf"(?:(?:{MIDDLE}|top) of (?:the )?)?place#\d+", lambda text: int(text.split("#")[1])),
        *((tag, each, value) for tag, table in tables.items() for value, each in table.items()),
        ("object", object_pattern(kind), None),
        # "The towel's wet". A possessive is part of the entry above.
        ("described", rf"(?:{object_pattern(kind)})'s", None),
        ("pronoun", rf"{PRONOUN}|that (?:same )?(?:end|corner|edge)", None),
        *constraints(kind),
        *_outcomes(kind),
        *_connectives(kind),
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
            r"(?:one|1)(?= (?:(?!end |edge |side |corner |and |then )\w+ ){0,3}(?:fold|flip|press|push|nudge)\b)"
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
