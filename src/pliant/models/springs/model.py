"""The `springs` model."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.episode import Episode
from pliant.kernels.elements import POSE
from pliant.models.batch import Actions, Girth, Observation, PointMap
from pliant.models.interface import Model, ModelSettings, Quantity
from pliant.models.springs import survey
from pliant.models.springs.driven import Driven
from pliant.models.springs.grasp_survey import survey_grasps
from pliant.models.springs.grippers import Grippers, grip_changes, open_grips
from pliant.models.springs.material import NAMES, Material
from pliant.models.springs.rest_shape import RestShape
from pliant.models.springs.rig import Holds, Rig
from pliant.models.springs.start import estimate_heading, estimate_motion, measure_noise
from pliant.models.springs.state import SpringState
from pliant.models.stages import GradientStage, SearchStage, Stage
from pliant.physics.structure import Structure
from pliant.physics.system import GRAVITY, NO_FLOOR, SpringSystem

# Twice the substeps must buy 7% less error, or the stiffness would only slow every prediction.
_SUBSTEP_PENALTY = 0.1
_UNEVENNESS_PENALTY = 0.02


class Springs(Model):
    """A differentiable spring-mass model of a rope, a cloth or a solid.

    Attributes:
        constants: The material.
        gravity: (3,) m/s^2.
    """

    name = "springs"
    own_settings = ("structure", "max_nodes")

    def __init__(self, structure: Structure, scene: survey.Scene) -> None:
        super().__init__()
        self.structure, self.scene, self.time_step = structure, scene, scene.time_step
        self.rest = RestShape(structure)
        self.constants = Material(structure)
        self.grippers = Grippers(scene.grippers, len(structure.rest), self.constants.spacing)
        self.clamp_roll = nn.Parameter(torch.zeros(len(structure.rest), 1))
        # In node spacings.
        self.clamp_offset = nn.Parameter(torch.zeros(len(structure.rest), 3))
        self._driven: dict[tuple[int, ...], Driven] = {}
        self._kept_rig: tuple[tuple, Rig] | None = None
        self.gravity: Tensor
        self.reference_frames: Tensor
        self.register_buffer("gravity", torch.tensor(GRAVITY))
        self.register_buffer("reference_frames", torch.eye(1, 4).repeat(len(structure.rest), 1))

    @classmethod
    def objection(cls, episode: Episode) -> str | None:
        if not episode.tracked:
            return "`tracked` is false, and it needs points that keep their identity"
        if episode.controls is not None and episode.controls.size:
            return "it has `controls`, and the model has no actuators"
        if episode.point_count < 2:
            return "it has a single point"
        return None

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        structure = survey.find_structure(episodes, settings)
        scene = dataclasses.replace(survey.describe_scene(episodes), **measure_noise(episodes, structure))
        model = cls.of(structure, scene)
        model.grippers.adopt(*survey_grasps(episodes, structure, model.constants.spacing))
        if scene.grippers and not scene.rotations:
            model.grippers.swivel.data.zero_()
        if clearance := survey.find_clearance(episodes, model.structure):
            model.constants.set(clearance=clearance)
            model.constrain()
        return model

    @classmethod
    def of(cls, structure: Structure, scene: survey.Scene) -> Self:
        """An unfitted model of `structure`."""
        model = cls(structure, scene)
        model.constrain()
        model._orient_reference()
        return model

    def blueprint(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {field.name: getattr(self.structure, field.name) for field in dataclasses.fields(Structure)}
        return {"kind": arrays.pop("kind"), "scene": dataclasses.asdict(self.scene)}, arrays

    @classmethod
    def rebuild(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(Structure(kind=values["kind"], **arrays), survey.Scene(**values["scene"]))

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        return survey.mismatch(self.structure, self.scene, episode, frames)

    def gripper_delay(self) -> float:
        return self.grippers.delay.item()

    def system(self) -> SpringSystem:
        """The object as the solver sees it."""
        return self.constants.system(self.rest, self.gravity)

    def rig(self, driven: tuple[int, ...]) -> Rig:
        """The object with these points driven. Without gradients, it is kept until a parameter changes."""
        if driven not in self._driven:
            self._driven[driven] = Driven(self.structure, driven)
        if torch.is_grad_enabled():
            return self._new_rig(driven)
        key = (driven, *(tensor.numpy(force=True).tobytes() for tensor in _tensors_in(self)))
        if self._kept_rig is None or self._kept_rig[0] != key:
            self._kept_rig = key, self._new_rig(driven)
        return self._kept_rig[1]

    def _new_rig(self, driven: tuple[int, ...]) -> Rig:
        clamps = self.reference_frames, self.clamp_roll, self.clamp_offset * self.constants.spacing
        return Rig(self.system(), self._driven[driven], self.time_step, *clamps)

    @torch.no_grad()
    def start(self, seen: Observation) -> tuple[SpringState, PointMap]:
        structure, rig, tensor = self.structure, self.rig(seen.driven), self.gravity.new_tensor
        positions, velocities = estimate_motion(structure, self.scene, rig.rest_lengths, seen)
        heading = estimate_heading(structure.reference, positions, rig.driven.nodes)
        state = SpringState(
            motion=rig.motion(positions, velocities, heading),
            heading=tensor(heading),
            ground=tensor(np.where(np.isnan(seen.ground), NO_FLOOR, seen.ground)),
            added_mass=tensor(survey.place_loads(self.scene, seen, positions)),
            grips=open_grips(len(positions), seen.grippers, len(structure.rest), self.gravity.dtype),
        )
        if structure.nodes_are_points:
            return state, PointMap()
        particles = torch.from_numpy(structure.point_nodes)
        point_map = PointMap(particles, tensor(structure.point_weights))
        if structure.kind != "rope" or particles.shape[1] < 2:
            return state, point_map
        offsets = tensor(seen.points[:, -1]) - point_map(state.positions)
        return state, dataclasses.replace(point_map, girth=Girth.measure(particles, state.positions, offsets))

    def _advance(self, state: SpringState, actions: Actions) -> tuple[Tensor, SpringState]:
        return self.simulate(state, actions, Rig.run)

    def simulate(
        self,
        state: SpringState,
        actions: Actions,
        run: Callable[[Rig, SpringState, Holds], tuple[Tensor, SpringState]],
    ) -> tuple[Tensor, SpringState]:
        """As `advance`, with `run` called for each stretch in which no gripper closes or opens."""
        rig, paths = self.rig(actions.driven), []
        for first, last in itertools.pairwise([0, *grip_changes(actions), actions.steps]):
            part = actions.between(first, last)
            state = dataclasses.replace(state, grips=self.grippers.regrip(state, part))
            path, state = run(rig, state, rig.holds(state, part, swivel=self.grippers.swivel.item() > 0))
            paths.append(path)
        return (torch.cat(paths, 1) if len(paths) > 1 else path), state

    @torch.no_grad()
    def _orient_reference(self) -> None:
        """Find the frames of the reference pose, which later starts take their roll from."""
        positions = self.structure.reference[None]
        frames = self.rig(()).motion(positions, 0 * positions, np.eye(1, 4))[0, POSE, positions.shape[1] :]
        if len(frames):
            self.reference_frames.copy_(frames)

    def stages(self) -> list[Stage]:
        fitted = [
            name for name in self.constants.log if self.scene.table or name not in ("friction", "clearance")
        ]
        spreads = {f"constants.log.{name}": 0.4 if name in ("clearance", "twist") else 1.0 for name in fitted}
        if self.scene.grippers and not self.grippers.usual.any(1).all():
            spreads |= {"grippers.centre": 0.3, "grippers.log_radii": 0.3}
        if self.scene.grippers and not self.scene.rotations:
            spreads |= {"grippers.swivel": 0.5}
        if self.gripper_delay():
            spreads |= {"grippers.delay": 0.015}
        rates = {f"constants.log.{name}": 0.04 for name in fitted}
        rope = self.structure.kind == "rope"
        rates |= {"constants.local": 0.02, "rest.log_length": 1e-3, "rest.change": 0.02 if rope else 0.004}
        rates |= {"clamp_roll": 0.03, "clamp_offset": 0.01, "grippers.places": 0.01}
        batch = 32 if len(self.structure.rest) <= 40 else 16
        return [
            SearchStage(name="search", share=0.15, horizon=(1, 1), batch=16, spreads=spreads, most_steps=25),
            GradientStage(name="gradients", share=0.85, horizon=(1, 3), batch=batch, rates=rates),
        ]

    def penalty(self) -> Tensor:
        rate = self.rig(self.scene.driven).substep_rate
        unevenness = sum(factors.square().mean() for factors in self.constants.local.values())
        return _SUBSTEP_PENALTY * (rate * self.time_step + 1).log() + _UNEVENNESS_PENALTY * unevenness

    @torch.no_grad()
    def constrain(self) -> None:
        self.constants.constrain()
        self.rest.constrain()
        self.grippers.constrain()
        self.clamp_roll.clamp_(-math.pi, math.pi)
        self.clamp_offset.clamp_(-0.25, 0.25)

    def describe(self) -> str:
        structure = self.structure
        return (
            f"{self.name}: a {structure.kind} of {len(structure.rest)} nodes and {len(structure.edges)} edges"
        )

    def material(self) -> list[Quantity]:
        quantities = self.constants.quantities(self.scene.mass)
        if self.scene.table:
            quantities.append(
                Quantity("table friction", float(self.constants.value("friction").detach()), "")
            )
        return quantities + (self.grippers.quantities() if self.scene.grippers else [])

    def constants_by_name(self) -> dict[str, Tensor]:
        hidden = ["friction"] * (not self.scene.table) + ["twist"] * (self.structure.kind != "rope")
        return {
            NAMES[name]: self.constants.log[name]
            for name in NAMES
            if name in self.constants.log and name not in hidden
        }

    def point_edges(self) -> np.ndarray | None:
        return self.structure.edges if self.structure.nodes_are_points else None


def _tensors_in(module: Any) -> Iterator[Tensor]:
    """All parameters and buffers, several times faster than `state_dict`."""
    yield from module._parameters.values()
    yield from module._buffers.values()
    for child in module._modules.values():
        yield from _tensors_in(child)
