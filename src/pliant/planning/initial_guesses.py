"""The primitives that a search starts from: the heuristics' guesses, and what is left of the last plan."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from pliant.errors import InputError
from pliant.geometry import quaternions as q
from pliant.planning.carries import Carries
from pliant.planning.guesses import Guess, Heuristic
from pliant.planning.motion import ToolMotion
from pliant.planning.primitives import GRASP, KNOTS, PUSH, MotionPrimitives, TrajectoryGenerator
from pliant.planning.pushes import Presses, Pushes
from pliant.planning.tools import ContactPose, Effectors

HEURISTICS: dict[str, type[Heuristic]] = {"carry": Carries, "push": Pushes, "press": Presses}
# MPPI's noise scale for the controls, whose range is -1 to 1.
_CONTROL_NOISE = 0.4
# Shares of the noise on a shift along the table: on the height, and on a tilt as against a yaw.
_VERTICAL_NOISE, _TILT_NOISE = 0.5, 0.5
# The share of it for a push. One that swerves along the object's side is hard to predict.
_PUSH_NOISE = 0.5


def initial_guesses(
    generator: TrajectoryGenerator, tools: Effectors, count: int, rng: np.random.Generator
) -> MotionPrimitives | None:
    """At most `count` primitives, with varied contacts and paths. Actuators get random levels."""
    found = list(itertools.islice(_guesses(generator, tools), count))
    if not found:
        return None
    controls = generator.control_bounds.shape[1]
    guesses = [found[index % len(found)] for index in range(count if controls else len(found))]
    # The first guess is mid-range. The others alternate between constant and varying levels.
    levels = [
        rng.uniform(-1, 1, (1 if index % 2 else KNOTS, controls)) * min(index, 1) * np.ones((KNOTS, 1))
        for index in range(len(guesses))
    ]
    return _primitives(generator, guesses, np.array(levels))


def _guesses(generator: TrajectoryGenerator, tools: Effectors) -> Iterator[Guess]:
    """Of each kind of motion that is allowed and likely to help, in turn."""
    objective, particles = generator.objective, generator.simulation.positions[0].detach()
    given = [set(goal.motions) for goal in objective.goals if goal.motions is not None]
    if unknown := set().union(*given) - set(HEURISTICS):
        raise InputError(f"A goal's `motions` has {min(unknown)!r}. Choose from: {', '.join(HEURISTICS)}.")
    targets = objective.target_positions(particles).double().numpy()
    if given:
        names = [name for name in HEURISTICS if all(name in each for each in given)]
    else:
        # A grasp controls a rope or a cloth better than a push does. After a push nothing is held.
        names = (
            list(HEURISTICS) if generator.scene.geometry.kind == "solid" and generator.release else ["carry"]
        )
    return _in_turn([HEURISTICS[name](generator, tools, targets) for name in names])


def _in_turn(sources: list[Iterable[Guess]]) -> Iterator[Guess]:
    return (each for group in itertools.zip_longest(*sources) for each in group if each)


def _primitives(generator: TrajectoryGenerator, guesses: list[Guess], levels: np.ndarray) -> MotionPrimitives:
    """With the normalised controls `levels` (B, KNOTS, A)."""
    count, grippers = len(guesses), generator.scene.grippers
    kinds, position, rotation = (np.zeros((count, grippers, *shape)) for shape in ((), (3,), (4,)))
    ranks: dict[bytes, int] = {}
    for row, guess in enumerate(guesses):
        for gripper, contact in guess.contacts.items():
            kinds[row, gripper], (position[row, gripper], rotation[row, gripper]) = guess.kind, contact
    rank = [ranks.setdefault(each.tobytes(), len(ranks)) for each in position]
    tensor = generator.control_bounds.new_tensor
    knots = tensor(
        np.concatenate([np.reshape([each.knots for each in guesses], (count, KNOTS, -1)), levels], 2)
    )
    noise = tensor(np.array([_noise_scale(generator, each) for each in guesses]))
    return MotionPrimitives(
        torch.zeros(count).long(),
        torch.from_numpy(kinds).long(),
        tensor(position),
        tensor(rotation),
        torch.tensor(rank),
        knots,
        knots,
        noise,
    )


def _noise_scale(generator: TrajectoryGenerator, guess: Guess) -> np.ndarray:
    """(1, 6 H + A). It grows with the object's size and with the tools' travel.

    Over a table a tool tilts only if the guess does, and a pusher keeps its orientation and its height.
    """
    scene, is_push = generator.scene, guess.kind == PUSH
    length = 0.02 * scene.geometry.size + 0.12 * np.linalg.norm(guess.knots[-1, :, :3], axis=-1)
    length *= _PUSH_NOISE if is_push else 1
    yaw = np.minimum(3 * length / scene.geometry.size, 0.4) * (not is_push)
    tilt = _TILT_NOISE * yaw * (guess.knots[..., 3:5].any((0, 2)) | (scene.ground is None))
    height = _VERTICAL_NOISE * length * (guess.knots[..., 2].any(0) | (not is_push))
    tools = np.column_stack([length, length, height, tilt, tilt, yaw]).ravel()
    return np.append(tools, np.full(generator.control_bounds.shape[1], _CONTROL_NOISE))[None]


def warm_start(generator: TrajectoryGenerator, remaining: ToolMotion) -> MotionPrimitives | None:
    """The next carry in the `remaining` motion of a plan as a primitive, or None if it has none.

    It includes the grasps that are still to be made. Its noise is halved, since it is already optimised.
    """
    closed, grippers = remaining.closed[0], generator.scene.grippers
    changes = [*(closed.diff(dim=0).any(1).nonzero()[:, 0] + 1).tolist(), remaining.steps]
    closing = (closed[changes[0]] & ~closed[0])[:grippers].nonzero()[:, 0].tolist()
    first = changes.pop(0) if closing else 0
    if changes[0] == first or not (closed[first].any() or remaining.controls.numel()):
        return None
    knots = remaining.map(lambda each: each[0, torch.linspace(first, changes[0], KNOTS + 1).round().long()])
    turns = q.rotation_vector(q.compose(knots.rotation[1:], q.inverse(knots.rotation[0])))
    offsets = torch.cat([knots.position[1:] - knots.position[0], turns], -1) * knots.closed[0, :, None]
    contacts = {
        each: ContactPose(knots.position[0, each].numpy(), knots.rotation[0, each].numpy())
        for each in closing
    }
    levels = generator.normalised_controls(knots.controls[1:]).numpy()
    found = _primitives(generator, [Guess(GRASP, contacts, offsets.numpy())], levels[None])
    found.noise_scale.div_(2)
    return found
