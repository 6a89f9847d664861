"""The constants of a `GraspModel`, with their priors."""

import math
from functools import partial

from pliant.data.held_part import LONGEST_DELAY
from pliant.models.common.grasp import FIRM_PADS, SOFT_PADS, UNREACHABLE, GraspModel
from pliant.models.constants import Constant, Quantity


def grasp_constants(
    grasp: GraspModel, *, may_swivel: bool, closes: bool, fits_centre: bool = True
) -> list[Constant]:
    """A fixture's place is in its offsets, so its region is not among them. `closes` if any gripper does."""
    signed = partial(Constant, is_positive=False, is_shown=False)
    constants = [
        signed(
            key="delay",
            name="delay of the points behind the grippers",
            unit="s",
            parameter=grasp.delay,
            index=(),
            value=grasp.delay.item,
            limits=(-2 * LONGEST_DELAY, 2 * LONGEST_DELAY),
            prior=0.03,
            search=0.01 * bool(grasp.delay),
            is_shown=True,
        ),
        signed(
            key="swivel",
            name="swivel in the grasp, from -1 for none to 0 for free",
            unit="",
            parameter=grasp.swivel,
            index=(),
            value=grasp.swivel.item,
            limits=(-1, 1),
            prior=1.0,
            search=0.5,
            is_fitted=may_swivel and closes,
        ),
    ]
    regions = [index for index, nodes in enumerate(grasp.fixture_nodes) if not nodes.any()]
    for index in regions:
        suffix, gripper = (f"_{index}" if len(grasp.centre) > 1 else ""), _name(grasp, index)
        constants.append(
            Constant(
                key=f"grasp_radius{suffix}",
                name=f"{gripper}, radius of the grasp",
                unit="m",
                parameter=grasp.log_size,
                index=(index,),
                value=partial(_radius, grasp, index),
                limits=(-2, 2),
                prior=0.7,
                search=0.35,
                is_fitted=closes,
                is_shown=closes,
            )
        )
        constants += [
            signed(
                key=f"grasp_{letter}{suffix}",
                name=f"{gripper}, centre of the grasp along its {letter}",
                unit="m",
                parameter=grasp.centre,
                index=(index, axis),
                value=partial(_centre, grasp, index, axis),
                limits=(-100, 100),
                prior=0.3,
                search=0.1,
                is_fitted=closes and fits_centre and bool(grasp.along_surface[index, axis]),
            )
            for axis, letter in enumerate("xyz")
        ]
    pads = (
        ("pad_stiffness", "stiffness of the pads", "N/m", grasp.log_stiffness, SOFT_PADS / 10, FIRM_PADS),
        ("slip_force", "force at which the grasp slips", "N", grasp.log_slip_force, 1.0, UNREACHABLE),
    )
    return constants + [
        Constant(
            key=key,
            name=f"{name}, over the object's mass",
            unit=f"{unit}/kg",
            parameter=parameter,
            index=(),
            value=partial(lambda log: math.exp(log.item()), parameter),
            limits=(math.log(lowest), math.log(highest)),
            prior=4.0,
            search=2.0,
            is_fitted=closes,
            is_shown=False,
        )
        for key, name, unit, parameter, lowest, highest in (pads if regions else ())
    ]


def grasp_facts(grasp: GraspModel) -> list[Quantity]:
    """What else a user wants to know of the grasp."""
    facts = []
    if grasp.swivel >= 0:
        facts.append(Quantity("grippers in which the object swivels", len(grasp.fixture_nodes), ""))
    for index, nodes in enumerate(grasp.fixture_nodes):
        centre = grasp.fixture_offsets[index, nodes].mean(0) if nodes.any() else grasp.centre[index]
        distance = centre.norm().item() * grasp.spacing
        facts.append(Quantity(f"{_name(grasp, index)}, grasp from the tool centre", distance, "m"))
        if nodes.any():
            facts.append(Quantity(f"{_name(grasp, index)}, nodes that it always holds", int(nodes.sum()), ""))
    return facts


def _name(grasp: GraspModel, index: int) -> str:
    return "gripper" if len(grasp.centre) == 1 else f"gripper {index}"


def _radius(grasp: GraspModel, index: int) -> float:
    """Metres, the geometric mean of the region's radii."""
    return grasp.region(index + 1)[1][index].log().mean().exp().item()


def _centre(grasp: GraspModel, index: int, axis: int) -> float:
    return grasp.centre[index, axis].item() * grasp.spacing
