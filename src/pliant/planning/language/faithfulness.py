"""Checks a language model's program against the words of the command that the lexicon knows.

A model may read words that the grammar lacks, but it may not drop or invent a number, nor drop a word that
changes the meaning.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from pliant.planning.language.arguments import SLIGHT
from pliant.planning.language.asides import require_no_request
from pliant.planning.language.clause import Clause
from pliant.planning.language.clauses import clauses_and_asides
from pliant.planning.language.degrees import unobeyed_degree
from pliant.planning.language.grammar import is_grasp
from pliant.planning.language.phrases import Phrase, phrases_of
from pliant.planning.language.schema import (
    DEFAULTS,
    OPPOSITES,
    RANGES,
    SIDES,
    Intent,
    NotUnderstoodError,
    Vocabulary,
)
from pliant.planning.language.words import INEXPRESSIBLE, VERBS

# The actions that may stand for a word.
_ACTIONS_FOR = {
    "fold": ("fold", "shape", "hang"),
    "flip": ("flip", "tip"),
    "tip": ("tip", "flip"),
    "turn": ("turn", "flip", "tip", "shape", "wrap"),
    "roll": ("flip", "tip", "squash"),
    "squash": ("squash", "flatten"),
    "flat": ("flatten", "squash", "shape"),
    "spread": ("flatten", "squash", "shape"),
    "straight": ("flatten", "shape"),
    "lift": ("lift", "move", "hang", "cross", "thread"),
    "hang": ("hang", "knot"),
    "cross": ("cross",),
    "tie": ("knot",),
    "knot": ("knot",),
    "wrap": ("wrap", "shape", "cross"),
    "inverted": ("flip",),
    "on_side": ("tip",),
}
# The tags of the phrases that a field may come from.
_SOURCES = {
    "part": ("part", "side", "thirds", "edges"),
    "place": ("place",),
    "direction": ("side", "part", "other_way"),
    "shape": ("shape", "angle"),
    "crease": ("crease", "edges", "part", "other_way", "particle"),
    "to_middle": ("part", "particle", "together"),
    "thirds": ("layers", "thirds", "simile"),
    "sense": ("sense", "side"),
}
_PLACE_PREPOSITIONS = {"through": ("thread",), "around": ("wrap",), "under": (), "by": (), "towards": ()}


def require_faithful(program: Sequence[Intent], command: str, vocabulary: Vocabulary) -> None:
    """Raises `NotUnderstoodError`, with the word that does not show in the `program`."""
    clauses, asides = clauses_and_asides(phrases_of(command, vocabulary))
    if reason := unfaithfulness(program, clauses):
        raise NotUnderstoodError(reason)
    require_no_request(asides, program)
    steps = [each for each, after in itertools.zip_longest(clauses, clauses[1:]) if not is_grasp(each, after)]
    wanted = 1 + sum(each.joint == "then" and not each.has("lower") for each in steps[1:])
    if len(program) < wanted:
        raise NotUnderstoodError(f"it has {wanted} steps, and the model's program has {len(program)}")
    # The clauses that name one action each must come in their order.
    remaining = list(program)
    for clause in steps:
        if verb := next((each for each in clause.phrases if each.tag in _ACTIONS_FOR), None):
            remaining = list(itertools.dropwhile(lambda each: not _shows(verb, [each]), remaining))
            if not remaining and not clause.has("not"):
                raise NotUnderstoodError(f"the model's program has {verb.text!r} out of order")


def unfaithfulness(
    program: Sequence[Intent], clauses: Sequence[Clause], subject: str | None = None
) -> str | None:
    """What the `program` drops from the `clauses` or adds to them, if anything. "It" may be the `subject`."""
    for clause in clauses:
        if clause.has("not"):
            # Only a ban on a named action can be checked, and a program obeys it by leaving that out.
            banned = [each for each in clause.phrases if each.tag not in ("not", "pronoun", "object")]
            if len(banned) != 1 or banned[0].tag not in _ACTIONS_FOR or _shows(banned[0], program):
                return f"it says {clause.said!r}, which the model's goals cannot rule out"
        elif place := _unknown_place(clause):
            return f"{place.said!r} names no known place"
        elif dropped := [each for each in _with_starts_marked(clause.phrases) if not _shows(each, program)]:
            return f"the model's program does not obey {dropped[0].text!r}"
        elif word := _dropped_degree(clause, program):
            return f"the model's program does not obey {word!r}"
    phrases = [phrase for clause in clauses for phrase in clause.phrases]
    stated, tags = stated_values(phrases), {each.tag for each in phrases}
    for intent in program:
        for key, value in intent.as_dict().items():
            has_source = not tags.isdisjoint((*_SOURCES.get(key, tags), "unknown", "again", "same"))
            if not (has_source or value in ("all", "line", subject)):
                return f"the model's program has a {key}, which the command does not give"
            allowed = [*stated.get(key, []), DEFAULTS.get(intent.action, {}).get(key, math.nan)]
            if key in RANGES and not _is_among(value, allowed):
                return f"the model's program has a {key} of {value:g}, which the command does not give"
    return None


def _dropped_degree(clause: Clause, program: Sequence[Intent]) -> str | None:
    """The "firmly" of "press it firmly", if a step that the clause may ask for has no amount."""
    verbs = [each for each in clause.phrases if each.tag in VERBS]
    steps = [each for each in program if all(_shows(verb, [each]) for verb in verbs)]
    return next(filter(None, (unobeyed_degree(clause.said, each.as_dict()) for each in steps)), None)


def _unknown_place(clause: Clause) -> Phrase | None:
    """The second noun of "spread it out on the blanket"."""
    nouns = [each for each in clause.phrases if each.tag in ("object", "pronoun")]
    if clause.has("knot", "angle") or all(each.preposition for each in nouns):
        return None
    return next((each for each in nouns if each.preposition in ("on", "in", "over", "under")), None)


def stated_values(phrases: Sequence[Phrase]) -> dict[str, list]:
    """The values that the words allow for each numeric field, and for `keep` and `push_only`."""

    def values(*tags: str) -> list:
        return [each.value for each in phrases if each.tag in tags]

    slight = {key: [value] * len(values("slightly")) for key, value in SLIGHT.items()}
    angles = [*values("angle", "number"), *(360 * each for each in values("fraction")), *slight["degrees"]]
    # Without a number, a turn is a quarter or a half.
    is_vague = any(each.tag in ("unknown", "reversed", "other_way", "again", "same") for each in phrases)
    angles = angles or [90.0, *[180.0] * (is_vague or "around" in values("particle"))]
    signs = (1, -1) if is_vague or values("sense", "side") else (1,)
    shares = [*values("fraction"), *(1 / each for each in values("layers"))]
    return {
        "distance": [*values("length"), *slight["distance"]],
        "height": values("length"),
        "fraction": [*shares, *(round(1 - each, 9) for each in shares), *slight["fraction"]],
        "degrees": [sign * each for each in angles for sign in signs],
        "turns": [*values("count", "number", "fraction"), *(each / 360 for each in values("angle"))],
        "keep": [part for each in values("keep") for part in each],
        "push_only": values("push_only"),
    }


def _is_among(value: float, values: Sequence[float | None]) -> bool:
    return any(each is not None and math.isclose(value, each, rel_tol=0.015) for each in values)


def _shows(phrase: Phrase, program: Sequence[Intent]) -> bool:
    """Whether the `program` has what the phrase says. True for one that says nothing checkable."""
    steps, value = [each.with_defaults() for each in program], phrase.value
    actions, folds = [each.action for each in steps], [each for each in steps if each.action == "fold"]
    match phrase.tag:
        case "length":
            return _is_among(value, [length for each in steps for length in (each.distance, each.height)])
        case "angle" | "number":
            implied = {"flip": 180, "tip": 90, "shape": 90}
            angles = [
                abs(each.degrees or 360 * (each.turns or 0)) or implied.get(each.action) for each in steps
            ]
            is_count = phrase.tag == "number" and value < 10 and (value == 1 or _repeats(steps, value))
            return is_count or (_is_among(abs(value), angles) and (value > 0 or _turns(steps, -1)))
        case "count":
            return _repeats(steps, value)
        case "again":
            return len(steps) > 1 or "fold" not in actions
        case "fraction":
            shares = [each.fraction or each.turns or abs(each.degrees or 0) / 360 for each in steps]
            if phrase.preposition == "by" and "squash" in actions:
                shares = [1 - each for each in shares]
            return _is_among(value, shares) or (value == 0.5 and bool(folds))
        case "slightly":
            return any(each.as_dict().get(key) for each in program for key in SLIGHT)
        case "layers":
            halves = [each for each in folds if not (each.thirds or each.distance)]
            if value == 2:
                return bool(halves or {"squash", "hang"} & set(actions))
            return any(each.thirds for each in folds) if value == 3 else 2 ** len(halves) >= value
        case "crease" | "edges":
            return any(value == ("diagonal" if "corner" in str(each.part) else each.crease) for each in folds)
        case "sense":
            return any(each.sense == value for each in steps) or _turns(
                steps, -1 if value == "clockwise" else 1
            )
        case "shape":
            return any(each.shape == value for each in steps) or (
                "loop" in phrase.text and "cross" in actions
            )
        case "place":
            allowed = _PLACE_PREPOSITIONS.get(phrase.preposition or "", actions)
            is_source = phrase.preposition == "from"
            return is_source or (
                phrase.preposition != "of"
                and any(each.place == value and each.action in allowed for each in steps)
            )
        case "part":
            return all(_shows_part(each, phrase, steps) for each in value) or _is_whole(phrase, steps)
        case "side":
            return _shows_side(value, phrase, steps) if value in SIDES else value != "robot"
        case "keep":
            return all(part in [each.keep for each in steps] for part in value)
        case "push_only":
            return any(each.push_only for each in steps)
        case "thirds":
            return any(each.thirds for each in folds)
        case "particle":
            return value != "under" and phrase.text != "inside"
        case "unknown":
            return not phrase.text.endswith("your") and not INEXPRESSIBLE.fullmatch(phrase.text.split()[-1])
    # "Flip the left edge over" is a fold, and "flip it" is not.
    is_folded = phrase.tag in ("flip", "turn", "lift") and any(each.part for each in folds)
    return phrase.tag not in _ACTIONS_FOR or is_folded or bool(set(actions) & set(_ACTIONS_FOR[phrase.tag]))


def _turns(steps: Sequence[Intent], sign: int) -> bool:
    return any(sign * (each.degrees or 0) > 0 for each in steps)


def _repeats(steps: Sequence[Intent], count: float) -> bool:
    runs = [len(list(run)) for _, run in itertools.groupby(steps, lambda each: each.action)]
    wraps = itertools.groupby((each for each in steps if each.turns), lambda each: (each.place, each.sense))
    turns = [sum(each.turns or 0 for each in run) for _, run in wraps]
    return _is_among(count, turns) or (not turns and max(runs) >= count)


def _shows_part(name: str, phrase: Phrase, steps: Sequence[Intent]) -> bool:
    if name.split()[0] in ("all", "any", "other"):
        return True
    if phrase.preposition in (None, "by", "from", "with") and name in [each.part for each in steps]:
        return True
    if name == "middle":
        return name in [each.part for each in steps] or any(
            each.to_middle or each.action in ("cross", "knot") or "sleeve" in str(each.part) for each in steps
        )
    # It is where another part is taken to, or it names a direction.
    words = set(name.split()[:-1])
    is_target = any({OPPOSITES.get(word) for word in str(each.part).split()} & words for each in steps)
    is_direction = any(each.direction in words for each in steps)
    return bool(phrase.preposition) and (is_target or is_direction or name in [each.part for each in steps])


def _is_whole(phrase: Phrase, steps: Sequence[Intent]) -> bool:
    """Whether the parts are ones that an action moves without naming them, as in "cross the ends"."""
    actions = {each.action for each in steps}
    if phrase.value == ("top",):
        return "squash" in actions
    is_rope_ends = set(phrase.value) == {"left end", "right end"}
    is_shared_edge = len(phrase.value) == 2 and all("corner" in each for each in phrase.value)
    return (is_rope_ends and bool(actions & {"cross", "fold", "shape"})) or (
        is_shared_edge and any(each.action == "fold" and "edge" in str(each.part) for each in steps)
    )


def _with_starts_marked(phrases: Sequence[Phrase]) -> list[Phrase]:
    """Reads "left to right" and "left on top" as "from the left"."""
    return [
        replace(phrase, preposition="from")
        if phrase.tag == "side"
        and not phrase.preposition
        and any(each.tag == "on_top" or (each.tag == "side" and each.preposition) for each in phrases[index:])
        else phrase
        for index, phrase in enumerate(phrases)
    ]


def _shows_side(side: str, phrase: Phrase, steps: Sequence[Intent]) -> bool:
    goes = OPPOSITES[side] if phrase.preposition == "from" else side
    # A bare side may name the part, as in "fold the top down".
    starts = {OPPOSITES[goes], *(side,) * (phrase.text in ("top", "bottom", "left", "right"))}
    return (
        any(each.direction == goes for each in steps)
        or any(each.action in ("fold", "cross") and starts & set(str(each.part).split()) for each in steps)
        or (side in SIDES[:2] and _turns(steps, 1 if side == "left" else -1))
    )
