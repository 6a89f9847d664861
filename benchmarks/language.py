"""The accuracy of the parsers. The commands and their programs are model-written and model-labelled."""

import json
import math
from pathlib import Path

from benchmarks.common import Options
from benchmarks.result import Result, table
from pliant.errors import InputError
from pliant.planning import LocalModel
from pliant.planning.language.command import understand
from pliant.planning.language.models import LanguageModel
from pliant.planning.language.schema import Intent, Vocabulary

PLACES, DIRECTED = ("red marker", "blue marker", "tray", "post", "slot", "bar"), ("slot", "bar")
# Their writer saw only a description of the schema, and they were written after the grammar was frozen.
COMMANDS = Path(__file__).with_name("commands.json")
_LABELS = {"grammar": "The grammar", "model": "SmolLM2-360M-Instruct"}
_VERDICTS = ("right", "refused", "misread")


def accuracies(options: Options) -> Result:
    cases = json.loads(COMMANDS.read_text(encoding="utf-8"))[: 2 if options.quick else None]
    # Commands for one kind of object share the start of their prompt, which the model then evaluates once.
    cases.sort(key=lambda case: case["object"])
    parsers = {"grammar": None, "model": LocalModel()}
    outcomes = {name: [outcome(case, model) for case in cases] for name, model in parsers.items()}
    counts = table(
        ("Parser", *map(str.capitalize, _VERDICTS)),
        [(_LABELS[name], *(str(each.count(kind)) for kind in _VERDICTS)) for name, each in outcomes.items()],
    )
    shares = {f"{name}_accuracy": verdicts.count("right") / len(cases) for name, verdicts in outcomes.items()}
    return Result({"language": counts}, {"language_accuracy": shares["grammar_accuracy"]} | shares)


def outcome(case: dict, model: LanguageModel | None) -> str:
    """One of "right", "refused" and "misread". Refusing a command that has no valid program is right."""
    vocabulary = Vocabulary(case["object"], PLACES, DIRECTED)
    # An invalid label is the benchmark's error, and not a refusal.
    wanted = vocabulary.program(case["program"]) if case["program"] else []
    try:
        program = understand(case["command"], vocabulary, model)
    except InputError:
        return "refused" if wanted else "right"
    return "right" if len(program) == len(wanted) and all(map(_agree, program, wanted)) else "misread"


def _agree(first: Intent, second: Intent) -> bool:
    """Whether every field is equal, with a number that is left out counting as its default."""
    ours, theirs = (each.with_defaults().as_dict() for each in (first, second))
    return ours.keys() == theirs.keys() and all(
        math.isclose(value, theirs[key], rel_tol=0.015) if isinstance(value, float) else value == theirs[key]
        for key, value in ours.items()
    )
