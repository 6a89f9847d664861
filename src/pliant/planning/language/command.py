"""A goal given in natural language."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from pliant.errors import InputError
from pliant.planning.costs import Goal
from pliant.planning.language.faithfulness import require_faithful
from pliant.planning.language.grammar import parse
from pliant.planning.language.layout import Place
from pliant.planning.language.models import LanguageModel, steps_in_reply
from pliant.planning.language.schema import Intent, NotUnderstoodError, Vocabulary
from pliant.planning.language.stages import stage_goals
from pliant.planning.sequence import MAX_STAGES, InOrder
from pliant.planning.simulation import Simulation

MAX_COMMAND_LENGTH, MAX_PLACES = 500, 50


def understand(command: str, vocabulary: Vocabulary, model: LanguageModel | None = None) -> list[Intent]:
    """The command's program, from the language `model`, or with None from the grammar.

    Raises:
        InputError: The command is not understood. The message gives the reason and examples.
    """
    try:
        if not command.strip() or len(command) > MAX_COMMAND_LENGTH:
            raise NotUnderstoodError(f"it is empty, or over {MAX_COMMAND_LENGTH} characters long")
        if model is None:
            return parse(command, vocabulary)
        program = vocabulary.program(steps_in_reply(model(command, vocabulary)))
        require_faithful(program, command, vocabulary)
    except NotUnderstoodError as error:
        raise vocabulary.refusal(command, error) from None
    return program


class Command(InOrder):
    """A goal in English, of one step or several, such as "move it 10 cm right and then fold it".

    It is parsed once, and turned into the targets of its stages relative to the first start that it is used
    with. Left is -x, right +x, near -y and far +y. A command with a word that cannot be obeyed is refused.

    Args:
        text: The command.
        places: Named positions that it may mention, each (x, y, z) in m. A slot or a bar has three more
            numbers: the direction through or along it.
        model: The parser: a `LocalModel`, an `Endpoint`, or None for the grammar.
    """

    def __init__(
        self, text: str, places: Mapping[str, ArrayLike] | None = None, model: LanguageModel | None = None
    ) -> None:
        names = list(places or {})
        if not all(isinstance(each, str) for each in (text, *names)):
            raise InputError("A command, and the names of its places, must be text.")
        if len(names) > MAX_PLACES or not all(0 < len(name.strip()) <= 100 for name in names):
            raise InputError(f"Give at most {MAX_PLACES} places, with names of 1 to 100 characters.")
        self.text, self._model, self.goals = text, model, []
        self.places = {name: Place.of(name, each) for name, each in (places or {}).items()}
        # A cache shared with its copies, so that a relative goal stays fixed when the controller replans.
        self._parsed: dict[str, tuple[list[Intent], list[Goal]]] = {}

    @property
    def program(self) -> list[Intent] | None:
        """The steps that were understood, or None before its first use."""
        return list(self._parsed[self.text][0]) if self._parsed else None

    def prepare(self, simulation: Simulation) -> None:
        if not self._parsed:
            self._parsed[self.text] = self._parse(simulation)
        self.goals = self._parsed[self.text][1]
        super().prepare(simulation)

    def _parse(self, simulation: Simulation) -> tuple[list[Intent], list[Goal]]:
        directed = tuple(name for name, place in self.places.items() if place.direction is not None)
        vocabulary = Vocabulary(simulation.scene.geometry.kind, tuple(self.places), directed)
        program = understand(self.text, vocabulary, self._model)
        try:
            goals = stage_goals(program, simulation, self.places)
            if sum(len(goal.stages()) for goal in goals) > MAX_STAGES:
                raise NotUnderstoodError(f"it has over {MAX_STAGES} stages")
        except NotUnderstoodError as error:
            raise InputError(f"{self.text[:200]!r} cannot be done: {error}.") from None
        return program, goals
