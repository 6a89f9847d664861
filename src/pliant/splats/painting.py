"""Colours Gaussians from all the frames of a video, in which their poses are known.

With w_ix the blending weight of Gaussian i at pixel x, and e_x that pixel's colour error, a view updates

    n_i += sum_x w_ix,      colour_i += sum_x w_ix e_x / n_i.

That is a running mean over the views in which a Gaussian is visible. The sums are gradients of the
rasteriser.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pliant.data.capture.reader import View
from pliant.geometry.sampling import subsample_randomly
from pliant.perception.images import grown
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import BLACK, CONSTANT
from pliant.splats.rasteriser import rasterise
from pliant.splats.target import ViewTarget, framed

# The first frame counts as so many views, since only there the pose is exact. Repeats of it sharpen.
_FIRST_WEIGHT, _FIRST_REPEATS = 60.0, 4
# A Gaussian is unseen below this share of the typical weight in one view, and its guess counts as so many.
_UNSEEN, _GUESS_WEIGHT = 0.15, 2.0
# The guess is the median of so many neighbours, among so many that were seen. That leaves out a print.
_NEIGHBOURS, _SEEN_SAMPLES = 48, 1500
# The base coefficients of black and white. Below black, a colour would have no gradient.
_BASE_RANGE = (BLACK, 0.5 / CONSTANT)


def discs(centres: np.ndarray, normals: np.ndarray, spacing: np.ndarray | float) -> Splats:
    """Grey Gaussians that cover a surface, from samples (n, 3) m `spacing` m apart and their `normals`."""
    across = np.eye(3) - 0.98 * normals[:, :, None] * normals[:, None]
    arrays = centres, np.reshape((0.65 * spacing) ** 2, (-1, 1, 1)) * across, np.full(len(centres), 0.97)
    return Splats(*(torch.tensor(each).float() for each in (*arrays, np.zeros((len(centres), 1, 3)))))


def painted(
    splats: Splats, first: Sequence[View], later: Iterable[tuple[Splats, Sequence[View]]] = ()
) -> Splats:
    """`splats`, posed as in the `first` views, with new base colours. `later` has more poses and views."""
    harmonics = splats.harmonics.detach().clone()
    for _ in range(_FIRST_REPEATS):
        errors, counts = _blended_errors(splats, harmonics[:, 0], first)
        harmonics[:, 0] = (harmonics[:, 0] + errors / counts.clamp(min=1e-2)).clamp(*_BASE_RANGE)
    typical = counts.square().sum() / counts.sum().clamp(min=1e-9)
    is_seen = counts[:, 0] > _UNSEEN * typical
    _guess_unseen(splats, harmonics, is_seen)
    weights = torch.where(is_seen[:, None], _FIRST_WEIGHT * typical, _GUESS_WEIGHT * typical).clamp(min=1e-9)
    for posed, views in later:
        errors, counts = _blended_errors(posed, harmonics[:, 0], views)
        weights = weights + counts
        harmonics[:, 0] = (harmonics[:, 0] + errors / weights).clamp(*_BASE_RANGE)
    return replace(splats, harmonics=harmonics)


def _blended_errors(splats: Splats, base: Tensor, views: Sequence[View]) -> tuple[Tensor, Tensor]:
    """sum w e (N, 3), in units of the `base` coefficients (N, 3), and sum w (N, 1), over the `views`."""
    errors, counts = torch.zeros_like(base), torch.zeros_like(base)
    for view in views:
        if view.mask is None or not view.mask.any():
            continue
        # The outline's pixels have some of the background's colour, but a thin rope has no others.
        inner = grown(view.mask, -1)
        target = ViewTarget(framed(replace(view, mask=inner | (view.mask & ~grown(inner, 2)))))
        assert target.mask is not None
        with torch.enable_grad():
            own = base.detach().requires_grad_()
            picture = rasterise(
                replace(splats, harmonics=torch.cat([own[:, None], splats.harmonics[:, 1:]], 1)),
                target.camera,
            )
            counted = (target.mask * target.visible)[..., None].to(base).expand_as(picture.color)
            misses = target.color.permute(1, 2, 0) - picture.color.detach() / picture.alpha.detach()[
                ..., None
            ].clamp(min=1e-3)
            errors += (
                torch.autograd.grad(picture.color, own, counted * misses, retain_graph=True)[0] / CONSTANT**2
            )
            counts += torch.autograd.grad(picture.color, own, counted)[0] / CONSTANT
    return errors, counts.amax(1, keepdim=True)


def _guess_unseen(splats: Splats, harmonics: Tensor, is_seen: Tensor) -> None:
    """In place, give the Gaussians that are not `is_seen` (N,) the usual colour of the surface nearby."""
    centres = splats.centres.numpy(force=True)
    sources = subsample_randomly(np.flatnonzero(is_seen), _SEEN_SAMPLES)
    if len(sources) and not is_seen.all():
        tree = KDTree(centres[sources])
        nearest = tree.query(centres[~is_seen.numpy()], range(1, min(_NEIGHBOURS, len(sources)) + 1))[1]
        harmonics[~is_seen] = 0
        harmonics[~is_seen, 0] = harmonics[sources, 0][nearest].median(1).values
