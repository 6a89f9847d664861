"""Loads a robot from MuJoCo's MJCF: its bodies, hinges and slides, sites and geoms.

A body with several joints becomes a chain of links. A site becomes a fixed link, so that it can be the tool
centre or carry a camera. Bodies with a free joint are props, and are left out, as are the world's geoms.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.text import read_text
from pliant.errors import InputError
from pliant.geometry.poses import pose_matrices, transformed
from pliant.robot.kinematics import Joint, JointType, MassDistribution, Mimic, Robot
from pliant.robot.link_meshes import LARGEST_LINK, LinkMesh, RobotMeshes, primitive_mesh
from pliant.robot.urdf import MAX_BYTES

# MuJoCo's viewer shows the geoms of lower groups.
_HIDDEN_GROUP = 3
# Seconds for a linkage to follow its actuator.
_SETTLING_TIME = 2.0


def load_mjcf(path: Path) -> tuple[Robot, RobotMeshes]:
    import mujoco

    try:
        # MuJoCo reads a file only if its name ends in .xml.
        is_xml = path.suffix == ".xml"
        spec = (
            mujoco.MjSpec.from_file(str(path))
            if is_xml
            else mujoco.MjSpec.from_string(read_text(path, MAX_BYTES))
        )
        spec.modelfiledir = f"{path.resolve().parent}/"
        model = spec.compile()
    except ValueError as error:
        raise InputError(f"{path}: MuJoCo cannot load it ({' '.join(str(error).split())}).") from error
    props = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    names = {
        body: model.body(body).name or f"body{body}"
        for body in range(model.nbody)
        if model.body_rootid[body] not in props
    }
    mimics, joints, masses = _mimics(model), [], {}
    for body, name in list(names.items())[1:]:
        joints += _joints_of(path, model, body, names, mimics)
        if (mass := model.body_mass[body]) > 0:
            least, middle, most = np.sort(model.body_inertia[body])
            masses[name] = MassDistribution(
                model.body_ipos[body].copy(), (middle + most - least) / (2 * mass)
            )
    for site, body in enumerate(model.site_bodyid.tolist()):
        if body and body in names and (name := model.site(site).name) and name not in names.values():
            joints.append(
                _fixed(names[body], name, pose_matrices(model.site_pos[site], model.site_quat[site]))
            )
    robot = Robot(str(path), names[0], {joint.name: joint for joint in joints}, masses)
    if not robot.movable_joints():
        raise InputError(f"{path}: has no arm. Give one whose base is fixed, with no free joint.")
    return robot, _meshes(path, model, names)


def _fixed(parent: str, child: str, pose: np.ndarray) -> Joint:
    return Joint(f"{child}/fixed", "fixed", parent, child, pose, np.zeros(3))


def _joint_name(model: Any, joint: int) -> str:
    return model.joint(joint).name or f"joint{joint}"


def _joints_of(
    path: Path, model: Any, body: int, names: dict[int, str], mimics: dict[int, Mimic]
) -> list[Joint]:
    """From the body's parent to it. MuJoCo turns a body about an anchor, by the position less `ref`."""
    import mujoco

    types: dict[int, JointType] = {
        int(mujoco.mjtJoint.mjJNT_HINGE): "revolute",
        int(mujoco.mjtJoint.mjJNT_SLIDE): "prismatic",
    }
    parent, pose = (
        names[model.body_parentid[body]],
        pose_matrices(model.body_pos[body], model.body_quat[body]),
    )
    indices, joints = np.flatnonzero(model.jnt_bodyid == body).tolist(), []
    for index in indices:
        name, anchor, axis = _joint_name(model, index), model.jnt_pos[index], model.jnt_axis[index].copy()
        if (kind := types.get(int(model.jnt_type[index]))) is None:
            raise InputError(f"{path}: joint {name!r} is a ball joint. Give hinges and slides.")
        back = -model.qpos0[model.jnt_qposadr[index]] * axis
        turn = Rotation.from_rotvec(back).as_quat(scalar_first=True)
        at_zero = pose_matrices(anchor, turn) if kind == "revolute" else pose_matrices(anchor + back)
        child = names[body] if index == indices[-1] and not anchor.any() else f"{names[body]}/{name}"
        lower, upper = model.jnt_range[index].tolist() if model.jnt_limited[index] else (-math.inf, math.inf)
        joints.append(
            Joint(name, kind, parent, child, pose @ at_zero, axis, mimics.get(index), (lower, upper))
        )
        parent, pose = child, pose_matrices(-anchor)
    return joints if parent == names[body] else [*joints, _fixed(parent, names[body], pose)]


def _mimics(model: Any) -> dict[int, Mimic]:
    """By joint, those that an equality, a tendon or a closed linkage ties to another."""
    import mujoco

    mimics, zeros = _linkages(model), model.qpos0[model.jnt_qposadr]
    for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)):
        follower, leader = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        if follower not in mimics and leader not in mimics:
            offset, multiplier = model.eq_data[index, :2]
            shift = zeros[follower] + offset - multiplier * zeros[leader]
            mimics[follower] = Mimic(_joint_name(model, leader), float(multiplier), float(shift))
    return mimics


def _linkages(model: Any) -> dict[int, Mimic]:
    """A gripper's passive joints as linear in its driven one, from simulating each actuator's two ends."""
    import mujoco

    tied, mimics = _passive_joints(model), {}
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(
        mujoco.mjtDisableBit.mjDSBL_GRAVITY
    )
    for actuator, (kind, target) in enumerate(
        zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)
    ):
        is_tendon = kind == mujoco.mjtTrn.mjTRN_TENDON
        wrap = model.tendon_adr[target] if is_tendon else 0
        if not tied or (is_tendon and model.wrap_type[wrap] != mujoco.mjtWrap.mjWRAP_JOINT):
            continue
        leader = int(model.wrap_objid[wrap] if is_tendon else target)
        if not (is_tendon or (kind == mujoco.mjtTrn.mjTRN_JOINT and leader in tied)):
            continue
        ends = []
        for control in model.actuator_ctrlrange[actuator]:
            data = mujoco.MjData(model)
            data.ctrl[actuator] = control
            mujoco.mj_step(model, data, round(_SETTLING_TIME / model.opt.timestep))
            ends.append(data.qpos[model.jnt_qposadr])
        if abs(stroke := ends[1][leader] - ends[0][leader]) < 1e-4:
            continue
        hand = model.body_parentid[model.jnt_bodyid[leader]]
        for joint in tied - {leader}:
            if hand in _ancestors(model, model.jnt_bodyid[joint])[1:]:
                multiplier = float((ends[1][joint] - ends[0][joint]) / stroke)
                offset = float(ends[0][joint] - multiplier * ends[0][leader])
                mimics[joint] = Mimic(_joint_name(model, leader), multiplier, offset)
    return mimics


def _passive_joints(model: Any) -> set[int]:
    """The joints in a fixed tendon, or on a loop that a `connect` closes."""
    import mujoco

    joints = set(model.wrap_objid[model.wrap_type == mujoco.mjtWrap.mjWRAP_JOINT].tolist())
    for index in np.flatnonzero(model.eq_type == mujoco.mjtEq.mjEQ_CONNECT):
        ends = [model.eq_obj1id[index], model.eq_obj2id[index]]
        bodies = model.site_bodyid[ends] if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE else ends
        first, second = (set(_ancestors(model, body)) for body in bodies)
        joints |= set(np.flatnonzero(np.isin(model.jnt_bodyid, list(first ^ second))).tolist())
    return joints


def _ancestors(model: Any, body: int) -> list[int]:
    """The body, its parent, and so on to the world."""
    chain = [int(body)]
    while chain[-1]:
        chain.append(int(model.body_parentid[chain[-1]]))
    return chain


def _meshes(path: Path, model: Any, names: dict[int, str]) -> RobotMeshes:
    meshes = RobotMeshes([], [])
    for geom, body in enumerate(model.geom_bodyid.tolist()):
        if not (body and body in names and (shape := _geom_shape(model, geom))):
            continue
        if (span := np.ptp(shape[0], axis=0).max()) > LARGEST_LINK:
            raise InputError(
                f"{path}: a mesh of {names[body]!r} spans {span:,.0f} m, so it looks like millimetres. Give "
                'its <mesh> scale="0.001 0.001 0.001".'
            )
        pose, material = pose_matrices(model.geom_pos[geom], model.geom_quat[geom]), model.geom_matid[geom]
        color = model.geom_rgba[geom] if material < 0 else model.mat_rgba[material]
        mesh = LinkMesh(names[body], transformed(pose, shape[0]), shape[1], color[:3].astype(float))
        if model.geom_group[geom] < _HIDDEN_GROUP and color[3] > 0:
            meshes.visual.append(mesh)
        if model.geom_contype[geom] or model.geom_conaffinity[geom]:
            meshes.collision.append(mesh)
    return meshes.completed()


def _geom_shape(model: Any, geom: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The vertices (V, 3) m and faces in the geom's frame. None for a plane or a height field."""
    import mujoco

    kind = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
    if kind == "mesh":
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        return vertices.astype(np.float64), faces.astype(np.int64)
    size = model.geom_size[geom]
    lengthwise = size * [1, 2, 0]
    sizes = {"box": 2 * size, "sphere": size[[0, 0, 0]], "ellipsoid": size}
    sizes |= {"cylinder": lengthwise, "capsule": lengthwise}
    return primitive_mesh(kind.replace("sphere", "ellipsoid"), sizes[kind]) if kind in sizes else None
