"""The default parser: a grammar that accounts for every word of a command.

`phrases` tags the words, `clauses` groups them, and `steps` reads each clause. A clause is understood only if
one rule leaves nothing of it. Otherwise the command is refused, naming what was left.
This file joins the clauses: it resolves "it", "again" and a missing verb, and checks what is forbidden.
"""

import re
from dataclasses import replace

from pliant.planning.language.arguments import Discourse, Step
from pliant.planning.language.asides import require_no_request
from pliant.planning.language.clause import Clause
from pliant.planning.language.clauses import clauses_and_asides
from pliant.planning.language.phrases import Phrase, phrases_of
from pliant.planning.language.repeats import repeated, with_references_resolved
from pliant.planning.language.restatements import (
    BINDING,
    elaborated,
    is_restatement,
    is_wish,
    may_be_one_step,
)
from pliant.planning.language.schema import ACTIONS, Intent, NotUnderstoodError, Vocabulary
from pliant.planning.language.steps import take_manner, understood
from pliant.planning.language.words import VERBS

_PART_ACTIONS = ("move", "shift", "lift")
# A final pose shows whether these were done, so leaving them out of a program obeys a ban on them.
_VISIBLE = ("turn", "flip", "tip", "squash", "fold", "flatten", "shape", "cross", "knot", "shift")


def parse(command: str, vocabulary: Vocabulary) -> list[Intent]:
    reader = _ClauseReader(vocabulary)
    clauses, asides = clauses_and_asides(phrases_of(command, vocabulary))
    for index, clause in enumerate(clauses):
        if index and clause.joint == "and" and clauses[index - 1].phrases[0].tag == "not":
            raise NotUnderstoodError(f"it is not clear whether {clause.said!r} is asked for or forbidden")
        reader.read(clause, clauses[index + 1] if index + 1 < len(clauses) else None)
    program = reader.program()
    require_no_request(asides, program)
    return program


def is_grasp(clause: Clause, following: Clause | None) -> bool:
    """Whether it only takes hold for the `following` clause, as in "pick it up and put it in the tray"."""
    rest = clause.copy()
    is_lift = rest.accept("lift") or (
        rest.has("pick") and following is not None and following.joint == "then"
    )
    is_lift |= rest.has("move") and rest.accept("aloft")
    is_taken = rest.accept("grasp", "pick") or any(each.text == "take" for each in rest.phrases)
    rest.accept("move", "object", "pronoun", "request", "edges", "result", *("aloft",) * clause.has("pick"))
    rest.accept_particles("up")
    rest.take("place", "from")
    rest.take("part", None, "by", "on", "in")
    if rest.phrases or following is None or not (is_lift or is_taken):
        return False
    if re.search(r"\bhold\b.* up\b", clause.text):
        return False
    if following.joint == "comma" and not following.has(*VERBS, "place"):
        return False  # "Pick it up, about 20 cm".
    if is_lift:
        is_carried = following.has("place", "fold", "cross") or any(
            each.tag == "part" and each.preposition for each in following.phrases
        )
        is_carried |= following.has("side") and bool(
            re.match(r"(?:put|set|place|lay|drop) (?!.*back)", following.text)
        )
        return is_carried and (following.joint != "then" or clause.has("pick"))
    return not (clause.has("pick") and following.has("lower", "stay"))


class _ClauseReader:
    """Reads clauses in order, and collects the steps that they ask for."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._steps: list[Step] = []
        # The last clause that gave steps, with its discourse and the index of its first step.
        self._last: tuple[Clause, Discourse, int] | None = None
        # Phrases that wait for the next clause: what was grasped, or an opening such as "from the left,".
        self._waiting: list[Phrase] = []
        # Constraints such as "without lifting it", each with the steps that it binds.
        self._constraints: list[tuple[Step, slice]] = []
        self._forbidden: list[Clause] = []
        # A wish such as "I want it smaller", which the next step must bring about, and why it is no step.
        self._wish: tuple[Clause, NotUnderstoodError] | None = None
        # The last "pick it up" that was read as a mere grasp, with the index of the step after it.
        self._picked: tuple[Clause, int] | None = None

    def read(self, clause: Clause, following: Clause | None) -> None:
        clause = clause.copy()
        if clause.accept("not"):
            self._forbidden.append(clause)
            return
        rest = clause.copy()
        manner = take_manner(rest)
        rest.accept("pronoun", "request", "result", *("object",) * (clause.joint != "and" or bool(manner)))
        # "Do it by pushing".
        if manner and [each.text for each in rest.phrases] in (["do"], ["doing"]):
            rest.accept("move")
        if not rest.phrases:
            self._constrain(manner, clause, following)
        elif is_grasp(clause, following):
            self._waiting += [
                replace(each, preposition=None) for each in clause.phrases if each.tag in ("part", "edges")
            ]
            self._waiting += [Phrase("grasp", None, rest.phrases[0].text)]
            self._picked = (clause, len(self._steps)) if clause.has("pick") else self._picked
        elif [each.tag for each in rest.phrases] == ["stay"] and self._steps:
            return
        elif self._spells_out_last(clause, following) or not (
            self._restates_last(clause) or self._extends_last(clause)
        ):
            self._start_step(clause, following)

    def _spells_out_last(self, clause: Clause, following: Clause | None) -> bool:
        """Drop the summary in "fold it twice: lengthwise, then widthwise", since its folds follow."""
        if self._last is None or following is None or clause.joint != "comma":
            return False
        last, discourse, first = self._last
        is_summary = [{key for key in each if each[key]} for each in self._steps[first:]] == [{"action"}] * 2
        are_folds = all(
            each.has("crease", "layers", "side", "part", "again", "other_way")
            and not each.has(*(set(VERBS) - {"fold"}), "place", "length")
            for each in (clause, following)
        )
        if not (is_summary and are_folds and last.has("fold", "layers")):
            return False
        del self._steps[first:]
        self._last = Clause([Phrase("fold", None, "fold")]), discourse, first
        return True

    def _restates_last(self, clause: Clause) -> bool:
        """Whether it has the form of an outcome, and is that of the last step."""
        first = clause.phrases[0]
        is_outcome = (
            first.tag == "result" or clause.joint == "after" or (is_wish(clause) and clause.joint != "and")
        )
        is_outcome |= bool(re.search(r"sure|see|^\w+ing\b", first.text))
        return is_outcome and self._describes_last(clause)

    def _describes_last(self, clause: Clause) -> bool:
        is_attached = self._steps and not self._waiting and clause.joint != "then"
        return bool(is_attached) and is_restatement(clause, self._steps)

    def _constrain(self, manner: Step, clause: Clause, following: Clause | None) -> None:
        """A constraint binds the steps that it opens, the step that it closes, or as a sentence all steps."""
        if self._last and clause.joint in ("comma", "and"):
            self._constraints.append((manner, slice(self._last[2], len(self._steps))))
            # It may be meant for the earlier ones too.
            for step in self._steps:
                if "push_only" in manner and "push_only" in ACTIONS[step["action"]].optional:
                    step["push_only"] = True
        else:
            opens = following is not None and following.joint in ("comma", "and")
            self._constraints.append((manner, slice(len(self._steps) * opens, None)))

    def _extends_last(self, clause: Clause) -> bool:
        """Read a clause such as ", lengthwise" or "so that it lies flat" as more of the last one."""
        # "Do it lengthwise", and "10 cm should do".
        verbs = [each for each in clause.phrases if each.tag in VERBS and each.text not in ("do", "make")]
        is_dependent = clause.has("result") or all(each.text.endswith("ing") for each in verbs)
        is_attached = clause.joint == "comma" or (clause.joint == "stop" and not verbs)
        # "Thread it, and lead with the left end".
        if (
            clause.has("leading")
            and clause.joint != "then"
            and not clause.has(*set(VERBS) - {"move"}, "place")
        ):
            is_dependent = is_attached = True
        if self._last is None or self._waiting or not is_attached:
            return False
        # "Put it in the tray, folded" has its steps in no order.
        is_participle = all(each.text.endswith("ed") for each in verbs) and not self._last[0].has("request")
        if not (is_dependent or is_participle):
            return False
        last, discourse, first = self._last
        joined = replace(last, phrases=last.phrases + clause.phrases)
        if clause.has("again", "same", "same_amount") or re.match(r"do .*\b(?:twice|times)\b", clause.text):
            return False
        try:
            self._steps[first:] = understood(joined, discourse)
        except NotUnderstoodError:
            if not is_dependent:
                raise NotUnderstoodError(f"it is not clear when it is to be {clause.said!r}") from None
            if clause.has("result") or verbs:
                raise
            return False
        self._last = joined, discourse, first
        return True

    def _start_step(self, clause: Clause, following: Clause | None) -> None:
        clause = replace(clause, phrases=self._waiting + clause.phrases)
        clause = with_references_resolved(clause, self._last[0], self._steps) if self._last else clause
        self._waiting, previous = [], self._steps[-1] if self._steps else {}
        is_same_part = previous.get("action") in (*_PART_ACTIONS, "thread") and not clause.has("object")
        discourse = Discourse(self._vocabulary, previous, (is_same_part and previous["part"]) or "all")
        try:
            steps = repeated(clause, discourse, self._steps, self._last[2]) if self._last else None
            steps = steps or self._understood_or_elliptical(clause, discourse)
        except NotUnderstoodError as error:
            self._set_aside(clause, following, error)
            return
        if self._wish:
            (wish, reason), self._wish = self._wish, None
            if not (is_restatement(wish, steps) or is_restatement(wish, steps[:1])):
                raise reason
        if self._last and (merged := elaborated(self._last[0], self._steps[self._last[2] :], clause, steps)):
            del self._steps[self._last[2] :]
            steps = merged
        elif self._last and may_be_one_step(self._last[0], previous, clause, steps[0]):
            raise NotUnderstoodError(f"it is not clear whether {clause.said!r} is a further step; say 'then'")
        if steps[0]["action"] == "lower" and self._picked:
            self._insert_lift(*self._picked)
        self._last = clause, discourse, len(self._steps)
        self._steps += steps

    def _set_aside(self, clause: Clause, following: Clause | None, error: NotUnderstoodError) -> None:
        """Deal with a clause that gives no step by itself, or raise the `error`."""
        # An order such as "and dry it" asks for more, unless the last step was only wished for.
        is_order = clause.phrases[0].tag in (*VERBS, "unknown") and not clause.has("copula")
        # So do "and back" and "and over".
        is_order |= clause.joint == "and" and clause.phrases[0].tag in ("side", "particle")
        if self._last and (is_wish(self._last[0]) or not is_order) and self._describes_last(clause):
            return
        is_spelled_out = (
            following is not None and following.joint in ("stop", "comma") and following.has(*VERBS)
        )
        if is_spelled_out and is_wish(clause) and not (self._wish or clause.has(*VERBS, *BINDING)):
            self._wish = clause, error
        elif (
            following is not None
            and following.joint == "comma"
            and not (following.has("not") and following.has(*VERBS))
        ):
            self._waiting = clause.phrases  # It may be completed by what follows the comma.
        else:
            raise error

    def _insert_lift(self, picking: Clause, index: int) -> None:
        """In "pick it up, turn it and put it down" the picking turns out to be a step."""
        actions = {each["action"] for each in self._steps[index:]}
        # To carry it elsewhere is only a shift.
        if actions <= {"shift", "turn"} and actions != {"shift"}:
            self._steps[index:index] = understood(picking, Discourse(self._vocabulary, {}, "all"))
        self._picked = None

    def _understood_or_elliptical(self, clause: Clause, discourse: Discourse) -> list[Step]:
        """A clause without a verb has that of the last, as in "fold it lengthwise and then widthwise"."""
        if all(each.tag == "object" for each in clause.phrases):
            raise NotUnderstoodError(f"{clause.said!r} would be a second object")
        # "It's folded lengthwise" may say how it is now.
        is_stated = any(each.text in ("it's", "is", "are", "they're") for each in clause.phrases)
        if is_stated and clause.joint != "after" and not clause.has("request", "result", "unknown"):
            raise NotUnderstoodError(f"it is not clear whether {clause.said!r} is asked for")
        has_verb = any(each.tag in VERBS and each.text not in ("do", "redo") for each in clause.phrases)
        if self._last and not has_verb:
            nouns = [
                each.text
                for each in (*self._last[0].phrases, *clause.phrases)
                if each.tag == "object" and not each.preposition
            ]
            if clause.joint == "and" and len({each.split()[-1] for each in nouns}) > 1:
                raise NotUnderstoodError(f"{nouns[-1]!r} would be a second object")
            verbs = [each for each in self._last[0].phrases if each.tag in VERBS]
            try:
                steps = understood(replace(clause, phrases=verbs + clause.phrases), discourse)
            except NotUnderstoodError:
                pass
            else:
                clause.phrases[:0] = verbs
                return steps
        return understood(clause, discourse)

    def program(self) -> list[Intent]:
        if self._wish:
            raise self._wish[1]
        if self._waiting:
            raise NotUnderstoodError(f"{Clause(self._waiting).said!r} does not say what to do")
        for manner, bound in self._constraints:
            self._steps[bound] = [each | manner for each in self._steps[bound]]
        program = self._vocabulary.program(self._steps)
        for clause in self._forbidden:
            if not self._rules_out(clause, program):
                raise NotUnderstoodError(f"it forbids {clause.said!r}, which its goals cannot rule out")
        return program

    def _rules_out(self, clause: Clause, program: list[Intent]) -> bool:
        """Whether the `program` is sure not to do what the clause says."""
        # "The red marker, not the blue one".
        if len(clause.phrases) == 1 and (named := clause.phrases[0]).tag in ("place", "part"):
            used = [
                getattr(each, named.tag) for each in program if getattr(each, named.tag) not in (None, "all")
            ]
            names = named.value if named.tag == "part" else (named.value,)
            if re.match(r"(?:(?:to|on|onto|in|into) )?the ", named.said):
                return bool(used) and set(names).isdisjoint(used)
        # Without a verb it only narrows a step, as in "lengthwise, not widthwise".
        is_narrowing = not clause.has(*VERBS)
        try:
            banned = self._understood_or_elliptical(clause, Discourse(self._vocabulary, {}, "all"))[0]
        except NotUnderstoodError:
            return False
        action = banned.pop("action")
        for intent in program:
            given = intent.as_dict()
            # A part that is dragged may turn the rest, and most actions displace something.
            may_do_it = action == "shift" or (intent.action in _PART_ACTIONS and intent.part != "all")
            differs = any(
                value not in (None, "all") and given.get(key) not in (None, value)
                for key, value in banned.items()
            )
            if not differs if intent.action == action else may_do_it:
                return False
        return action in _VISIBLE and (not is_narrowing or action in [each.action for each in program])
