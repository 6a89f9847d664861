"""Each example runs, gets nearer to its goal and writes a video that moves."""

import re
from importlib import import_module

import av
import numpy as np
import pytest

from pliant.softbody import save_video


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("skeleton", {"steps": 10}),
        ("ball_on_cloth", {"steps": 10}),
        ("bridge", {"rollouts": 2}),
        ("gripper", {"rollouts": 2}),
        ("octopus", {"rollouts": 2}),
        ("fish", {"rollouts": 3}),
        ("fish", {"rollouts": 1, "policy": True}),
    ],
)
def test_an_example_writes_its_video(tmp_path, capsys, monkeypatch, name, options):
    def with_fewer_frames(*given, speed=1.0, **named):
        save_video(*given, speed=4 * speed, **named)

    example = import_module(f"examples.{name}")
    if "rollouts" in options:
        monkeypatch.setattr(example, "save_video", with_fewer_frames)
    example.main(tmp_path / "out.mp4", **options)
    with av.open(tmp_path / "out.mp4") as video:
        first, *_, last = (frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0))
    assert np.count_nonzero(np.abs(last - first) > 30) > 200
    if options.get("rollouts", 0) > 1:
        misses = [float(each) for each in re.findall(r"([\d.]+) mm", capsys.readouterr().out)]
        assert misses[-1] < 0.95 * misses[0]
