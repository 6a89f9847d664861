"""Pictures and videos of a planning scene: the object, the tools, the obstacles and the goal's markers."""

import os

import cv2
import numpy as np
from PIL import Image

from pliant._util.atomic import write_atomically
from pliant.data.camera import Camera, overview
from pliant.data.episode import Episode
from pliant.data.origin import shifted_camera
from pliant.data.video import write_video
from pliant.planning.result import Plan
from pliant.planning.scene import PlanningScene
from pliant.solvers.springs.colliders import obstacle_nodes
from pliant.splats.meshes import balls, draw_pieces, rounded_hull, table_under
from pliant.twin.animation import Animation

_FPS = 30
# RGB from 0 to 1 for the rasteriser, and below from 0 to 255 for the overlays.
_OBSTACLE_COLOR, _OPEN_COLOR, _CLOSED_COLOR = (0.6, 0.6, 0.65), (0.4, 0.6, 0.95), (0.1, 0.2, 0.6)
_MARKER_COLOR = (20, 160, 70)


class SceneRenderer:
    """Draws poses of the object and the tools over the table and the obstacles.

    Positions are given in world coordinates, and drawn in the local frame since the rasteriser uses float32.

    Args:
        in_view: (m, 3) m, points that the default camera must show.
        markers: (n, 3) m, the goal, drawn as green dots.
        camera: By default an overview from the near (-y) side.
    """

    def __init__(
        self, scene: PlanningScene, in_view: np.ndarray, markers: np.ndarray, camera: Camera | None = None
    ) -> None:
        self._scene, self._markers, self._origin = scene, markers, scene.frame.origin
        obstacles, ground = obstacle_triangles(scene.local_start), scene.local_start.ground
        all_points = np.vstack([in_view - self._origin, markers - self._origin, obstacles.reshape(-1, 3)])
        if camera is None:
            self._camera = overview(
                np.array([all_points.min(0), all_points.max(0)]), right=np.array([1.0, 0.0, 0.0])
            )
        else:
            self._camera = shifted_camera(camera, -self._origin)
        self._static_layer = draw_pieces(
            [*table_under(all_points, ground), (obstacles, _OBSTACLE_COLOR)], self._camera
        )
        self._background = self._static_layer.image((255, 255, 255))

    def picture(self, particles: np.ndarray, tools: np.ndarray, closed: np.ndarray) -> np.ndarray:
        """(H, W, 3) RGB bytes, of `particles` (P, 3) m and of `tools` (H, 3) m that are `closed` (H,)."""
        geometry = self._scene.geometry
        nodes = geometry.nodes_from_particles(particles - self._origin)
        body = Animation(np.zeros(1), nodes[None], geometry.structure, geometry.appearance).pictures(
            0, [self._camera]
        )[0]
        pieces = [
            (balls(position[None], radius), _CLOSED_COLOR if is_closed else _OPEN_COLOR)
            for position, radius, is_closed in zip(
                tools - self._origin, self._scene.tool_radius, closed, strict=False
            )
        ]
        image, nearest = (
            self._background,
            self._static_layer.depth.where(self._static_layer.alpha > 0.99, np.inf),
        )
        for layer in [body, draw_pieces(pieces, self._camera)] if pieces else [body]:
            # Depth test with a bias: a cloth's rendered depth is too coarse to separate it from the table.
            is_visible = layer.depth < nearest + 0.02 * geometry.size
            image = layer._replace(
                color=layer.color * is_visible[..., None], alpha=layer.alpha * is_visible
            ).image(image)
            nearest = layer.depth.where(is_visible & (layer.alpha > 0.5), nearest)
        image = image.copy()
        for column, row in self._project(self._markers):
            cv2.circle(image, (column, row), 2, _MARKER_COLOR, -1, cv2.LINE_AA)
        return image

    def _project(self, points: np.ndarray) -> list[list[int]]:
        pixels = self._camera.project(points - self._origin)[0]
        return pixels[(np.abs(pixels) < 1e5).all(1)].round().astype(int).tolist()


def obstacle_triangles(episode: Episode) -> np.ndarray:
    """(F, 3, 3) m, the surfaces of the episode's spheres, capsules, boxes and mesh."""
    sizes = np.repeat([1, 2, 8], episode.obstacle_counts)
    shapes = np.split(obstacle_nodes(episode), sizes.cumsum())[:-1]
    vertices = episode.obstacle_vertices
    mesh = np.empty((0, 3, 3)) if vertices is None else vertices[episode.obstacle_faces]
    return np.vstack([mesh, *(rounded_hull(each[:, :3], each[0, 3]) for each in shapes)])


def save_video(path: str | os.PathLike[str], plan: Plan, camera: Camera | None = None) -> None:
    """Write a video of the plan as the twin predicts it, with the goal as green dots.

    Args:
        path: The MP4 file to write.
        plan: From `plan` or `Controller.step`.
        camera: A camera with a pose. By default an overview from the near (-y) side.
    """
    particles, tools, closed = plan.particles, plan.motion.position[0].double().numpy(), plan.motion.closed[0]
    renderer = SceneRenderer(
        plan.scene, np.concatenate([particles, tools], 1).reshape(-1, 3), plan.markers, camera
    )
    stride = max(1, round(1 / _FPS / plan.scene.time_step))
    frames = range(len(particles) - 1, -1, -stride)[::-1]
    images = (renderer.picture(particles[each], tools[each], closed[each].numpy()) for each in frames)
    write_video(path, images, 1 / (stride * plan.scene.time_step))


def save_image(path: str | os.PathLike[str], image: np.ndarray) -> None:
    with write_atomically(path) as file:
        Image.fromarray(image).save(file, "PNG")
