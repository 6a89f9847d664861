"""The stages of fitting that a model declares and the trainer runs."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Attributes:
    name: Shown in the progress bar.
    share: Of the time or the steps, relative to the other stages.
    horizon: Seconds that a training window predicts, at the stage's start and at its end.
    batch: Windows per step.
    """

    name: str
    share: float
    horizon: tuple[float, float]
    batch: int


@dataclass(frozen=True, kw_only=True)
class SearchStage(Stage):
    """CMA-ES, one generation per step.

    Attributes:
        spreads: The parameters to search, by name, each with its first standard deviation.
        most_steps: It ends after so many, and leaves its time to the later stages.
    """

    spreads: dict[str, float]
    most_steps: int


@dataclass(frozen=True, kw_only=True)
class GradientStage(Stage):
    """Adam with a cosine schedule, on the distance to the recorded points.

    Attributes:
        rates: The parameters to fit, by name or by the name of their module, each with its first rate.
    """

    rates: dict[str, float]
