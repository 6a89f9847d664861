"""Turns one clause into steps, by the first rule that leaves nothing of it.

There is a rule for each action. It consumes the phrases that it can obey and leaves the rest. It returns the
fields of the steps that the clause asks for, or None if the clause is not about its action.
"""

from collections.abc import Callable
from dataclasses import replace

from pliant.planning.language import rope_rules, rules
from pliant.planning.language.arguments import LIGHT_VERBS, SLIGHT, Discourse, Step
from pliant.planning.language.clause import Clause
from pliant.planning.language.degrees import unobeyed_degree
from pliant.planning.language.fold_rule import fold
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import MAX_STEPS, NotUnderstoodError
from pliant.planning.language.words import VERBS

# Where two rules could consume a clause, the first is meant.
_RULES: tuple[Callable[[Clause, Discourse], list[Step] | None], ...] = (
    *(rope_rules.knot, rope_rules.wrap, rope_rules.thread, rope_rules.hang, rope_rules.cross),
    *(fold, rope_rules.shape, rules.flatten, rules.squash, rules.tip, rules.flip),
    *(rules.move, rules.turn, rules.shift, rules.lift, rules.lower),
)
_REPEATABLE = ("fold", "turn", "flip", "tip", "shift", "lift", "squash")
_SIMILES = {"flip": ("page", "pancake"), "fold": ("page",), "lift": ("tent",), "squash": ("pancake",)}


def understood(clause: Clause, discourse: Discourse) -> list[Step]:
    """The steps from the first rule that consumes the whole clause."""
    clause, said = clause.copy(), clause.said
    if order := clause.take("order"):
        return _in_turn(clause, order, discourse)
    manner = take_manner(clause)
    if manner.get("push_only") and clause.has("pick", "lift"):
        raise NotUnderstoodError("it both asks for a lift and forbids one")
    is_wish = clause.accept("request", "result") or clause.joint == "after" or clause.has(*VERBS)
    clause.accept(*("copula",) * is_wish)
    # In "put it on the blanket" the second noun is an unknown place, unlike in "tie a knot in the rope".
    names_object = any(each.tag in ("object", "pronoun") and not each.preposition for each in clause.phrases)
    clause.accept("object", "pronoun")
    for tag in ("object", "pronoun"):
        clause.take(
            tag, "of", "with", *("in", "from", "on") * (not names_object or clause.has("knot", "angle"))
        )
    # "Apply a quarter turn to the towel".
    if any(each.text in ("apply", "give") for each in clause.phrases):
        clause.take("object", "to")
    fewest, error = clause.phrases, None
    for rule in _RULES:
        rest = clause.copy()
        try:
            steps = rule(rest, discourse)
        except NotUnderstoodError as raised:
            error = error or raised
            continue
        if steps is None:
            continue
        rest.accept("table", *("each",) * (len(steps) > 1))
        rest.take("simile", values=_SIMILES.get(steps[0]["action"], ()))
        steps = _with_repeats(steps, rest, discourse)
        if not rest.phrases:
            return [_with_degree(each, said) | manner for each in steps]
        fewest = min(fewest, rest.phrases, key=len)
    unknown = [each.text.split()[-1] for each in clause.phrases if each.tag == "unknown"]
    if error and not unknown:
        raise error
    if not unknown and all(each.tag in (*LIGHT_VERBS, "part") for each in clause.phrases):
        raise NotUnderstoodError(f"{clause.said!r} does not say what to do, or where to")
    if unknown:
        raise NotUnderstoodError(f"{unknown[0]!r} is no known word or place")
    specific = [each for each in fewest if each.tag not in LIGHT_VERBS] or fewest
    raise NotUnderstoodError(f"it cannot obey {Clause(specific).said!r} here")


def _with_degree(step: Step, said: str) -> Step:
    """To press "lightly" is to press a bit. Other words of degree would need a guess."""
    word = unobeyed_degree(said, step)
    if word == "lightly":
        return step | {"fraction": SLIGHT["fraction"]}
    if word:
        hint = "" if step["action"] in ("knot", "wrap") else "; give an amount"
        raise NotUnderstoodError(f"it cannot obey {word!r} here{hint}")
    return step


def _in_turn(clause: Clause, order: Phrase, discourse: Discourse) -> list[Step]:
    """The steps of "fold both sleeves in, the right one first, then the left"."""
    if parts := next((each for each in clause.phrases if each.tag == "part" and len(each.value) == 2), None):
        names = sorted(parts.value, key=lambda each: order.value not in each.split())
        if order.value in set(names[0].split()) - set(names[1].split()):
            steps = []
            for name in names:
                phrases = [replace(each, value=(name,)) if each is parts else each for each in clause.phrases]
                steps += understood(replace(clause, phrases=phrases), discourse)
            return steps
    steps = understood(clause, discourse)
    # Both flaps of a fold in thirds are one step.
    if len(steps) == 1 and steps[0].get("thirds") and not steps[0].get("part"):
        return [steps[0] | {"part": f"{order.value} edge"}]
    raise NotUnderstoodError(f"it cannot obey {order.text!r} here")


def take_manner(clause: Clause) -> Step:
    """The fields that any step may have."""
    manner: Step = {"push_only": True} if clause.accept("push_only") else {}
    if (kept := clause.take("keep")) and len(kept.value) > 1:
        raise NotUnderstoodError(f"{kept.text!r} keeps several parts, and a step keeps one")
    return manner | ({"keep": kept.value[0]} if kept else {})


def _with_repeats(steps: list[Step], clause: Clause, discourse: Discourse) -> list[Step]:
    """Consume "twice" and "again"."""
    action, previous = steps[0]["action"], discourse.previous
    if clause.accept("again") and action == previous.get("action") != "fold":
        is_bare = all(value in (None, previous.get(key)) for key, value in steps[0].items())
        steps = [previous] if is_bare else steps
    count = clause.take("count", values=range(1, MAX_STEPS + 1)) if action in _REPEATABLE else None
    return steps * round(count.value) if count else steps
