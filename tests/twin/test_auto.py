import dataclasses

import pytest

import pliant
from benchmarks.common import fit_even_if_poor

pytestmark = pytest.mark.usefixtures("hasty")


@pytest.fixture
def short(recordings):
    return [each.frames(0, 30) for each in recordings]


def test_the_best_on_the_held_out_part_is_kept_and_the_comparison_printed(recordings, tmp_path, run):
    for episode in recordings:
        episode.save(tmp_path / "train" / f"{episode.name}.npz")
    path = tmp_path / "a.twin"
    status, out, _ = run(
        "fit",
        str(tmp_path / "train"),
        "--model",
        "auto",
        "--steps",
        "20",
        "--max-nodes",
        "50",
        "-o",
        str(path),
    )
    twin = pliant.load(path)
    comparison = twin.summary["comparison"]
    assert status == 0 and all(f"Tried {name}" in out for name in ("springs", "residual", "particle-grid"))
    assert twin.settings["model"] == min(comparison, key=comparison.get) != "particle-grid"
    held_out = [each for each in recordings if each.name in twin.summary["validation_episodes"]]
    assert min(comparison.values()) == pytest.approx(
        twin.summary["optimism"] * twin.evaluate(held_out).mean("twin").mde, rel=0.05
    )
    assert {each.name for each in tmp_path.iterdir()} == {"train", "a.twin"}


def test_models_that_do_not_suit_are_listed_with_the_reason(short):
    several = [dataclasses.replace(each, mass=1 + k) for k, each in enumerate(short)]
    twin = fit_even_if_poor(several, model="auto", steps=6)
    assert twin.summary["steps"] == 6
    assert twin.model.name == "particle-grid" and "masses from" in dict(twin.describe())["Tried springs"]
    with pytest.raises(pliant.InputError, match=r"only a fixed base\. It suits: softbody"):
        pliant.fit(dataclasses.replace(several[0], controls=several[0].time[:, None]), model="auto")


def test_an_interrupted_choice_keeps_its_best_and_resumes(short, tmp_path):
    def stop(state):
        if state.stage == "residual":
            raise KeyboardInterrupt

    options = {"model": "auto", "steps": 12, "checkpoint": tmp_path / "resume"}
    with pytest.raises(pliant.FitInterrupted) as stopped:
        pliant.fit(short, **options, progress=stop)
    assert set(stopped.value.twin.summary["comparison"]) == {"springs", "residual"}
    with pytest.raises(pliant.InputError, match="`seed`"):
        pliant.fit(short, **options, resume=True, seed=1)
    resumed = pliant.fit(short, **options, resume=True)
    assert resumed.summary == pliant.fit(short, **options).summary
