"""Assembles the report's tables, plot and player into one HTML file."""

import base64
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from pliant._util.atomic import write_atomically
from pliant._util.text import counted
from pliant.errors import InputError
from pliant.evaluation.evaluation import ROWS, Evaluation
from pliant.evaluation.metrics import Errors
from pliant.report.clips import pack_clips
from pliant.report.horizon_plot import horizon_svg
from pliant.report.training_plot import training_svg
from pliant.twin.training_log import TrainingLog

_MAX_EPISODE_ROWS = 200
_HEADINGS = {
    "l1": "L1 (mm)",
    "mde": "MDE (mm)",
    "velocity": "Velocity (mm/s)",
    "chamfer": "Chamfer (mm)",
    "emd": "EMD (mm)",
}


class ReportVideo(NamedTuple):
    """An MP4 at `path` to embed in a report, with a `title` and a `caption` in plain text."""

    title: str
    caption: str
    path: Path


def write_report(
    path: str | os.PathLike[str],
    evaluation: Evaluation,
    *,
    title: str,
    material: Sequence[tuple[str, str]] = (),
    edges: np.ndarray | None = None,
    exhibits: Sequence[ReportVideo] = (),
    log: TrainingLog | None = None,
) -> None:
    """Write an evaluation as one HTML page that needs no other file and no network.

    It has the errors of the twin and the baselines, a plot of error against horizon, and an interactive
    animation of each prediction over its recording.

    Args:
        path: The file to write.
        evaluation: The result of `Twin.evaluate`. Long, large or numerous episodes are subsampled for the
            animation, and the page says so.
        title: The heading, as plain text.
        material: Rows of (quantity, value with its unit) as plain text, such as those of `Twin.describe`.
        edges: (E, 2) point indices to draw lines between; by default each episode's edges or faces.
        exhibits: Videos to show at the top of the page.
        log: A `Twin.log`, whose curves are shown.
    """
    clips = pack_clips(evaluation, None if edges is None else _checked_edges(edges))
    count = len(evaluation.episodes)
    page = Template(asset("page.html")).substitute(
        title=escape(title),
        model=escape(evaluation.model),
        episode_count=counted(count, "episode"),
        observed=counted(evaluation.observe, "frame"),
        exhibits="".join(map(_video_section, exhibits)),
        errors=_error_table(evaluation),
        images=_image_section(evaluation),
        animated=f"The animation holds {len(clips)} of {count:,} episodes." if len(clips) < count else "",
        horizon=horizon_svg(evaluation),
        material=_material_section(material),
        training=_training_section(log) if log and log.losses else "",
        episodes=_episode_table(evaluation),
        # Without "<", no name can close the script element or open a comment in it.
        clips=json.dumps(clips, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        style=asset("style.css"),
        player=asset("player.js"),
    )
    with write_atomically(path) as file:
        # Names come from file names, which need not be valid Unicode.
        file.write(page.encode("utf-8", errors="replace"))


def _checked_edges(edges: np.ndarray) -> np.ndarray:
    edges = np.asarray(edges)
    if edges.shape[1:] != (2,) or edges.dtype.kind not in "iu" or (edges < 0).any():
        raise InputError(
            f"`edges` is {edges.dtype} of shape {edges.shape}. Give (E, 2) point indices, none negative."
        )
    return edges


def _error_table(evaluation: Evaluation) -> str:
    rows = [(row, _error_cells(evaluation.mean(row))) for row in ROWS]
    return _table("summary", list(_HEADINGS.values()), rows)


def _video_section(video: ReportVideo) -> str:
    data = base64.b64encode(video.path.read_bytes()).decode()
    element = f'<video src="data:video/mp4;base64,{data}" controls autoplay loop muted playsinline></video>'
    return f"<section><h2>{escape(video.title)}</h2>{element}{_note(video.caption)}</section>\n"


def _image_section(evaluation: Evaluation) -> str:
    rows = [
        (
            row,
            [
                f"{value:.{digits}f}" if math.isfinite(value) else "n/a"
                for value, digits in zip(astuple(scores), (1, 3, 3, 3), strict=True)
            ],
        )
        for row in ROWS
        if (scores := evaluation.image_mean(row))
    ]
    table = _table("summary", ["PSNR (dB)", "SSIM", "Mask IoU", "Depth Abs Rel"], rows)
    note = _note(
        "On the object's pixels that nothing hides. Higher is better, except for the error in depth."
    )
    return f"<section><h2>Errors of the predicted video</h2>{table}{note}</section>" if rows else ""


def _episode_table(evaluation: Evaluation) -> str:
    twin, still, carried = (evaluation.errors[row] for row in ROWS)
    listed = list(range(len(twin)))
    note = "The first five columns are the twin's errors."
    if len(listed) > _MAX_EPISODE_ROWS:
        ranking_error = np.nan_to_num([each.chamfer if math.isnan(each.mde) else each.mde for each in twin])
        listed = np.argsort(-ranking_error, kind="stable")[:_MAX_EPISODE_ROWS].tolist()
        note += f" The table lists the worst {len(listed)} of {len(twin):,} episodes."
    rows = [
        (
            evaluation.episodes[index].name,
            [
                *_error_cells(twin[index]),
                _in_millimetres(still[index].mde),
                _in_millimetres(carried[index].mde),
            ],
        )
        for index in listed
    ]
    return _note(note) + _table("episodes", [*_HEADINGS.values(), "Still MDE", "Carried MDE"], rows)


def _material_section(material: Sequence[tuple[str, str]]) -> str:
    if not material:
        return ""
    table = _table("material", [], [(quantity, [value]) for quantity, value in material])
    return f"<section><h2>Fitted material</h2>{table}</section>"


def _training_section(log: TrainingLog) -> str:
    note = _note(
        f"Steps in which a rollout diverged: {log.diverged:,}. Gradients that were dropped as chaotic: "
        f"{log.dropped_gradients:,}. Each stage has windows of its own, so the loss jumps between them."
    )
    return f"<section><h2>Training</h2>{training_svg(log)}{note}</section>"


def _table(kind: str, headings: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    """Every heading, label and cell is plain text, and is escaped here."""
    columns = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    head = f"<thead><tr><td></td>{columns}</tr></thead>" if headings else ""
    body = ""
    for label, cells in rows:
        values = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        body += f'<tr><th scope="row">{escape(label)}</th>{values}</tr>\n'
    return f'<div class="scrolls"><table class="{kind}">{head}<tbody>\n{body}</tbody></table></div>'


def _error_cells(errors: Errors) -> list[str]:
    return [_in_millimetres(getattr(errors, measure)) for measure in _HEADINGS]


def _in_millimetres(value: float) -> str:
    """Format metres as millimetres, or m/s as mm/s."""
    if not math.isfinite(value):
        return "n/a"
    return f"{1e3 * value:.2f}" if value < 1e-3 else f"{1e3 * value:.1f}"


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def asset(name: str) -> str:
    return files("pliant.report").joinpath(name).read_text(encoding="utf-8")
