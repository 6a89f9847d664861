"""What a local model may say for each step of a command: the wordings of the goals that fit its words."""

import itertools
import re
from collections.abc import Sequence

from pliant.planning.language.clause import Clause
from pliant.planning.language.clauses import clauses_of
from pliant.planning.language.faithfulness import stated_values, unfaithfulness
from pliant.planning.language.grammar import is_grasp
from pliant.planning.language.phrases import phrases_of
from pliant.planning.language.schema import SLEEVES, Intent, Vocabulary
from pliant.planning.language.wording import wording
from pliant.planning.language.words import VERBS

IMPOSSIBLE = " impossible\n"
_SYNONYMS = {
    "near": ("front", "bottom"),
    "far": ("back", "top"),
    "middle": ("centre", "center"),
    "edge": ("side",),
    "move": ("put", "slide", "push", "pull", "drag", "bring"),
    "lift": ("raise",),
    "rotate": ("turn", "spin"),
    "squash": ("press", "flatten"),
    "spread": ("smooth", "flatten"),
    "wrap": ("wind", "loop"),
}


def steps_of(command: str, vocabulary: Vocabulary) -> list[list[Clause]]:
    """The clauses of each step. One that only takes hold, or only adds to another, is no step of its own."""
    clauses = clauses_of(phrases_of(command, vocabulary))
    found: list[list[Clause]] = []
    is_open = False
    for clause, following in itertools.zip_longest(clauses, clauses[1:]):
        has_verb = any(
            each.tag in (*VERBS, "unknown") and not each.text.endswith("ing") for each in clause.phrases
        )
        is_manner = clause.phrases[0].tag in ("not", "push_only", "keep", "stay") and (
            not has_verb or clause.has("not")
        )
        repeats_role = found and any(clause.has(tag) and found[-1][-1].has(tag) for tag in ("part", "place"))
        is_fragment = clause.joint == "comma" and not has_verb
        is_fragment &= not repeats_role or clause.has("on_top", "leading")
        is_addition = is_manner or clause.has("result") or is_fragment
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
        groups = [each.value for each in phrases if each.tag == "part" and len(each.value) > 1]
        options += [
            [Intent("fold", part=each, to_middle=None if each in SLEEVES else True) for each in group]
            for group in groups
        ]
    # "Again" shows only beside the step before.
    repeated = list(earlier[-1:]) * any(each.has("again") for each in clauses)
    subject = earlier[-1].part if earlier else None
    found = {line_of(each): each for each in options if not unfaithfulness(repeated + each, clauses, subject)}
    # A small model tends to copy the command's words.
    said = " ".join(each.text for each in phrases).split()
    for word, synonyms in _SYNONYMS.items():
        for synonym in (each for each in synonyms if each in said):
            found = {re.sub(rf"\b{word}\b", synonym, line): each for line, each in found.items()} | found
    return found | {IMPOSSIBLE: []}
