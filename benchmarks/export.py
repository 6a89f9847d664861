"""A real cable's twin as a MuJoCo model, replayed by MuJoCo on the test clips."""

import pliant
from benchmarks.cables import MINUTES, PUBLISHED
from benchmarks.common import Options, fitted_twin, print_table
from pliant.export import write_mujoco

RECORDING = "cable2"


def measure(options: Options) -> dict[str, float]:
    clips = pliant.load_episodes(options.data / RECORDING / "test")[: 1 if options.quick else None]
    twin = fitted_twin(options, RECORDING, model="springs", minutes=MINUTES)
    report = write_mujoco(options.cache / f"{RECORDING}.xml", twin, clips, name=RECORDING)
    figures = {
        "mujoco_l1_mm": report.evaluation.as_dict()["twin"]["l1_mm"],
        "twin_l1_mm": twin.evaluate(clips).as_dict()["twin"]["l1_mm"],
        "drift_mm": 1e3 * report.drift,
    }
    cells = (str(PUBLISHED[RECORDING]), *(f"{value:.2f}" for value in figures.values()))
    print_table(("L1 DEFORM", "L1 MuJoCo", "L1 the twin", "Drift, MDE"), [cells])
    return figures
