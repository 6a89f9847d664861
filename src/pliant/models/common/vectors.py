"""Operations on tensors of vectors (..., 3) that the learned models share."""

from torch import Tensor
from torch.nn.functional import pad


def length(vectors: Tensor) -> Tensor:
    """The norms (..., 1) of `vectors`, with a finite gradient at zero."""
    return (vectors.square().sum(-1, keepdim=True) + 1e-10).sqrt()


def perpendicular(vectors: Tensor) -> Tensor:
    """z x `vectors`: their horizontal parts, turned by a quarter about the vertical."""
    return pad(vectors[..., :2].flip(-1) * vectors.new_tensor([-1, 1]), (0, 1))
