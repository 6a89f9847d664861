"""A twin's predicted motion, joined with whatever it is drawn as: Gaussians, a mesh or points."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree

from pliant.data.capture.reader import View
from pliant.data.episode import Episode
from pliant.data.scans import scan_of
from pliant.errors import InputError, PliantWarning
from pliant.geometry.registration import Template, track_template
from pliant.geometry.sampling import subsample_evenly
from pliant.geometry.shape import structure_from_scans
from pliant.geometry.structure import nodes_from_points
from pliant.rollout.windows import particle_paths
from pliant.splats.gaussians import Splats
from pliant.splats.painting import painted
from pliant.tracking.recording import Film
from pliant.twin.animation import Animation, GaussianAnimation
from pliant.twin.appearance import Appearance
from pliant.twin.prediction import RolloutInput, predict_particles, repaired_for
from pliant.twin.storage import TwinData

# The size of the skinning mesh for a model with no mesh of its own. A shape from video gets as many nodes.
_SKINNING_NODES = 150
# The frames of a video from which the Gaussians take their colours.
_PAINTED_FRAMES = 16


def animate_at_rest(twin: TwinData) -> Animation:
    """A single frame of the twin in its reference pose."""
    time, device, appearance = np.zeros(1), twin.model.device, twin.appearance
    if gaussians := twin.model.object.gaussians:
        return GaussianAnimation(time, gaussians.control_points[None], device=device, gaussians=gaussians)
    if appearance:
        return Animation(time, appearance.pose[None], appearance.structure, appearance, device)
    if structure := twin.model.object.structure:
        return Animation(time, structure.reference[None], structure)
    raise InputError("The twin has neither splats nor a shape of its own. Give an episode to draw.")


@torch.no_grad()
def animate_episode(
    twin: TwinData, episode: Episode, observe: int, views: Sequence[View], *, warn: bool
) -> Animation:
    """As `Twin.animate`, for a repaired episode. `warn` is for actions outside those of the fit."""
    model, prepared = twin.model, RolloutInput.of(twin.model, episode, observe)
    prepared.warn_if_outside(twin.actions if warn else None)
    if gaussians := model.object.gaussians:
        start, future, *_ = particle_paths(gaussians.control_point_model(), [prepared.window])
        path = torch.cat([start.expand(observe, -1, -1), future[0]]).double().numpy() + prepared.origin
        return GaussianAnimation(episode.time, path, device=model.device, gaussians=gaussians)

    path, is_registered = predict_particles(model, prepared), prepared.registration is not None
    appearance, structure = twin.appearance, model.object.structure
    if appearance and not structure:
        # The particles are bare points, so the mesh that carries the Gaussians has to follow them.
        try:
            scan = dataclasses.replace(scan_of(episode), points=path, tracked=True)
            path = track_template(Template(appearance.structure), scan).path
            structure, is_registered = appearance.structure, True
        except InputError as error:
            message = f"is not the object of the twin's splats ({error}), so points are drawn."
            warnings.warn(f"{episode.label}: {message}", PliantWarning, stacklevel=3)
            appearance = None
    if appearance and is_registered and views:
        path = appearance.resolve_symmetry(path, observe - 1, views)
    return Animation(episode.time, path, structure, appearance, model.device)


def bind_appearance(twin: TwinData, splats: Splats, episode: Episode) -> Appearance:
    """`splats`, skinned to the twin's mesh as that lies in the episode's first frame."""
    if twin.model.object.gaussians:
        raise InputError(f"A `{twin.model.name}` twin is made of its own Gaussians, and takes no others.")
    if structure := twin.model.object.structure:
        (repair,), observe = repaired_for(twin, [episode.frames(0, 3)], min(2, episode.frame_count - 1))
        pose = predict_particles(twin.model, RolloutInput.of(twin.model, repair.episode, observe))[0]
    else:
        structure = structure_from_scans([scan_of(episode)], None, _SKINNING_NODES)
        pose = track_template(Template(structure), scan_of(episode, slice(1))).path[0]
    template = Template(structure)
    gaps = KDTree(template.samples.on(pose)).query(splats.centres[splats.finite()].numpy(force=True))[0]
    if not (splats.finite().all() and len(gaps) and np.median(gaps) < 0.1 * template.size + template.spacing):
        raise InputError(
            f"{episode.label}: the splats are not finite, or not on the object in its first frame. Give "
            "those of the object alone, in the episode's axes."
        )
    return Appearance.bind(splats, template, pose, episode.world_from_camera)


def repainted(twin: TwinData, film: Film) -> Appearance:
    """The twin's appearance, which is bound in the `film`'s first frame, coloured from all of it."""
    appearance, episode, own = twin.appearance, film.episode, twin.model.object
    assert appearance
    template = Template(appearance.structure)
    if own.structure and own.has_same_points(episode, episode.frame_count):
        path = nodes_from_points(own.structure, episode.points).astype(np.float64)
    else:
        path = track_template(template, scan_of(episode)).path
    # A symmetric object may have been registered another way round this time.
    is_alike = np.linalg.norm(path[0] - appearance.pose, axis=1).mean() < template.spacing
    frames = subsample_evenly(np.flatnonzero(np.isfinite(path).all((1, 2)) & is_alike), _PAINTED_FRAMES)[1:]
    later = ((appearance.skinning(path[frame]), film.views(frame)) for frame in frames)
    return dataclasses.replace(appearance, splats=painted(appearance.splats, film.views(0), later))
