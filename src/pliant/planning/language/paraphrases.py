"""What a local model may say for each step of a command: the wordings of the goals that fit its words."""

import itertools
from collections.abc import Sequence

from pliant.planning.language.clauses import Clause, clauses_of
from pliant.planning.language.faithfulness import stated_values, unfaithfulness
from pliant.planning.language.grammar import is_grasp
from pliant.planning.language.lexicon import VERBS
from pliant.planning.language.phrases import phrases_of
from pliant.planning.language.schema import CORNERS, SLEEVES, Intent, Vocabulary
from pliant.planning.language.wording import wording

IMPOSSIBLE = " impossible\n"


def steps_of(command: str, vocabulary: Vocabulary) -> list[list[Clause]]:
    """The clauses of each step. One that only takes hold, or only adds to another, is no step of its own."""
    clauses = clauses_of(phrases_of(command, vocabulary))
    found: list[list[Clause]] = []
    is_open = False
    for clause, following in itertools.pairwise([*clauses, None]):
        assert clause is not None
        has_verb = any(
            each.tag in (*VERBS, "unknown") and not each.text.endswith("ing") for each in clause.phrases
        )
        is_manner = clause.phrases[0].tag in ("not", "push_only", "keep", "stay") and (
            not has_verb or clause.has("not")
        )
        is_addition = is_manner or clause.has("result") or (clause.joint == "comma" and not has_verb)
        if found and (is_open or is_addition):
            found[-1].append(clause)
        else:
            found.append([clause])
        is_open = is_grasp(clause, following) or (is_manner and len(found[-1]) == 1)
    return found


def line_of(intents: Sequence[Intent]) -> str:
    return f" {', then '.join(map(wording, intents))}\n" if intents else IMPOSSIBLE


def candidate_lines(
    clauses: Sequence[Clause], vocabulary: Vocabulary, earlier: Sequence[Intent]
) -> dict[str, list[Intent]]:
    """The lines that are faithful to a step's `clauses`, with their intents. The refusal has none."""
    phrases = [phrase for clause in clauses for phrase in clause.phrases]
    stated = stated_values(phrases)
    counts = {round(each.value) for each in phrases if each.tag == "count" and 1 < each.value < 5}
    counts |= {{4: 2, 8: 3}.get(each.value, 1) for each in phrases if each.tag == "layers"}
    options = [[each] * count for each in vocabulary.intents(stated) for count in counts | {1}]
    if vocabulary.kind == "cloth":
        groups = [CORNERS, *(each.value for each in phrases if each.tag == "part" and len(each.value) > 1)]
        options += [
            [Intent("fold", part=each, to_middle=None if each in SLEEVES else True) for each in group]
            for group in groups
        ]
    found = {
        line_of(each): each
        for each in options
        # "Again" shows only beside the step before.
        if not unfaithfulness(
            [*earlier[-1:] * any(clause.has("again") for clause in clauses), *each], clauses
        )
    }
    return found | {IMPOSSIBLE: []}
