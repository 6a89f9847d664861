"""Unit quaternions (..., 4), w first, and vectors (..., 3) as tensors. Shapes broadcast.

These wrap the rotation functions of the kernels, which take the components on the first axis.
"""

import torch
from torch import Tensor

from pliant.kernels.algebra import Quaternion
from pliant.kernels.springs.laws import TINY, rotation


def _parts(quaternion: Tensor, other: Tensor) -> Quaternion:
    """The scalar (...) and vector (3, ...) parts, broadcast against the batch shape of `other`."""
    batch = torch.broadcast_shapes(quaternion.shape[:-1], other.shape[:-1])
    components = quaternion.expand(*batch, -1).movedim(-1, 0)
    return components[0], components[1:]


def unit(vector: Tensor) -> Tensor:
    return vector * (vector.square().sum(-1, keepdim=True) + TINY).rsqrt()


def inverse(quaternion: Tensor) -> Tensor:
    return quaternion * quaternion.new_tensor([1.0, -1.0, -1.0, -1.0])


def compose(second: Tensor, first: Tensor) -> Tensor:
    """The rotation by `first` and then by `second`."""
    w, vector = rotation.compose(_parts(second, first), _parts(first, second))
    return torch.cat([w[None], vector]).movedim(0, -1)


def rotate(quaternion: Tensor, vector: Tensor) -> Tensor:
    parts = _parts(quaternion, vector)
    return rotation.rotate(parts, vector.expand(*parts[0].shape, 3).movedim(-1, 0)).movedim(0, -1)


def swing(frame: Tensor, rest_axis: Tensor, direction: Tensor) -> Tensor:
    """`frame`, turned by the shortest way until it takes the unit `rest_axis` along `direction`."""
    axis = rotate(frame, rest_axis)
    axis, direction = torch.broadcast_tensors(axis, unit(direction))
    tilt = torch.cat([1 + (axis * direction).sum(-1, keepdim=True), torch.linalg.cross(axis, direction)], -1)
    return unit(compose(tilt, frame))


def about(axis: Tensor, angle: Tensor) -> Tensor:
    """The rotation by `angle` (..., 1) radians about the unit `axis` (..., 3)."""
    return torch.cat([(angle / 2).cos(), axis * (angle / 2).sin()], -1)


def from_rotation_vector(vector: Tensor) -> Tensor:
    """The rotation about `vector` (..., 3) by its length in radians."""
    half = (vector.square().sum(-1, keepdim=True) + TINY).sqrt() / 2
    return torch.cat([half.cos(), vector * (half / torch.pi).sinc() / 2], -1)


def rotation_vector(quaternion: Tensor) -> Tensor:
    """(..., 3) rad, the inverse of that."""
    half = quaternion[..., 1:].norm(dim=-1, keepdim=True).atan2(quaternion[..., :1])
    return 2 * quaternion[..., 1:] / (half / torch.pi).sinc()


def axes(quaternion: Tensor) -> Tensor:
    """(..., 3, 3) whose rows are the rotated x, y and z axes: the transpose of the rotation matrix."""
    products = (quaternion[..., None] * quaternion[..., None, :]).flatten(-2)
    return (products @ _AXES_FROM_PRODUCTS.to(products)).unflatten(-1, (3, 3))


_BASIS = torch.eye(4)
# A rotated vector is q v q*, which is linear in the 16 products of q's components.
_BASIS_PRODUCTS = compose(compose(_BASIS[:, None, None], _BASIS[1:]), inverse(_BASIS[:, None]))
_AXES_FROM_PRODUCTS = _BASIS_PRODUCTS[..., 1:].reshape(16, 9)
