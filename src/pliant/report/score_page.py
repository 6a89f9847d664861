"""A policy's score as one HTML file, with the failures first."""

import base64
import os
from collections.abc import Sequence
from html import escape
from string import Template

from pliant._util.atomic import write_atomically
from pliant._util.text import counted, listing
from pliant.report.page import asset
from pliant.tasks.scoring import Outcome, Score


def write_score(path: str | os.PathLike[str], score: Score, *, title: str) -> None:
    """Write a score as one HTML page that needs no other file and no network.

    Args:
        path: The file to write.
        score: The result of `pliant.tasks.score`.
        title: The heading, as plain text.
    """
    (low, high), failed = score.interval, [each for each in score.outcomes if each.failure]
    page = Template(asset("score.html")).substitute(
        title=escape(title),
        instruction=escape(score.instruction),
        style=asset("style.css"),
        rate=f"{score.rate:.0%}",
        count=f"{score.successes:,} of {counted(len(score.outcomes), 'start')}",
        interval=f"The 95% confidence interval is {low:.0%} to {high:.0%}",
        low=f"{100 * low:.1f}",
        width=f"{100 * (high - low):.1f}",
        failures=_section("Failures", failed, _causes(failed)),
        successes=_section("Successes", [each for each in score.outcomes if not each.failure]),
    )
    with write_atomically(path) as file:
        file.write(page.encode("utf-8", errors="replace"))


def _causes(failed: Sequence[Outcome]) -> str:
    starts: dict[str, list[int]] = {}
    for outcome in failed:
        starts.setdefault(outcome.failure, []).append(outcome.start)
    rows = "".join(
        f'<tr><th>{escape(cause)}</th><td>{len(own):,}</td><td class="starts">{listing(own, 4)}</td></tr>'
        for cause, own in sorted(starts.items(), key=lambda item: -len(item[1]))
    )
    head = '<thead><tr><th></th><th>Count</th><td class="starts">Seeds</td></tr></thead>'
    return f"<table>{head}<tbody>{rows}</tbody></table>"


def _section(heading: str, outcomes: Sequence[Outcome], summary: str = "") -> str:
    figures = [_figure(each, each.video) for each in outcomes if each.video]
    note = (
        f"There are videos of {len(figures)} of the {len(outcomes):,}."
        if len(figures) < len(outcomes)
        else ""
    )
    videos = f'<div class="videos">{"".join(figures)}</div><p class="note">{note}</p>'
    return f"<section><h2>{heading}</h2>{summary}{videos}</section>" if outcomes else ""


def _figure(outcome: Outcome, video: bytes) -> str:
    source = f"data:video/mp4;base64,{base64.b64encode(video).decode()}"
    caption = f"Seed {outcome.start}, {outcome.seconds:.1f} s. {escape(outcome.failure)}"
    player = f'<video src="{source}" controls autoplay muted loop playsinline></video>'
    return f"<figure>{player}<figcaption>{caption}</figcaption></figure>"
