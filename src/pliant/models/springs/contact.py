"""What the object touches besides the table: itself, the grippers' tools, and fixed obstacles.

Tools and obstacles are *props*: nodes that follow a prescribed path, each with a radius, and cells between
them. In order, they are each gripper's centre, the ends of the fingers' capsules, the nodes of
`solvers.springs.colliders`, the vertices of a mesh, and the ends of the links' capsules. A gripper with no
fingers is a ball about its centre.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pliant.geometry.graphs import unique_edges
from pliant.geometry.measures import edge_lengths, measures
from pliant.geometry.structure import Structure
from pliant.kernels.springs.contact.surface import ContactSurface
from pliant.kernels.springs.grasping.surface import GraspSurface
from pliant.models.batch import Actions
from pliant.models.common.fingers import finger_ends
from pliant.models.common.grasp_anchors import trapezoid_rule
from pliant.models.constants import Constant
from pliant.models.springs.material import SpringMaterial
from pliant.models.springs.state import SpringState
from pliant.solvers.springs.colliders import prop_cells

# Parts of the object that are nearer than this many thicknesses at rest never touch. The distance is rounded
# up to a power of `_EXCLUSION_STEP`, so that a fit seldom needs a new surface.
_EXCLUSION_DISTANCE, _EXCLUSION_STEP = 1.1, 1.2
# Metres, the radius of a mesh's vertices. Its triangles are two-sided, and need some thickness.
_MESH_RADIUS = 0.001
# The limits of a fitted ball, from a needle to a hand.
_LOG_RADII = (math.log(1e-3), math.log(0.2))


@dataclass(frozen=True)
class PropShapes:
    """How the object and the props are connected. Equal ones share the solver's index tables."""

    structure: Structure
    grippers: int
    capsules_per_gripper: int
    obstacle_counts: tuple[int, ...]
    obstacle_nodes: int
    mesh_vertices: int
    mesh_faces: bytes
    self_contact: bool
    exclusion_distance: float
    links: int

    @property
    def node_count(self) -> int:
        return self._tool_nodes + self.obstacle_nodes + self.mesh_vertices + 2 * self.links

    @property
    def _tool_nodes(self) -> int:
        return self.grippers * (1 + 2 * self.capsules_per_gripper)

    def contact_surface(self) -> ContactSurface:
        structure, first = self.structure, len(self.structure.rest)
        faces = structure.outer_faces
        edges = unique_edges(faces) if len(structure.tetrahedra) else structure.edges
        tools = (
            np.arange(self.grippers, self._tool_nodes)
            if self.capsules_per_gripper
            else np.arange(self.grippers).repeat(2)
        )
        obstacle_edges, obstacle_faces = (
            cells + self._tool_nodes for cells in prop_cells(self.obstacle_counts)
        )
        mesh = (
            np.frombuffer(self.mesh_faces, np.int64).reshape(-1, 3) + self._tool_nodes + self.obstacle_nodes
        )
        capsules = np.append(tools, np.arange(self.node_count - 2 * self.links, self.node_count))
        return ContactSurface(
            np.vstack(
                [edges, first + np.vstack([capsules.reshape(-1, 2), obstacle_edges, unique_edges(mesh)])]
            ),
            np.vstack([faces, first + np.vstack([obstacle_faces, mesh])]),
            structure.rest,
            self.self_contact,
            self.exclusion_distance,
        )

    def grasp_surface(self) -> GraspSurface | None:
        if not self.grippers:
            return None
        structure, cells, grippers = self.structure, self.structure.skin, np.arange(self.grippers)
        first, count = len(structure.rest), len(structure.rest) + self.node_count
        object_frames = 0 if structure.kind == "solid" else first
        frames, owners = np.full(count, count + object_frames), np.full(count, -1)
        frames[:object_frames] = count + np.arange(object_frames)
        owners[first : first + self._tool_nodes] = np.append(
            grippers, grippers.repeat(2 * self.capsules_per_gripper)
        )
        return GraspSurface(
            cells=cells[:, [0, 1, -1]],
            areas=measures(structure.rest, cells),
            quadrature=trapezoid_rule(cells.shape[1]),
            tools=np.column_stack([first + grippers, count + object_frames + grippers]),
            frames=frames,
            owners=owners,
        )


@dataclass(frozen=True)
class Props:
    """The X nodes of the tools and the obstacles during T steps.

    Attributes:
        path: (B, T + 1, X, 3) m.
        radius: (B, P + X) m, of the object's nodes and then of theirs.
        roughness: (P + X,) likewise. The friction of a pair is the product of its two.
        commands: (B, T, G, 2) whether each gripper is closed, and whether its tool pushes.
    """

    shapes: PropShapes
    path: Tensor
    radius: Tensor
    roughness: Tensor
    commands: Tensor


class Contact(nn.Module):
    """The fitted balls of the grippers whose fingers are not given. Any further gripper acts as the last.

    Attributes:
        log_radius: (G,) of their radii in metres, used where an episode gives none.
        pushes_open: (G,) false for one whose open fingers were seen to straddle the object.
    """

    def __init__(self, structure: Structure, grippers: int, spacing: float) -> None:
        super().__init__()
        self._structure, self._spacing = structure, spacing
        self._longest_edge = float(edge_lengths(structure.rest, structure.edges).max())
        self.log_radius = nn.Parameter(torch.full((max(grippers, 1),), math.log(0.01)))
        self.pushes_open: Tensor
        self.register_buffer("pushes_open", torch.ones(max(grippers, 1), dtype=torch.bool))

    @torch.no_grad()
    def initialise(self, gaps: dict[int, float]) -> None:
        """Set the radii from the `gaps` in metres that open grippers' centres keep from the object."""
        for gripper, gap in gaps.items():
            self.pushes_open[gripper] = gap > 0.1 * self._spacing
            if self.pushes_open[gripper]:
                self.log_radius[gripper] = math.log(min(gap, 0.03))

    @torch.no_grad()
    def set_balls(self, radius: float) -> None:
        """Replace the recorded tools by balls of that `radius` m, which push only while closed."""
        self.log_radius.fill_(math.log(radius))
        self.pushes_open.fill_(False)

    def clamp_parameters(self) -> None:
        self.log_radius.clamp_(*_LOG_RADII)

    def constants(self, *, is_fitted: bool) -> list[Constant]:
        return [
            Constant(
                key="pusher_radius" + f"_{index}" * (len(self.log_radius) > 1),
                name=f"radius of gripper {index} as a pusher",
                unit="m",
                parameter=self.log_radius,
                index=(index,),
                value=partial(lambda index: self.log_radius[index].exp().item(), index),
                limits=_LOG_RADII,
                prior=0.5,
                search=0.2,
                is_fitted=is_fitted,
                is_shown=False,
            )
            for index in range(len(self.log_radius))
        ]

    def props(self, material: SpringMaterial, state: SpringState, actions: Actions) -> Props | None:
        """The props during `actions`, or None if there are none and no self-contact."""
        scene, grippers = state.surroundings, state.grasp.closed.shape[1]
        fixed = torch.cat(
            [scene.obstacles, nn.functional.pad(scene.mesh_vertices, (0, 1), value=_MESH_RADIUS)], 1
        )
        if not (scene.self_contact or fixed.numel() or grippers):
            return None
        skin, node_count = material.value("skin"), len(self._structure.rest)
        ends, finger_radii = finger_ends(scene.finger_capsules, scene.finger_openings, actions)
        links = ends.new_zeros(*ends.shape[:2], 0, 7) if actions.links is None else actions.links
        link_ends = links[..., :6].unflatten(-1, (2, 3)).flatten(2, 3)
        still = fixed[:, None, :, :3].expand(-1, actions.steps + 1, -1, -1)
        path = torch.cat([actions.gripper_position, ends, still, link_ends], 2)
        radii = self.radii(state), finger_radii, fixed[..., 3], links[:, 0, :, 6].repeat_interleave(2, 1)
        radius = torch.cat([skin.expand(len(fixed), node_count), *radii], 1)
        own = material.value("self_friction").sqrt()
        roughness = torch.cat(
            [own.expand(node_count), (material.value("prop_friction") / own).expand(path.shape[2])]
        )

        # A ball that appears around what it has just grasped would push that away, so it waits for a step.
        closed = actions.gripper_closed[:, :-1]
        was_closed = torch.cat([state.grasp.closed[:, None], closed[:, :-1]], 1)
        commands = torch.stack([closed, self.pushes_while_open(state)[:, None] | (closed & was_closed)], -1)
        power = math.ceil(math.log(2 * _EXCLUSION_DISTANCE * skin.item(), _EXCLUSION_STEP))
        shapes = PropShapes(
            self._structure,
            grippers,
            scene.finger_capsules.shape[3],
            scene.obstacle_counts,
            scene.obstacles.shape[1],
            scene.mesh_vertices.shape[1],
            scene.mesh_faces,
            scene.self_contact,
            _EXCLUSION_STEP**power,
            links.shape[2],
        )
        return Props(shapes, path, radius, roughness, commands.to(path))

    def radii(self, state: SpringState) -> Tensor:
        """(B, G) m, of the grippers as balls."""
        given = state.surroundings.gripper_radius
        return torch.where(given.isnan(), self.log_radius[self._rows(state)].exp(), given)

    def pushes_while_open(self, state: SpringState) -> Tensor:
        """(B, G). A tool whose shape is given always does."""
        scene = state.surroundings
        return (
            self.pushes_open[self._rows(state)]
            | ~scene.gripper_radius.isnan()
            | bool(scene.finger_capsules.numel())
        )

    @torch.no_grad()
    def reach(self, material: SpringMaterial, state: SpringState) -> Tensor:
        """(B, G) m from the tool centre, within which lie the nodes of all cells that it may overlap."""
        capsules = state.surroundings.finger_capsules
        radius = capsules[..., 6].amax((2, 3)) if capsules.numel() else self.radii(state)
        # Twice the radius, for two fingers, or for material that slides towards a ball during a step.
        return 2 * (radius + material.value("skin")) + self._longest_edge

    def _rows(self, state: SpringState) -> Tensor:
        return torch.arange(state.grasp.closed.shape[1]).clamp(max=len(self.log_radius) - 1)
