"""The interface that prediction, fitting, scoring and planning are written against.

A `Model` knows how a state moves. Its `ObjectModel` knows one particular object, whatever moves it. How a
model is built and trained is up to its recipe, in `pliant.fitting.recipes`.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.geometry.structure import Structure
from pliant.kernels.devices import HOST
from pliant.models.batch import Actions, Observation, PointMap, State
from pliant.models.capabilities import Capabilities
from pliant.models.common.registration import PointRegistration
from pliant.models.constants import Constant, Quantity
from pliant.models.variants import VariantBatch
from pliant.splats.gaussians import Splats

ModelType = TypeVar("ModelType", bound="Model")


class Model(torch.nn.Module, ABC):
    """Batched, differentiable dynamics: `start` estimates a state, and `advance` moves it under actions.

    Attributes:
        name: As `--model` and a twin's file give it.
        supports: The input that this kind of model can use.
        time_step: Seconds per step. The rollout loop resamples actions and results.
        device: Where `advance` runs. Set it with `set_device`.
    """

    name: ClassVar[str]
    supports: ClassVar[Capabilities]
    time_step: float
    device: torch.device = HOST

    @property
    def action_delay(self) -> float:
        """Seconds by which the points lag the grippers. The rollout loop reads poses that much earlier."""
        return 0.0

    @property
    @abstractmethod
    def object(self) -> "ObjectModel":
        """The object that it moves."""

    @abstractmethod
    def start(self, observation: Observation) -> tuple[State, PointMap]:
        """The state at the last observed frame, and the map from its particles to the observed points."""

    @abstractmethod
    def advance(self, state: Any, actions: Actions) -> tuple[Tensor, State]:
        """The particles (B, T, P, 3) m after each step, and the last state. Both carry gradients.

        Raises:
            DivergenceError: With the first bad step as its `frame`.
        """

    @abstractmethod
    def with_positions(self, state: Any, positions: Tensor) -> State:
        """`state` with its particles moved to `positions` (B, P, 3) m. Closed grippers grasp again."""

    def material(self) -> list[Quantity]:
        """The fitted values that have a physical meaning."""
        return []

    def log_constants(self) -> dict[str, Tensor]:
        """The logarithms () of the physical constants, by names that a user knows. They are not copies."""
        return {}

    def clamp_parameters(self) -> None:
        """Project the parameters back into their bounds. Whatever changes them calls this afterwards."""

    @abstractmethod
    def describe(self) -> str:
        """The model in a few words."""

    @abstractmethod
    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON values and the arrays that `from_config` needs. The `state_dict` is saved separately."""

    @classmethod
    @abstractmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """The model of a `config`, ready for its `state_dict`."""


def copy_of(model: ModelType) -> ModelType:
    """A model with the same parameters, on the same device."""
    copy = type(model).from_config(*model.config()).eval()
    copy.load_state_dict(model.state_dict())
    set_device(copy, model.device)
    return copy


def set_device(model: Model, device: torch.device) -> None:
    """Run `model`, and any model inside it, on `device` from now on."""
    for part in model.modules():
        if isinstance(part, Model):
            part.device = device


class ObjectModel(ABC):
    """One particular object: its mesh, its rest pose, and how an episode's points are matched to it.

    The defaults are those of a model whose particles are any points that it is given.
    """

    @property
    def structure(self) -> Structure | None:
        """The mesh whose nodes are the particles."""
        return None

    @property
    def physics(self) -> Model | None:
        """The simulator that moves it, without any learned correction."""
        return None

    @property
    def gaussians(self) -> "GaussianObject | None":
        """Its Gaussians, if the model moves those itself and not by skinning them to a mesh."""
        return None

    @property
    def contact_radius(self) -> float:
        """Metres from the particles to the surface that a tool touches."""
        return 0.0

    @property
    def grasp_centres(self) -> np.ndarray:
        """(G, 3) m, where each gripper grasps, in its own axes. Any further gripper acts as the last."""
        return np.zeros((1, 3))

    @property
    def control_names(self) -> list[str]:
        """Of its actuators' commands, in their order."""
        return []

    @property
    def fixed_particles(self) -> np.ndarray:
        """The indices of those that are fixed to the world."""
        return np.zeros(0, int)

    @property
    def point_edges(self) -> np.ndarray | None:
        """(E, 2) pairs of observed points to draw lines between."""
        return None

    def constants(self) -> list[Constant]:
        """The physical constants, which refer to the model's own parameters."""
        return []

    def variant_batch(self, model: Model) -> VariantBatch:
        """An empty batch for rollouts of `model`, which moves this object, under several materials."""
        return VariantBatch(model)

    def rest_episode(self) -> Episode | None:
        """The object lying still in a scene like those of the fit, if it has a shape of its own."""
        return None

    @abstractmethod
    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        """Why the given `frames` of `episode` cannot show this object, or None if they can."""

    def has_same_points(self, episode: Episode, frames: int) -> bool:
        """Whether a rollout can start from the first `frames` as they are. If not, `register` them."""
        return True

    def register(self, episode: Episode, frames: int) -> PointRegistration:
        """`episode` in the object's own points, by non-rigid registration of its first `frames`.

        Raises:
            InputError: They do not show this object. The message is the reason alone.
        """
        raise NotImplementedError


class GaussianObject(Protocol):
    """An object that is made of Gaussians, which its model moves directly."""

    @property
    def splats(self) -> Splats:
        """The Gaussians at rest."""

    @property
    def proxy_mesh(self) -> tuple[Structure, np.ndarray]:
        """A mesh under the Gaussians, and its nodes (P, 3) m at rest."""

    @property
    def control_points(self) -> np.ndarray:
        """(C, 3) m at rest, the points whose positions decide those of all the Gaussians."""

    def posed(self, control_points: Tensor) -> Splats:
        """The Gaussians with the control points at (C, 3) m."""

    def control_point_model(self) -> Model:
        """The same dynamics, with the control points as its particles."""

    def reconstructed_model(self, splats: Splats, episode: Episode) -> Model:
        """The same dynamics for other `splats`, which start at rest as in the first frame of `episode`."""

    def restarted_model(self, episode: Episode) -> Model:
        """The same dynamics and Gaussians, which start at rest among the first points of `episode`."""
