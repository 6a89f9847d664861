"""Brings a twin's state into line with a partial, noisy cloud."""

from dataclasses import replace

import numpy as np

from pliant.data.sampling import scatter
from pliant.errors import InputError
from pliant.physics.registration import Template
from pliant.physics.registration.following import outward_bias
from pliant.physics.registration.placing import misfit, place, tolerance
from pliant.physics.shape import Scan
from pliant.physics.structure.geometry import edge_lengths
from pliant.planning.simulation import Simulation

_POINTS, _FEWEST = 400, 8
# From stiff and trusting to supple and choosy: the stiffening, and the doubt in spacings.
_SCHEDULE = [(30.0, 3.0)] * 4 + [(8.0, 1.0)] * 4 + [(3.0, 0.5)] * 4


def corrected(simulation: Simulation, points: np.ndarray) -> Simulation:
    """The predicted pose is bent onto `points` (n, 3) m. What they do not show keeps its predicted shape.

    An object that is nowhere near the prediction is looked for afresh.
    """
    scene, anatomy, particles = simulation.scene, simulation.scene.anatomy, simulation.particles
    poses = scene.start.world_from_camera
    scan = Scan(points[None], False, scene.ground, None if poses is None else poses[:, :3, 3])
    if len(cloud := scatter(scan.cloud(0), _POINTS)) < _FEWEST:
        raise InputError(f"The cloud has {len(cloud)} points. Give at least {_FEWEST} on the object.")
    predicted, structure = anatomy.nodes_under(particles), anatomy.structure
    # Physics knows how far its edges are stretched, and a learned model only drifts.
    lengths = None if anatomy.places else edge_lengths(predicted, structure.edges)
    lowest = 0.0 if scene.ground is None else float(predicted[:, 2].min()) - scene.ground
    template = Template(structure, lengths, lowest if 0 < lowest < anatomy.template.spacing / 2 else 0.0)
    pose, bent = predicted, template.bent_as(predicted)
    for stiffening, doubt in _SCHEDULE:
        pose = bent.pull_onto(pose, cloud, scene.ground, doubt * template.spacing, stiffening)
    if misfit(template, pose, cloud) > tolerance(template) / 2:
        pose = _found_again(simulation, template, pose, cloud)
    pose = pose - outward_bias(template, pose, cloud, scan)
    moved = particles + anatomy.particles_on(pose) - anatomy.particles_on(predicted)
    state = scene.model.corrected(simulation.state, simulation.state.positions.new_tensor(moved[None]))
    return replace(simulation, state=state)


def _found_again(
    simulation: Simulation, template: Template, pose: np.ndarray, cloud: np.ndarray
) -> np.ndarray:
    """A pose from the cloud alone, the way round that is nearest `pose`; or that, if it fits as well."""
    missed = misfit(template, pose, cloud)
    try:
        fresh = place(template, cloud, simulation.scene.ground)
    except InputError as error:
        if missed <= tolerance(template):
            return pose
        raise InputError(
            f"The cloud cannot be matched to the twin: {error}. Give the object's points alone, in metres."
        ) from error
    if misfit(template, fresh, cloud) > 0.7 * missed:
        return pose
    ways = [fresh, *(each.on(fresh) for each in simulation.scene.anatomy.symmetries)]
    return min(ways, key=lambda way: np.linalg.norm(way - pose, axis=1).mean())
