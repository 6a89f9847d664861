"""The soft simulator: its solver, and what its gradients save."""

from benchmarks import soft_solver
from benchmarks.common import Options, on_two_cores, print_table
from benchmarks.soft_search import SIGMAS, by_gradients, by_rival

IDENTIFIED, CONTROLLED = "bridge", ("fish", "gripper", "octopus")


def measure(options: Options) -> dict[str, float]:
    return solver(options) | searches(options)


def solver(options: Options) -> dict[str, float]:
    exactness = {
        "bone_error": soft_solver.bone_error(options),
        "friction_error_percent": soft_solver.friction_error(),
    }
    return soft_solver.speed(options) | soft_solver.memory(options) | exactness


def searches(options: Options) -> dict[str, float]:
    names = (*CONTROLLED, IDENTIFIED)
    ours = dict(zip(names, on_two_cores(options, by_gradients, [(name,) for name in names]), strict=True))
    runs = [("gripper", None), *((name, sigma) for name in names for sigma in SIGMAS[options.quick :])]
    found = on_two_cores(options, by_rival, [(name, sigma, ours[name]) for name, sigma in runs])
    return summary(ours, dict(zip(runs, found, strict=True)))


def summary(ours: dict[str, dict], rivals: dict[tuple[str, float | None], dict]) -> dict[str, float]:
    """A rival that was stopped gives a lower bound."""
    rows, speedups = [], {}
    for name, own in ours.items():
        rows.append(
            (
                f"{name}, {own['unknowns']:,} unknowns",
                f"Gradients, at {own['cost']:.1f} each",
                f"{own['rollouts']:.0f}",
                "",
                f"{own['ratio']:.3f}",
            )
        )
        for (task, sigma), rival in rivals.items():
            if task == name:
                speedup, bound = rival["rollouts"] / own["rollouts"], "" if rival["reached"] else "over "
                method = "PPO" if sigma is None else f"CMA-ES, spread {sigma:g}"
                rows.append(
                    (
                        "",
                        method,
                        f"{bound}{rival['rollouts']}",
                        f"{bound}{speedup:.1f}",
                        f"{rival['ratio']:.3f}",
                    )
                )
                key = name if sigma else "ppo"
                speedups[key] = min(speedup, speedups.get(key, speedup))
    print_table(("Task", "Method", "Rollouts", "Speed-up", "Distance left"), rows)
    return {
        "identification_speedup": speedups[IDENTIFIED],
        "control_speedup": min(speedups[name] for name in CONTROLLED),
        "ppo_speedup": speedups["ppo"],
        "goal_distance_ratio": max(ours[name]["ratio"] for name in CONTROLLED),
    }
