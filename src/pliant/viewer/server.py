"""The viewer's server and controls. Callbacks only queue work, which `tick` does on one thread."""

import itertools
import math
import os
import queue
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from pliant.data.episode import Episode
from pliant.errors import DivergenceError, PliantError
from pliant.geometry.sampling import is_seen
from pliant.models.constants import Constant
from pliant.planning.settings import fitted_controls, neutral_controls
from pliant.planning.start import repaired_start
from pliant.planning.visualisation import obstacle_triangles
from pliant.twin.twin import Twin
from pliant.viewer.listening import close_server, open_server
from pliant.viewer.object_view import ObjectView
from pliant.viewer.session import DragSession

_RECORDING_COLOR, _TOOL_COLOR, _OBSTACLE_COLOR = (30, 90, 220), (25, 50, 150), (150, 150, 165)
_DRAGGING, _DRIVING, _PLAYBACK = "Drag it", "Drive it", "Playback"


class Viewer:
    """Serves an interactive page of the twin until it is closed. Use it in a `with` block, and call `run`.

    Args:
        twin: A twin of any model.
        episode: Its first frames are the start, and its prediction can be played back over its points. By
            default the twin at rest.
        host: The address to listen on. Anyone who can reach it can drag the twin and save episodes.
        port: The port to listen on. If it is taken, the next free one is used.
        folder: Where drags are saved as episodes, named `drag-000.npz` and so on, and twins with a changed
            material, named `edited-000.twin`.

    Attributes:
        url: The page's address.
    """

    def __init__(
        self,
        twin: Twin,
        episode: Episode | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
        folder: str | os.PathLike[str] = ".",
    ) -> None:
        self._twin, self._folder, self.session = twin, Path(folder), DragSession(twin, episode)
        # The browser works in float32, so it gets the local frame.
        self._origin = self.session.simulation.scene.frame.origin
        self._episode = episode if episode and episode.frame_count > 2 else None
        self._prediction = self.session.prediction(self._episode) if self._episode else None
        self._recorded = repaired_start(twin, self._episode)[0].episode.points if self._episode else None
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._playback_time, self._is_outdated = 0.0, False
        self._server, self.url = open_server(host, port)
        self._add_scene()
        self._add_controls()
        self._draw()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the server."""
        close_server(self._server)

    def run(self) -> None:
        """Simulate at up to real time until interrupted. It pauses while no browser is connected."""
        while True:
            began = time.monotonic()
            if self._server.get_clients():
                self.tick()
            time.sleep(max(1e-3, self.session.seconds - (time.monotonic() - began)))

    def tick(self) -> None:
        """Do the queued work, advance the simulation or the playback by one frame, and draw."""
        try:
            while not self._work.empty():
                self._work.get()()
            if self._mode.value != _PLAYBACK:
                self.session.tick()
            elif self._is_outdated and self._episode:
                self._is_outdated = False
                self._prediction = self.session.prediction(self._episode)
            elif self._playing.value and self._episode:
                clock = self._episode.time - self._episode.time[0]
                self._playback_time = (self._playback_time + self.session.seconds) % (
                    clock[-1] + self.session.seconds
                )
                self._frame.value = int(np.searchsorted(clock, self._playback_time, "right")) - 1
        except DivergenceError:
            self.session.reset()
            self._status.value = "It diverged, and was reset."
        except PliantError as error:
            self._status.value = str(error)
        self._draw()

    def _add_scene(self) -> None:
        simulation, scene = self.session.simulation, self._server.scene
        geometry, centre = simulation.scene.geometry, simulation.particles.mean(0) - self._origin
        size, camera = geometry.size, self._server.initial_camera
        scene.set_up_direction("+z")
        camera.position, camera.look_at = centre + size * np.array([0, -1.1, 0.9]), centre
        camera.near, self._eye = 0.01 * size, np.array(camera.position)
        self._server.on_client_connect(lambda client: client.camera.on_update(self._track_camera))
        if (ground := simulation.scene.local_start.ground) is not None:
            position = (*centre[:2], ground - 1e-3)
            scene.add_grid("/table", 4 * size, 4 * size, cell_size=0.05, section_size=0.25, position=position)
        if len(triangles := obstacle_triangles(simulation.scene.local_start)):
            faces = np.arange(3 * len(triangles)).reshape(-1, 3)
            scene.add_mesh_simple(
                "/obstacles", triangles.reshape(-1, 3), faces, color=_OBSTACLE_COLOR, side="double"
            )
        self._object_view = ObjectView(scene, geometry.structure, geometry.initial_nodes)
        self._tools = [
            scene.add_icosphere(f"/tool{index}", float(radius), _TOOL_COLOR)
            for index, radius in enumerate(simulation.scene.tool_radius)
        ]
        self._points = scene.add_point_cloud(
            "/recording",
            np.zeros((0, 3)),
            _RECORDING_COLOR,
            point_size=0.012 * size,
            point_shape="circle",
            precision="float32",
        )

        # Async, since viser may run other callbacks out of order.
        @self._object_view.mesh.on_drag
        async def _(event: Any) -> None:
            if event.phase == "start" and self._mode.value != _PLAYBACK:
                self._work.put(partial(self.session.grab, self._origin + event.start_position))
            self._work.put(partial(self.session.drag, self._origin + event.end_position))
            if event.phase == "end":
                self._work.put(self.session.release)

    def _track_camera(self, camera: Any) -> None:
        self._eye = np.array(camera.position)

    def _add_controls(self) -> None:
        gui, episode = self._server.gui, self._episode
        has_splats = self.session.simulation.scene.geometry.appearance is not None
        has_tools = self.session.simulation.scene.tool_count > 0
        modes = _DRAGGING if has_tools else _DRIVING, _PLAYBACK
        self._mode = gui.add_dropdown("Mode", modes, visible=episode is not None)
        self._shows_splats = gui.add_checkbox("Splats", has_splats, visible=has_splats)
        gui.add_button("Reset").on_click(lambda _: self._work.put(self._reset))
        motion, hint = ("drag", "Drag the object.") if has_tools else ("motion", "Move a control's slider.")
        gui.add_button(f"Save the last {motion}").on_click(lambda _: self._work.put(self._save))
        self._status = gui.add_text("Status", hint, disabled=True, multiline=True)
        self._add_actuators()
        with gui.add_folder("Recording", visible=episode is not None):
            self._playing = gui.add_checkbox("Play", True)
            self._frame = gui.add_slider("Frame", 0, episode.frame_count - 1 if episode else 1, 1, 0)
        constants = [each for each in self._twin.model.object.constants() if _has_slider(each)]
        # The page shows seven decimals, which is too few for a cloth's bending stiffness.
        self._units = {each.key: 1e-6 if each.value() < 1e-4 else 1.0 for each in constants}
        with gui.add_folder("Material", visible=bool(constants), expand_by_default=not self._actuators):
            self._sliders = {
                each.key: _material_slider(gui, each, self._units[each.key]) for each in constants
            }
            gui.add_button("Save the twin").on_click(lambda _: self._work.put(self._save_twin))
        self._fitted = {key: slider.value for key, slider in self._sliders.items()}
        for slider in self._sliders.values():
            slider.on_update(lambda _: self._work.put(self._set_material))

    def _add_actuators(self) -> None:
        gui, starts = self._server.gui, self.session.controls.tolist()
        self._actuators = []
        if not starts:
            return
        fitted, neutral = fitted_controls(self._twin, len(starts)), neutral_controls(self._twin, len(starts))
        with gui.add_folder("Controls"):
            for name, (low, high), rest, now in zip(
                self._twin.model.object.control_names,
                fitted.T.tolist(),
                neutral.tolist(),
                starts,
                strict=True,
            ):
                # The range is widened to take in the start's own value.
                self._actuators.append(_control_slider(gui, name, min(low, now), max(high, now), rest, now))
                self._actuators[-1].on_update(lambda _: self._work.put(self._set_controls))
            gui.add_button("Neutral").on_click(lambda _: self._work.put(partial(self._move_sliders, neutral)))

    def _reset(self) -> None:
        self.session.reset()
        self._move_sliders(self.session.controls.numpy())

    def _move_sliders(self, controls: np.ndarray) -> None:
        for slider, value in zip(self._actuators, controls.tolist(), strict=True):
            slider.value = value

    def _set_material(self) -> None:
        changed = {
            key: slider.value * self._units[key]
            for key, slider in self._sliders.items()
            if slider.value != self._fitted[key]
        }
        self.session.set_material(changed)
        self._status.value = "The material is as the sliders say."
        self._is_outdated = True

    def _set_controls(self) -> None:
        self.session.controls = self.session.controls.new_tensor([each.value for each in self._actuators])

    def _save(self) -> None:
        self.session.episode().save(path := self._new_path("drag", ".npz"))
        self._status.value = f"Saved {path.name}."

    def _save_twin(self) -> None:
        self.session.twin.save(path := self._new_path("edited", ".twin"))
        self._status.value = f"Saved {path.name}."

    def _new_path(self, stem: str, suffix: str) -> Path:
        paths = (self._folder / f"{stem}-{index:03d}{suffix}" for index in itertools.count())
        return next(each for each in paths if not each.exists())

    def _draw(self) -> None:
        simulation, episode = self.session.simulation, self._episode
        geometry = simulation.scene.geometry
        particles = simulation.particles
        is_live = self._mode.value != _PLAYBACK
        if not is_live and episode and self._prediction is not None and self._recorded is not None:
            frame = int(np.clip(self._frame.value, 0, episode.frame_count - 1))
            particles, recorded = self._prediction[frame], self._recorded[frame]
            self._points.points = (recorded[is_seen(recorded)] - self._origin).astype(np.float32)
        nodes = geometry.nodes_from_particles(particles - self._origin)
        splats = (
            geometry.appearance.skinning(nodes) if geometry.appearance and self._shows_splats.value else None
        )
        with self._server.atomic():
            self._object_view.show(nodes, splats, self._eye)
            self._points.visible = not is_live
            tools = simulation.tools
            for ball, position, closed in zip(
                self._tools, tools.position[0, 0], tools.closed[0, 0], strict=True
            ):
                ball.position, ball.visible = position.numpy() - self._origin, is_live and bool(closed)


def _has_slider(constant: Constant) -> bool:
    """The delay belongs to the recordings, and has no effect on a drag."""
    return constant.is_shown and constant.key != "delay" and constant.value() > 0


def _control_slider(gui: Any, name: str, low: float, high: float, neutral: float, value: float) -> Any:
    """From `low` to `high`, with a mark at the `neutral` value."""
    # An actuator that the fit never moved has no range, and viser refuses a step of zero.
    step = 10.0 ** (math.floor(math.log10(high - low)) - 2) if high > low else 1.0
    is_clear = min(neutral - low, high - neutral) > 0.2 * (high - low)
    marks = {neutral: f"{neutral:.4g}" * is_clear} | {each: f"{each:.4g}" for each in (low, high)}
    return gui.add_slider(name, low, high, step, value, marks=tuple(marks.items()), disabled=low == high)


def _material_slider(gui: Any, constant: Constant, unit: float) -> Any:
    """From a tenth of its value to ten times that, as far as the model allows, in multiples of `unit`."""
    value, lowest, highest = (each / unit for each in (constant.value(), *constant.range()))
    step = 10.0 ** (math.floor(math.log10(value)) - 2)
    low, high = max(lowest, value / 10), min(highest, 10 * value)
    start = round(value / step) * step
    label = f"{constant.name}, {f'{unit:g} ' * (unit != 1)}{constant.unit}".removesuffix(", ")
    return gui.add_slider(
        label,
        min(start, math.ceil(low / step) * step),
        max(start, math.floor(high / step) * step),
        step,
        start,
    )
