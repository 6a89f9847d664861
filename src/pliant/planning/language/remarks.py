"""Tells what has the form of an aside: remarks on the situation, purposes, and the task's occasion.

They give no steps. `asides` checks that their words ask for none.
"""

import itertools
import re

from pliant.planning.language.clause import Clause
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import NotUnderstoodError
from pliant.planning.language.words import INEXPRESSIBLE, VERBS

_DESCRIBING_VERB = re.compile(
    r".*\w'(?:s|m|re|ve|ll)|am|is|are|was|were|isn't|aren't|wasn't|looks(?: like)?|seems|feels|got|came|has"
    r"|have|had|left|spilled|spilt|knocked|made|dropped|finished|washed|took|fell|keeps|landed|will|won't"
    r"|might|tears|sticks|went|ended up"
    r"|left it|\S+ not|\w+ (?:don't|do not) \w+|can't|lost|failed|worked|doesn't|didn't|hasn't|haven't"
    r"|shows|says|sits|lies|starts|started|measures"
)
_SUBJECT = re.compile(r"(?:i|we|these|it's|it'll|that's|print|pattern|logo|label|design)\b")
_USER = re.compile(r"(?:i|we)\b")
_PURPOSE = re.compile(
    r"so (?:that )?(?:(?:\S+ ){1,3}(?:can|could|dries|fits|airs|bakes|takes up|will (?:dry|fit)|don't trip"
    r"|sees|starts)\b|nobody\b|no one\b|it(?:'s| is) (?:ready|easier|out of way)"
    r"|(?:i|we|camera|cameras|tracker|sensor)\b"
    r"|\S+ (?:doesn't|won't|does not|will not) (?:get )?"
    r"(?:fray|trip|lost|wet|dirty|tangled?|creased?|wrinkled?|smell|stick|burn|dry))"
)
# "So we get a noose" and "I need to have it braided" name a result.
_RESULT = re.compile(
    r"\b(?:i|we)\b\S* (?:\S+ ){0,2}(?:get|have|obtain|end up with|make|making) "
    r"(?:an? (?!pizza|pie|tart|look)|(?:it|the \w+) \w+ed\b)"
)
OCCASION = re.compile(
    r"(?:trial|test|experiment|demo|run|task|goal|objective|step|check|baseline|calibration|episode|job"
    r"|command|instruction|request|constraint|note|plan|sequence|routine|procedure|protocol|setup|rollout"
    r"|round|scenario|case|question|favou?r|target|state|configuration|config|result|warmup|cleanup|prep"
    r"|todo|important|reminder"
    r"|condition|rule|restriction|action|fyi|time|day|up|thing|benchmark|eval|evaluation)s?"
)
# What else a heading or a "for ..." may hold: the kind of occasion, and whom it is for.
SETTING = re.compile(
    r"grip|gripper|sanity|safety|tracking|tracker|perception|camera|sensor|data|collection|model|policy"
    r"|manipulation|stiffness|friction|lab|warm|new|final|housekeeping|laundry|kitchen|chore|shipping|packing"
    r"|inspection|display|storage|tomorrow's|customer|guests?|class|kids?|children|son|daughter|wife|husband"
)
# States that nobody asks for, and the words that go with them.
_STATE = re.compile(
    r"wet|damp|soaked|dripping|dry|sticky|dirty|dusty|fragile|delicate|heavy|light|slippery|hot|cold|soft"
    r"|stiff|crumpled|wrinkled|wrinkly|bunched|tangled|crooked|mess|messy|ready|mine|urgent|important|fine"
    r"|still|quite|rather|already|always|again|way|last|was|were|got|looks|seems|feels|that's|it'll|hazard"
)
_AMOUNTS = ("length", "angle", "count", "number", "fraction")
# A clause with one of these may say how the task is to be done.
_BINDING = ("crease", "layers", "sense", "request", "keep", "push_only", "not")
_DEMANDS = re.compile(
    r"\b(?:where|goal|target|supposed|meant|belongs|allowed|forbidden|fixed|blocking|to be|to go"
    r"|prefer|wish|expect|insist|require|hope|if|unless|when|final|desired|required|limit|speed|force)\b"
)


def without_occasions(phrases: list[Phrase]) -> tuple[list[Phrase], list[Clause]]:
    """The other phrases, and each heading such as "calibration check:" or purpose such as "for the demo"."""
    found: list[Phrase] = []
    occasions: list[Clause] = []
    runs = [list(run) for _, run in itertools.groupby(phrases, lambda each: each.tag == "break")]
    for run, following in itertools.pairwise([*runs, []]):
        start = next((index for index, each in enumerate(run) if each.text.startswith("for ")), len(run))
        if following and following is not runs[-1] and _is_heading(run):
            occasions.append(Clause([each for each in run if each.tag != "number"]))
        elif _names_setting(run[start:]):
            found += run[:start]
            occasions.append(Clause([each for each in run[start:] if each.tag != "number"]))
        else:
            found += run
    return found, occasions


def _is_heading(phrases: list[Phrase]) -> bool:
    # "Check it" is an order.
    if any(each.tag in ("object", "pronoun") and not each.preposition for each in phrases[-1:]):
        return False
    words = [each for each in phrases if each.tag not in ("number", "first", "particle", "object", "pronoun")]
    is_occasion = bool(
        words and words[-1].tag == "unknown" and OCCASION.fullmatch(words[-1].text.split()[-1])
    )
    # In "lift test" the verb only names the test.
    if is_occasion and not words[-1].preposition:
        words = [each for each in words if each.tag not in (*VERBS, "knot")]
    return _names_setting(words)


def _names_setting(phrases: list[Phrase]) -> bool:
    """Whether it is a noun such as "folding demo" or "trial 3". Another, as "noose", may be a request."""
    if len(phrases) > 1 and phrases[-1].tag == "number":
        phrases = phrases[:-1]
    return (
        bool(phrases)
        and phrases[-1].tag == "unknown"
        and all(each.tag == "unknown" or each.text.endswith("ing") for each in phrases)
        and all(OCCASION.fullmatch(word) or SETTING.fullmatch(word) for word in _unknown_words(phrases))
    )


def _unknown_words(phrases: list[Phrase]) -> list[str]:
    return [each.text.split()[-1] for each in phrases if each.tag == "unknown"]


def continues_remark(clause: Clause, remark: Clause) -> bool:
    """Whether it is the end of "it is wet and heavy", or of "it is a mess after the last run"."""
    if clause.joint in ("after", "before") and not clause.has("object", "pronoun", "part", "place"):
        return bool(re.match(r"(?:the|that|our|my|this) ", clause.said))
    if clause.joint != "and" or clause.has("request"):
        return False
    # "I am going to wash it and fold it".
    if clause.has(*VERBS) and (_USER.match(remark.text) or remark.has("result", "purpose")):
        raise NotUnderstoodError(f"it is not clear whether {clause.said!r} is asked for")
    return len(clause.phrases) <= 3 and all(
        each.tag in ("particle", "slightly") or _STATE.fullmatch(each.text) for each in clause.phrases
    )


def is_remark(clause: Clause, following: Clause, is_opening: bool) -> bool:
    """Whether it only says how things are, or what the task is for. It `is_opening` before any request."""
    # "Ok so it is tangled".
    if is_opening and clause.phrases[0].text == "so" and len(clause.phrases) > 1:
        clause = Clause(clause.phrases[1:], clause.joint)
    first, text, unknown = clause.phrases[0], clause.text, _unknown_words(clause.phrases)
    if _RESULT.search(clause.said):
        return False
    # "So it can hang vertically", unlike "so I can iron it".
    is_users = any(_USER.match(each.text) or each.tag == "purpose" for each in clause.phrases[:2])
    if not (is_opening or is_users) and any(map(INEXPRESSIBLE.fullmatch, unknown)):
        return False
    if first.tag in ("result", "purpose"):
        is_purpose = first.tag == "purpose" or (_PURPOSE.match(text) and not clause.has("request"))
        # "While I steady the other end" changes the task.
        is_shared = first.text.startswith("whil") and clause.has("part")
        return (
            bool(is_purpose)
            and not is_shared
            and (is_users or not clause.has("side"))
            and not clause.has(
                "place", "length", "angle", "count", "crease", "sense", "layers", "shape", "keep", "push_only"
            )
        )
    # "I need to see underneath, so lift it".
    plan = re.match(r"(?:i|we)\S*(?: (?!you)\w+)+? to(?: see(?= under| beneath))?\b", text)
    is_own_plan = plan is not None and plan[0] == first.text and following.has("result")
    rest = Clause(clause.phrases[is_own_plan:])
    if rest.has(*_BINDING) or _DEMANDS.search(text) or clause.joint in ("after", "before"):
        return False
    # After a request, "it is 2 cm thick" may be its result.
    if (rest.has(*_AMOUNTS, "shape") and not is_opening) or _has_order(clause):
        return False
    verbs = [
        each for each in clause.phrases[:5] if each.tag != "object" and _DESCRIBING_VERB.fullmatch(each.text)
    ]
    is_about_object = first.tag in ("object", "pronoun", "part", "described") or bool(_SUBJECT.match(text))
    is_about_it = (is_about_object and not is_users) or re.match(r"because (?:it|that|this)\b", text)
    if is_about_it and _may_describe_step(clause, is_opening):
        return False
    is_about_object = is_about_object or (text.startswith("there") and clause.has("wrinkles", "fold", "bend"))
    # "Guests are coming". Where something else is, or how large, may matter.
    is_elsewhere = first.tag == "unknown" and not clause.has("place", "side", "part", *_AMOUNTS)
    is_elsewhere = is_elsewhere and "in way" not in text
    # "I keep tripping over it".
    is_own_plan = is_own_plan or (
        first.text in ("i", "we")
        and not clause.has(*VERBS, "place", "side", "part", "inverted", "on_side", *_AMOUNTS)
    )
    return bool(first.tag == "because" or is_own_plan or (verbs and (is_about_object or is_elsewhere)))


def _may_describe_step(clause: Clause, is_opening: bool) -> bool:
    """In "tie a knot, it's mirrored" and "it's a bowline, so tie a knot", "it" is not the object."""
    if is_opening and not re.search(r"(?:'s|is) (?:for )?an? ", clause.said):
        return False
    return not all(
        _STATE.fullmatch(each) or OCCASION.fullmatch(each) for each in _unknown_words(clause.phrases)
    )


def _has_order(clause: Clause) -> bool:
    """Whether a request follows with no comma, as in "it is crumpled flatten it"."""
    is_users = _USER.match(clause.text)
    return any(
        verb.tag in VERBS
        and not verb.text.endswith(("ed", "ing"))
        and noun.tag in ("object", "pronoun", "part")
        and not (noun.preposition or (is_users and index <= 2))
        for index, (verb, noun) in enumerate(itertools.pairwise(clause.phrases))
    )
