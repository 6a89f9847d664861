"""How many commands are understood. They and their goals are model-written and model-labelled."""

import json
import math
from pathlib import Path

from benchmarks.common import Options, print_table
from pliant.errors import InputError
from pliant.planning import LocalModel
from pliant.planning.language.command import understand
from pliant.planning.language.models import LanguageModel
from pliant.planning.language.schema import Vocabulary

PLACES, SLOTS = ("red marker", "blue marker", "tray", "slot"), ("slot",)
# Their writer saw the schema alone, and they were not used to write the grammar or the prompt.
COMMANDS = Path(__file__).with_suffix(".json")


def accuracies(options: Options) -> dict[str, float]:
    cases = json.loads(COMMANDS.read_text(encoding="utf-8"))[: 2 if options.quick else None]
    readers = {"grammar": None, "model": LocalModel()}
    found = {name: [outcome(case, model) for case in cases] for name, model in readers.items()}
    kinds = ("right", "refused", "misread")
    print_table(
        ("Reader", *kinds), [(name, *(str(own.count(kind)) for kind in kinds)) for name, own in found.items()]
    )
    shares = {f"{name}_accuracy": own.count("right") / len(cases) for name, own in found.items()}
    return {"language_accuracy": shares["grammar_accuracy"]} | shares


def outcome(case: dict, model: LanguageModel | None) -> str:
    """It is right if every field is, or if a command that has no goal is refused."""
    try:
        goal = understand(case["command"], Vocabulary(case["object"], PLACES, SLOTS), model).as_dict()
    except InputError:
        return "refused" if case["goal"] else "right"
    wanted = case["goal"] or {}
    agrees = goal.keys() == wanted.keys() and all(
        math.isclose(value, wanted[key], rel_tol=1e-3) if isinstance(value, float) else value == wanted[key]
        for key, value in goal.items()
    )
    return "right" if agrees else "misread"
