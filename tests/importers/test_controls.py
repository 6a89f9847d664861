"""A soft robot's commands, in the markers' table or in a log of their own."""

import numpy as np
import pytest

import pliant
from pliant.cli import main
from pliant.data.actions import ActionTrack
from tests import samples
from tests.importers.test_tables import STATED, assert_is_the_scene, imported
from tests.samples import COMMANDS, TIME, VALVES, table, with_commands

WIDE, LONG = samples.wide_rows(), samples.long_rows()
LOG = with_commands([row[:1] for row in WIDE])


def take(path, start=0.0):
    """One marker for 4 s, at 10 Hz."""
    rows = [[f"{start + frame / 10:.1f}", f"{frame / 100}", "0", "1"] for frame in range(41)]
    return table(path, [["time", "x", "y", "z"], *rows])


def logged(folder, text, *names, **options):
    log = samples.put(folder / "log.csv", text)
    return imported(take(folder / "a.csv"), controls=[log, *names], **STATED, **options)


def test_an_episode_with_controls_survives_csv(tmp_path):
    random = np.random.default_rng(0)
    points, controls = random.normal(0, 0.1, (30, 3, 3)), random.uniform(-1, 1, (30, 3))
    episode = pliant.Episode(time=np.arange(30) / 50, points=points, controls=controls)
    # The commands are named like a marker's coordinates.
    heading = ",".join(["time", *(f"{name}_{axis}" for name in "abcu" for axis in "xyz")])
    rows = np.column_stack([episode.time, points.reshape(30, -1), controls])
    np.savetxt(source := tmp_path / "a.csv", rows, delimiter=",", header=heading)
    options = ["--units", "m", "--up", "z", "--controls", "u_x", "u_y", "u_z", "-o"]
    main(["import", "csv", str(source), *options, str(tmp_path / "a.npz")])
    again = pliant.load_episode(tmp_path / "a.npz", warn=False)
    for key in ("time", "points", "controls", "gripper_time"):
        np.testing.assert_array_equal(getattr(again, key), getattr(episode, key))


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (with_commands(WIDE), VALVES),
        (with_commands(LONG, 4), "Valve 1, valve 2"),
        (with_commands(WIDE, names=["p.a (kPa)", "p/b [kPa]"]), ["p.a", "p/b"]),
        (with_commands(WIDE, names=["steps", "marker"]), ["steps", "marker"]),
    ],
)
def test_columns_of_the_markers_table(tmp_path, rows, names):
    episode = imported(table(tmp_path / "a.csv", rows[:1] + rows[:0:-1]), controls=names, **STATED)
    assert_is_the_scene(episode)
    np.testing.assert_array_equal(episode.controls, COMMANDS)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ","), ("|", ".")])
def test_a_log_is_the_same_however_it_is_saved(tmp_path, count, separator, mark):
    rows = [["Essai n° 3"], [], LOG[0], *LOG[:0:-1], LOG[1]]
    text = "\r\n".join(separator.join(row[: 1 + count]).replace(".", mark) for row in rows)
    (log := tmp_path / "log.csv").write_bytes(text.encode("utf-16"))
    episode = imported(table(tmp_path / "a.csv", WIDE), controls=log, **STATED)
    np.testing.assert_array_equal(episode.controls, COMMANDS[:, :count])


def test_c3d_takes_a_log_on_another_clock(tmp_path):
    rows = with_commands([["time"], *([f"{7000 + 1000 * now:g}"] for now in TIME)])
    path, log = samples.c3d(tmp_path / "a.c3d"), table(tmp_path / "log.csv", rows)
    options = {"up": "z", "time_unit": "ms", "controls": [log, *VALVES[::-1]]}
    with pytest.raises(pliant.InputError, match=r"7\.00 to 7\.05 s.*--controls-start"):
        imported(path, "c3d", **options)
    episode = imported(path, "c3d", controls_start=0.005, **options)
    np.testing.assert_allclose(episode.action_time, TIME + 0.005)
    np.testing.assert_array_equal(episode.controls, COMMANDS[:, ::-1])
    with pytest.raises(pliant.InputError, match="as a log"):
        imported(path, "c3d", up="z", controls="valve")


def test_setpoints_and_blank_cells_hold(tmp_path):
    episode = logged(tmp_path, "time (s),p,pump\n0,0,False\n1,50,\n2,,True\n4,0,off\n")
    found = ActionTrack(episode).controls_at(np.array([0.99, 1, 1.99, 2, 3.99]))
    np.testing.assert_array_equal(found, [[0, 0], [50, 0], [50, 0], [50, 1], [50, 1]])


def test_frames_without_commands_are_left_out(tmp_path):
    assert logged(tmp_path, "time_ms,p\n1000,5\n3500,2\n").time[[0, -1]].tolist() == [0.9, 3.6]


def test_a_gripper_and_a_log_share_a_clock(tmp_path):
    path, log = table(tmp_path / "a.csv", samples.motive_rows()), table(tmp_path / "log.csv", LOG)
    alone = ActionTrack(imported(path, gripper="wand"))
    both = ActionTrack(imported(path, gripper="wand", controls=log, controls_start=0.004))
    np.testing.assert_allclose(both.controls_at(TIME + 0.004), COMMANDS)
    for found, expected in zip(both.at(TIME), alone.at(TIME), strict=True):
        np.testing.assert_allclose(found, expected)


def test_takes_share_a_log_unless_they_overlap(tmp_path):
    source, output = tmp_path / "takes", tmp_path / "out"
    log = samples.put(source / "log.csv", "time_s,p\n0,1\n10,2\n20,3\n40,4\n50,0\n")
    take(source / "a.csv"), take(source / "b.csv", 30)
    paths = pliant.import_data("csv", source, output, controls=log, **STATED).paths
    assert [np.unique(np.load(path)["controls"]).tolist() for path in paths] == [[1], [3]]
    take(source / "c.csv")
    with pytest.raises(pliant.InputError, match=r"a\.csv and .*c\.csv overlap"):
        pliant.import_data("csv", source, output, controls=log, **STATED)


@pytest.mark.parametrize(
    ("text", "names", "cause"),
    [
        ("time_s,p\n0,1\n4,2", ["q"], "'q' is no file, nor one of its columns: time_s, p"),
        ("time_s,p (kPa),p (psi)\n0,1,1\n4,2,2", ["p"], "2 columns called 'p'"),
        ("time_s,p\n0,1\n4,2", ["p", "P"], "twice"),
        ("time_s,p\n0,1\n4,2", ["other.csv"], "several files"),
        ("0,1\n4,2", [], "no heading"),
        ("time,p\n0,1\n4,2", [], "no stated unit"),
        ("time_s,p\n0,1\n1,2", [], "--controls-start"),
        ("time_s,p,q\n0,1,\n4,2,2", [], "'q' has no value at the start"),
        ("time_s,p,remark\n0,1,ok\n4,2,", [], "'remark' has no numbers"),
        ("time_s,p\n0,1\n4,high", [], "line 3: 'high' is not a number"),
        ("time_s,p\n0,1\n0,2\n4,3\n4,1", [], "different commands at one time"),
        ("time_s,motor,angle\n0,1,30\n4,2,50", [], "which actuator"),
        ("time_s,seq,p\n" + "".join(f"{row},{row},1\n" for row in range(5)), [], "counter"),
        ("time_s,p\n" + "".join(f"{row % 5},1\n" for row in range(10)), [], "starts again"),
    ],
)
def test_an_ambiguous_log_is_refused(tmp_path, text, names, cause):
    with pytest.raises(pliant.InputError, match=cause):
        logged(tmp_path, text, *names)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (with_commands(WIDE), {"controls": "vlave 1"}, "nor one of its columns.*valve 1"),
        (with_commands(WIDE), {"controls": VALVES, "controls_start": 0}, "needs a log"),
        (with_commands(WIDE), {"controls": "a.csv"}, "holds the markers too"),
        (with_commands(WIDE), {"controls": "b.csv"}, "no such file"),
        (LONG, {"controls": "x"}, "no markers besides"),
        (with_commands([LONG[0], *LONG[1:7]]), {"controls": VALVES}, "differ from those in another row"),
        (WIDE[1:], {"controls": "p"}, "table with a heading"),
    ],
)
def test_columns_that_are_no_commands_are_refused(tmp_path, monkeypatch, rows, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pliant.InputError, match=cause):
        imported(table(tmp_path / "a.csv", rows), **STATED, **options)
