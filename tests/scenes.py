"""Small generated objects, and springs models with known constants."""

import dataclasses

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import pliant
from pliant.models import ModelSettings, Springs
from pliant.models.common.grasp import FIRM_PADS, GraspModel
from pliant.models.springs.contact import Contact

G = 9.81


def chain(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


def rope(count=9, length=0.8):
    return {"points": np.linspace([0, 0, 0], [length, 0, 0], count), "edges": chain(count)}


def arc(count=9):
    angle = np.linspace(0.3, np.pi - 0.3, count)
    return {
        "points": 0.3 * np.column_stack([np.cos(angle), 0 * angle, -np.sin(angle)]),
        "edges": chain(count),
    }


def branched():
    main = arc(7)
    branch = main["points"][3] + np.outer([1, 2], [0.02, 0.07, -0.08])
    return {
        "points": np.vstack([main["points"], branch]),
        "edges": np.vstack([main["edges"], [[3, 7], [7, 8]]]),
    }


def cloth(rows=4, columns=4, spacing=0.08):
    corner = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corner + np.array([0, 1, columns]), corner + np.array([1, columns + 1, columns])])
    return {"points": np.mgrid[:rows, :columns, :1].reshape(3, -1).T * spacing, "faces": faces}


def block(side=3, spacing=0.06):
    return {"points": np.mgrid[:side, :side, :side].reshape(3, -1).T * spacing}


SHAPES = {"rope": arc, "branched": branched, "cloth": cloth, "solid": block}
DRIVEN = {"rope": [0, 1, 7, 8], "branched": [0, 1, 5, 6], "cloth": [0, 3], "solid": [2, 5]}


def at_rest(shape, seconds=1.0, rate=100, **keys):
    """An episode in which the shape never moves: a start, and actions that hold still."""
    time = np.arange(round(seconds * rate) + 2) / rate
    points = np.tile(shape["points"], (len(time), 1, 1))
    return pliant.Episode(**(shape | keys | {"time": time, "points": points}))


def wave(time, seed, size=0.08):
    """(T, 3) m, smooth and starting at rest."""
    rng = np.random.default_rng(seed)
    ramp = np.clip((time - time[1]) / 0.4, 0, 1)[:, None] ** 2
    return size * ramp * np.sin(time[:, None] * rng.uniform(3, 9, 3) + rng.uniform(0, 6, 3))


def shaken(shape, driven, seconds=1.0, seed=0, **keys):
    """As `at_rest`, with each pair of driven points waved about."""
    episode = at_rest(shape, seconds, driven=driven, **keys)
    points = episode.points.copy()
    for place, point in enumerate(driven):
        points[:, point] += wave(episode.time, [seed, place // 2])
    return episode.with_points(points)


def springs(episode, *, rests_as_seen=False, gravity=None, **constants):
    """A model of the episode's object. By default its rest shape is the straightened first guess."""
    # The few points of a script are all its nodes, so that closed forms hold.
    max_nodes = episode.point_count if episode.point_count < 16 else None
    model = Springs.create([episode], ModelSettings(max_nodes=max_nodes))
    if rests_as_seen:
        model = Springs.of(dataclasses.replace(model.structure, rest=model.structure.reference), model.stats)
    # The points of a script do not follow its grippers, so what was found out about them is nonsense.
    model.grippers = GraspModel(episode.gripper_count, len(model.structure.rest), model.constants.spacing)
    # As wide as a fit starts it along a surface, so that it finds the nodes of these coarse meshes.
    model.grippers.start_from(max(0.022, 1.3 * model.constants.spacing), FIRM_PADS)
    model.contact = Contact(model.structure, episode.gripper_count, model.constants.spacing)
    if gravity is not None:
        model.gravity.copy_(torch.tensor(gravity))
    model.constants.set(**constants)
    return model


def simulate(model, episode, **options):
    return pliant.Twin(model).predict(episode, **options)


def start_and_actions(model, episode, steps):
    state, _, actions = pliant.Twin(model).start(episode)
    return state, actions.between(0, steps)


def moved(episode, rotation, shift=(0, 0, 0)):
    """The whole scene, turned by a SciPy rotation and then shifted."""

    def move(points):
        return points @ rotation.as_matrix().T + shift

    changes = {"points": move(episode.points)}
    if episode.gripper_position is not None:
        own = Rotation.from_quat(episode.gripper_rotation.reshape(-1, 4), scalar_first=True)
        turned = (rotation * own).as_quat(scalar_first=True).reshape(episode.gripper_rotation.shape)
        changes |= {"gripper_position": move(episode.gripper_position), "gripper_rotation": turned}
    return dataclasses.replace(episode, **changes)


def gripped(shape, point, seconds=1.0, closed=slice(None), seed=0, **keys):
    """As `at_rest`, with a gripper that starts on `point`, rises, waves and turns."""
    episode = at_rest(shape, seconds, **keys)
    time, switch = episode.time, np.zeros((episode.frame_count, 1), bool)
    switch[closed] = True
    since = np.maximum(time - time[max(1, switch.argmax())], 0)
    path = shape["points"][point] + np.outer(since**2, [0, 0, 0.2]) + wave(time, seed) * since[:, None]
    rotation = Rotation.from_rotvec(np.outer(since**2, [0.3, -0.5, 0.8])) * Rotation.from_rotvec(
        [0.4, 0.2, 0]
    )
    return dataclasses.replace(
        episode,
        gripper_position=path[:, None],
        gripper_rotation=rotation.as_quat(scalar_first=True)[:, None],
        gripper_closed=switch,
    )


TRUE_CABLE = {"bend": 0.03, "stretch": 600.0, "bend_viscosity": 1e-3, "drag": 1.0}


def swings(count, seconds=1.2):
    """A cable of 0.1 kg with the constants `TRUE_CABLE`, swung by two clamps."""
    scripts = [shaken(arc(), [0, 1, 7, 8], seconds, seed, mass=0.1) for seed in range(count)]
    model = springs(scripts[0], **TRUE_CABLE)
    return [
        dataclasses.replace(simulate(model, script), name=f"swing{k}", clamp_wrench=None)
        for k, script in enumerate(scripts)
    ]
