"""The grammar's lexicon: its `words`, `nouns` and `quantities`, and the set phrases that are made of them.

Each entry is a tag, a pattern and a value, which may be a function of the matched text. The longest match at
a position wins, and of equally long ones the first.
"""

import functools
import re
from typing import Any

from pliant.planning.language import quantities, words
from pliant.planning.language.nouns import (
    MIDDLE,
    PRONOUN,
    object_pattern,
    part_names,
    part_pattern,
    sides_in,
)

_TABLE = r"(?:the )?(?:table ?(?:top|surface)?|ground|surface|bench|desk|counter|board)"
_GRASPING = r"(?:lift|rais|grasp|grab|grip|pinch|carry|hold|pick)(?:e|[bp]?ing)?"
_GRASPED = r"(?:lifted|picked up|grabbed|grasped|gripped)"
_BAN = (
    r"(?:(?:you|we) )?(?:don't|dont|do not|never|(?:with )?no|can't|cannot|may not|must not|mustn't|avoid"
    r"|(?:you're|you are) not allowed to|instead of|rather than)"
)
_STILL = (
    r"(?:still|fixed|anchored|stationary|planted|motionless|alone|put|in place|steady|pinned|down|where it is"
    rf"|as it is|on {_TABLE})"
)


_END = r"(?= [,.;!?:)-]| (?:and|then|but|just|only|please)\b)"

Entry = tuple[str, str, Any]


def _inflected(verbs: str) -> str:
    stems = "|".join(f"{verb}{verb[-1]}?|{verb[:-1] if verb[-1] in 'ey' else verb}" for verb in verbs.split())
    return rf"(?:{verbs.replace(' ', '|')})s?|(?:{stems})(?:ed|ing|es|ie[sd])"


def _constraints(kind: str) -> list[Entry]:
    """Phrases that forbid grasping, and that keep a part where it is."""
    it, part = rf"(?:{PRONOUN}|{object_pattern(kind)})", rf"(?:the |its )?{part_pattern(kind)}"
    grasping = rf"(?:{_GRASPING}(?: up)?(?: {it})?(?: up)?(?: off {_TABLE})?|tak(?:e|ing) hold of {it})"
    forbidden = rf"(?:ever |any |actually )?{grasping}(?: (?:,|or|nor|, no|and no) {grasping})?(?: at all)?"
    push_only = (
        rf"without {forbidden}(?! (?:the|its|an?)\b)|{_BAN} {forbidden}(?: allowed)?{_END}"
        rf"|{grasping} (?:is not|isn't) allowed|(?:it )?(?:can't|cannot|must not|mustn't) be {_GRASPED}"
        r"|(?:(?:by|using|with|use) )?(?:(?:only|nothing but) (?:by )?(?:push|nudg)(?:ing|es)?"
        rf"|(?:push|nudg)(?:ing|es)?(?: {it})? (?:only|alone))(?: is)?(?: allowed)?"
        r"|(?:just )?by (?:just )?pushing"
        rf"|(?:while )?keep(?:ing)? {it} (?:flat )?(?:on|in contact with|touching) {_TABLE}"
        r"(?: the whole (?:time|way)| at all times)?"
    )
    keep = (
        rf"(?:while )?(?:keep|leav|hold|pin|anchor)(?:e|n?ing)? {part}(?: exactly| right)?(?: {_STILL})+"
        rf"|(?:while )?(?:pin|anchor|hold down|pin down)(?:n?ing)? {part}"
        rf"|(?:without (?:moving|disturbing|shifting)|(?:don't|do not) move) {part}{_END}"
        rf"|(?:don't|do not|without) let(?:ting)? {part} (?:move|budge|shift|slide)"
        rf"|(?:while |with )?{part} (?:(?:should |must |has to |needs to )?(?:stay|remain)(?:s|ing)?"
        rf"(?: exactly| right)? {_STILL}|(?:held|kept) {_STILL}|pinned(?: down)?|fixed|anchored"
        r"|(?:doesn't|does not|mustn't|must not|shouldn't|should not) (?:move|budge))"
    )

    def kept(text: str) -> tuple[str, ...]:
        start = next(re.finditer(rf"\b{part}", text)).start()
        return part_names(re.split(rf" (?:{_STILL}|exactly|right where)", text[start:])[0], kind)

    return [("push_only", push_only, True), ("keep", keep, kept)]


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
        ("strip", r"(?:wide )?(?:strip|flap|cuff|hem)", None),
        ("body", r"(?:across|over|onto|on|towards?) (?:the|its) (?:body|chest|torso|front(?= [,.;]))", None),
        ("cross", r"(?:in|into|to (?:make|form)) an x", None),
        (
            "reversed",
            r"(?:fac|point)(?:e?s|e|ing)? (?:the (?:other|opposite) (?:way|direction)|backwards)",
            None,
        ),
        ("itself", r"itself|each other|one another|(?:the )?rest(?: of (?:it|the \w+))?", None),
        ("on_top", r"on top", None),
        ("together", r"together|meet(?:s|ing)?|touch(?:es|ing)?|(?:line|lined|match) up|end to end", None),
        ("aloft", rf"(?:in|into) the air|(?:off(?: of)?|above|clear of|from) {_TABLE}|higher|aloft", None),
        ("table", rf"(?:on|onto|to|across|along|over|against) {_TABLE}", None),
        (
            "in_place",
            rf"in place|on the spot|where it (?:is|lies|sits)|(?:about|a?round) (?:its|the) (?:own )?"
            rf"(?:{MIDDLE}|(?:vertical|z) axis)",
            None,
        ),
        ("thick", r"thick(?:ness)?|tall|high|height|thin", None),
        ("thinner", r"thinner|shorter|flatter", None),
        ("reduce", r"reduce|decrease", None),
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
        ("flip", r"end over end", None),
        ("straight", r"as straight as (?:you can|possible)", None),
        *[("flat", r"as flat as (?:you can|possible)", None)] * (kind == "cloth"),
        (
            "stay",
            rf"(?:keep|hold|leave) {it} (?:up )?(?:there|like that|that way|steady|still)"
            r"|hold(?: it)?(?= [,.])"
            rf"|keep {it} (?:up|raised|in the air|held up)|(?:don't|do not) (?:let go|put it down)"
            rf"|(?:pull|draw|push) {it} (?:all the way |right )?through(?= [,.;!]| and| then)",
            None,
        ),
        (
            "slightly",
            r"a (?:little|tiny|wee) bit|a (?:bit|little|touch|tad|smidge|smidgen|hair)|slight(?:ly)?",
            None,
        ),
        (
            "slightly",
            r"(?:little|small|tiny|light)(?= (?:push|nudge|shove|tug|twist|turn|squash|squish|press)\b)",
            None,
        ),
        ("again", r"again|once (?:more|again)|one more time|a second time|another time", None),
        ("same", r"(?:the )?same(?: thing| way| direction)?|likewise|repeat", None),
        ("other_way", r"(?:in )?(?:the )?(?:other|opposite) (?:way|direction)", None),
        (
            "leading",
            rf"(?:(?<=end )|(?<=tip )|(?<=side )|(?<=edge )|(?<=one ))(?:(?:going )?first|leading){_END}",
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
        ("result", r"so(?: that)?|such that|until|till|til|so as", None),
        ("because", r"because|since|as(?= it| i\b| we\b)", None),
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
        r"(?: of)?(?: (?:its|the)(?: (?:current|present|original|starting|initial|full))? "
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
            name: rf"(?:like|as if it were)(?: you would| you'd| turning| folding| fold)* an? (?:{each})"
            rf"|(?:{each}) (?:style|fashion)"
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
        ("simile", r"into a (?:flat )?(?:pancake|patty)", "pancake"),
        ("object", object_pattern(kind), None),
        # "The towel's wet". A possessive is part of the entry above.
        ("described", rf"(?:{object_pattern(kind)})'s", None),
        ("pronoun", rf"{PRONOUN}|that (?:same )?(?:end|corner|edge)", None),
        *_constraints(kind),
        *_outcomes(kind),
        *_connectives(kind),
        ("part", part_pattern(kind), lambda text: part_names(text, kind)),
        # It says where a shirt's hem goes, whichever way the shirt lies.
        *[("part", r"collar|neck(?:line)?|shoulders", ("other",))] * (kind == "cloth"),
        *((verb, _inflected(each), None) for verb, each in words.VERB_WORDS.items()),
        *(
            ("side", rf"(?:{each})(?:(?: side| edge)? of {_TABLE})?", side)
            for side, each in words.DIRECTION_WORDS.items()
        ),
        ("copula", words.COPULA, None),
        ("length", quantities.LENGTH, quantities.metres),
        ("angle", quantities.ANGLE, quantities.degrees),
        ("angle", r"(?:a )?right angled?", 90.0),
        ("angle", r"all the way a?round" + "|a full circle" * (kind != "rope"), 360.0),
        ("count", quantities.COUNT, quantities.amount),
        ("fraction", rf"(?:{quantities.FRACTION}){height}", quantities.amount),
        ("number", quantities.NUMBER, quantities.amount),
    ]
    return [
        (tag, re.compile(f"(?:{each})".replace(" ", r"\s") + r"(?=\t)"), value)
        for tag, each, value in entries
    ]
