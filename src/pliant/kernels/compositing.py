"""Shades triangles, and merges them with a background and with rendered Gaussians by depth."""

import math

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine

# The share of the light that comes from all around.
AMBIENT = 0.6
# Metres by which Gaussians may lie under the surface that they show, and so behind what it rests on.
_SINKING = 0.008


@subroutine
def _shade(vertices: ndarray, faces: ndarray, albedo: ndarray, light: ndarray, colors: ndarray) -> None:
    """`colors` (F, 3) = `albedo` (AMBIENT + (1 - AMBIENT) |n . light|), for each face's unit normal n."""
    for face in range(len(faces)):
        a, b, c = vertices[faces[face, 0]], vertices[faces[face, 1]], vertices[faces[face, 2]]
        ux, uy, uz, vx, vy, vz = b[0] - a[0], b[1] - a[1], b[2] - a[2], c[0] - a[0], c[1] - a[1], c[2] - a[2]
        x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        facing = abs(x * light[0] + y * light[1] + z * light[2]) / math.sqrt(x * x + y * y + z * z + 1e-30)
        for channel in range(3):
            colors[face, channel] = albedo[face, channel] * (AMBIENT + (1 - AMBIENT) * facing)


@subroutine
def _composite(background: tuple, triangles: tuple, gaussians: tuple, gain: ndarray, result: tuple) -> None:
    """An image of H x W pixels, each the mean of 2 x 2 samples of the triangles. Depths are in metres.

    Args:
        background: RGB bytes (H, W, 3), the depth (H, W), and the share (H, W) of the light that reaches it.
        triangles: The nearest face (2 H, 2 W) or -1, its depth, and each face's RGB bytes (F, 3) and label.
        gaussians: Their RGB (3, H, W) in bytes times their alpha, their depth (H, W), and that alpha.
        gain: (3,) on the result.
        result: RGB bytes (H, W, 3), the depth (H, W), and the label (H, W), which is one on the Gaussians.
    """
    behind, behind_depth, lit = background
    face, face_depth, colors, labels = triangles
    splat_color, splat_depth, alpha = gaussians
    image, depth, label = result
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            red = green = blue = cover = 0.0
            for sample in range(4):
                row, column = 2 * y + sample // 2, 2 * x + sample % 2
                index, z, kind = face[row, column], behind_depth[y, x], 0
                r, g, b = (
                    behind[y, x, 0] * lit[y, x],
                    behind[y, x, 1] * lit[y, x],
                    behind[y, x, 2] * lit[y, x],
                )
                limit = z + 4 * _SINKING
                if index >= 0 and face_depth[row, column] < z + _SINKING:
                    r, g, b = colors[index, 0], colors[index, 1], colors[index, 2]
                    z, kind = face_depth[row, column], labels[index]
                    limit = z
                front = alpha[y, x] if splat_depth[y, x] < limit else 0.0
                red, green, blue = red + (1 - front) * r, green + (1 - front) * g, blue + (1 - front) * b
                cover += 1.0 if front > 0 else 0.0
                if sample == 0:
                    depth[y, x], label[y, x] = (splat_depth[y, x], 1) if front > 0.5 else (z, kind)
            image[y, x, 0] = min(gain[0] * (red + cover * splat_color[0, y, x]) / 4 + 0.5, 255.0)
            image[y, x, 1] = min(gain[1] * (green + cover * splat_color[1, y, x]) / 4 + 0.5, 255.0)
            image[y, x, 2] = min(gain[2] * (blue + cover * splat_color[2, y, x]) / 4 + 0.5, 255.0)


shade, composite = kernel(_shade), kernel(_composite)
