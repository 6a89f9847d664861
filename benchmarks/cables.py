"""The accuracy of `springs` on three real cables, over 5 s open loop from two frames."""

import pliant
from benchmarks.common import Options, fitted_twin, print_table

MINUTES = 2.0
# L1 in mm, from the table of Chen et al., DEFORM, CoRL 2024, as a third party transcribed it.
PUBLISHED = {"cable1": 10.1, "cable2": 9.7, "cable3": 7.7}


def measure(options: Options) -> dict[str, float]:
    figures, rows = {}, []
    for name, published in PUBLISHED.items():
        clips = pliant.load_episodes(options.data / name / "test")
        twin = fitted_twin(options, name, model="springs", minutes=MINUTES)
        result = twin.evaluate(clips[:2] if options.quick else clips).as_dict()
        still, carried, own = (result[row]["l1_mm"] for row in ("still", "carried", "twin"))
        figures |= {f"{name}_l1_mm": own, f"{name}_still_l1_mm": still, f"{name}_carried_l1_mm": carried}
        cells = (
            f"{still:.1f}",
            f"{carried:.1f}",
            str(published),
            f"{own:.2f}",
            f"{result['twin']['mde_mm']:.1f}",
        )
        rows.append((name, *cells))
    print_table(
        ("Test error in mm", "L1 still", "L1 carried", "L1 DEFORM", "L1 springs", "MDE springs"), rows
    )
    return figures
