"""The structural similarity of two images (SSIM), with gradients."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# Those of Wang, Bovik, Sheikh and Simoncelli (2004), for values from 0 to 1.
_WINDOW, _SIGMA, _MEAN_FLOOR, _VARIANCE_FLOOR = 11, 1.5, 0.01**2, 0.03**2


def ssim(image: Tensor, truth: Tensor) -> Tensor:
    """(C, H, W) around each pixel of two images (C, H, W), which are black beyond their borders.

    Only `image` gets gradients.
    """
    return _Similarity.apply(image, truth)


def _blurred(image: np.ndarray) -> np.ndarray:
    result = np.empty(image.shape, image.dtype)
    for plane, target in zip(image, result, strict=True):
        cv2.GaussianBlur(plane, (_WINDOW, _WINDOW), _SIGMA, target, borderType=cv2.BORDER_CONSTANT)
    return result


class _Similarity(torch.autograd.Function):
    """By hand, since PyTorch's convolutions would take longer than drawing the image."""

    @staticmethod
    def forward(context: Any, image: Tensor, truth: Tensor) -> Tensor:
        x, y = image.detach().contiguous().numpy(), truth.contiguous().numpy()
        mean_x, mean_y = _blurred(x), _blurred(y)
        product, squares = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        variances = _blurred(x * x + y * y) - squares + _VARIANCE_FLOOR
        structure = (2 * _blurred(x * y) - product + _VARIANCE_FLOOR) / variances
        squares += _MEAN_FLOOR
        brightness = (product + _MEAN_FLOOR) / squares
        context.kept = x, y, mean_x, mean_y, squares, variances, brightness, structure
        return torch.from_numpy(brightness * structure)

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_result: Tensor) -> tuple[Tensor, None]:
        x, y, mean_x, mean_y, squares, variances, brightness, structure = context.kept
        given = 2 * d_result.numpy()
        d_cross = given * brightness / variances
        d_squares = d_cross * structure
        d_mean = given * structure * (mean_y - brightness * mean_x) / squares
        d_mean += d_squares * mean_x - d_cross * mean_y
        return torch.from_numpy(_blurred(d_mean) + y * _blurred(d_cross) - x * _blurred(d_squares)), None
