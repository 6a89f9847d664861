"""Recognises a clause that only says what a step brings about anyway, as in "so that the edges line up".

There are too many wordings to list. Each kind of step has a small vocabulary, which is enough to describe its
outcome and too small to ask for another: it has no sides, amounts or places.
"""

from pliant.planning.language.arguments import Step
from pliant.planning.language.clause import Clause

_ANY_STEP = (
    "so that such until till it it's its is are be being was were has have with of to on in at as and by for "
    "them they they're there there's this which will end ends ending up becomes become becoming forms "
    "form forming "
    "makes make making sure gets get getting give gives giving create creates creating leave leaves leaving "
    "you we i lie lies lying lays laying sit sits sitting rest rests resting looks like shape table"
)
_OUTCOMES = {
    "fold": "edges corners sides halves layers both two each other one another meet meets meeting line "
    "lines lined lining match matches matched matching align aligns aligned aligning touch "
    "touching overlap overlapping together even flush top doubled double over onto itself folded "
    "small smaller compact half size rectangle "
    "bundle packet flat crease keeping stacked",
    "quarters": "square quarter four 4 quarters",
    "thirds": "three 3 panels sections equal letter strip narrow",
    "lengthwise": "long narrow narrower thin thinner skinny strip wide width",
    "widthwise": "short shorter long length",
    "diagonal": "triangle triangular",
    "flip": "side face faces facing surface top bottom underside underneath back reverse other opposite up "
    "down "
    "upward upwards downward downwards upside ceiling sky show shows showing visible exposed expose exposing "
    "reveal revealing see want what what's that's swap swapped places head flipped inverted touching against",
    "tip": "side falls fall falling over lands down longer no upright standing topples tips instead",
    "half turn": "two both swap swaps swapped swapping switch switched trade places sides reversed other "
    "opposite way direction around round faces facing points pointing",
    "flatten": "flat open spread out smooth single layer one no longer more wrinkles creases folds lumps "
    "bumps "
    "overlaps overlap left free bunched crumpled folded nothing visible whole full size",
    "squash": "flat flatter thinner shorter lower squashed compressed down disc disk pancake patty spreads "
    "out",
    "lift": "hangs hang hanging dangles dangle dangling down rest below off clear above air held raised "
    "suspended "
    "tent peak little small droops free freely",
    "hang": "hangs hang hanging dangles dangle dangling drapes draped down both each either side sides "
    "half one "
    "other over off dry dries air out free freely there",
    "thread": "comes come coming pokes poke poking sticks sticking emerges goes passes out through other "
    "side",
    "cross": "x loop crossing crosses crossed itself over one",
    "circle": "two both meet meeting touch touching join joined joining together closed loop",
    "line": "straight no bends curves kinks slack extended stretched out full length",
}


def is_restatement(clause: Clause, steps: list[Step]) -> bool:
    """Whether the clause describes the outcome of the last of the `steps`."""
    step = steps[-1]
    kinds = [step["action"], step.get("crease"), step.get("shape")]
    kinds += ["thirds"] * bool(step.get("thirds")) + ["half turn"] * (abs(step.get("degrees") or 0) == 180)
    kinds += ["diagonal"] * (step["action"] == "fold" and "corner" in (step.get("part") or ""))
    kinds += ["quarters"] * ([each["action"] for each in steps[-2:]] == ["fold", "fold"])
    known = " ".join(_OUTCOMES.get(each or "", "") for each in kinds).split()
    words = [word for each in clause.phrases if each.tag != "object" for word in each.text.split()]
    return bool(known) and set(words) <= {"the", "a", *_ANY_STEP.split(), *known}
