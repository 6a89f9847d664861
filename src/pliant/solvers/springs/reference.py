"""The spring solver in plain PyTorch, without contact or grasps: the slow reference for the kernels.

It runs the same laws as the kernels, so autograd of it checks their hand-written adjoints.
"""

import torch
from torch import Tensor

from pliant.kernels.springs.elements import LAYOUTS, ElementArrays
from pliant.kernels.springs.laws.beam import beam
from pliant.kernels.springs.laws.motion import drift_frame, hold, hold_frame, kick, kick_frame
from pliant.kernels.springs.laws.plasticity import plastic_spring, yield_beam, yield_spring
from pliant.kernels.springs.laws.rolling import roll
from pliant.kernels.springs.laws.spring import measure, spring
from pliant.kernels.springs.laws.volume import volume
from pliant.kernels.springs.problem import RolloutProblem


def reference_rollout(problem: RolloutProblem) -> tuple[Tensor, Tensor]:
    """The `path` and the `last` state of `pliant.solvers.springs.autograd.rollout`, for no surface."""
    rows, values, dt = problem.topology.rows, problem.values, problem.dt
    index = ElementArrays(*(torch.as_tensor(kind).T for kind in rows))
    # Components lead, as the laws expect: a table is (4, B, R).
    pose, rate = problem.start.permute(1, 3, 0, 2)
    first = values._replace(holds=values.holds[:, 0], frame_holds=values.frame_holds[:, 0])
    params, path = ElementArrays(*map(_unpack, first, LAYOUTS)), []
    for step in range(problem.steps):
        params = params._replace(
            holds=_unpack(values.holds[:, step], LAYOUTS.holds),
            frame_holds=_unpack(values.frame_holds[:, step], LAYOUTS.frame_holds),
        )
        for done in range(problem.substeps):
            pose, rate = _substep(pose, rate, index, params, dt, (problem.substeps - done) * dt)
        params = _after_plastic_flow(pose, index, params)
        path.append(pose[1:, :, : len(rows.nodes)].permute(1, 2, 0))
    return torch.stack(path, 1), torch.stack([pose, rate]).permute(2, 0, 3, 1)


def _after_plastic_flow(pose: Tensor, index: ElementArrays, values: ElementArrays) -> ElementArrays:
    w, x, springs, beams = pose[0], pose[1:], values.springs, values.beams
    if index.spring_yields.numel():
        i, j = index.springs
        springs = yield_spring(x[..., j] - x[..., i], springs[0], *values.spring_yields), *springs[1:]
    if index.beam_yields.numel():
        _, _, p, q = index.beams
        frames = (w[:, p], x[..., p]), (w[:, q], x[..., q])
        beams = *yield_beam(frames, beams[:3], *values.beam_yields), *beams[3:]
    return values._replace(springs=springs, beams=beams)


def _unpack(values: Tensor, layout: str) -> tuple[Tensor, ...]:
    parts = values.permute(2, 0, 1).split([3 if letter == "v" else 1 for letter in layout])
    return tuple(part if len(part) == 3 else part[0] for part in parts)


def _loads(pose: Tensor, rate: Tensor, index: ElementArrays, values: ElementArrays) -> Tensor:
    """Forces and torques (3, B, R)."""
    x, v = pose[1:], rate[1:]
    i, j = index.springs
    span, span_rate = x[..., j] - x[..., i], v[..., j] - v[..., i]
    if index.spring_yields.numel():
        force = plastic_spring(span, span_rate, values.springs, *values.spring_yields)
    else:
        force = spring(measure(span), span_rate, values.springs)
    parts = [(i, force), (j, -force)]

    i, j, p, q = index.beams
    frames = (pose[0][:, p], x[..., p]), (pose[0][:, q], x[..., q])
    force, first, second = beam(
        x[..., j] - x[..., i], v[..., j] - v[..., i], frames, (v[..., p], v[..., q]), values.beams
    )
    parts += [(i, force), (j, -force), (p, first), (q, second)]

    i, *corners = index.volumes
    a, b, c = (x[..., corner] - x[..., i] for corner in corners)
    forces = volume(a, b, c, values.volumes)
    parts += [*zip(corners, forces, strict=True), (i, -(forces[0] + forces[1] + forces[2]))]

    load = torch.zeros_like(x)
    for where, amount in parts:
        load = load.index_add(2, where, amount)
    return load


def _substep(
    pose: Tensor, rate: Tensor, index: ElementArrays, values: ElementArrays, dt: float, time_left: float
) -> tuple[Tensor, Tensor]:
    load = _loads(pose, rate, index, values)
    (nodes,), (frames,), (held,), (held_frames,) = index.nodes, index.frames, index.holds, index.frame_holds
    w, x, v = pose[0], pose[1:], rate[1:]
    v = v.index_copy(2, nodes, kick(x[..., nodes], v[..., nodes], load[..., nodes], values.nodes, dt))
    v = v.index_copy(2, frames, kick_frame(v[..., frames], load[..., frames], values.frames, dt))
    rolling, wheels = index.rollers
    velocity, spin = roll(x[..., rolling], v[..., rolling], v[..., wheels], values.rollers, dt)
    v = v.index_copy(2, rolling, velocity).index_copy(2, wheels, spin)
    v = v.index_copy(2, held, hold(x[..., held], v[..., held], values.holds, time_left))
    spin = hold_frame(
        (w[:, held_frames], x[..., held_frames]), v[..., held_frames], values.frame_holds, time_left
    )
    v = v.index_copy(2, held_frames, spin)

    new_w, new_axis = drift_frame((w[:, frames], x[..., frames]), v[..., frames], dt)
    x = x.index_copy(2, nodes, x[..., nodes] + v[..., nodes] * dt).index_copy(2, frames, new_axis)
    return torch.cat([w.index_copy(1, frames, new_w)[None], x]), torch.cat([rate[:1], v])
