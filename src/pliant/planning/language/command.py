"""A goal in words."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pliant.errors import InputError
from pliant.models import PointMap
from pliant.planning.goals import GoalPoints
from pliant.planning.language.grammar import parse
from pliant.planning.language.models import LanguageModel, values_in
from pliant.planning.language.poses import Place, poses_for
from pliant.planning.language.schema import Intent, NotUnderstoodError, Vocabulary
from pliant.planning.simulation import Simulation

LONGEST_COMMAND, MOST_PLACES = 500, 50


def understand(command: str, vocabulary: Vocabulary, model: LanguageModel | None = None) -> Intent:
    """By the `model`, or with none by the grammar.

    Raises:
        InputError: With the reason, and examples of what can be said.
    """
    try:
        if not command.strip() or len(command) > LONGEST_COMMAND:
            raise NotUnderstoodError(f"it is empty, or over {LONGEST_COMMAND} characters long")
        return (
            vocabulary.validated(values_in(model(command, vocabulary)))
            if model
            else parse(command, vocabulary)
        )
    except NotUnderstoodError as error:
        raise vocabulary.refusal(command, error) from None


class Command(GoalPoints):
    """Such as "fold the cloth in half". It is read once, against the first start that it is used with.

    Args:
        places: By name, (x, y, z) m, or for a slot (x, y, z) and then a direction through it.
        model: A `LocalModel`, an `Endpoint`, or None for the grammar.

    Attributes:
        intent: What it was taken to mean, once it is read.
    """

    def __init__(
        self, text: str, places: Mapping[str, ArrayLike] | None = None, model: LanguageModel | None = None
    ) -> None:
        names = list(places or {})
        if not all(isinstance(each, str) for each in (text, *names)):
            raise InputError("A command, and the names of its places, must be text.")
        if len(names) > MOST_PLACES or not all(0 < len(name.strip()) <= 100 for name in names):
            raise InputError(f"Give at most {MOST_PLACES} places, with names of 1 to 100 characters.")
        self.text, self._model = text, model
        self.places = {name: Place.of(name, each) for name, each in (places or {}).items()}
        # Shared with its copies, so that "10 cm to the left" does not move on with the object.
        self._read: dict[str, tuple[Intent, np.ndarray]] = {}

    @property
    def intent(self) -> Intent | None:
        return self._read[self.text][0] if self._read else None

    def prepare(self, simulation: Simulation) -> None:
        if not self._read:
            slots = tuple(name for name, place in self.places.items() if place.direction is not None)
            vocabulary = Vocabulary(simulation.scene.anatomy.kind, tuple(self.places), slots)
            intent = understand(self.text, vocabulary, self._model)
            self._read[self.text] = intent, poses_for(intent, simulation, self.places)
        intent, self.points = self._read[self.text]
        self.held = self.held or intent.action == "lift"
        super().prepare(simulation)

    def _point_map(self, simulation: Simulation) -> PointMap:
        return PointMap()
