"""Converts the torques, tendons, muscles, chambers and fibre rings of a `softbody` scene to drives."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pliant.export.mujoco.bones import bone_names, joint_types
from pliant.export.mujoco.elements import distinct_names
from pliant.export.mujoco.mechanism import ControlDrive, Guide, Link, Mechanism, Site, controls_of
from pliant.export.mujoco.scene import as_float64
from pliant.export.mujoco.struts import chamber_struts, fibre_struts, lengthening, volume_gradient
from pliant.geometry.measures import unit
from pliant.models.common.actuators import ActuatorConstants
from pliant.solvers.projective.actuators import ActuatorValues
from pliant.solvers.projective.assembly import FLESH
from pliant.solvers.projective.cables import cables_of, length_gradient
from pliant.solvers.projective.step_energy import StepEnergy

# A smaller weight, as a share of the largest, is left out of a guide or a muscle.
_MIN_WEIGHT = 1e-6
# In lever arms, how far away the tendons of a couple are anchored, so that they keep their direction.
_ANCHOR_DISTANCE = 1e3
# The share of a chamber's nodal forces that its struts may miss without a word.
_MAX_STRUT_ERROR = 0.05


class SoftActuators:
    """The drives of the scene in `energy`, with its fitted `values` and the `links` of its bones.

    Attributes:
        loads: For each actuator, the pattern (N, 3) of the forces that it puts on the nodes at rest.
        lost: What the drives lack, as text for the user.
    """

    def __init__(self, energy: StepEnergy, values: ActuatorValues, links: list[Link]) -> None:
        self._energy, self._assembly, self._values, self._links = energy, energy.assembly, values, links
        assembly, self._strengths = energy.assembly, as_float64(values.strengths)
        self._bodies, self._size = bone_names(assembly), float(np.linalg.norm(np.ptp(assembly.rest, axis=0)))
        self._volume = energy.elements.volumes.sum()
        self._sites, self._guides = dict[str, Site](), dict[str, Guide]()
        self._drives: list[list[ControlDrive]] = [[] for _ in assembly.control_names]
        self._rings: list[ControlDrive] = []
        self.loads: list[np.ndarray] = []
        self.lost: list[str] = []
        self._add_cables()
        self._add_chambers()
        self._add_muscles()
        self._add_torques()

    def mechanism(self, actuators: ActuatorConstants) -> Mechanism:
        assembly = self._assembly
        return Mechanism(
            links=self._links,
            guides=self._guides,
            sites=self._sites,
            cables=self._rings,
            controls=controls_of(actuators, distinct_names(assembly.control_names), self._drives),
            size=self._size,
            # E A / L of a bar with its volume, and twice its shear modulus for E.
            stiffness=2 * self._shear_energy / self._size**2,
        )

    @property
    def _shear_energy(self) -> float:
        """Joules, the shear modulus times the volume of all that deforms."""
        coefficients = self._energy.coefficients
        return sum(each[:, 0].sum().item() for each in (coefficients.tets, coefficients.triangles)) or 1.0

    def _add_cables(self) -> None:
        """The tendons, and after them the rings."""
        assembly, actuators, cables = self._assembly, self._energy.actuators, cables_of(self._energy.scene)
        weights = as_float64(actuators.cable_weights), cables.points.indices, cables.points.indptr
        points, tendons = sparse.csr_array(weights, cables.points.shape), len(assembly.tendon_controls)
        for index, (start, end) in enumerate(zip(cables.starts[:-1], cables.starts[1:], strict=True)):
            route = points[start:end]
            branches = [(1.0, [self._site_at(row) for row in route.toarray()])]
            if index >= tendons:
                stiffness = actuators.ring_stiffness[index - tendons].item()
                self._rings.append(ControlDrive(branches=branches, stiffness=stiffness, side=1))
                continue
            control = assembly.tendon_controls[index]
            gain = self._strengths[control] * assembly.tendon_signs[index]
            drive = ControlDrive(branches=branches, gain=gain, side=1, is_visible=True)
            if assembly.by_length[index]:
                stiffness, slack = (
                    self._values.tendon_stiffness[index].item(),
                    self._values.slack[index].item(),
                )
                drive = replace(drive, gain=gain * stiffness, stiffness=stiffness, slack=slack)
            self._drives[control].append(drive)
            self.loads.append(-length_gradient(route, assembly.rest))

    def _add_chambers(self) -> None:
        """The pressure is p = K (u - dV / V) by volume, and u by pressure. It pushes with T = -p A."""
        assembly, rest = self._assembly, self._assembly.rest
        for chamber, control in enumerate(assembly.chamber_controls):
            walls = assembly.walls[assembly.wall_chambers == chamber]
            (pairs, weights), gradient = chamber_struts(rest, walls), volume_gradient(rest, walls)
            volume = self._energy.elements.chamber_volumes[chamber]
            area, modulus = volume / self._size, self._energy.coefficients.chambers[chamber].item()
            self._drives[control].append(
                ControlDrive(
                    branches=self._struts(pairs, weights / area),
                    gain=-self._strengths[control] * modulus * area,
                    stiffness=assembly.by_volume[chamber] * modulus * area**2 / volume,
                )
            )
            self.loads.append(gradient)
            missed = np.linalg.norm(weights @ lengthening(rest, pairs) - gradient.ravel()) / np.linalg.norm(
                gradient
            )
            if missed > _MAX_STRUT_ERROR:
                self.lost.append(f"{missed:.0%} of the forces on the walls of chamber {chamber + 1}")
        if len(assembly.chamber_controls):
            self.lost.append("the growth of a chamber's walls as it inflates")

    def _add_muscles(self) -> None:
        """Some edges pull and others push, and neither does for a negative command."""
        assembly, area = self._assembly, self._volume / self._size
        for control in np.unique(assembly.fibre_controls):
            own = assembly.fibre_controls == control
            pairs, weights = fibre_struts(
                assembly.rest, assembly.tetrahedra[assembly.fibre_tets[own]], assembly.fibre_directions[own]
            )
            for side in (1, -1):
                chosen = side * weights > _MIN_WEIGHT * np.abs(weights).max()
                if branches := self._struts(pairs[chosen], side * weights[chosen] / area):
                    gain = side * self._strengths[control] * area
                    self._drives[control].append(ControlDrive(branches=branches, gain=gain, side=side))
            self.loads.append(-(weights @ lengthening(assembly.rest, pairs)).reshape(-1, 3))
        if len(assembly.fibre_controls):
            self.lost.append("the weakening of a muscle as it shortens")

    def _add_torques(self) -> None:
        assembly, types, lever = self._assembly, joint_types(self._assembly), self._volume ** (1 / 3)
        sharing = np.bincount(assembly.torque_controls, minlength=len(self._drives)) + list(
            map(len, self._drives)
        )
        for row, axis, control in zip(
            assembly.torque_links, assembly.torque_axes, assembly.torque_controls, strict=True
        ):
            kind, joint, strength = types[row], self._bodies[row + 1], self._strengths[control]
            if kind == "slide":
                drive = ControlDrive(joints={joint: 1.0}, gain=-strength)
            elif kind == "hinge":
                drive = ControlDrive(joints={joint: lever}, gain=-strength / lever)
            elif sharing[control] == 1:
                drive = ControlDrive(
                    joints={joint: np.append(np.zeros(3 * (kind == "free")), axis)}, gain=-strength
                )
            else:
                drive = ControlDrive(branches=self._couple(row, axis, lever), gain=strength / (2 * lever))
                self.lost.append(
                    f"the full torque on {assembly.link_names[row]} when bent, since it shares a control"
                )
            self._drives[control].append(drive)
            # Forces on the bone, and the opposite ones on its parent, that amount to a unit of effort.
            load = np.zeros_like(assembly.rest)
            for link, sign in ((row + 1, 1), (assembly.parents[row], -1)):
                if link and len(nodes := np.flatnonzero(assembly.links == link)):
                    arms = assembly.rest[nodes] - assembly.rest[nodes].mean(0)
                    spin = np.linalg.pinv(np.square(arms).sum() * np.eye(3) - arms.T @ arms) @ axis
                    load[nodes] = sign * (axis / len(nodes) if kind == "slide" else np.cross(spin, arms))
            self.loads.append(load)

    def _couple(self, row: int, axis: np.ndarray, lever: float) -> list[tuple[float, list[str]]]:
        """Two opposite pulls, as no tendon sums a ball joint. Their torque falls with the angle's cosine."""
        assembly, branches = self._assembly, []
        arm = lever * unit(np.cross(axis, np.eye(3)[np.abs(axis).argmin()]))
        parent = next(link.parent for link in self._links if link.name == self._bodies[row + 1])
        for side in (arm, -arm):
            names, place = [f"lever{len(self._sites) + end}" for end in range(2)], assembly.pivots[row] + side
            self._sites[names[0]] = Site(self._bodies[row + 1], place)
            self._sites[names[1]] = Site(parent, place + _ANCHOR_DISTANCE * np.cross(axis, side))
            branches.append((1.0, names))
        return branches

    def _struts(self, pairs: np.ndarray, weights: np.ndarray) -> list[tuple[float, list[str]]]:
        return [
            (weight, [self._vertex_site(vertex) for vertex in pair])
            for pair, weight in zip(pairs.tolist(), weights.tolist(), strict=True)
        ]

    def _vertex_site(self, vertex: int) -> str:
        name, link = f"v{vertex}", self._assembly.links[vertex]
        self._sites[name] = Site(name if link == FLESH else self._bodies[link], self._assembly.rest[vertex])
        return name

    def _site_at(self, weights: np.ndarray) -> str:
        """The name of a site at the sum of the nodes with these `weights` (N,)."""
        vertices = np.flatnonzero(np.abs(weights) > _MIN_WEIGHT)
        if len(vertices) == 1:
            return self._vertex_site(vertices[0])
        guide, links = (
            Guide(vertices, weights[vertices] / weights[vertices].sum()),
            self._assembly.links[vertices],
        )
        position = guide.weights @ self._assembly.rest[vertices]
        name = f"guide{len(self._sites)}"
        if links[0] == FLESH or np.ptp(links):
            self._guides[name] = guide
        self._sites[name] = Site(name if name in self._guides else self._bodies[links[0]], position)
        return name
