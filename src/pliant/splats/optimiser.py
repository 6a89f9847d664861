"""The parameters of Gaussians during a reconstruction: Adam steps, bounds on shape, splitting and pruning.

As in Kerbl et al. (2023), scales are optimised as logarithms, opacities as logits and rotations as
quaternions of any length. Here the Gaussians with the largest gradients are split, so that their number
follows a schedule and not a threshold.
"""

import math

import torch
from scipy.spatial import KDTree
from torch import Tensor

from pliant.geometry import quaternions as q
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import BLACK, COEFFICIENT_COUNTS, from_colors
from pliant.splats.seeds import Seeds

# Adam's initial learning rates. That of the centres is in pixel widths, so it suits any scale of scene. That
# of the view-dependent colour is a twentieth of the base colour's, as in the paper.
_RATES = {
    "centres": 0.3,
    "log_scales": 0.015,
    "rotations": 0.005,
    "logits": 0.05,
    "harmonics_dc": 0.02,
    "harmonics_rest": 0.001,
}
# The rates decay exponentially to these fractions of their initial values.
_CENTRE_DECAY, _OTHER_DECAY = 0.03, 0.3
# Pixel widths. The images cannot constrain a smaller standard deviation.
_MIN_SCALE = 0.15
# Pixel widths. An isolated seed is most likely at a wrong depth, and a large one would hide the scene.
_MAX_INITIAL_SCALE = 2.0
# The longest axis over the second longest. This allows discs but not needles, which show once they are moved.
MAX_AXIS_RATIO = 3.0
# Translucent at first, so that Gaussians behind others get gradients too.
_INITIAL_OPACITY = 0.3
# Each half of a split has this share of the parent's optical depth, so that their sum over the image stays.
_SPLIT_DENSITY = 0.75


class SplatOptimiser:
    """Optimises Gaussians that start as spheres at `seeds`.

    Args:
        seeds: The initial centres and colours.
        degree: The degree of the spherical harmonics, 0 to 3.
        max_scale: The largest standard deviation in metres.
    """

    def __init__(self, seeds: Seeds, degree: int, max_scale: float) -> None:
        count, self._pixel = len(seeds.points), seeds.pixel
        self._log_scale_bounds = math.log(_MIN_SCALE * seeds.pixel), math.log(max_scale)
        # Each starts at a size in proportion to the mean distance to its three nearest neighbours.
        gaps = KDTree(seeds.points).query(seeds.points, [2, 3, 4])[0].mean(1, keepdims=True)
        values = {
            "centres": torch.tensor(seeds.points),
            "log_scales": torch.tensor(0.6 * gaps)
            .clamp(max=_MAX_INITIAL_SCALE * seeds.pixel)
            .log()
            .clamp(*self._log_scale_bounds)
            .repeat(1, 3),
            "rotations": torch.eye(1, 4).repeat(count, 1),
            "logits": torch.full((count,), _INITIAL_OPACITY).logit(),
            "harmonics_dc": from_colors(torch.tensor(seeds.colors)),
            "harmonics_rest": torch.zeros(count, COEFFICIENT_COUNTS[degree] - 1, 3),
        }
        self._parameters = {
            name: tensor.float().contiguous().requires_grad_() for name, tensor in values.items()
        }
        self._adam = torch.optim.Adam(
            [{"params": [tensor]} for tensor in self._parameters.values()], eps=1e-12, fused=True
        )
        # (N,) the norms of each centre's gradient, summed since the last densification.
        self._gradient_sums = torch.zeros(count)

    def __len__(self) -> int:
        return len(self._gradient_sums)

    def splats(self, *, base_color_only: bool = False) -> Splats:
        """The current Gaussians. With `base_color_only`, colour does not depend on the direction."""
        centres, log_scales, rotations, logits, dc, rest = self._parameters.values()
        harmonics = dc if base_color_only else torch.cat([dc, rest], 1)
        return Splats.from_axes(centres, log_scales.exp(), rotations, logits.sigmoid(), harmonics)

    def step(self, loss: Tensor, progress: float) -> None:
        """Take one Adam step on `loss` and clamp the scales. `progress`, 0 to 1, decays the rates."""
        self._adam.zero_grad()
        loss.backward()
        for group, (name, rate) in zip(self._adam.param_groups, _RATES.items(), strict=True):
            group["lr"] = rate * (
                self._pixel * _CENTRE_DECAY**progress if name == "centres" else _OTHER_DECAY**progress
            )
        self._adam.step()
        # Below black a colour has no gradient, and the Gaussian could never brighten again.
        self._parameters["harmonics_dc"].detach().clamp_(min=BLACK)
        gradients = self._parameters["centres"].grad
        assert gradients is not None
        self._gradient_sums += gradients.norm(dim=1)
        a, b, c = (
            (scales := self._parameters["log_scales"].detach()).clamp_(*self._log_scale_bounds).unbind(1)
        )
        median = a.minimum(b).maximum(a.maximum(b).minimum(c))
        scales.clamp_(max=median[:, None] + math.log(MAX_AXIS_RATIO))

    @torch.no_grad()
    def densify_and_prune(self, kept: Tensor, splits: int) -> None:
        """Drop all but the `kept` (N,), and split in two the `splits` with the largest gradient sums.

        The halves move apart along the longest axis and shrink along it. Both inherit the parent's Adam
        moments.
        """
        survivors = kept.nonzero()[:, 0]
        parents = survivors[self._gradient_sums[survivors].topk(min(splits, len(survivors))).indices]
        centres, log_scales, rotations, logits, *_ = self._parameters.values()
        length, axis = log_scales[parents].max(1)
        offsets = (
            0.6 * length.exp()[:, None] * q.axes(q.unit(rotations[parents]))[torch.arange(len(axis)), axis]
        )
        log_scales[parents, axis] -= math.log(1.5)
        centres[parents] -= offsets
        # The halves overlap. With the parent's opacity, each split of a misplaced one would hide more.
        opacities = logits[parents].sigmoid()
        logits[parents] = (1 - (1 - opacities) ** _SPLIT_DENSITY).logit(1e-6)
        order = torch.cat([survivors, parents])
        for group, (name, old) in zip(self._adam.param_groups, self._parameters.items(), strict=True):
            new = self._parameters[name] = old[order].requires_grad_()
            moments = self._adam.state.pop(old, {})
            self._adam.state[new] = {
                key: tensor[order] if tensor.ndim else tensor for key, tensor in moments.items()
            }
            group["params"] = [new]
        self._parameters["centres"][len(survivors) :] += 2 * offsets
        self._gradient_sums = torch.zeros(len(order))
