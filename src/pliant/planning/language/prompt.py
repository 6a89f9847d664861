"""The prompts: chat messages for an endpoint, and a paraphrasing task for a local model."""

import json
from collections.abc import Sequence

from pliant.planning.language.clause import Clause
from pliant.planning.language.examples import examples
from pliant.planning.language.paraphrases import line_of
from pliant.planning.language.rules import SLIGHT
from pliant.planning.language.schema import ACTIONS, PARTS, SHAPES, SIDES, Intent, Vocabulary

# Few-shot examples retrieved for each command. More make the prompt longer and slower to evaluate.
_SIMILAR_EXAMPLES = 8


def chat_messages(command: str, vocabulary: Vocabulary) -> list[dict[str, str]]:
    """The rules, the few-shot examples with their JSON programs, and the command."""
    actions = "\n".join(
        f"- {name}({', '.join([*each.required, *(f'{key}?' for key in each.optional)])}): {each.meaning}"
        for name, each in ACTIONS.items()
        if name in vocabulary.actions
    )
    rules = (
        f'A robot handles a {vocabulary.kind} on a table. Turn each command into JSON {{"steps": [...]}}, in '
        f"the order of doing.\nActions, with optional fields marked:\n{actions}\n"
        f"Parts: {', '.join(PARTS[vocabulary.kind])}. Directions: {', '.join(SIDES)}; near is towards me.\n"
        + f"Shapes: {', '.join(SHAPES)}.\n" * (vocabulary.kind == "rope")
        + "A crease is lengthwise, widthwise or diagonal. A left or right sleeve can be folded.\n"
        * (vocabulary.kind == "cloth")
        + f"Places: {json.dumps(vocabulary.places, ensure_ascii=False)}.\n"
        "keep is a part that must stay where it is. push_only is true if grasping or lifting is forbidden.\n"
        f'Lengths are in metres. "A bit" is {json.dumps(SLIGHT)}. Leave out what the command does not say.\n'
        "Never drop a word that changes the meaning. If any of the command cannot be expressed, or it names "
        "an unknown place, give no steps."
    )
    turns = [{"role": "system", "content": rules}]
    for example, program in examples(command, vocabulary, _SIMILAR_EXAMPLES):
        reply = json.dumps({"steps": [each.as_dict() for each in program]}, ensure_ascii=False)
        turns += [{"role": "user", "content": example}, {"role": "assistant", "content": reply}]
    return [*turns, {"role": "user", "content": command}]


def paraphrase_prompt(
    clauses: Sequence[Clause], vocabulary: Vocabulary, earlier: Sequence[Intent]
) -> tuple[str, str]:
    """The user's message, and the start of a reply that continues with the line for one step's `clauses`."""
    request = (
        f"A robot handles a {vocabulary.kind} on a table. Reword each command in its plain form. "
        "If the robot cannot do it, write: impossible."
    )
    step = ", ".join(each.said for each in clauses)
    shown = examples(step, vocabulary, _SIMILAR_EXAMPLES)
    if not any(each.has("unknown") for each in clauses):
        # A small model copies a refusal from any example with similar words.
        shown = [(example, program) for example, program in shown if program]
    # The step before comes last, since this one may lack a verb or say "again".
    shown += [(line_of([each]).strip(), [each]) for each in earlier[-1:]]
    lines = [f"Command: {example}\nPlain:{line_of(program)}" for example, program in shown]
    return request, "".join(lines) + f"Command: {step}\nPlain:"
