"""The docs' Python examples and the tutorials' commands run, and every link and anchor resolves."""

import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pliant
from benchmarks.bags import new_bag
from docs.pictures import TUTORIALS, run_blocks
from tests import samples
from tests.perception.test_alignment import board_capture
from tests.videos import rig, shifted, views_of

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# The tutorials have tests of their own, and CONTRIBUTING.md shows parts of modules.
EXAMPLES = {
    page: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in PAGES
    if page.parent != TUTORIALS and page.name != "CONTRIBUTING.md"
}
# For each tutorial: replacements that make it quick, and files that it must write.
QUICK_TUTORIALS = {
    "markers": (
        {"takes, frames = 10, 120": "takes, frames = 4, 30", "--steps 300": "--steps 8"},
        ["rope.twin", "report.html"],
    ),
    "video": (
        {
            "--episodes 4": "--episodes 2",
            "--seconds 3": "--seconds 0.3 --cameras 1 --width 160 --height 120",
            "--steps 60": "--steps 2",
        },
        ["tracks.mp4", "block.mp4", "block.glb", "report.html"],
    ),
    "phone": (
        {
            "--seconds 2.5": "--seconds 0.8",
            "--width 640 --height 480": "--width 240 --height 180",
            "-o tracks.npz": "--structure cloth --points 30 -o tracks.npz",
            "-o cloth.twin": "--max-nodes 30 --steps 2 -o cloth.twin",
            "cloth-001/ --beside": "cloth-000/ --beside",
        },
        ["tracks.mp4", "cloth.mp4"],
    ),
    "robot": (
        {
            "--episodes 3 --seconds 3": "--episodes 1 --seconds 0.3 --width 160 --height 120",
            "--steps 40 ": "--steps 2 --max-nodes 40 ",
            "seconds = 10": "seconds = 10\nrate = 4",
            "--starts 3": "--starts 1",
            "--episodes 60": "--episodes 1",
            "--steps 4000": "--steps 2",
            "--starts 20": "--starts 1",
        },
        ["expert.html", "demonstrations/meta/info.json", "policy.html"],
    ),
    "planning": (
        {
            "--episodes 8": "--episodes 2 --seconds 1",
            "--steps 100": "--steps 2",
            "--tolerance 0.02": "--moves 1 --samples 8 --iterations 1",
            "samples=64, iterations=6": "samples=8, iterations=1",
            "moves, shapes = 6": "moves, shapes = 1",
        },
        ["plan.goal.png", "plan.npz", "plan.mp4", "move.csv"],
    ),
}


def label(page):
    return page.relative_to(ROOT).as_posix()


def without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub derives them from the headings."""
    counts, found = Counter(), set()
    for heading in re.findall(r"^#+ (.*)", without_code_blocks(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(f"{slug}-{counts[slug]}" if counts[slug] else slug)
        counts[slug] += 1
    return found


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_code_blocks(page))


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks], ids=label)
def test_examples_run(page, recordings, twin, tmp_path, monkeypatch, hasty):
    monkeypatch.chdir(tmp_path)
    for episode in recordings:
        episode.save(f"train/{episode.name}.npz")
    recordings[0].save("test/swing.npz")
    twin.save("cable.twin")
    real_fit = pliant.fit
    monkeypatch.setattr(
        pliant, "fit", lambda *given, **options: real_fit(*given, **options | {"steps": 2, "minutes": None})
    )
    names = {}
    for example in EXAMPLES[page]:
        exec(example, names)
    assert set(names) - {"__builtins__", "pliant", "np"}


@pytest.mark.parametrize("name", QUICK_TUTORIALS)
def test_tutorials_run(name, tmp_path, monkeypatch, hasty):
    monkeypatch.chdir(tmp_path)
    # A fit of a few steps loses to the baselines. `python -m docs.pictures` runs the real ones.
    monkeypatch.setattr("pliant.fitting.verdict.loses_on_validation", lambda summary: False)
    text, (replacements, outputs) = (TUTORIALS / f"{name}.md").read_text("utf-8"), QUICK_TUTORIALS[name]
    for slow, quick in replacements.items():
        assert slow in text
        text = text.replace(slow, quick)
    run_blocks(text)
    assert all(Path(output).stat().st_size for output in outputs)


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_a_wrong_link_or_anchor_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# `a.b`, c\n```sh\n# code\n```\n[1](#ab-c) [2](#code) [3](b.md)"
    )
    assert [link for link in links(page) if not resolves(link, page)] == ["#code", "b.md"]


def test_pages_that_the_code_names_exist():
    sources = [path for folder in ("src", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")]
    named = [
        (path.name, link)
        for path in sources
        for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text("utf-8"))
    ]
    assert [(name, link) for name, link in named if not resolves(link, ROOT / "README.md")] == []


def test_every_page_and_picture_is_linked():
    linked = {(page.parent / link.partition("#")[0]).resolve() for page in PAGES for link in links(page)}
    files = [*(ROOT / "docs").rglob("*.md"), *(TUTORIALS / "pictures").iterdir()]
    assert [label(path) for path in files if path.resolve() not in linked] == []


def motive_take(path, episode):
    columns = [
        ("Marker", f"cable:{index}", "Position", axis)
        for index in range(episode.point_count)
        for axis in "XYZ"
    ]
    head = [["", "", *row] for row in zip(*columns, strict=True)]
    head[-1][:2] = "Frame", "Time (Seconds)"
    y_up = episode.points[..., [0, 2, 1]] * [1, 1, -1]
    rows = [[str(frame), f"{now:f}", *samples.cells(y_up[frame])] for frame, now in enumerate(episode.time)]
    samples.table(path, [["Format Version", "1.23", "Length Units", "Meters"], *head, *rows])


def test_the_guide_s_commands_run(recordings, tmp_path, monkeypatch, run, hasty):
    monkeypatch.chdir(tmp_path)
    for index, episode in enumerate(recordings):
        motive_take(Path("takes", "train" if index else "test", f"{index}.csv"), episode)
    board_capture(Path("board"), [shifted(each, [0.15, 0.12, 0]) for each in rig(2, size=(640, 480))])
    with new_bag(Path("run.bag"), "ros1") as bag:
        bag.info("/front/camera_info", "optical", camera := rig()[0])
        for frame, (view,) in enumerate(views_of([camera], 4)):
            bag.image("/front/image_raw", frame / 30, "optical", view.color, "rgb8")
            bag.image("/front/depth", frame / 30, "optical", view.depth.astype(np.float32), "32FC1")
            bag.tf(
                "/tf",
                frame / 30,
                ("world", "optical", camera.pose),
                ("world", "tool0", samples.tool(frame / 30)),
            )
    blocks = re.findall(r"```sh\n(.*?)```", (TUTORIALS / "own-object.md").read_text("utf-8"), re.DOTALL)
    for command in "".join(blocks).splitlines():
        status, _, error = run(*shlex.split(command.replace("--minutes 2", "--steps 2"))[1:])
        assert status == 0, (command, error)
    assert pliant.load_episode("take.npz").mass == 0.02
    np.testing.assert_allclose(
        pliant.load_episode("predicted/0.npz").points[0], recordings[0].points[0], atol=1e-5
    )
    assert all(Path(name).stat().st_size for name in ("posed.json", "report.html", "cable.xml", "tracks.mp4"))
