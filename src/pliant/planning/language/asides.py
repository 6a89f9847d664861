"""Makes sure that no request is lost with an aside: a remark, a purpose or a heading.

`remarks` tells an aside by its form, but any form can carry a request. So each of its words must be known to
ask for nothing, or name something that a step of the program deals with. Otherwise the command is refused.
"""

import re
from collections.abc import Sequence

from pliant.planning.language.clause import Clause
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.remarks import OCCASION, SETTING
from pliant.planning.language.schema import SIDES, Intent, NotUnderstoodError
from pliant.planning.language.words import VERBS

_FUNCTION_WORDS = (
    r"(?:i|we|it|that|there|they|he|she)(?:'s|'m|'re|'ve)?|am|is|are|was|were|has|have|had|got|do|does|did"
    r"|(?:is|are|was|does|do|did|has|have|ca)n't|not|can|could|the|an?|my|our|this|these|what|nobody|no"
    r"|one|someone|anyone|still|quite|rather|already|always|again|too|so|last|to|of|from|with|for|in|on|at"
    r"|under|over|looks?|seems|feels|keeps?|came|went|done|finished"
)
# No action brings these about, or puts them right.
_INERT_STATES = (
    r"wet|damp|soaked|dripping|dry|dries|airs|bakes|sticky|dirty|dusty|clean|washed|fragile|delicate|heavy"
    r"|light|slippery|hot|cold|soft|stiff|ready|mine|urgent|important|fine|easier|lost|spilled|spilt"
)
# What people and cameras do and are, around a task.
_BYSTANDERS = (
    r"sees?|watch|inspect|measure|record|photograph|film|reach|forget|lose|trip(?:ping)?|coming|leaving"
    r"|baby|cameras|hands|fingers|ring|earring|keys?|phone|table"
)
_IDLE = re.compile("|".join((_FUNCTION_WORDS, _INERT_STATES, _BYSTANDERS, OCCASION.pattern, SETTING.pattern)))
_IDLE_TAGS: tuple[str, ...] = ("object", "described", "pronoun", "slightly", "grasp", "first")
_IDLE_TAGS += ("result", "because", "purpose", "request")
_CARRYING, _TURNING = ("move", "shift", "hang"), ("flip", "tip", "turn")
_UNCOVERING = (*_CARRYING, *_TURNING, "lift")
# The actions that bring about or undo what a tag names.
_ACTIONS_FOR_TAG = {
    **dict.fromkeys(("move", "push", "pull"), _CARRYING),
    **dict.fromkeys(("lift", "pick", "lower", "aloft"), ("lift", "lower")),
    **dict.fromkeys(("flip", "inverted", "tip", "on_side"), ("flip", "tip")),
    **dict.fromkeys(("squash", "thick", "thinner"), ("squash",)),
    **dict.fromkeys(("tie", "knot"), ("knot", "shape")),
    **dict.fromkeys(("straight", "bend", "wrinkles"), ("shape", "flatten")),
    **dict.fromkeys(("fold", "spread"), ("fold", "flatten")),
    "flat": ("flatten", "squash", "fold"),
    "roll": ("flatten",),
    "turn": _TURNING,
    "hang": ("hang", "move"),
    "wrap": ("wrap", "shape"),
    "cross": ("cross", "shape"),
}
# The same for words that only asides have.
_ACTIONS_FOR_WORD = {
    r"crumpled|wrinkled|wrinkly|bunched|scrunched|tangled|mess|messy": ("flatten", "shape"),
    r"crooked|askew|skewed": ("turn", "shape", "flatten"),
    r"way|hazard|close|fell|dropped": _CARRYING,
    r"big|large|fits|takes|less|space|room|drawer|shelf|bag|suitcase": ("fold", "squash"),
    r"underneath|beneath": _UNCOVERING,
    r"print|pattern|logo|label|design|seam|stain": (*_TURNING, "lift", "flatten"),
}
_FIELDS_FOR_AMOUNT = {"length": ("distance", "height"), "angle": ("degrees",)}
_OPPOSITE = {"left": "right", "right": "left", "near": "far", "far": "near"}
# The word after this is the user's own action. "We" may include the robot.
_USER_WILL = re.compile(r"(?:^| )(?:i can|i could|whil\w+ i(?:'m)?)$")


def require_no_request(asides: Sequence[Clause], program: Sequence[Intent]) -> None:
    """Raises `NotUnderstoodError`, with the first aside that may ask for more than the `program` does."""
    for aside in asides:
        for index, phrase in enumerate(aside.phrases):
            # In "too far left" it is no side.
            if phrase.text == "far" and Clause(aside.phrases[index + 1 : index + 2]).has("side"):
                continue
            if not _is_harmless(phrase, Clause(aside.phrases[:index]), program):
                raise NotUnderstoodError(
                    f"it is not clear whether {aside.said!r} asks for something, because of {phrase.text!r}; "
                    "say it as a step, or leave it out"
                )


def _is_harmless(phrase: Phrase, before: Clause, program: Sequence[Intent]) -> bool:
    actions, tag = {each.action for each in program}, phrase.tag
    if tag in _IDLE_TAGS or (tag in (*VERBS, "unknown") and _USER_WILL.search(before.text)):
        return True
    if tag in _FIELDS_FOR_AMOUNT:
        # In "it's 5 cm too far left, move it right" the step would go by its default.
        return any(getattr(each, field) for each in program for field in _FIELDS_FOR_AMOUNT[tag])
    if tag == "place":
        is_there = phrase.preposition in ("on", "in", "over") and not re.search(r"n't|\bnot\b", before.text)
        return any(each.place == phrase.value or (is_there and each.action in _CARRYING) for each in program)
    if tag == "table":
        return not phrase.preposition or not actions.isdisjoint(_UNCOVERING)
    if tag == "shape":
        return "shape" in actions
    if tag == "side" and phrase.value in SIDES and "my way" not in phrase.text:
        return any(each.action == "move" or each.direction == _OPPOSITE[phrase.value] for each in program)
    if tag == "part":
        # As the subject it asks for nothing, unlike in "so I can see the other side".
        return not before.phrases or not actions.isdisjoint((*_TURNING, "lift"))
    if tag == "particle" and phrase.value in ("up", "down", "over", "around"):
        # "Bunched up", unlike "so I can see it up".
        last = before.phrases[-1] if before.phrases else phrase
        is_phrasal = last.tag in (*VERBS, "unknown") and (
            last.text == "warm" or not _IDLE.fullmatch(last.text)
        )
        return is_phrasal or "lift" in actions
    return (
        tag == "copula"
        or not actions.isdisjoint(_ACTIONS_FOR_TAG.get(tag, ()))
        or all(_is_harmless_word(word, actions) for word in phrase.text.split())
    )


def _is_harmless_word(word: str, actions: set[str]) -> bool:
    word = word.removesuffix("'s")
    return bool(_IDLE.fullmatch(word)) or any(
        re.fullmatch(words, word) and not actions.isdisjoint(own) for words, own in _ACTIONS_FOR_WORD.items()
    )
