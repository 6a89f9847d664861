"""Damages a sound sample of every format that we read. Each must give a result or an `InputError`.

`python -m tests.fuzzing MINUTES [SEED]` goes on for longer than the tests do, and bounds time and memory too.
"""

import itertools
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch

import pliant
from pliant.robot.urdf import load_urdf
from pliant.solvers.projective.scene.meshes import Mesh
from pliant.solvers.projective.scene.scene_file import load_scene
from tests import samples
from tests.scenes import at_rest, rope, springs
from tests.videos import filmed

MOST_SECONDS, MOST_BYTES = 20, 2**30
WORDS = [
    b"",
    b"0",
    b"-1",
    b"1e308",
    b"-1e-320",
    b"nan",
    b"inf",
    b"9" * 30,
    b"4294967295",
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'""',
    b'"x"',
    b"[[1]]",
    b"../x",
    "é".encode(),
    b"\0",
    b"\n",
    b",",
    b'"',
]
SCENE = """time_step = 0.01
[[solid]]
name = "beam"
shape.box = {low = [0, 0, 0], high = [0.1, 0.03, 0.03]}
youngs = 2e5
[[bone]]
name = "root"
shape = [{sphere = {centre = [0, 0, 0], radius = 0.02}}]
joint = "revolute"
pivot = [0, 0, 0]
axis = [0, 1, 0]
[[marker]]
at = [[0.1, 0, 0.03]]
"""


def imports(format, source, **options):
    return lambda: pliant.import_data(format, source, source.parent.with_name("out"), **options)


def reads(reader, path, write):
    write(path)
    return lambda: reader(path)


def table(rows, separator=",", **options):
    return lambda folder: imports("csv", samples.table(folder / "a.csv", rows, separator), **options)


def lerobot(version, folder):
    source, options = samples.lerobot(folder / "set", version)
    return imports("lerobot", source, **options)


def capture(folder):
    filmed(folder, samples.CAMERAS[:1], 2, actions={"joint_positions": np.full((2, 2), 0.1)})
    samples.put(folder / "arm.urdf", samples.URDF)
    return lambda: list(pliant.load_capture(folder))


def splats(name, folder):
    parts = (
        torch.eye(3),
        torch.full((3, 3), 0.01),
        torch.eye(3, 4),
        torch.full((3,), 0.9),
        torch.zeros(3, 4, 3),
    )
    return reads(
        pliant.load_splats, folder / name, partial(pliant.save_splats, splats=pliant.Splats.from_axes(*parts))
    )


def text(reader, name, content):
    return lambda folder: reads(reader, folder / name, partial(samples.put, content=content))


STATED, STILL = {"units": "m", "up": "z"}, at_rest(rope(4), 0.03, driven=[0])
# Each writes its sample into a folder, and gives the call that reads it.
TARGETS = {
    "long": table(samples.long_rows(), **STATED),
    "wide": table(samples.wide_rows(), ";", **STATED),
    "bare": table(samples.wide_rows()[1:], **STATED),
    "motive": table(samples.motive_rows(), gripper="wand"),
    "vicon": table(samples.vicon_rows()),
    "qualisys": table(samples.qualisys_rows(), "\t", up="z"),
    "rostopic": lambda folder: imports(
        "csv",
        samples.table(folder / "a.csv", samples.vicon_rows()),
        gripper=samples.table(folder / "b.csv", samples.rostopic_rows()),
    ),
    "controls": table(samples.with_commands(samples.long_rows(), 4), controls=samples.VALVES, **STATED),
    "control log": lambda folder: imports(
        "csv",
        samples.table(folder / "a.csv", samples.vicon_rows()),
        controls=samples.table(
            folder / "b.csv", samples.with_commands([row[:1] for row in samples.wide_rows()])
        ),
    ),
    "c3d": lambda folder: imports("c3d", samples.c3d(folder / "a.c3d"), up="z"),
    **{
        kind: lambda folder, kind=kind: imports("rosbag", samples.bag(folder, kind), closed="pan>0.4")
        for kind in ("ros1", "sqlite", "mcap")
    },
    "lerobot 2": partial(lerobot, 2),
    "lerobot 3": partial(lerobot, 3),
    "colmap": lambda folder: imports("colmap", samples.colmap(folder / "a")[0], **STATED),
    "colmap text": lambda folder: imports("colmap", samples.colmap(folder / "a", False)[0], **STATED),
    "nerfstudio": lambda folder: imports("nerfstudio", samples.nerfstudio(folder / "a"), units="m"),
    "phystwin": lambda folder: imports("phystwin", samples.phystwin(folder / "a")),
    "phystwin video": lambda folder: imports("phystwin", samples.phystwin(folder / "a"), video=True),
    "pgnd": lambda folder: imports("pgnd", samples.pgnd_clip(folder / "a")),
    "pgnd video": lambda folder: imports("pgnd", samples.pgnd_recording(folder / "a", raw=True)),
    "soma": lambda folder: imports("soma", samples.soma(folder / "a"), units=1, rate=30),
    "deform": lambda folder: imports("deform", samples.deform(folder / "a")[0]),
    "episode": lambda folder: reads(pliant.check, folder / "a.npz", STILL.save),
    "capture": capture,
    "twin": lambda folder: reads(pliant.load, folder / "a.twin", pliant.Twin(springs(STILL)).save),
    "ply": partial(splats, "a.ply"),
    "splat": partial(splats, "a.splat"),
    "urdf": text(load_urdf, "a.urdf", samples.URDF),
    "scene": text(load_scene, "a.toml", SCENE),
    "mesh": text(Mesh.read, "a.obj", "v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\nv 0.1 0.1 0\nf 1 2 3\nf 2/1 4/1 3/1\n"),
}


def damaged(content, rng):
    """With bytes changed, cut out or repeated, or with a number or a word replaced. None removes the file."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, span = rng.randrange(len(content) + 1), rng.choice([1, 4, 8, 60])
        kind, words = (
            rng.randrange(10),
            list(re.finditer(rb'"[ -!#-~]*"|[-\w.]+|\[[^][]*\]', content[:20_000])),
        )
        if kind < 4 and words:
            word = rng.choice(words)
            content = (
                content[: word.start()] + rng.choice([*WORDS, rng.choice(words)[0]]) + content[word.end() :]
            )
        elif kind < 7:
            new = rng.choice([rng.randbytes(span), b"\xff" * span, bytes(span), b"\x7f" * span])
            content = content[:at] + new + content[at + span :]
        elif kind == 7:
            content = content[:at] + content[at : at + span] * rng.choice([0, 2, 50]) + content[at + span :]
        elif rng.random() < 0.2:
            return None
        else:
            content = content[:at]
    return content


class Target:
    def __init__(self, name, folder):
        (folder / "in").mkdir()
        self._name, self._folder, self._read = name, folder, TARGETS[name](folder / "in")
        files = sorted(path for path in (folder / "in").rglob("*") if path.is_file())
        # One of each kind, or the images would get nearly all the damage.
        self._files = list({(path.suffix, re.sub(r"\d", "", path.stem)): path for path in files}.values())
        assert self._outcome() == "read"

    def attempt(self, seed):
        """Whether it was "read" or "refused". Any other error comes through."""
        rng = random.Random(f"{self._name} {seed}")
        path = rng.choice(self._files)
        sound = path.read_bytes()
        path.unlink()
        if (content := damaged(sound, rng)) is not None:
            path.write_bytes(content)
        try:
            return self._outcome()
        finally:
            path.write_bytes(sound)

    def _outcome(self):
        try:
            with warnings.catch_warnings(action="ignore"):
                self._read()
        except pliant.InputError:
            assert [each.name for each in self._folder.iterdir()] == ["in"]
            return "refused"
        finally:
            shutil.rmtree(self._folder / "out", ignore_errors=True)
        return "read"


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


def main(minutes, seed=0):
    with tempfile.TemporaryDirectory() as root:
        targets = {name: Target(name, Path(tempfile.mkdtemp(dir=root))) for name in TARGETS}
        counts, spent, slowest, end = (
            Counter(),
            Counter(dict.fromkeys(targets, 0)),
            0.0,
            time.monotonic() + 60 * minutes,
        )
        before, seeds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, itertools.count(int(seed))
        signal.signal(signal.SIGALRM, _too_slow)
        while (began := time.monotonic()) < end:
            name, own = min(spent, key=spent.get), next(seeds)
            signal.alarm(MOST_SECONDS)
            try:
                counts[targets[name].attempt(own)] += 1
            except (Exception, TooSlow) as error:
                counts["failed"] += 1
                ours = [
                    each for each in traceback.extract_tb(error.__traceback__) if "pliant" in each.filename
                ][-1:]
                print(
                    name,
                    own,
                    *(f"{Path(each.filename).name}:{each.lineno}" for each in ours),
                    repr(error)[:150],
                )
            signal.alarm(0)
            spent[name] += (seconds := time.monotonic() - began)
            slowest = max(slowest, seconds)
    grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    print(
        f"{dict(counts)}; the slowest took {slowest:.1f} s, and the peak memory grew by {grown / 1e6:.0f} MB."
    )
    return int(counts["failed"] > 0 or grown > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
