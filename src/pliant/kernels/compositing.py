"""Shades triangles, and merges them with a background and with rendered Gaussians by depth."""

import math

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine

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


@inlined
def _byte(value: float) -> float:
    """Rounded and saturated, once it is stored in one."""
    return min(value + 0.5, 255.0)


@subroutine
def _composite(background: tuple, triangles: tuple, gaussians: tuple, gain: ndarray, result: tuple) -> None:
    """An image of H x W pixels, each the mean of 2 x 2 samples of the triangles. Depths are in metres.

    Args:
        background: RGB bytes (H, W, 3), the depth (H, W), and the share (H, W) of the light that reaches it.
        triangles: The nearest face (2 H, 2 W) or -1, its depth, and each face's RGB bytes (F, 3) and label.
        gaussians: Planes (5, H, W) as `splats.blending` gives them, and the factors (3,) from RGB to bytes.
        gain: (3,) on the result.
        result: RGB bytes (H, W, 3), the depth (H, W), and the label (H, W), which is one on the Gaussians.
    """
    behind, behind_depth, lit = background
    face, face_depth, colors, labels = triangles
    planes, tint = gaussians
    image, depth, label = result
    gain_r, gain_g, gain_b = gain[0], gain[1], gain[2]
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            light, alpha = lit[y, x], planes[4, y, x]
            back = behind[y, x, 0] * light, behind[y, x, 1] * light, behind[y, x, 2] * light
            upper = max(face[2 * y, 2 * x], face[2 * y, 2 * x + 1])
            lower = max(face[2 * y + 1, 2 * x], face[2 * y + 1, 2 * x + 1])
            # Without a triangle the four samples are alike, as in most pixels.
            samples = 4 if max(upper, lower) >= 0 else 1
            if samples == 1 and alpha == 0:
                red, green, blue = back
                depth[y, x], label[y, x] = behind_depth[y, x], 0
            else:
                splat_depth, share = planes[3, y, x] / max(alpha, 1e-3), 1 / samples
                red = green = blue = cover = 0.0
                for sample in range(samples):
                    row, column = 2 * y + sample // 2, 2 * x + sample % 2
                    index, z, kind, (r, g, b) = face[row, column], behind_depth[y, x], 0, back
                    limit = z + 4 * _SINKING
                    if index >= 0 and face_depth[row, column] < z + _SINKING:
                        r, g, b = colors[index, 0], colors[index, 1], colors[index, 2]
                        z, kind = face_depth[row, column], labels[index]
                        limit = z
                    front = alpha if splat_depth < limit else 0.0
                    weight = share * (1 - front)
                    red, green, blue = red + weight * r, green + weight * g, blue + weight * b
                    cover += share if front > 0 else 0.0
                    if sample == 0:
                        depth[y, x], label[y, x] = (splat_depth, 1) if front > 0.5 else (z, kind)
                red += cover * tint[0] * planes[0, y, x]
                green += cover * tint[1] * planes[1, y, x]
                blue += cover * tint[2] * planes[2, y, x]
            image[y, x, 0], image[y, x, 1] = _byte(gain_r * red), _byte(gain_g * green)
            image[y, x, 2] = _byte(gain_b * blue)


shade, composite = kernel(_shade), kernel(_composite)
