"""The tabletop cloth beside MuJoCo, its cost on a finer mesh, and the cost of the residual's network.

Times are those of the whole process's CPU, and so are per core however many threads run.
"""

import copy
import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

import pliant
from benchmarks.common import Options, cached_fit, generated, grid_faces, held_out_clips
from benchmarks.result import Result, table, value_table
from pliant.models import Model, ModelSettings, Springs
from pliant.models.batch import joined
from pliant.models.residual.model import Ablation, Residual
from pliant.synthetic import Specimen
from pliant.synthetic.tabletop import simulate_episode
from pliant.synthetic.world import SETTLING_TIME

CLOTH = Specimen("cloth")
# The fit sets the stiffness, and so the substeps. By steps, it gives the same twin on every machine.
FIT_STEPS = 100
BATCH = 16
# MuJoCo's Young's modulus times its thickness, over the mass per area, in m^2/s^2.
TRUE_STRETCH = 1e6 * 3e-4 / (0.02 / 0.3**2)


def fitted_cloth(options: Options) -> pliant.Twin:
    """A `springs` twin of the generated cloth, from its true vertices."""
    training = generated(options, CLOTH, 0, *((2, 0.7) if options.quick else (8, 3.0)))[1]
    return cached_fit(options, "table-cloth", training, model="springs", steps=FIT_STEPS)


def cloth_rates(options: Options) -> Result:
    count, seconds, rounds = (2, 0.6, 1) if options.quick else (BATCH, 3.0, 5)
    began = time.process_time()
    episodes = [simulate_episode(CLOTH, seconds=seconds, seed=1, index=index) for index in range(count)]
    mujoco = count * (seconds + SETTLING_TIME) / (time.process_time() - began)

    fitted = fitted_cloth(options).model
    assert isinstance(fitted, Springs)
    stiff = copy.deepcopy(fitted)
    stiff.constants.set(stretch=TRUE_STRETCH)
    stiff.clamp_parameters()
    rows, ratios = [("MuJoCo", "", "", f"{mujoco:.2f}", "", "", "")], []
    for name, model in (("`springs`, fitted", fitted), ("`springs`, with MuJoCo's stretch stiffness", stiff)):
        starts = [pliant.Twin(model).start(episode)[::2] for episode in episodes]
        simulated = sum(actions.steps for _, actions in starts) * model.time_step
        batch = [tuple(map(joined, zip(*starts, strict=True)))]
        times = _median_cpu_seconds([partial(_advance, model, each) for each in (starts, batch)], rounds)
        rates = [simulated / each for each in times]
        ratios.append([rate / mujoco for rate in rates])
        stretch = pliant.Twin(model).with_material(mass=CLOTH.parameters.mass).material()[1].value
        substeps = model.simulator(()).substeps / model.time_step
        rows.append(
            (name, f"{stretch:.0f}", f"{substeps:.0f}", *(f"{each:.0f}" for each in (*rates, *ratios[-1])))
        )
    columns = (
        "Simulated s per s and core",
        "Stretch stiffness, N/m",
        "Substeps per s",
        "One rollout",
        "In a batch",
        "One, over MuJoCo",
        "Batch, over MuJoCo",
    )
    figures = {"cloth_over_mujoco": ratios[0][0], "cloth_batch_over_mujoco": ratios[0][1]}
    rates_table = table(columns, rows, cores=1, budget=f"a fit of {FIT_STEPS} steps", scene_seeds=(0, 1))
    return Result({"cloth": rates_table}, figures) | _scaling(options, fitted, episodes[0], rounds)


def _scaling(options: Options, fitted: Springs, fold: pliant.Episode, rounds: int) -> Result:
    """The same material and the same fold, on the recorded mesh and on a finer one."""
    sides, jobs = (12, 16 if options.quick else 32), []
    corner, along_x, along_y = fold.points[0, [0, 132, 11]]
    for side in sides:
        u, v = np.mgrid[:side, :side].reshape(2, -1, 1) / (side - 1)
        points = corner + u * (along_x - corner) + v * (along_y - corner)
        episode = dataclasses.replace(
            fold, points=np.tile(points, (fold.frame_count, 1, 1)), faces=grid_faces(side)
        )
        model = Springs.create([episode], ModelSettings())
        _copy_physics(fitted, model)
        jobs.append(partial(_advance, model, [pliant.Twin(model).start(episode)[::2]]))
    coarse, fine = _median_cpu_seconds(jobs, rounds)
    rows = {
        f"{side**2:,} nodes, ms": f"{1e3 * each:.1f}"
        for side, each in zip(sides, (coarse, fine), strict=True)
    }
    return Result(
        {"cloth-scaling": value_table(rows | {"Ratio": f"{fine / coarse:.1f}"}, cores=1)},
        {"cloth_scaling": fine / coarse},
    )


def _copy_physics(source: Springs, target: Springs) -> None:
    """The constants and the grasp. The viscosities are the least that the target's mesh allows."""
    target.constants.set(**{name: source.constants.value(name).item() for name in source.constants.log})
    target.constants.set(stretch_viscosity=1e-12, bend_viscosity=1e-12, yield_angle=2.0)
    target.grippers = type(source.grippers)(1, len(target.structure.rest), source.grippers.spacing)
    shared = {
        name: value for name, value in source.grippers.state_dict().items() if not name.startswith("fixture")
    }
    target.grippers.load_state_dict(shared, strict=False)
    target.clamp_parameters()


def residual_cost(options: Options, cable: pliant.Twin) -> Result:
    """With a new network around the fitted `cable`. The time does not depend on the weights' values."""
    assert isinstance(cable.model, Springs)
    clip, models = (
        held_out_clips(options, "cable1")[0],
        (cable.model, Residual.around(cable.model, Ablation()).eval()),
    )
    jobs = [partial(_advance, model, [pliant.Twin(model).start(clip)[::2]]) for model in models]
    backbone, residual = _median_cpu_seconds(jobs, 1 if options.quick else 31)
    rows = {
        "`springs`, ms": f"{1e3 * backbone:.2f}",
        "`residual`, ms": f"{1e3 * residual:.2f}",
        "Ratio": f"{residual / backbone:.2f}",
    }
    return Result({"residual": value_table(rows, cores=1)}, {"residual_cost": residual / backbone})


@torch.no_grad()
def _advance(model: Model, starts: Sequence[tuple]) -> None:
    for state, actions in starts:
        model.advance(state, actions)


def _median_cpu_seconds(jobs: Sequence[Callable[[], None]], rounds: int) -> list[float]:
    """Each job's median time after one warm-up. They alternate, so background load affects all alike."""
    times = np.empty((rounds + 1, len(jobs)))
    for row in times:
        for index, job in enumerate(jobs):
            began = time.process_time()
            job()
            row[index] = time.process_time() - began
    return [statistics.median(column) for column in times[1:].T]
