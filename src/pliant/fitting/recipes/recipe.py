"""What a recipe is: how one kind of model gets its data, is built, and is trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.fitting.dataset import Dataset, point_dataset
from pliant.fitting.identification.unknowns import Unknowns
from pliant.fitting.objective import FitProblem, Objective
from pliant.fitting.parallel import broadcast_model
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.request import FitRequest
from pliant.fitting.split import split_of
from pliant.fitting.wrench_objective import WrenchObjective
from pliant.models import Model, ModelSettings, copy_of
from pliant.twin.inputs import Input, require_match, require_one_object


class Recipe(ABC):
    """The fitting of one kind of model.

    Attributes:
        model: The model's class.
        settings: The fields of `ModelSettings` that it obeys. Any other is refused.
    """

    model: type[Model]
    settings: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.model.name

    def unsupported_reason(self, episode: Episode) -> str | None:
        """Why the model cannot be fitted on `episode`, or None if it can."""
        return self.model.supports.unsupported_reason(episode)

    @abstractmethod
    def load(self, inputs: Sequence[Input], request: FitRequest, check: Callable[[Episode], None]) -> Dataset:
        """The data to learn from. `check` refuses an episode that the recipe does not support."""

    @abstractmethod
    def build(self, dataset: Dataset, request: FitRequest) -> FitProblem:
        """The unfitted model, its stages and its objective. Every worker gets the same."""


class PointRecipe(Recipe):
    """A recipe that learns from the points of episodes. A subclass gives `create` and `problem`."""

    def load(self, inputs: Sequence[Input], request: FitRequest, check: Callable[[Episode], None]) -> Dataset:
        # A learned model of any points has no gravity.
        can_fall = not (self.model.supports.any_points or self.is_anchored(request))
        return point_dataset(inputs, request, check, needs_support=can_fall)

    def is_anchored(self, request: FitRequest) -> bool:
        """Whether the model may hold the object up by itself, as the pins of a scene do."""
        return bool(request.settings.scene or (request.start and request.start.settings.get("scene")))

    def build(self, dataset: Dataset, request: FitRequest) -> FitProblem:
        group, settings = request.group, request.settings
        if not self.model.supports.any_points:
            require_one_object(dataset.episodes)
        split = split_of(dataset.episodes, request.seed)
        start, examples = request.start, split.episodes_to_build_from()
        model = broadcast_model(
            lambda: (
                self.continued(start.model, examples)
                if start
                else self.first_model(dataset, examples, settings)
            ),
            group,
        )
        for episode in dataset.episodes:
            require_match(model, episode)
        try:
            with group.together():
                is_registered = split.register(model, group)
        except InputError as error:
            advice = f"The twin is {model.describe()}; `structure` and `max_nodes` change that."
            raise InputError(f"{error} {advice}") from error
        if is_registered and not start:
            model = broadcast_model(lambda: self.initialised(model, split.episodes_to_build_from()), group)
        if self.starts_from_rest(model):
            split.start_only_from_rest()
        has_wrenches = model.supports.wrenches and any(span.episode.has_wrenches for span in split.everything)
        weighing = WrenchObjective(split, model, group) if has_wrenches else None
        objective = weighing or PointObjective(split)
        if not (start or dataset.first_guess):
            self.try_first_guesses(model, objective)
        problem = self.problem(model, objective, request)
        earlier, from_images = start.posterior if start else None, bool(dataset.first_guess and not start)
        unknowns = Unknowns(model, request.given, len(dataset.episodes), earlier, from_images=from_images)
        problem = replace(problem, unknowns=unknowns)
        return replace(problem, finish=weighing.weigh) if weighing else problem

    @abstractmethod
    def create(self, episodes: Sequence[Episode], settings: ModelSettings) -> Model:
        """An unfitted model of the object in the training `episodes`."""

    def first_model(self, dataset: Dataset, episodes: Sequence[Episode], settings: ModelSettings) -> Model:
        """The model that a new fit starts from."""
        return self.create(episodes, settings)

    def continued(self, earlier: Any, episodes: Sequence[Episode]) -> Model:
        """In place of `create`, a copy of an `earlier` twin's model that can go on with `episodes`."""
        return copy_of(earlier)

    def initialised(self, model: Any, episodes: Sequence[Episode]) -> Model:
        """`model` with initial values estimated from `episodes`, once those are registered to it."""
        return model

    def try_first_guesses(self, model: Any, objective: Objective) -> None:
        """Give a new `model` the best of some starts, which a local search could not pass between."""
        return

    def starts_from_rest(self, model: Any) -> bool:
        """Whether two frames do not determine the model's state, so that every rollout must start at rest."""
        return False

    @abstractmethod
    def problem(self, model: Any, objective: Objective, request: FitRequest) -> FitProblem:
        """The stages that fit the model of `create`."""
