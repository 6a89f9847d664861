"""Converts a `continuum` model to a chain of links, which carry its tube and its markers.

Each of the rod's links is two bodies: `link{i}` on three hinges, and `end{i}` on a slide that stretches it.
The joints' springs are the rod's K, about the rest strains q_0. A control that changes the rest strains by
B f acts as the generalised force K B f, through one tendon for each of B+ and B-.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from pliant.data.units import GRAVITY
from pliant.export.mujoco.elements import TIME_STEP
from pliant.export.mujoco.mechanism import (
    Control,
    ControlDrive,
    HeldBack,
    Link,
    Mechanism,
    MechanismState,
    Site,
    controls_of,
    lost_dynamics,
    starting_state,
)
from pliant.export.mujoco.scene import Flex, FlexConverter, FlexState, MujocoScene, as_float64
from pliant.models import Continuum
from pliant.models.common.actuators import TRUSTED
from pliant.models.continuum.actuation import CREEP_TIME, HATS, WIDE_PLAY
from pliant.models.continuum.body import CORNERS, LINKS
from pliant.models.continuum.model import ContinuumState
from pliant.solvers.actuation import last_responses

# The joint of each column of the strains.
_JOINTS = np.array(
    [[f"{kind}{link}" for kind in ("stretch", "bend_x", "bend_y", "twist")] for link in range(LINKS)]
)
# The twin has none. MuJoCo takes the larger of two surfaces' values, so a user's own objects keep theirs.
_FRICTION = 1e-5
# The tube only collides and is drawn, but MuJoCo warns of a flex with no elasticity at all.
_SKIN = {"young": 1e-6, "damping": 0.0}
# A smaller share of an effort that is held back is not worth a joint.
_MIN_SHARE = 0.01


class ContinuumConverter(FlexConverter):
    """Its stiffnesses are per kilogram of the rod, and the vertices are its particles."""

    def __init__(self, model: Continuum, start: ContinuumState, driven: tuple[int, ...]) -> None:
        self._model, self._body, self._base = model, model.body, as_float64(model.base)
        # (4,) a joint's position for a unit of strain.
        self._units = np.array([model.body.link_length, 1, 1, 1])

    def scene(self, state: ContinuumState, mass: float | None) -> MujocoScene:
        model, body = self._model, self._body
        mass = mass or model.rod_material.per_kilogram("mass").item()
        stiffness = mass * as_float64(model.rod_material.stiffness()) / self._units**2
        rest = as_float64(body.particles(torch.zeros(LINKS, 4).double(), model.base))
        # Against a force at the tip of a cantilever, k = 3 E I / L^3.
        softest = 3 * stiffness[:, 1:].min() / (LINKS * body.length**2)
        mechanism = Mechanism(
            links=self._links(state, mass, stiffness),
            sites=self._markers(),
            controls=self._controls(stiffness, softest),
            size=body.length,
            stiffness=softest,
        )
        # As in the twin, the table is never so high that it would lift the rod above its base.
        ground = min(state.ground.item(), self._base[2] - body.clearance)
        return MujocoScene(
            rest=rest,
            masses=np.full(len(rest), mass / len(rest)),
            flexes=[Flex(body.structure.tetrahedra, _SKIN, self_collides=False)],
            radius=body.radius / 20,
            drag=np.zeros((len(rest), 2)),
            gravity=np.array([0, 0, -GRAVITY]),
            friction=_FRICTION,
            ground=ground if np.isfinite(ground) else None,
            pinned=np.arange(CORNERS),
            driven=np.empty(0, np.int64),
            gripper_radii=np.empty(0),
            obstacles=(np.empty((0, 4, 3)), np.empty((0, 4))),
            mechanism=mechanism,
            lost=[
                *lost_dynamics(model.actuators, "dead_band"),
                "the slip that the first pose shows, which fades in the twin",
            ],
        )

    def flex_state(self, state: ContinuumState) -> FlexState:
        vertices = as_float64(state.particles[0] - state.offsets[0])
        none = np.empty((0, len(vertices)), bool)
        return FlexState(vertices, np.zeros_like(vertices), np.empty((0, 4)), none, np.empty(0, bool))

    def mechanism_state(self, state: ContinuumState) -> MechanismState:
        model = self._model
        before, now = (self._joint_positions(each) for each in as_float64(state.strains[0, -2:]))
        states = zip(now.flat, ((now - before) / model.time_step).flat, strict=True)
        joints = dict(zip(_JOINTS.flat, states, strict=True))
        start = starting_state(model.actuators, state.actuation.memory[0], model.time_step, joints)
        # The twin holds back efforts, and the export responses, so the curve between them is inverted.
        efforts, held_back = as_float64(state.actuation.held_back[0, 1]).reshape(2, -1).T, []
        scaled, played = np.linspace(-TRUSTED, TRUSTED, 131), last_responses(state.actuation.memory)[0]
        for index, scale in enumerate(model.actuators.ranges.tolist()):
            responses = scale * np.interp(efforts[index], self._efforts(index, scaled), scaled)
            parts = zip([played[index].item(), *responses], self._held_back(index), strict=True)
            held_back.append([response for response, part in parts if _matters(part)])
        return start._replace(held_back=held_back)

    def particles(self, state: ContinuumState, vertices: Tensor) -> Tensor:
        return vertices + state.offsets

    def _links(self, state: ContinuumState, mass: float, stiffness: np.ndarray) -> list[Link]:
        model, body, links = self._model, self._body, list[Link]()
        masses = np.append(np.full(LINKS, mass / LINKS), as_float64(state.loads[0]))
        owners, places = state.links[0].numpy(), as_float64(state.places[0])
        rest = as_float64(HATS @ model.actuation.rest * model.actuation.strain_unit) * self._units
        # The implicit integrator adds numerical damping with a damping time of one step, so subtract that.
        damping = max(model.rod_material.per_kilogram("damping").item() - TIME_STEP, 0) * stiffness
        for link in range(LINKS):
            joints: list[dict[str, Any]] = [
                {
                    "name": _JOINTS[link, column],
                    "type": "hinge" if column else "slide",
                    "axis": body.axes[column - 1],
                    "stiffness": stiffness[link, column],
                    "springref": rest[link, column],
                    "damping": damping[link, column],
                }
                for column in range(4)
            ]
            # Half of each mass is on either side of the slide, as if it were halfway along the stretch.
            shared: dict[str, Any] = {
                "origin": self._at_rest(link, np.zeros(3)),
                "masses": masses[owners == link] / 2,
                "places": self._at_rest(link, places[owners == link]),
            }
            parent, hinges = (
                f"end{link - 1}" if link else "world",
                [joints[1 + "XYZ".index(each)] for each in _order(link)],
            )
            section = CORNERS * (link + 1) + np.arange(CORNERS)
            links.append(
                Link(name=f"link{link}", parent=parent, joints=hinges, vertices=section[:0], **shared)
            )
            links.append(
                Link(name=f"end{link}", parent=f"link{link}", joints=joints[:1], vertices=section, **shared)
            )
        return links

    def _markers(self) -> dict[str, Site]:
        body, sites = self._body, {}
        for marker, (link, place) in enumerate(zip(*(each[0] for each in body.carried_markers), strict=True)):
            if not np.isnan(body.markers[marker]).any():
                carrier = f"end{link}" if place[2] > body.link_length / 2 else f"link{link}"
                is_moving = marker in body.moving_markers
                sites[f"marker{marker}"] = (
                    Site(carrier, self._at_rest(link, place))
                    if is_moving
                    else Site("world", body.markers[marker])
                )
        return sites

    def _controls(self, stiffness: np.ndarray, softest: float) -> list[Control]:
        model, drives = self._model, []
        patterns = as_float64(HATS @ model.actuation.patterns * model.actuation.strain_unit) * self._units
        for index, scale in enumerate(model.actuators.ranges.tolist()):
            # A tendon's spring is a cubic at most, so fit e = a p + b p^2 + c p^3 over the recorded range.
            scaled = np.linspace(0, 1, 50)
            a, b, c = np.linalg.lstsq(scaled[:, None] ** [1, 2, 3], self._efforts(index, scaled))[0]
            own = []
            for sign, pattern in zip((1, -1), patterns[:, index], strict=True):
                # Scaled so that the rod gives way to the tendon with the stiffness `softest`.
                if tension := np.sqrt(softest * (stiffness * pattern**2).sum()):
                    coefficients = dict(zip(_JOINTS.flat, (-stiffness * pattern / tension).flat, strict=True))
                    curve = sign * b / (a * scale), c / (a * scale**2)
                    own.append(
                        ControlDrive(
                            joints=coefficients, gain=sign * tension * a / scale, side=1, curve=curve
                        )
                    )
            drives.append(own)
        return [
            replace(control, held_back=tuple(filter(_matters, self._held_back(index))))
            for index, control in enumerate(controls_of(model.actuators, model.control_names, drives))
        ]

    def _held_back(self, control: int) -> list[HeldBack]:
        """The hysteresis, and the creep and the friction of `Actuation`. Two plays in a row add up."""
        actuation, scale = self._model.actuation, self._model.actuators.ranges[control].item()
        lag, play = (each[control].exp().item() for each in (actuation.log_creep_time, actuation.log_play))
        creep, friction = actuation.creep[control].item(), actuation.friction[control].item()
        hysteresis = self._model.actuators.value("hysteresis")[control].item()
        return [
            HeldBack(1 - creep - friction, play=hysteresis),
            HeldBack(creep, lag=CREEP_TIME * lag),
            HeldBack(friction, play=hysteresis + WIDE_PLAY * play * scale),
        ]

    def _efforts(self, control: int, scaled: np.ndarray) -> np.ndarray:
        """(S,), for responses that are the shares `scaled` (S,) of the control's range."""
        responses = torch.from_numpy(scaled)[:, None] * self._model.actuators.ranges
        return as_float64(self._model.actuation.efforts(responses)[:, control])

    def _at_rest(self, link: int, places: np.ndarray) -> np.ndarray:
        """(..., 3) m in the world, of `places` (..., 3) m in a link's own axes."""
        return self._base + np.add(places, [0, 0, link * self._body.link_length]) @ self._body.axes

    def _joint_positions(self, strains: np.ndarray) -> np.ndarray:
        """(n, 4) m and rad, with which the links have the poses of the `strains` (n, 4)."""
        positions = strains * self._units
        for link, angles in enumerate(strains[:, 1:]):
            columns = [1 + "XYZ".index(each) for each in _order(link)]
            positions[link, columns] = Rotation.from_quat([*angles / 2, 1]).as_euler(_order(link))
        return positions


def _matters(part: HeldBack) -> bool:
    return abs(part.share) > _MIN_SHARE and bool(part.lag or part.play)


def _order(link: int) -> str:
    """Of a link's hinges. Bending about two in a row also twists, so every other link undoes that."""
    return "ZYX" if link % 2 else "XYZ"
