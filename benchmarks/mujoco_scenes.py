"""MuJoCo's rod and cloth, timed for comparison. Both hang from pins, with no contacts or gradients."""

import time

import mujoco
import numpy as np

# Released from horizontal, so the timed steps include a full swing.
_SCENE = """
<mujoco>
  <option timestep="{step}" integrator="discrete" solver="{solver}" jacobian="sparse" tolerance="1e-6">
    <flag contact="disable"/>
  </option>
  <size memory="200M"/>
  <worldbody>{body}</worldbody>
</mujoco>
"""
# A rod's elasticity only bends it; the edge constraints keep its length.
_ROD = """
<flexcomp name="rod" type="grid" dim="1" count="51 1 1" spacing=".02 .02 .02" mass=".08" radius=".005">
  <pin id="0 1"/>
  <elasticity young="1e7" poisson=".3" damping=".01"/>
  <edge equality="true" solref=".002 1" solimp=".999 .9999 .001"/>
</flexcomp>
"""
_CLOTH = """
<flexcomp name="cloth" type="grid" dim="2" count="32 32 1" spacing=".02 .02 .02" mass=".1" radius=".002">
  <pin id="0 31"/>
  <contact selfcollide="none"/>
  <elasticity young="1e6" poisson=".3" thickness="3e-4" damping=".01" elastic2d="both"/>
</flexcomp>
"""
_WORST_STRAIN = 0.5


def rod_rate(seconds: float, step: float = 0.002) -> float:
    """Simulated seconds per wall second of a 1 m rod of 50 segments, clamped at one end."""
    return _rate(_SCENE.format(step=step, solver="Newton", body=_ROD), seconds)


def cloth_rate(seconds: float) -> float:
    """Simulated seconds per wall second of a 32 x 32 elastic cloth, pinned at two corners."""
    return _rate(_SCENE.format(step=0.01, solver="CG", body=_CLOTH), seconds)


def _rate(scene: str, seconds: float) -> float:
    model = mujoco.MjModel.from_xml_string(scene)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    start = data.flexvert_xpos.copy()
    steps = max(1, round(seconds / model.opt.timestep))

    began = time.perf_counter()
    mujoco.mj_step(model, data, steps)
    elapsed = time.perf_counter() - began

    mujoco.mj_forward(model, data)
    strain = np.abs(data.flexedge_length / model.flexedge_length0 - 1).max()
    # MuJoCo answers a blow-up with a warning and a reset, after which the state looks healthy.
    if data.warning.number.any() or not strain < _WORST_STRAIN:
        raise RuntimeError(f"MuJoCo went unstable at a step of {model.opt.timestep} s.")
    if np.array_equal(data.flexvert_xpos, start):
        raise RuntimeError("MuJoCo's object never moved, so its rate would mean nothing.")
    return steps * model.opt.timestep / elapsed
