"""Recognises a clause that only says what a step brings about anyway, as in "so that the edges line up".

There are too many wordings to list. Each kind of step has a small vocabulary, which is enough to describe its
outcome and too small to ask for another: it has no sides, amounts or places.
"""

import re

from pliant.planning.language.arguments import Step
from pliant.planning.language.clause import Clause
from pliant.planning.language.degrees import unobeyed_degree
from pliant.planning.language.nouns import OBJECT_NOUNS
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import RANGES
from pliant.planning.language.words import VERBS

# A wish with one of these says more than why a step is wanted.
BINDING = (
    "length",
    "angle",
    "count",
    "number",
    "fraction",
    "place",
    "crease",
    "layers",
    "sense",
    "shape",
    "keep",
    "push_only",
)
_WISH = re.compile(
    r"(?!.*\byou\b).*\b(?:wants?|needs?|says?|for|like|love|should|must|ha(?:s|ve) to|is)(?: to(?: see)?)?"
)
_ANY_STEP = (
    "so that such until till it it's its is are be being was were has have with of to on in at as and by for "
    "them they they're there there's this which will end ends ending up becomes become becoming forms "
    "form forming "
    "makes make making sure gets get getting give gives giving create creates creating leave leaves leaving "
    "you we i lie lies lying lays laying sit sits sitting rest rests resting looks like shape table"
)
_OUTCOMES = {
    "move": "move put take bring carry slide push out way away tidied cleared gone off there stays lands "
    "arrives moved placed",
    "shift": "out way moved slid room space",
    "turn": "turned rotated spun",
    "knot": "tie tied knot knotted one",
    "wrap": "wrapped wound coiled",
    "to_middle": "middle centre center line tip tips point points reaches touches lands",
    "fold": "edges corners sides halves layers both two each other one another meet meets meeting line "
    "lines lined lining match matches matched matching align aligns aligned aligning touch "
    "touching overlap overlapping together even flush top doubled double over onto itself folded "
    "small smaller compact half size rectangle "
    "bundle packet flat crease keeping stacked",
    "quarters": "little square quarter four 4 quarters",
    "thirds": "three 3 panels sections equal letter",
    "lengthwise": "long narrow narrower thin thinner skinny strip wide width",
    "widthwise": "short shorter long length",
    "diagonal": "triangle triangular",
    "flip": "turned over printed print plain pattern patterned label side face faces facing "
    "surface top bottom underside underneath back reverse other opposite up "
    "down "
    "upward upwards downward downwards upside ceiling sky show shows showing visible exposed expose exposing "
    "reveal revealing see want what what's that's swap swapped places head flipped inverted touching against",
    "tip": "tipped toppled side falls fall falling over lands down longer no upright standing topples tips "
    "instead",
    "half turn": "two both swap swaps swapped swapping switch switched trade places sides reversed other "
    "opposite way direction around round faces facing points pointing",
    "flatten": "flattened unfolded smoothed flat open spread out smooth single layer one no longer more "
    "wrinkles creases folds lumps "
    "bumps "
    "overlaps overlap left free bunched crumpled folded nothing visible whole full size",
    "squash": "flattened pressed thin flat flatter thinner shorter lower squashed compressed down disc "
    "disk pancake patty spreads "
    "out",
    "lift": "up lifted hangs hang hanging dangles dangle dangling down rest below off clear above air held "
    "raised "
    "suspended "
    "tent peak little small droops free freely",
    "hang": "up hung hangs hang hanging dangles dangle dangling drapes draped down both each either side "
    "sides "
    "half one "
    "other over off dry dries air out free freely there",
    "thread": "threaded comes come coming pokes poke poking sticks sticking emerges goes passes out "
    "through other "
    "side",
    "cross": "x loop crossing crosses crossed itself over one",
    "circle": "two both meet meeting touch touching join joined joining together closed loop",
    "line": "straight no bends curves kinks slack extended stretched out full length",
}


def is_wish(clause: Clause) -> bool:
    """Whether it says how the object should be, as "I want it flat" does, and not what the robot is to do."""
    return any(each.tag == "request" and _WISH.fullmatch(each.text) for each in clause.phrases)


def is_restatement(clause: Clause, steps: list[Step]) -> bool:
    """Whether the clause describes the outcome of the last of the `steps`."""
    step = steps[-1]
    if clause.joint == "after" and "dry" in clause.text:
        return False  # "Once it is dry" asks the robot to wait.
    if unobeyed_degree(clause.said, step):
        return False
    kinds = [step["action"], step.get("crease"), step.get("shape")]
    kinds += [key for key in ("thirds", "to_middle") if step.get(key)]
    kinds += ["half turn"] * (abs(step.get("degrees") or 0) == 180)
    kinds += ["diagonal"] * (step["action"] == "fold" and "corner" in (step.get("part") or ""))
    kinds += ["quarters"] * ([each["action"] for each in steps[-2:]] == ["fold", "fold"])
    known = " ".join(_OUTCOMES.get(each or "", "") for each in kinds).split()
    words = [word for each in clause.phrases if not _is_in(step, each) for word in each.text.split()]
    neutral = " ".join(["the a", _ANY_STEP, *OBJECT_NOUNS.values()]).split()
    return set(words) <= {*neutral, *known} and not set(words).isdisjoint(known)


def _is_in(step: Step, phrase: Phrase) -> bool:
    """Whether the phrase adds nothing to the step, whatever its words are."""
    if phrase.tag in ("place", "shape", "crease"):
        return phrase.value == step.get(phrase.tag) and phrase.preposition in (
            None,
            "in",
            "on",
            "over",
            "through",
        )
    return phrase.tag in ("object", "request", "copula")


def elaborated(last: Clause, earlier: list[Step], clause: Clause, steps: list[Step]) -> list[Step] | None:
    """The one step that two clauses ask for, if one only spells out the other.

    Examples are "I want it thinner. Press it to 1 cm" and "flip it. Once you have flipped it, ...".
    """
    if len(earlier) != 1 or _is_further_step(clause) or clause.has("count"):
        return None
    old, new = ({key: value for key, value in each.items() if value} for each in (earlier[0], steps[0]))
    if clause.joint == "after":
        return earlier if len(steps) == 1 and new.items() <= old.items() else None
    is_wished = (is_wish(last) or (last.has("thick") and not last.has(*VERBS))) and not is_wish(clause)
    if is_wished and len(steps) == 1 and new.items() <= old.items():
        return earlier
    if not old.items() <= new.items():
        return None
    # A bare list such as "fold, fold lengthwise" counts its steps, and so does one of equal amounts.
    is_listed = any(each.tag in VERBS and each.text in last.text.split() for each in clause.phrases)
    is_listed |= (last.has("fold") and clause.has("fold")) or not RANGES.keys().isdisjoint(old)
    is_listed |= not (clause.has(*VERBS) or clause.has("part"))
    return steps if is_wished or (len(steps) == 1 and not is_listed) else None


def may_be_one_step(last: Clause, earlier: Step, clause: Clause, step: Step) -> bool:
    """Whether two clauses could describe the same step, as those of "triangle: fold it in half" do."""
    if _is_further_step(clause) or any(
        step.get(key) not in (None, value) for key, value in earlier.items() if value is not None
    ):
        return False
    # Orders with the same verb are a list, as in "fold it, fold it lengthwise".
    first, second = (
        next((each.tag for each in said.phrases if each.tag not in ("request", "grasp")), None)
        for said in (last, clause)
    )
    return clause.follows_colon or not (first == second and first in VERBS)


def _is_further_step(clause: Clause) -> bool:
    return (
        clause.joint in ("and", "then")
        or clause.has("again", "same", "other_way")
        or bool(re.search(r"\b(?:more|another|further|back)\b", clause.said))
    )
