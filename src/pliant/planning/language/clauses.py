"""Groups a command's phrases into clauses, in the order in which they are to be done."""

import itertools
from dataclasses import replace

from pliant.planning.language.clause import Clause
from pliant.planning.language.corrections import corrected
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.remarks import continues_remark, is_remark, without_occasions
from pliant.planning.language.schema import NotUnderstoodError
from pliant.planning.language.words import VERBS

# From the weakest to the strongest. Of several in a row, as in ", and then", the strongest counts.
_JOINTS = ("comma", "and", "stop", "then", "after", "before")


def clauses_of(phrases: list[Phrase]) -> list[Clause]:
    """The clauses that ask for something or forbid it, without remarks on the situation or the purpose."""
    return clauses_and_asides(phrases)[0]


def clauses_and_asides(phrases: list[Phrase]) -> tuple[list[Clause], list[Clause]]:
    """As `clauses_of`, and what that leaves out."""
    phrases, asides = without_occasions(corrected(phrases))
    found: list[Clause] = []
    remark: Clause | None = None
    for clause, following in itertools.pairwise([*_split(phrases), Clause()]):
        if clause.phrases[0].text in ("is", "are", "did", "does", "what", "what's", "how", "which", "where"):
            raise NotUnderstoodError("it is a question")
        if remark and continues_remark(clause, remark):
            asides.append(clause)
            continue
        if is_remark(clause, following, is_opening=not found):
            asides.append(remark := clause)
            continue
        found.append(
            replace(clause, joint=max(clause.joint, "stop", key=_JOINTS.index)) if remark else clause
        )
        remark = None
    return _in_order_of_time(found), asides


def _split(phrases: list[Phrase]) -> list[Clause]:
    clauses = [Clause()]
    is_contrast = False
    for phrase in phrases:
        is_contrast = phrase.text == "but" or (is_contrast and phrase.tag != "break")
        # "But fold the left edge first" orders the steps, unlike "but with the left end first".
        if is_contrast and phrase.text == "first" and clauses[-1].has(*set(VERBS) - {"move", "thread"}):
            phrase = replace(phrase, tag="first")
        if phrase.tag in ("break", "not", "result", "because", "purpose"):
            joint = phrase.value if phrase.tag == "break" else "comma"
            if clauses[-1].phrases:
                clauses.append(Clause(joint=joint))
            clauses[-1].joint = max(clauses[-1].joint, joint, key=_JOINTS.index)
            clauses[-1].follows_colon |= phrase.text in (":", "(", "=")
        if phrase.tag != "break":
            clauses[-1].phrases.append(phrase)
    return [each for each in clauses if each.phrases]


def _in_order_of_time(clauses: list[Clause]) -> list[Clause]:
    """Reorders "A after B", "before B, A" and "A, but first B"."""
    found: list[Clause] = []
    postponed: list[Clause] = []
    for index, clause in enumerate(clauses):
        following = clauses[index + 1].joint if index + 1 < len(clauses) else None
        opens_sentence = following == "comma" and (not found or clause.joint == "after")
        # Without a verb, as in "fold it twice, first lengthwise", it is no earlier step.
        says_first = clause.accept("first")
        is_first = says_first and (clause.has(*VERBS) or clause.joint != "comma")
        if says_first and not is_first and clause.has("crease"):
            clause.phrases.append(Phrase("leading", None, "first"))
        if not clause.phrases:
            if following and found:
                clauses[index + 1].phrases.append(Phrase("first", None, "first"))
        elif clause.joint == "before" and opens_sentence:
            postponed.append(replace(clause, joint="then"))
        elif any(each.has(*VERBS) for each in found) and (
            is_first or (clause.joint == "after" and not opens_sentence)
        ):
            if (
                following == "and"
                or len(found) > 1
                or (following == "comma" and clauses[index + 1].has(*VERBS))
            ):
                raise NotUnderstoodError("the order of its steps is not clear")
            found = [clause, replace(found[0], joint="then"), *found[1:]]
        else:
            if postponed and found and clause.joint in ("stop", "then"):
                found, postponed = found + postponed, []
            found.append(clause)
    return found + postponed
