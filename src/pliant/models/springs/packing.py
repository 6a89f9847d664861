"""From a `SpringState` and its boundary conditions to the solver's problem, and from its result back.

The solver has rows that a state has not: the props' after the object's nodes, and the grippers' frames last.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.kernels.springs.elements import ContactValues, ElementArrays
from pliant.kernels.springs.problem import RolloutProblem, RolloutResult
from pliant.models.springs.boundary import BoundaryConditions, PrescribedScene
from pliant.models.springs.state import GraspState, SpringState
from pliant.solvers.springs.system import in_scene


class Steps(NamedTuple):
    """The outcome of T steps.

    Attributes:
        path: (B, T, P, 3) m.
        impulses: (B, T, D + C + S, 3) the `Impulses` of the driven nodes, the clamped frames and the tools.
        state: The last one, but for its wrenches.
    """

    path: Tensor
    impulses: Tensor
    state: SpringState


def solver_problem(
    state: SpringState,
    boundary: BoundaryConditions,
    acceleration: Tensor | None,
    values: ElementArrays,
    time_step: float,
    substeps: int,
) -> RolloutProblem:
    """`values` are the system's, for substeps of that length."""
    values = in_scene(values, state.ground, state.added_mass, acceleration)
    values = values._replace(holds=boundary.positions, frame_holds=boundary.frames)
    if state.plastic.numel() and (kind := _plastic_kind(values)):
        values = values._replace(**{kind: getattr(values, kind) + state.plastic})
    motion, contact = state.motion, None
    if scene := boundary.scene:
        props, grippers = scene.prop_path.shape[2], scene.tool_frames.shape[2]
        motion = _with_prop_rows(state, scene, time_step)
        values = values._replace(
            nodes=pad(values.nodes, (0, 0, 0, props)),
            frames=pad(values.frames, (0, 0, 0, grippers)),
            holds=torch.cat([values.holds, pad(scene.prop_path[:, 1:], (1, 0), value=1.0)], 2),
            frame_holds=torch.cat([values.frame_holds, pad(scene.tool_frames[:, 1:], (1, 0), value=1.0)], 2),
        )
        anchors = pad(state.grasp.anchors, (0, 0, 0, props))
        contact = ContactValues(scene.skins, scene.regions, scene.pads, scene.commands, anchors)
    return RolloutProblem(
        motion, boundary.topology, values, contact, boundary.steps, substeps, time_step / substeps
    )


def steps_of(
    result: RolloutResult, start: SpringState, boundary: BoundaryConditions, values: ElementArrays
) -> Steps:
    """The inverse of `solver_problem`, with the same arguments."""
    node_count, state = start.added_mass.shape[1], replace(start, motion=result.last)
    if kind := _plastic_kind(values):
        state = replace(state, plastic=getattr(result, kind) - getattr(values, kind))
    if scene := boundary.scene:
        first_frame = node_count + scene.prop_path.shape[2]
        frames = result.last[:, :, first_frame : first_frame + start.frames.shape[1]]
        grasp = GraspState(
            scene.commands[:, -1, :, 0] > 0, result.anchors[:, :, :node_count], start.grasp.opening
        )
        state = replace(state, motion=torch.cat([result.last[:, :, :node_count], frames], 2), grasp=grasp)
    driven = result.hold_impulses[:, :, : boundary.positions.shape[2]]
    clamped = result.frame_hold_impulses[:, :, : boundary.frames.shape[2]]
    return Steps(result.path[:, :, :node_count], torch.cat([driven, clamped, result.tool_impulses], 2), state)


def _with_prop_rows(state: SpringState, scene: PrescribedScene, time_step: float) -> Tensor:
    path, frames, node_count = scene.prop_path, scene.tool_frames[:, :1], state.added_mass.shape[1]
    props = pad(torch.stack([path[:, 0], (path[:, 1] - path[:, 0]) / time_step], 1), (1, 0))
    nodes, object_frames = state.motion[:, :, :node_count], state.motion[:, :, node_count:]
    return torch.cat([nodes, props, object_frames, pad(frames, (0, 0, 0, 0, 0, 1))], 2)


def _plastic_kind(values: ElementArrays) -> str | None:
    """A solid's springs yield, or a cloth's beams."""
    return "springs" if values.spring_yields.numel() else "beams" if values.beam_yields.numel() else None
