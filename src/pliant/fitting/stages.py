"""The stages of fitting that a recipe declares and the trainer runs."""

import math
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

# Of the last stage's share of the budget and of its learning rates, for going on with all the data.
_FINAL_SHARE, _FINAL_RATE = 0.15, 0.2


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A part of a fit, with one optimiser and one set of free parameters.

    Attributes:
        name: Shown in the progress bar.
        share: Its weight when the budget is divided among the stages.
        most_steps: It ends after so many, and leaves its budget to the later stages.
        on_all: Whether it also trains on the held-out recordings, whose error was measured before it.
    """

    name: str
    share: float
    most_steps: float = math.inf
    on_all: bool = False


@dataclass(frozen=True, kw_only=True)
class IdentificationStage(Stage):
    """Levenberg-Marquardt on the physical constants, after so many `searches`, each a batch of starts."""

    searches: int = 0


@dataclass(frozen=True, kw_only=True)
class WindowStage(Stage):
    """A stage that draws random windows for each step. They depend on the step's number, never on the clock.

    Attributes:
        horizon: Seconds that a window predicts, at first and from step `ramp` on. It grows geometrically.
        batch: Windows per step.
        whole_every: Each step with a multiple of this number takes whole episodes instead. Zero for none.
        particles: If given, each window is subsampled to so many points, with camera dropout.
        augment: Whether a network sees each window rotated about the vertical by a random angle.
    """

    horizon: tuple[float, float]
    batch: int
    ramp: int = 150
    whole_every: int = 0
    particles: int | None = None
    augment: bool = False

    def horizon_at(self, step: int) -> float:
        """Seconds; infinite for whole episodes."""
        if self.whole_every and (step + 1) % self.whole_every == 0:
            return math.inf
        return self.horizon[0] * (self.horizon[1] / self.horizon[0]) ** min(1.0, step / self.ramp)


@dataclass(frozen=True, kw_only=True)
class SearchStage(WindowStage):
    """CMA-ES, one generation per step. `spreads` names the parameters, with their standard deviations."""

    spreads: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class GradientStage(WindowStage):
    """Adam with a cosine schedule, on the distance to the recorded points.

    Attributes:
        rates: The parameters to fit, by name or by the name of their module, each with its learning rate.
        decays: The weight decay of those that have one, by the same names.
    """

    rates: dict[str, float]
    decays: dict[str, float] = field(default_factory=dict)

    def slowed(self, factor: float) -> Self:
        """With every learning rate multiplied by `factor`."""
        return replace(self, rates={name: factor * rate for name, rate in self.rates.items()})


@dataclass(frozen=True, kw_only=True)
class OnImages:
    """The settings of a stage whose objective compares rendered images with the video.

    Attributes:
        stride: The time step is multiplied by this, which makes a rollout coarser and cheaper.
        lead_stride: None for windows that start in the first frame. Otherwise they start anywhere, from the
            state that the model reaches with this stride.
        consistency: The weight of its consistency term.
    """

    stride: int
    lead_stride: int | None = None
    consistency: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ImageSearch(SearchStage, OnImages):
    """CMA-ES on the image objective."""


@dataclass(frozen=True, kw_only=True)
class ImageStage(GradientStage, OnImages):
    """Adam on the image objective."""


AdamStage = TypeVar("AdamStage", bound=GradientStage)


def on_all_data(last: AdamStage) -> AdamStage:
    """A short and gentle continuation of the `last` stage, so that the held-out recordings serve too."""
    share, longest = _FINAL_SHARE * last.share, (last.horizon[1],) * 2
    return replace(last.slowed(_FINAL_RATE), name="all data", share=share, on_all=True, horizon=longest)
