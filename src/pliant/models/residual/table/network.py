"""The network that slides the particles."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pliant.models.residual.table.inputs import BASES, FEATURES, SlideInputs

_WIDTH = 48
# Of the object's size, the longest offset. It keeps a long rollout near its backbone.
_MAX_OFFSET = 0.12


class SlideNetwork(nn.Module):
    """A PointNet with no memory, so that it runs on all steps at once. Its gains start at zero.

    With each W a linear layer of its own, from a node's features f:

        e = silu(W f),    gains = tanh(W silu(W e + W [mean e, mean of e near the tools])).
    """

    def __init__(self, size: float) -> None:
        super().__init__()
        self._max_offset = _MAX_OFFSET * size
        self.embed, self.node = nn.Linear(FEATURES, _WIDTH), nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.context, self.gains = nn.Linear(2 * _WIDTH, _WIDTH), nn.Linear(_WIDTH, BASES)
        nn.init.zeros_(self.gains.weight)
        nn.init.zeros_(self.gains.bias)

    def forward(self, inputs: SlideInputs, offsets: Tensor) -> Tensor:
        """(B, T, P, 3) m, the offsets after each step, from the `offsets` (B, P, 3) m before the first."""
        codes = silu(self.embed(inputs.features))
        context = self.context(torch.cat([codes.mean(2, keepdim=True), inputs.at_tools @ codes], -1))
        gains = self.gains(silu(self.node(codes) + context)).tanh()
        path = []
        for slides in (gains[..., None] * inputs.bases).sum(3).unbind(1):
            offsets = (offsets + slides).flatten(0, 1).renorm(2, 0, self._max_offset).view_as(offsets)
            path.append(offsets)
        return torch.stack(path, 1)
