"""The docs' Python examples run as they stand, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import pliant

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL) for page in PAGES}


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES[page]], ids=lambda page: page.name)
def test_examples_run(page, recordings, twin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for episode in recordings:
        episode.save(f"train/{episode.name}.npz")
    recordings[0].save("test/swing.npz")
    twin.save("cable.twin")
    real_fit = pliant.fit
    monkeypatch.setattr(pliant, "fit", lambda *given, **options: real_fit(*given, **options, steps=2))
    names = {}
    for example in EXAMPLES[page]:
        exec(example, names)
    assert set(names) - {"__builtins__", "pliant", "np"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
