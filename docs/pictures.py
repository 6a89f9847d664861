"""Runs the tutorials and draws their pictures: `python -m docs.pictures [TUTORIAL ...]`."""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import pliant
from pliant.cli import main

TUTORIALS = Path(__file__).resolve().parent / "tutorials"
BLUE, ORANGE, GREY = "#1f6fb2", "#e0711c", "#8a8a8a"
GOAL_MISSED = 3  # The exit status of a plan that falls short, which the tutorial allows.


def run_blocks(text: str) -> dict[str, Any]:
    """Run a page's shell and Python blocks in order, and return the Python variables.

    A TOML block is saved as `task.toml`, and `examples/` is that of the checkout.
    """
    variables = {}
    for language, block in re.findall(r"```(sh|python|toml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, variables)
            continue
        if language == "toml":
            Path("task.toml").write_text(block, "utf-8")
            continue
        for command in block.splitlines():
            program, *arguments = (
                str(TUTORIALS.parents[1] / word) if word.startswith("examples/") else word
                for word in shlex.split(command)
            )
            if program == "python":
                subprocess.run([sys.executable, *arguments], check=True)
                continue
            try:
                main(arguments)
            except SystemExit as stop:
                if stop.code not in (0, None, GOAL_MISSED):
                    raise RuntimeError(f"`{command}` exited with {stop.code}") from None
    return variables


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    return plt.subplots(rows, columns, figsize=(9, height), dpi=100, layout="constrained", **options)


def save(figure: Figure, name: str) -> None:
    """As a PNG with a palette, which keeps it small."""
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    image.quantize(255, Image.Quantize.FASTOCTREE).save(TUTORIALS / "pictures" / f"{name}.png", optimize=True)
    plt.close(figure)


def show(axes: Axes, image: np.ndarray, title: str = "", **options: Any) -> None:
    axes.imshow(image, **options)
    axes.set(title=title, xticks=[], yticks=[])


def markers(_: dict[str, Any]) -> None:
    figure, row = panels(1, 3, 2.6, sharex=True, sharey=True)
    for axes, episode in zip(row, pliant.load_episodes("train/"), strict=False):
        span = episode.points[0, -1, :2] - episode.points[0, 0, :2]
        along = (episode.points[..., :2] - episode.points[0, 5, :2]) @ (span / np.linalg.norm(span))
        for x, z in zip(along[::15], episode.points[::15, :, 2], strict=True):
            axes.plot(x, z, ".-", color=BLUE, alpha=0.45, linewidth=1)
            axes.plot(x[episode.driven], z[episode.driven], "o", color=ORANGE, markersize=5)
        axes.set(title=episode.name, xlabel="along the rope (m)", aspect="equal")
    row[0].set(ylabel="height (m)")
    figure.legend(row[0].lines[:2], ["free markers", "driven markers"], loc="outside lower center", ncols=2)
    save(figure, "markers-takes")

    episode = pliant.load_episode("test/swing0.npz")
    time, truth, predicted = episode.time, episode.points, pliant.load("rope.twin").predict(episode).points
    figure, (left, right) = panels(1, 2, 3)
    axis = truth[:, 5].std(0).argmax()
    left.plot(time, 1e3 * truth[:, 5, axis], color=GREY, linewidth=3, label="recorded")
    left.plot(time, 1e3 * predicted[:, 5, axis], color=BLUE, label="twin")
    left.set(title="The middle marker", xlabel="time (s)", ylabel=f"{'xyz'[axis]} (mm)")
    carried = truth[1] + (truth - truth[1])[:, episode.driven].mean(1, keepdims=True)
    for label, points, color in (
        ("still", truth[1], GREY),
        ("carried", carried, ORANGE),
        ("twin", predicted, BLUE),
    ):
        error = np.delete(np.linalg.norm(points - truth, axis=-1), episode.driven, 1).mean(1)
        right.plot(time[1:], 1e3 * error[1:], color=color, label=label)
    right.set(title="Mean error of the free markers", xlabel="time (s)", ylabel="mm")
    left.legend()
    right.legend(loc="upper left", bbox_to_anchor=(1, 1))
    save(figure, "markers-prediction")


def video(_: dict[str, Any]) -> None:
    capture, tracks = pliant.load_capture("train/captures/solid-001"), pliant.load_episode("tracks.npz")
    view = capture.views(len(capture) // 2)[0]
    figure, row = panels(1, 3, 2.6)
    show(row[0], view.color, "colour")
    show(row[1], np.where(view.depth > 0, view.depth, np.nan), "depth (white: no reading)")
    show(row[2], view.mask + 0.5 * view.occluder, "masks of object and gripper", cmap="gray")
    save(figure, "video-capture")

    known = np.isfinite(tracks.points[0, :, 0])
    figure, row = panels(1, 3, 2.6)
    for axes, frame in zip(row, np.linspace(0, len(tracks.time) - 1, 3).astype(int), strict=True):
        view = capture.views(frame)[0]
        pixels, depths = view.camera.project(tracks.points[frame, known])
        columns, rows = np.nan_to_num(pixels).round().astype(int).clip(0, np.subtract(view.camera.size, 1)).T
        visible = np.abs(view.depth[rows, columns] - depths) < 0.01
        show(axes, view.color, f"{tracks.time[frame]:.1f} s")
        axes.scatter(*pixels[visible].T, c=tracks.points[0, known][visible, 0], s=1.5, cmap="autumn")
        axes.set(xlim=(40, 280), ylim=(180, 0))
    save(figure, "video-tracks")

    capture, twin = pliant.load_capture("test/captures/solid-001"), pliant.load("block.twin")
    animation = twin.animate(pliant.track(capture), views=capture.views(1))
    figure, (top, bottom) = panels(2, 4, 3.7)
    for above, below, frame in zip(top, bottom, np.linspace(1, len(capture) - 1, 4).astype(int), strict=True):
        show(above, capture.views(frame)[0].color, f"{capture.time[frame]:.1f} s")
        show(below, animation.pictures(frame, capture.cameras[:1])[0].color.numpy().clip(0, 1))
    top[0].set(ylabel="recorded")
    bottom[0].set(ylabel="predicted")
    save(figure, "video-prediction")


def planning(variables: dict[str, Any]) -> None:
    plan = pliant.load_episode("plan.npz")
    figure, axes = plt.subplots(figsize=(6.5, 3.6), dpi=100, layout="constrained")
    axes.plot(*plan.points[0, :, :2].T, color=GREY, linewidth=4, label="start")
    axes.plot(*plan.points[-1, :, :2].T, color=BLUE, linewidth=4, label="predicted end")
    path = plan.gripper_position[:, 0, :2]
    axes.plot(*path.T, ":", color=ORANGE, linewidth=1, label="gripper, open")
    axes.plot(*np.where(plan.gripper_closed[:, :1], path, np.nan).T, color=ORANGE, label="gripper, closed")
    axes.set(title="Seen from above", xlabel="x (m)", ylabel="y (m)", aspect="equal", adjustable="datalim")
    figure.legend(loc="outside right center")
    save(figure, "planning-plan")

    shapes = variables["shapes"]
    figure, axes = plt.subplots(figsize=(6.5, 3.6), dpi=100, layout="constrained")
    axes.plot(*variables["arc"][:, :2].T, color=ORANGE, linewidth=9, alpha=0.4, label="goal")
    axes.plot(*shapes[0][:, :2].T, color=GREY, linewidth=2, label="start")
    for move, shape in enumerate(shapes[1:], 1):
        color = plt.cm.Blues(0.3 + 0.7 * move / (len(shapes) - 1))
        axes.plot(*shape[:, :2].T, color=color, linewidth=2, label=f"after move {move}")
    axes.set(title="Seen from above", xlabel="x (m)", ylabel="y (m)", aspect="equal", adjustable="datalim")
    figure.legend(loc="outside right center")
    save(figure, "planning-loop")


if __name__ == "__main__":
    plt.switch_backend("agg")
    drawers = {draw.__name__: draw for draw in (markers, video, planning)}
    for name in sys.argv[1:] or drawers:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            drawers[name](run_blocks((TUTORIALS / f"{name}.md").read_text("utf-8")))
