"""The grammar's words and set phrases, as regular expressions over normalised text.

Each entry is a tag, a pattern and a value, which may be a function of the matched text. The longest match at
a position wins, and of equally long ones the first.
"""

import functools
import re
from typing import Any

from pliant.planning.language import quantities
from pliant.planning.language.nouns import (
    MIDDLE,
    PRONOUN,
    USER,
    object_pattern,
    part_names,
    part_pattern,
)

# Words that change nothing: articles, courtesy, and care that every plan takes.
_FILLER = (
    r"the|an?|its|their|my|your|please|pls|plz|kindly|thanks|thank you|thx|cheers|ok|okay|alright|all right"
    r"|hey|hi|hello|robot|great|good|just|simply|now|right now|right away|for (?:me|us|now)|also|too|as well"
    r"|gently|carefully|neatly|nicely|tidily|evenly|cleanly|smoothly|properly|quickly|real quick|nice and"
    r"|nice|neat|simple|gentle|quick|good and|perfect(?:ly)?|completely|fully|totally|entirely|exactly"
    r"|precisely|directly|about|roughly|approx(?:imately)?|~|or so|another|more|all|all the way|only|\""
    r"|go ahead and|try (?:to|and)|if you (?:can|could|would|(?:don't|wouldn't) mind)|if possible|would you"
    r"|(?:(?:would|that'd|it'd) )?be (?:great|nice|lovely)|when you (?:get a chance|can|have a (?:sec|moment))"
    r"|(?:as )?(?:seen|viewed|looking) from above|from above|for (?:storage|later|packing|drying|the drawer)"
    r"|for the next \w+|(?<=it )there|over there|really|sure|maybe|so far|while you're at it|(?:out )?to (?:air )?dry|to air(?: out)?|this time|time to|to finish(?: up| off)?"
    r"|to (?:start|begin)(?: with)?|(?:start|begin)(?: off)? by|a (?:total|distance) of|in total"
    r"|(?:that|this)(?= place#)|one way(?= (?:, )?(?:and |then )+(?:\w+ ){0,4}other)"
    rf"|(?:right|straight|square|squarely)(?= (?:\w+ ){{1,3}}(?:place#\d+|{MIDDLE})\b)(?= (?:on|in|over|to|at"
    r"|through|down|onto|into)\b)|straight(?= (?:up|upwards?|down|over|across|away|back|left|right|towards?"
    r"|to)\b)|right(?= up\b)"
)
# Words that make a request of a statement or a question.
_REQUEST = (
    r"(?:can|could|would|will) (?:you|u|we)(?: mind| be able to| possibly| maybe)?|do you mind|let's|lets"
    r"|(?:i|we)(?:'d| would)? (?:really |just )?(?:like|love|want|need)(?: you)?(?: to)?|how about|make sure"
    r"|why (?:don't you|not)|don't forget to|be sure to|(?:can|could) i (?:get|have)|help me|it's time to"
    r"|(?:you |we )?(?:should|must|needs?(?: to)?|ha(?:s|ve) to|ought to)|give (?:me|us)|i'll need"
)
_COPULA = (
    r"is|are|be|being|it's|they're|(?:ends?|ending) up|becomes?|l(?:ies?|ying)|sit(?:s|ting)?|rest(?:s|ing)?"
    r"|looks? like|resembles?|like|you (?:get|have|end up with)"
)
_BREAKS = {
    "stop": r"[.;!?]",
    "comma": r"[,:()]|- ?-?",
    "and": r"and|&|plus|but",
    "then": r"then|next|after (?:that|this|which)|afterwards?|finally|lastly|secondly|(?:last|second|third)(?= ,)|followed by"
    r"|(?:once|when|after) (?:that's|that is|it's|it is|you're|you are|you've) (?:done|finished)(?: that)?"
    r"|(?:once|when) (?:done|finished)|from there|finish(?: up| off)? (?:by|with)|subsequently|at the end",
    "before": r"before(?: you)?|prior to",
    "after": r"(?:after|once(?= you| it's| it is))(?: you've| you have| you)?",
}
# The first form of each is the infinitive. `_inflected` adds the others.
_VERBS = {
    "move": "move put place set lay laid take bring brought carry shift slide scoot scooch relocate transfer "
    "position reposition translate send get go goes went make made form arrange give do deliver shuffle "
    "return belong guide lead create swing have leave run route park stick stand come work pop plop "
    "face",
    "push": "push nudge shove bump poke",
    "pull": "pull drag tug draw haul",
    "grasp": "grab grasp grip pinch hold held",
    "pick": "pick",
    "lift": "lift raise hoist elevate",
    "lower": "lower drop release",
    "turn": "turn rotate spin spun twist swivel pivot yaw twirl rotation",
    "flip": "flip invert overturn",
    "tip": "tip topple knock tilt",
    "roll": "roll",
    "squash": "squash squish smush smoosh press compress crush mash pat",
    "squeeze": "squeeze",
    "fold": "fold refold double halve crease",
    "tuck": "tuck",
    "flat": "flatten flat",
    "spread": "spread smooth smoothen unfold uncrease unfurl unroll uncrumple unwrinkle unbunch open",
    "straight": "straighten straight unbend uncurl uncoil unkink taut",
    "stretch": "stretch extend even",
    "bend": "bend bent curve curl shape reshape close snake",
    "hang": "hang hung drape sling throw toss",
    "thread": "thread feed fed pass insert",
    "cross": "cross crisscross overlap",
    "tie": "tie",
    "wrap": "wrap wind wound coil loop",
}
VERBS = tuple(_VERBS)
INFINITIVES = frozenset(words.split()[0] for words in _VERBS.values()) - {"flat", "straight"}
_PREPOSITIONS = {
    "to": r"to|(?:to )?(?:meet|touch|reach|cover)(?:s|es|ing)?(?: up with| in| at)?|to match"
    r"|(?:to )?(?:lines?|lined|lining) up with|(?:to )?align(?:s|ed)? with",
    "towards": r"towards?",
    "on": r"on|onto|on to|upon|at|(?:on|onto) top of|atop|(?:lands?|landing) (?:on|at)",
    "in": r"in|into|inside(?: of)?|as",
    "over": r"over|across|over (?:the )?top of",
    "under": r"under|underneath|beneath",
    "through": r"through|thru|via",
    "around": r"a?round|about(?= (?:the )?place#)",
    "from": r"from|off(?: of)?|out of|(?:starting|beginning) (?:from|with|at|on)|going from",
    "by": r"by",
    "with": r"with|using|for|leading with",
    "of": r"of",
}
_SIDES = {
    "left": r"left(?:wards?| hand side)?|west|(?:-|negative |minus )x(?: direction)?",
    "right": r"right(?:wards?| hand side)?|east|(?:\+|positive |plus )x(?: direction)?",
    "near": rf"(?:towards?|(?:closer |nearer )?to) {USER}|closer|nearer|near|front|bottom|south|my way"
    r"|this way|(?:-|negative |minus )y(?: direction)?",
    "far": rf"away(?: from {USER})?|f[au]rther from {USER}|backwards?|far|rear|top|north"
    r"|(?:\+|positive |plus )y(?: direction)?",
    # What these mean depends on the verb and on the other words.
    "back": r"back",
    "forward": r"forwards?",
    "further": r"f[au]rther",
}
_SHAPES = {
    "U": r"u|horse ?shoe|hairpin",
    "V": r"v|vee|chevron",
    "L": r"l|ell|elbow",
    "S": r"s|ess|snake|serpentine",
    "C": r"c|arc|crescent|(?:semi|half) ?(?:circle|moon)",
    "circle": r"(?:round |closed |full )?(?:circle|circular|ring|hoop|o)|(?:(?<=a )|closed |round )loop",
    "line": r"(?:straight )?line",
}
_AXIS = r"(?:edge|side|axis|dimension|direction)"
_CREASES = {
    "lengthwise": r"length ?(?:wise|ways)|long ?(?:ways|wise)|(?:the )?long way|hot ?dog(?: style)?"
    r"|long(?:,| ,| and)? (?:narrow|thin|skinny)(?: strip| rectangle)?"
    rf"|(?:along|down) (?:its|the) (?:length|long(?:er|est)? {_AXIS})|long (?:edge|side) to long (?:edge|side)",
    "widthwise": r"width ?(?:wise|ways)|cross ?(?:wise|ways)|short ?ways|(?:the )?short way"
    rf"|hamburger(?: style)?|(?:along|across) (?:its|the) (?:width|short(?:er|est)? {_AXIS})"
    r"|short (?:edge|side|end) to short (?:edge|side|end)",
    "diagonal": r"diagonal(?:ly)?|(?:along|on|across) (?:the|its|a) diagonal|triang(?:le|ular)(?: shape)?"
    r"|corner to (?:opposite )?corner|(?:two )?opposite corners",
}
_LAYERS = {
    2: rf"in(?:to)? (?:half|halves|two|2)|(?:down|along|across|at|in) (?:the|its) {MIDDLE}|half fold",
    3: r"in(?:to)? (?:(?:equal |even |neat )?thirds|three|3)|(?:tri|letter|three way) ?fold(?:ed)?",
    4: r"in(?:to)? (?:(?:equal |even |neat )?quarters|fourths|four|4)|quarter fold",
    8: r"in(?:to)? (?:eighths|eight|8)",
}
_TABLE = r"(?:the )?(?:table ?(?:top|surface)?|ground|surface|bench|desk|counter|board)"
_GRASPING = r"(?:lift|rais|grasp|grab|grip|pinch|carry|hold|pick)(?:e|[bp]?ing)?"
_BAN = (
    r"(?:(?:you|we) )?(?:don't|dont|do not|never|(?:with )?no|can't|cannot|may not|must not|mustn't|avoid"
    r"|(?:you're|you are) not allowed to|instead of|rather than)"
)
_STILL = rf"(?:still|fixed|alone|put|in place|steady|pinned|down|where it is|as it is|on {_TABLE})"


def _inflected(words: str) -> str:
    stems = "|".join(f"{word}{word[-1]}?|{word[:-1] if word[-1] in 'ey' else word}" for word in words.split())
    return rf"(?:{words.replace(' ', '|')})s?|(?:{stems})(?:ed|ing|es|ie[sd])"


def _set_phrases(kind: str) -> list[tuple[str, str, Any]]:
    it, part = rf"(?:{PRONOUN}|{object_pattern(kind)})", part_pattern(kind)
    grasping = rf"{_GRASPING}(?: {it})?(?: up)?(?: off {_TABLE})?(?: at all)?"
    forbidden = rf"(?:ever |any )?{grasping}(?: (?:or|nor) {grasping})?"
    face = r"(?:(?:other|reverse|back|wrong|opposite|bottom) (?:side|face)|under ?side|bottom|back)"
    return [
        (
            "push_only",
            rf"without {forbidden}(?! (?:the|its|an?)\b)|{_BAN}"
            rf" {forbidden}(?: allowed)?(?= [,.;!?:)-]| (?:just|only|and|but|please)\b)"
            r"|(?:(?:by|using|with|use) )?(?:only (?:by )?push(?:ing|es)?|push(?:ing|es)? (?:only|alone))"
            rf"|(?:just )?by (?:just )?pushing|pushes(?= [,.;])|(?:while )?keep(?:ing)? {it} (?:flat )?on {_TABLE}"
            r"(?: the whole time| at all times| throughout)?",
            True,
        ),
        (
            "keep",
            rf"(?:while )?(?:keep|leav|hold|pin)(?:e|n?ing)? (?:the |its )?{part} {_STILL}"
            rf"|(?:without moving|(?:don't|do not) move) (?:the |its )?{part}(?= [,.;!?])"
            rf"|(?:while |with )?(?:the |its )?{part} (?:(?:should |must )?stay(?:s|ing)?|held) {_STILL}",
            lambda text: part_names(re.search(part, re.sub(rf" {_STILL}$", "", text))[0], kind),  # type: ignore[index]
        ),
        (
            "inverted",
            rf"upside down|face down|(?:on|onto|to) (?:its|the) (?:other side|head|reverse(?: side)?)"
            rf"|(?:the |its )?{face} (?:is |ends up )?(?:fac(?:es|ing) )?(?:up(?:wards?)?|on top|show(?:s|ing))"
            r"(?! (?:to|onto|over|by)\b)(?= [,.;!?]| and| then)"
            if kind == "solid"
            else r"upside down|face down|(?:on|onto) its (?:other side|back|reverse(?: side)?)"
            rf"|(?<=over )(?:on)?to the other side|(?:the |its )?{face} (?:(?:is|ends up) (?:facing )?"
            r"|fac(?:es|ing) )(?:up(?:wards?)?|on top|showing|visible)|(?:other side|under ?side) (?:up|shows)",
            None,
        ),
        ("on_side", r"(?:on|onto|to) (?:its|one|a) side" if kind == "solid" else "(?!)", None),
        (
            "spread",
            r"(?:(?:get rid of|remove|undo|(?:take|get|work|smooth|shake) out) )(?:all )?(?:of )?(?:the |its "
            r"|any |those |that )?(?:wrinkle|crease|fold|kink|bend|curve)s?|(?:wrinkles|creases|kinks|bends)"
            r"(?= out\b)|(?:with )?no (?:more )?(?:wrinkles|creases|kinks|bends|folds)|wrinkle free",
            None,
        ),
        ("wrinkles", r"wrinkles|creases|kinks|bends", None),
        ("move", rf"cent(?:er|re)(?= {it})|cent(?:ere|re)d|line(?= {it} up)", None),
        ("grasp", r"(?:take|get|grab) (?:a )?hold of", None),
        ("lower", rf"let(?: {it})? (?:go(?: of)?|(?:back )?down|drop)", None),
        ("fold", r"doubled? (?:up|back)", None),
        (
            "stay",
            rf"(?:keep|hold|leave) {it} (?:up )?(?:there|like that|that way|steady|still)|hold(?= \.)",
            None,
        ),
        ("knot", r"(?:(?:simple|single|basic|plain|loose|overhand|regular) )*knot|knotted|overhand", None),
        ("letter", r"like (?:you would |you'd fold |folding )?a (?:business )?letter|letter style", None),
        ("pancake", r"(?:like|into|as) a (?:flat )?(?:pancake|patty)", None),
        ("envelope", r"like an envelope|envelope style", None),
        ("hem", r"(?:to (?:make|form|create)|as|like|for) a (?:hem|cuff|flap)", None),
        ("strip", r"(?:wide )?(?:strip|flap|cuff)", None),
        ("body", r"(?:across|over|onto|on|towards?) (?:the|its) (?:body|chest|torso|front(?= [,.;]))", None),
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
        ("thick", r"(?:thick(?:ness)?|tall(?:er)?|high|height|thin)", None),
        ("thinner", r"thinner|shorter|flatter", None),
        ("slightly", r"(?:a (?:little|tiny|wee) bit|a (?:bit|little|touch|tad|smidge|hair)|slightly)", None),
        ("again", r"again|once (?:more|again)|one more time|a second time|another time", None),
        ("same", r"(?:the )?same(?: thing| way)?|likewise|repeat", None),
        ("other_way", r"(?:in )?(?:the )?(?:other|opposite) (?:way|direction)", None),
        ("leading", r"(?:(?<=end )|(?<=tip ))(?:first|leading|going first)(?= [,.;!]| and| then)", None),
        ("first", r"first(?:ly)?(?: of all| off| up)?|beforehand|before (?:that|anything else)", None),
        ("not", r"don't|dont|do not|not|never|no need to|without|instead of|rather than", None),
        ("result", r"so(?: that)?|such that|until|till|so as", None),
        ("because", r"because|since|as(?= it| i\b| we\b)", None),
    ]


def longest_match(text: str, start: int, kind: str) -> tuple[str, Any, str]:
    """The tag, the value and the words of the longest entry at `start`, in a `text` that ends with a space."""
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
    letter = r"(?:(?:shape|form) of (?:an? |the )?)?(?:(?:capital|letter|big|wide) )*"
    edges = r"(?:(?:both|one) (?:of )?)?(?:the |its )?(?:two |other |opposite )?"
    height = r"(?: of)?(?: (?:its|the)(?: \w+)? (?:height|thickness)| as (?:thick|tall|high))?"
    tables: dict[str, dict[Any, str]] = {
        "break": _BREAKS,
        "crease": _CREASES,
        "layers": {
            count: rf"(?:{words})(?: equal| even)?(?: parts| layers| sections| panels)?"
            for count, words in _LAYERS.items()
        },
        "edges": {
            "lengthwise": rf"{edges}long(?:er)? (?:edge|side)s?",
            "widthwise": rf"{edges}short(?:er)? (?:edge|side|end)s?" + rf"|{edges}ends" * (kind == "cloth"),
        },
        "shape": {
            name: rf"{letter}(?:\" )?(?:{words})(?: \")?(?: (?:shaped?|curve|bend))*"
            for name, words in _SHAPES.items()
        },
        "sense": {
            "anticlockwise": r"(?:counter|anti) ?clockwise(?: direction)?|ccw|acw",
            "clockwise": r"clockwise(?: direction)?|cw",
        },
        "particle": {"up": r"up(?:wards?)?", "down": r"down(?:wards?)?", "out": "out", "in": r"inwards?"},
        "preposition": _PREPOSITIONS,
    }
    entries: list[tuple[str, str, Any]] = [
        ("filler", _FILLER, None),
        ("request", _REQUEST, None),
        ("place", rf"(?:(?:{MIDDLE}|top) of (?:the )?)?place#\d+", lambda text: int(text.split("#")[1])),
        *((tag, words, value) for tag, table in tables.items() for value, words in table.items()),
        ("object", object_pattern(kind), None),
        ("pronoun", PRONOUN, None),
        *_set_phrases(kind),
        ("part", part_pattern(kind), lambda text: part_names(text, kind)),
        *((verb, _inflected(words), None) for verb, words in _VERBS.items()),
        *(("side", rf"(?:{words})(?:(?: side| edge)? of {_TABLE})?", side) for side, words in _SIDES.items()),
        ("copula", _COPULA, None),
        ("length", quantities.LENGTH, quantities.metres),
        ("angle", quantities.ANGLE, quantities.degrees),
        ("angle", r"(?:a )?right angled?", 90.0),
        ("angle", r"all the way a?round", 360.0),
        ("count", quantities.COUNT, quantities.amount),
        ("fraction", rf"(?:{quantities.FRACTION}){height}", quantities.amount),
        ("number", quantities.NUMBER, quantities.amount),
    ]
    return [
        (tag, re.compile(f"(?:{words})".replace(" ", r"\s") + r"(?=\t)"), value)
        for tag, words, value in entries
    ]
