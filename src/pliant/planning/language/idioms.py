"""The lexicon's set phrases."""

from pliant.planning.language import words
from pliant.planning.language.nouns import MIDDLE, PRONOUN, SIDE_WORDS, TABLE, object_pattern, sides_in
from pliant.planning.language.quantities import LENGTH
from pliant.planning.language.schema import OPPOSITES, SIDES
from pliant.planning.language.words import END, Entry


def outcomes(kind: str) -> list[Entry]:
    """Phrases that say how the object is to end up."""
    face = r"(?:(?:other|reverse|back|wrong|opposite|bottom) (?:side|face)|under ?side|bottom|back)"
    inverted = (
        r"upside down|(?:face|head) down|(?<=it )(?:face up|(?:the )?(?:right|other) way up)"
        r"|(?:other|reverse|wrong) side up"
        r"|(?:printed|patterned|plain|clean) (?:side|face) (?:is |faces |is facing )?(?:up|down)"
        r"|(?<=it )(?:bottom|back) side up"
        rf"|(?:on|onto) its (?:other side|head|reverse(?: side)?{'|back' * (kind == 'cloth')})"
        r"|(?<=over )(?:on)?to (?:the|its) other side|under ?side up|(?:do )?a headstand|topsy turvy"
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
        *[("on_side", r"(?:on|onto|to) (?:its|one|a) side|(?<!put it )on(?:to)? the side", None)]
        * (kind == "solid"),
        ("spread", spread, None),
        (
            "filler",
            r"(?:with |mak(?:e|ing) )?(?:the |both )?(?:crease|fold line|fold)s? (?:should |must )?"
            r"(?:run(?:s|ning)?|go(?:es|ing)?)(?= \w+(?:wise|ways)| along| diag| parallel)",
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
        (
            "body",
            r"(?:across|over|onto|on|towards?) (?:the|its) (?:body|chest|torso)"
            r"|(?:across|over) the front(?= [,.;]| of)",
            None,
        ),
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
        (
            "on_top",
            r"(?:(?:go|pass)(?:ing|e?s) )?over (?:the )?top(?= [,.;!]| and| then)"
            r"|(?:the one )?(?:that's |that is )?on top|uppermost|(?:the one )?above(?= [,.;])",
            None,
        ),
        ("together", r"together|meet(?:s|ing)?|touch(?:es|ing)?|(?:line|lined|match) up|end to end", None),
        ("aloft", rf"(?:in|into) the air|(?:off(?: of)?|above|clear of|from) {TABLE}|higher|aloft", None),
        ("table", rf"(?:on|onto|to|across|along|over|against) {TABLE}", None),
        (
            "in_place",
            rf"in place|on the spot|where it (?:is|lies|sits)|(?:about|a?round) (?:its|the) (?:own )?"
            rf"(?:{MIDDLE}|(?:vertical|z) axis)",
            None,
        ),
        (
            "thick",
            r"(?:(?:final|target|new|desired) )?(?:thickness|height)|thick|tall|high|thin|h(?= =)",
            None,
        ),
        (
            "thinner",
            r"thinner|(?<=m )lower|(?:compressive )?strain|shorter|flatter|los(?:es?|ing)"
            rf"|(?:off|from|out of) (?:of )?(?:its|the|{object_pattern(kind)}) (?:height|thickness)",
            None,
        ),
        # "Press it until it is 2 cm".
        *[
            (
                "thick",
                r"(?:it's|is|becomes|reaches|measures)"
                rf"(?= (?:(?:only|just|about) )?{LENGTH} (?:[,.;!]|and\b|then\b))",
                None,
            )
        ]
        * (kind == "solid"),
        ("reduce", r"(?:reduc|decreas)(?:e|es|ed|ing)|shrink(?:s|ing)?", None),
    ]


def _order(side: str) -> str:
    """Matches "the left one first, then the right", where it follows the step that it orders."""
    noun = r"(?: (?:one|end|edge|side|corner|sleeve))?"
    return (
        rf"(?<=[,:(-] )(?:(?:first|start(?:ing)? with) (?:the )?(?:{SIDE_WORDS[side]}){noun}"
        rf"|(?:the )?(?:{SIDE_WORDS[side]}){noun} first)(?: ,| and| then)+ (?:the )?"
        rf"(?:{SIDE_WORDS[OPPOSITES[side]]}|other){noun}(?: second| next| after(?: that)?)?(?= [,.;!)])"
    )


def connectives(kind: str) -> list[Entry]:
    """Verbs of several words, and phrases that refer to other steps."""
    it = rf"(?:{PRONOUN}|{object_pattern(kind)})"
    return [
        ("move", rf"cent(?:er|re)(?= {it})|cent(?:ere|re)d|line(?= {it} up)", None),
        ("move", rf"inch(?= {it})|edge(?= it\b)", None),
        ("move", rf"keep(?= {it} (?:on|in|at|inside) (?:the )?place#)", None),
        ("move", r"cover(?= (?:the )?place#\d+ with\b)", None),
        ("move", rf"put {it} away(?= (?:in|on|into|onto)\b)", None),
        ("grasp", r"(?:take|get|grab) (?:a )?hold of|(?:you )?see(?= th[^,.;?]* \?)|find(?= the)", None),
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
        (
            "straight",
            r"as straight as (?:you can|possible)|straight (?:config(?:uration)?|shape|state)"
            r"|take (?:out |up )?the slack(?: out)?",
            None,
        ),
        ("move", rf"drop {it} off", None),
        *[("flat", r"as flat as (?:you can|possible)", None)] * (kind == "cloth"),
        (
            "stay",
            rf"(?:(?:keep|hold|leave) {it} (?:up )?(?:there|like that|that way|steady|still)"
            r"|(?:hold|keep holding)(?: it)?"
            r"(?: there| up| steady| in place| position| that (?:pose|position))?"
            r"(?= [,.;!]| then| and| for| until| briefly| while (?:i|we)| so)"
            rf"|(?:stay|stop|keep|leave|wait|pause) there|keep {it} (?:up|raised|in the air|held up))"
            r"(?: for a (?:moment|sec|second|bit|while)| briefly"
            r"| until i (?:say|tell you)(?: so| otherwise)?)?"
            r"|(?:don't|do not) (?:let go|put it down)"
            rf"|(?:pull|draw|push) {it} (?:all the way |right )?through(?= [,.;!]| and| then)",
            None,
        ),
        (
            "slightly",
            r"an? (?:(?:little|tiny|teeny|teensy|weeny|itty bitty|wee|small|short) )+"
            r"(?:bit|ways?|amount|distance|touch)"
            r"|a (?:fraction|notch|shade|trifle|skosh|whisker)(?! of| \d| 0)|fractionally|marginally"
            r"|somewhat"
            r"|a (?:bit|little|touch|tad|smidge|smidgen|hair)|slight(?:ly)?",
            None,
        ),
        (
            "slightly",
            r"(?:little|small|tiny|light)"
            r"(?= (?:push|nudge|shove|tug|twist|turn|squash|squish|press|lift|rotation|compression)\b)",
            None,
        ),
        ("each", r"(?<=[\dms] )each(?= [,.;]| and| then)|apiece", None),
        ("again", r"again|some more|once (?:more|again)|one more time|a second time|another time", None),
        ("same", r"(?:the )?same(?: thing| way| direction)?|likewise|repeat|ditto|similarly", None),
        (
            "same_amount",
            r"(?:the )?same (?:amount|distance|angle|width)|(?:just )?as (?:much|far)(?: again)?"
            r"|that (?:much|far|amount)",
            None,
        ),
        ("same_amount", r"to that(?: thickness| height)?(?= [,.;!])", "to"),
        *(("order", _order(side), side) for side in SIDES),
        ("other_way", r"(?:in )?(?:the )?(?:other|opposite) (?:way|direction)", None),
        (
            "leading",
            rf"(?:(?<=end )|(?<=tip )|(?<=side )|(?<=edge )|(?<=one )|(?<=sleeve )|(?<=left )|(?<=right ))"
            rf"(?:(?:go(?:ing|es) )?(?:in |through )?first|lead(?:ing|s)(?: the way)?|in the lead){END}",
            None,
        ),
        (
            "first",
            r"(?:at )?first(?:ly)?(?: of all| off| up| though)?|beforehand"
            r"|before (?:that|anything else|you do(?: that)?)"
            r"|before doing (?:that|so)",
            None,
        ),
        (
            "not",
            r"(?:don't|do not)(?: bother(?: to)?)?|not|never|no need to|without|instead of|rather than",
            None,
        ),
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
        (
            "correction",
            r"(?<=[,.;!(-] )(?:(?:no|nope)(?: sorry)?(?= ,)|no sorry|sorry no"
            r"|(?:no )?wait(?= , (?:no|i|make|sorry)\b)|no wait|wait no"
            r"|actually|correction|(?:sorry|oops)"
            r"(?= (?:, )?(?:the |to the )?(?:place#|left|right|\d|\w*clockwise))|(?:or )?rather(?! than)"
            r"|(?:scratch|make) that)(?: (?:, )?make (?:it|that))?"
            r"|(?<=.)i meant?(?: to say)?",
            None,
        ),
        (
            "unknown",
            r"(?:i|we) (?:don't|do not) (?:forget|lose|trip|need)|(?<=s )left(?= (?:the|it|my|this) )",
            None,
        ),
        ("because", rf"(?<![a-z] )(?:all )?(?:done|finished) with(?= {it} [,.;!])", None),
        ("unknown", r"(?:my|our) ring|over and over", None),
        (
            "stay",
            rf"(?<=so )do {it} (?:that way|like that)(?= [,.;!])|make it so|make (?:it|that) happen"
            r"|(?:see|attend) to (?:it|that)(?= [.!?])",
            None,
        ),
        ("purpose", words.PURPOSE, None),
        ("purpose", r"before (?:some|any)(?:one|body)|before it (?:gets|goes|dries)|in case", None),
        # What the user does meanwhile, unless that is to handle the object too.
        (
            "purpose",
            r"(?:while|whilst) (?:i|we)(?:'m|'re)?"
            r"(?! (?:am |are )?(?:hold|pull|keep|pin|press|push|mov|lift|grab|grip))",
            None,
        ),
    ]
