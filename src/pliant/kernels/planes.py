"""The depth image of a plane."""

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine


@subroutine
def _fill_plane_depth(descent: ndarray, height: float, far: float, depth: ndarray) -> None:
    """Give the pixels of `depth` (H, W) m that are not nearer than `far` m the depth of a plane, up to that.

    The camera is `height` m above it. Pixel (x, y) descends `descent` (3,) . (x, y, 1) per metre of depth.
    """
    across, down, constant = descent[0], descent[1], descent[2]
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            plane = height / max(across * x + down * y + constant, 1e-6)
            plane = plane if 0 < plane < far else far
            depth[y, x] = depth[y, x] if depth[y, x] < far else plane


fill_plane_depth = kernel(_fill_plane_depth)
