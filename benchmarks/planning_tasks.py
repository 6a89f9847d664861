"""Tasks for the xArm7 in MuJoCo, and the controller's closed-loop trials of them.

The controller gets colour and depth images with no masks, and its goal as words or as such images. The true
vertices only judge it.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

import pliant
from benchmarks.robot_world import RobotScene
from pliant import planning, tasks
from pliant.planning.crossings import gauss_codes
from pliant.robot.action_layout import ActionLayout
from pliant.robot.home import home_posture
from pliant.robot.rig import Rig
from pliant.synthetic import Specimen, World, cameras_for
from pliant.tasks.obstacles import episode_keys

CAMERAS, MAX_MOVES, RATE = 3, 8, 30
# Mean distances to the goal in metres: a trial succeeds below the first, and starts above the second, or if
# it is to push a rope above the third.
SUCCESS_DISTANCE, _START_DISTANCE, _PUSH_DISTANCE = 0.02, 0.08, 0.04
# Metres: each of the slot's two blocks along the rope, across it and upward, and the gap between them.
_BLOCK, _GAP = (0.04, 0.08, 0.05), 0.04
# Metres: the first arm's base, opposite the second's, and the ring about it in which starts and goals lie.
_BASE, _REACH = np.array([-0.45, 0, 0]), (0.2, 0.68)
# Metres, the thickness of a layer of cloth.
_LAYER = 0.004
# Seconds: what the planner is told of the servos' lag, and for how long the robot waits after a move.
_LAG, _SETTLING_TIME = 0.1, 0.2


class Setup(NamedTuple):
    """The `goals` (K, V, 3) m, alternative targets for the true vertices, and the `obstacles`."""

    goals: np.ndarray
    obstacles: tuple[tasks.Obstacle, ...] = ()


def _curve(world: World, headings: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """(2, V, 3) m, a rope with these `headings` (V - 1,) rad about a `middle` (2,) m, from either end."""
    flat = np.append(0, world.specimen.parameters.spacing * np.exp(1j * headings).cumsum())
    flat += middle @ [1, 1j] - flat.mean()
    points = np.column_stack([flat.real, flat.imag, world.points[:, 2]])
    return np.array([points, points[::-1]])


def _letter(world: World, rng: np.random.Generator) -> np.ndarray:
    """(V - 1,) rad, the headings of a U, an S or an L."""
    bends = [
        ((0, 0.25, 0.75, 1), (0, 0, 1, 1)),
        ((0, 0.5, 1), (0, 0.7, 0)),
        ((0, 0.35, 0.65, 1), (0, 0, 0.5, 0.5)),
    ]
    along = np.linspace(0, 1, len(world.points) - 1)
    return np.pi * rng.choice([-1, 1]) * np.interp(along, *bends[rng.integers(3)])


def _shape(world: World, rng: np.random.Generator) -> Setup:
    """A letter, anywhere near the middle of the table and any way round."""
    return Setup(_curve(world, _letter(world, rng) + rng.uniform(0, 2 * np.pi), rng.uniform(-0.05, 0.05, 2)))


def _pushed_shape(world: World, rng: np.random.Generator) -> Setup:
    """A letter, where the rope lies and along it."""
    headings, middle = _letter(world, rng), world.points.mean(0)[:2]
    now, letter = (
        (each[:, :2] - middle) @ [1, 1j] for each in (world.points, _curve(world, headings, middle)[0])
    )
    return Setup(_curve(world, headings + np.angle(np.vdot(letter, now)), middle))


def _slot(world: World, rng: np.random.Generator) -> Setup:
    """Straight, with its middle in the gap. The blocks stand clear of the rope at the start."""
    while True:
        angle, middle = rng.uniform(0, 2 * np.pi), rng.uniform(-0.15, 0.15, 2)
        centres = middle + np.outer([-1, 1], [-np.sin(angle), np.cos(angle)]) * (_GAP + _BLOCK[1]) / 2
        if np.linalg.norm(centres[:, None] - world.points[:, :2], axis=-1).min() > 0.07:
            blocks = tuple(tasks.Obstacle([*centre, 0], box=_BLOCK, yaw=angle) for centre in centres)
            return Setup(_curve(world, np.full(len(world.points) - 1, angle), middle), blocks)


def _pose(world: World, rng: np.random.Generator) -> Setup:
    """Shifted by 10 to 18 cm, and turned by up to 60 degrees."""
    points, angle = world.points, rng.uniform(0, 2 * np.pi)
    turned = Rotation.from_rotvec([0, 0, rng.uniform(-1, 1) * np.pi / 3]).apply(points - points.mean(0))
    shift = rng.uniform(0.1, 0.18) * np.array([np.cos(angle), np.sin(angle), 0])
    return Setup((turned + points.mean(0) + shift)[None])


def _folded(world: World, *creases: float) -> Setup:
    """Any one edge over the first of the `creases`, and then the opposite edge over the second.

    Each is a share of the cloth's length, from its middle towards that edge.
    """
    points, goals = world.points, []
    for angle in np.arange(4) * np.pi / 2:
        along = (world.rest[:, :2] - world.rest[:, :2].mean(0)) @ [np.cos(angle), np.sin(angle)]
        direction = np.linalg.lstsq(points[:, :2] - points[:, :2].mean(0), along)[0]
        goals.append(points.copy())
        for layer, (side, crease) in enumerate(zip((1, -1), creases, strict=False), 1):
            beyond = (side * along - crease * np.ptp(along)).clip(0)
            goals[-1][:, :2] -= 2 * side * np.outer(beyond, direction / np.linalg.norm(direction))
            goals[-1][:, 2] += layer * _LAYER * (beyond > 0)
    return Setup(np.array(goals))


@dataclasses.dataclass(frozen=True)
class Task:
    """An object of one `kind`, so many `arms`, and the goal in `words`, or with none as images."""

    heading: str
    kind: str
    setup: Callable[[World, np.random.Generator], Setup]
    words: str = ""
    arms: int = 1
    least_distance: float = 0.0
    motions: tuple[str, ...] | None = None


TASKS = {
    "shape": Task("Shape a rope", "rope", _shape, least_distance=_START_DISTANCE),
    "slot": Task("Rope through a slot", "rope", _slot, least_distance=_START_DISTANCE),
    "fold": Task("Fold, two arms", "cloth", lambda world, _: _folded(world, 0), "fold it in half", 2),
    "pose": Task("Solid to a pose", "solid", _pose, least_distance=_START_DISTANCE),
    "one-arm": Task("Fold, one arm", "cloth", lambda world, _: _folded(world, 0), "fold it in half"),
    "thirds": Task(
        "Fold in thirds", "cloth", lambda world, _: _folded(world, 1 / 6, 1 / 6), "fold it in thirds", 2
    ),
    "push": Task("Push a rope", "rope", _pushed_shape, least_distance=_PUSH_DISTANCE, motions=("push",)),
    "knot": Task("Tie a knot", "rope", lambda world, _: Setup(world.points[None]), "tie a knot"),
}


class Trial:
    """One of the `TASKS`, drawn by a `seed` and an `index`, for the robot in a `urdf`.

    Attributes:
        moves: How many have been made, of the `most` that are allowed.
    """

    def __init__(self, name: str, urdf: Path, seed: int, index: int, most: int = MAX_MOVES) -> None:
        self.name, self.task, rng = (
            name,
            TASKS[name],
            np.random.default_rng([seed, index, list(TASKS).index(name)]),
        )
        specimen, self.moves, self.most = Specimen(self.task.kind), 0, most
        while True:
            bare = World(specimen, seed=rng.integers(2**32, size=2).tolist())
            self.goals, obstacles = self.task.setup(bare, rng)
            radii = np.linalg.norm(np.vstack([bare.points, *self.goals])[:, :2] - _BASE[:2], axis=1)
            distance = np.linalg.norm(self.goals - bare.points, axis=-1).mean(1).min()
            if _REACH[0] < radii.min() and radii.max() < _REACH[1] and distance >= self.task.least_distance:
                break
        self._cameras = [
            tasks.TaskCamera(each.name, pose=each.pose, size=each.size, intrinsics=each.K)
            for each in cameras_for(specimen, CAMERAS)
        ]
        self.world = RobotScene(*_rig(urdf, self.task.arms, bare.points[:, 2].max()), specimen, obstacles)
        self.goal: planning.Goal = planning.Command(self.task.words)
        if not self.task.words:
            self.world.lay(self.goals[0])
            self.goal = planning.GoalPhoto(self.views())
            self.goal.motions = self.task.motions
        self.world.lay(bare.points)

    def views(self) -> list[planning.View]:
        return [
            planning.View(each.camera, each.color, each.depth) for each in self.world.views(self._cameras)
        ]

    @property
    def distance(self) -> float:
        """Metres, the vertices' mean distance to the nearest goal."""
        return float(np.linalg.norm(self.goals - self.world.nodes, axis=-1).mean(1).min())

    @property
    def succeeded(self) -> bool:
        if self.name == "knot":
            return gauss_codes(self.world.nodes[None])[0] in ((-1, 2, -3, 1, -2, 3), (1, -2, 3, -1, 2, -3))
        return self.distance < SUCCESS_DISTANCE and (not self.world.obstacles or self._is_through())

    def _is_through(self) -> bool:
        """Whether the rope enters the gap at one end and leaves at the other, under the blocks' tops."""
        boxes = episode_keys(self.world.obstacles)["boxes"]
        turn = Rotation.from_quat(boxes[0, 6:], scalar_first=True)
        local = turn.inv().apply(self.world.nodes - boxes[:, :3].mean(0))
        fine = np.linspace(local[:-1], local[1:], 8, axis=1).reshape(-1, 3)
        inside = (np.abs(fine[:, 1]) < _GAP / 2) & (fine[:, 2] < _BLOCK[2] / 2)
        runs = np.split(fine[:, 0] * inside, np.flatnonzero(~inside))
        return any(len(run) and run.min() < -_BLOCK[0] / 2 and run.max() > _BLOCK[0] / 2 for run in runs)

    def controller(self, twin: pliant.Twin, **settings: int) -> planning.Controller:
        scene = self.world
        start = planning.look(twin, self.views(), ground=0.0, **episode_keys(scene.obstacles))
        return planning.Controller(twin, start, self.goal, robot=scene.rig, **settings)

    def execute(self, plan: planning.Plan) -> None:
        layout = ActionLayout(self.world.rig, "joints", self.world.home)
        for action in plan.actions("joints", RATE):
            self.world.target = layout.joint_targets(action[None], self.world.target[None])[0]
            self.world.advance(1 / RATE)
        self.world.advance(_SETTLING_TIME)

    def run(self, controller: planning.Controller) -> None:
        """Until it plans no move."""
        while self.moves < self.most and (plan := controller.step(self.views())).moves:
            self.execute(plan)
            self.moves += 1


def _rig(urdf: Path, count: int, top: float) -> tuple[Rig, np.ndarray]:
    """So many arms, and their joints (J,) above an object up to z = `top` m. Two wait to either side."""
    places = [{"position": _BASE}, {"position": -_BASE, "yaw": np.pi}][:count]
    rig = Rig([tasks.Arm(urdf, time_constant=_LAG, **each) for each in places])
    home = home_posture(rig, np.zeros(2), 0.0, top + 0.05, 0.5)
    for arm, joints in zip(rig.arms, home[rig.arm_joints].reshape(count, -1), strict=True):
        arm.joints = joints
    return rig, home
