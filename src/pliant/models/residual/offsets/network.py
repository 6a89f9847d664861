"""The network that gives the handles' offsets."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

# A few minutes of recordings leave much open, and the mean of several networks guesses better than one.
MEMBERS = 8
_WIDTH = 48


class OffsetNetwork(nn.Module):
    """An ensemble of perceptrons with two hidden layers. Their outputs start at zero."""

    def __init__(self, features: int, handles: int) -> None:
        super().__init__()
        # Most features are scaled to be small, so the first layer's weights do not shrink with their number.
        first, second = (
            0.3 * torch.randn(MEMBERS, features, _WIDTH),
            torch.randn(MEMBERS, _WIDTH, _WIDTH) / _WIDTH**0.5,
        )
        self.weights = nn.ParameterList([first, second, torch.zeros(MEMBERS, _WIDTH, 3 * handles)])
        self.biases = nn.ParameterList([torch.zeros(MEMBERS, 1, _WIDTH) for _ in range(2)])

    def each_member(self, features: Tensor) -> Tensor:
        """(MEMBERS, M, H, 3) from `features` (M, F), or from each member's own (MEMBERS, M, F)."""
        for weights, biases in zip(self.weights, self.biases, strict=False):
            features = silu(features @ weights + biases)
        return (features @ self.weights[-1]).unflatten(-1, (-1, 3))

    def forward(self, features: Tensor) -> Tensor:
        """(..., H, 3), the members' mean for `features` (..., F)."""
        return self.each_member(features.flatten(0, -2)).mean(0).unflatten(0, features.shape[:-1])
