"""Tells what a command asks for from what is said beside it."""

import re

_BREAK = (
    r"[;!?\u2014]|[.,:](?!\d)| -+ |\b(?:but|and)(?= (?:\w+ )?(?:don't|do not|not|leave|keep|i want|i need))"
    r"|(?:(?<=alone )|(?<=still )|(?<=it is )|(?<=in place ))and\b"
    r"|\bbut\b|(?=\b(?:so|because|since|while|without|instead of|rather than)\b)"
)
_COURTESY = (
    r"\b(?:please|kindly|thanks|thank you|all right|right now|right away|for me|for now|go ahead and|a bit"
    r"|a little(?: bit)?|why (?:don't you|not)|if you (?:don't|wouldn't) mind|don't forget to"
    r"|(?:can|could|would|will) (?:you|u))\b|^(?:right|ok(?:ay)?),"
)
_DENIAL = r"(?:and |just )?(?:don'?t|do not|not|never|no need to|without|instead of|rather than) (?=\w)"
# These make a wish of what looks like a statement.
_WISHES = (
    r"where|should|want\w*|need\w*|like|make|you|goal|target|destination|to be|to go|until|distance|angle"
    r"|enough|fine|(?:that|which) is"
)
# What is to stay as it is, what the command is for, and how things are now.
_ASIDE = (
    r"(?:and )?(?:ignor(?:e|ing)|forget|while|keeping|leaving|because|since)\b"
    r"|(?:and )?(?:leave|keep)\b.*\b(?:alone|still|put|fixed|where|as it is|in place)\b"
    r"|so (?:that )?(?:i|we|you|nobody|it (?:doesn't|won't|isn't))\b"
    rf"|(?!.*\b(?:{_WISHES})\b)(?:(?:i|we|it|that|there)(?:'s|'m|'re| am| is| are| was| looks)"
    r"|(?:the|this|my)(?: \w+){1,2}?(?:'s (?:a|all|too)| is| are| was| looks| got))\b"
)


def asked(text: str) -> tuple[str, list[str]]:
    """Of lower-case `text`, the clauses that ask for something, and each thing that is forbidden."""
    text = re.sub(r"-+>|=>|\u2192", " to ", re.sub(_COURTESY, " ", text))
    kept, denied = [], []
    for clause in (" ".join(each.split()) for each in re.split(_BREAK, text)):
        if denial := re.match(_DENIAL, clause):
            denied.append(clause[denial.end() :])
        elif clause and not re.match(_ASIDE, clause):
            kept.append(clause)
    return " , ".join(kept), denied
