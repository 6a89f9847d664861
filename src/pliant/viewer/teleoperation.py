"""A task in the browser, whose robot follows a handle that the user drags."""

import time
from typing import Any, Self

import numpy as np

from pliant.geometry.poses import pose_matrices, quaternions_of
from pliant.robot.looks import RobotLooks
from pliant.tasks.policies import GiveUp
from pliant.tasks.task import Task
from pliant.tasks.workcells import Observations
from pliant.viewer.listening import close_server, open_server
from pliant.viewer.object_view import ObjectView

# In m/s. A pointer can jump, and a demonstration should not.
_MAX_SPEED = 0.4
# Seconds that the scene runs on after the last input. Then it waits, so that pauses are not recorded.
_RUN_ON = 1.5
_WAITING = "Drag the handle at the tool, and close the fingers. Time passes only while you act."


class Teleoperation:
    """A policy that is a person at a browser, for `collect`. Use it in a `with` block.

    Args:
        task: The task.
        host: The address to listen on. Anyone who can reach it can drive the robot.
        port: The port to listen on. If it is taken, the next free one is used.

    Attributes:
        url: The page's address.
    """

    def __init__(self, task: Task, *, host: str = "127.0.0.1", port: int = 8080) -> None:
        self._task, self._looks = task, RobotLooks(task.rig)
        self._server, self.url = open_server(host, port)
        self._acted = self._stepped = -np.inf
        self._episodes, self._gives_up = 0, False
        self._add_scene()
        self._add_controls()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        close_server(self._server)

    def reset(self) -> None:
        """Put the handles back on the tools."""
        rig = self._task.rig
        self._tools = rig.tool_poses(rig.tree.poses(self._task.home))
        for handle, box, pose in zip(self._handles, self._closed, self._tools, strict=True):
            handle.position, handle.wxyz, box.value = pose[:3, 3], quaternions_of(pose), False
        self._episodes += 1
        self._status.value = f"Episode {self._episodes}. {_WAITING}"
        self._acted, self._gives_up = -np.inf, False

    def __call__(self, observation: Observations) -> np.ndarray:
        task = self._task
        self._draw(observation)
        time.sleep(max(0.0, self._stepped + 1 / task.rate - time.monotonic()))
        while time.monotonic() > self._acted + _RUN_ON:
            time.sleep(0.02)
        if self._gives_up:
            raise GiveUp
        self._stepped = time.monotonic()
        wanted = np.array([pose_matrices(handle.position, handle.wxyz) for handle in self._handles])
        shifts = wanted[:, :3, 3] - self._tools[:, :3, 3]
        excess = np.maximum(1, np.linalg.norm(shifts, axis=1, keepdims=True) * task.rate / _MAX_SPEED)
        wanted[:, :3, 3] = self._tools[:, :3, 3] + shifts / excess
        self._tools = wanted
        if excess.max() > 1:
            self._act()
        openings = [
            hand.openings[-1] * (not box.value)
            for hand, box in zip(task.rig.hands, self._closed, strict=True)
        ]
        return task.layout.of_tools(wanted, np.array(openings), observation["joints"])

    def _act(self, _: Any = None) -> None:
        self._acted = time.monotonic()

    def _give_up(self, _: Any) -> None:
        self._gives_up = True
        self._act()

    def _add_scene(self) -> None:
        task, scene, camera = self._task, self._server.scene, self._server.initial_camera
        middle = np.append(task.start.position, task.table)
        ahead = (middle - task.rig.arms[0].world_from_base[:3, 3]) * [1, 1, 0]
        scene.set_up_direction("+z")
        self._eye = middle + 1.2 * ahead + np.array([0, 0, 1.2 * np.linalg.norm(ahead)])
        camera.position, camera.look_at, camera.near = self._eye, middle + np.array([0, 0, 0.1]), 0.01
        scene.add_grid(
            "/table", 2, 2, cell_size=0.05, section_size=0.25, position=middle - np.array([0, 0, 1e-3])
        )
        for index, obstacle in enumerate(task.obstacles):
            corners = obstacle.triangles.reshape(-1, 3)
            self._add_mesh(
                f"/obstacle{index}", corners, np.arange(len(corners)).reshape(-1, 3), obstacle.color
            )
        self._parts = [
            self._add_mesh(f"/robot{index}", mesh.vertices, mesh.faces, mesh.color)
            for index, mesh in enumerate(self._looks.meshes)
        ]
        self._object_view = ObjectView(scene, task.physics.structure, task.shape.flat)
        self._handles = [
            scene.add_transform_controls(f"/handle{index}", scale=0.12, depth_test=False)
            for index in range(len(task.rig.hands))
        ]
        for handle in self._handles:
            handle.on_update(self._act)

    def _add_mesh(self, name: str, vertices: np.ndarray, faces: np.ndarray, color: np.ndarray) -> Any:
        color_bytes = tuple(int(255 * each) for each in color)
        return self._server.scene.add_mesh_simple(
            name, vertices, faces, color=color_bytes, side="double", flat_shading=True
        )

    def _add_controls(self) -> None:
        gui, count = self._server.gui, len(self._handles)
        gui.add_text("Task", self._task.instruction, disabled=True, multiline=True)
        self._closed = [
            gui.add_checkbox("Close the fingers" + f" {index}" * (count > 1), False) for index in range(count)
        ]
        for box in self._closed:
            # Its own resets come with no client.
            box.on_update(lambda event: self._act() if event.client else None)
        gui.add_button("Discard, and start anew").on_click(self._give_up)
        self._status = gui.add_text("Status", _WAITING, disabled=True, multiline=True)
        self._images = {
            camera.name: gui.add_image(np.zeros((2, 2, 3), np.uint8), label=camera.name, format="jpeg")
            for camera in self._task.cameras
        }

    def _draw(self, observation: Observations) -> None:
        nodes, appearance = observation["nodes"].astype(np.float64), self._task.twin.appearance
        poses = self._task.rig.tree.poses(observation["joints"].astype(np.float64))
        with self._server.atomic():
            for part, link in zip(self._parts, self._looks.links, strict=True):
                part.position, part.wxyz = poses[link, :3, 3], quaternions_of(poses[link])
            self._object_view.show(nodes, appearance.skinning(nodes) if appearance else None, self._eye)
            for name, image in self._images.items():
                image.image = observation[f"observation.images.{name}"]
