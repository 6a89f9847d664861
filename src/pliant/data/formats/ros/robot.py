"""A bag's grippers, from poses, from tf, or from joint states and a URDF."""

import re
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.capture.actions import moved_actions
from pliant.data.capture.joint_log import NAMES, POSITIONS, gripper_actions
from pliant.data.capture.manifest import rigid_pose
from pliant.data.formats.calibration import Calibration
from pliant.data.formats.request import Request
from pliant.data.formats.ros.bag import Bag, frame_name
from pliant.data.formats.ros.frames import Frames, Track
from pliant.data.formats.sources import numbers
from pliant.data.robot.urdf import load_urdf
from pliant.data.text import listing
from pliant.errors import InputError

_POSES = ("PoseStamped", "PoseWithCovarianceStamped", "Odometry", "TransformStamped")
_THRESHOLD = re.compile(r"(.+?)\s*([<>])\s*([-+]?\d*\.?\d+)")
_NO_TOOL = re.compile(r"goal|target|initial|odom|camera|zed")
_MARGIN = 10**9  # ns of actions that are kept on each side of the video
_ONE_INSTANT = 10**6  # ns


class RobotLog:
    """Finds a bag's grippers. `actions` then reads their motion.

    Attributes:
        frames: Those that its poses are in. There are none if the bag has no robot.
    """

    def __init__(self, bag: Bag, tree: Frames, request: Request, calibration: Calibration) -> None:
        self._bag, self._tree, self._request, self._described = bag, tree, request, calibration.robot()
        self._robot = None if request.urdf is None else load_urdf(request.urdf)
        names = request.gripper if request.gripper or self._robot else self._lone_pose_topic()
        self._tools = [] if self._robot or names == ("none",) else [self._tool(name) for name in names]
        self.frames = [self._robot.base] if self._robot else [frame for frame, _ in self._tools]

    def actions(self, world: str | None, video: np.ndarray) -> dict[str, np.ndarray]:
        """On a clock that starts at the first of the `video`'s stamps (T,) ns."""
        if not self.frames or world is None:
            return {}
        joints = self._joints() if self._robot or any(map(_THRESHOLD.fullmatch, self._request.closed)) else {}
        clocks = [own.samples()[0] if own else self._tree.stamps(world, frame) for frame, own in self._tools]
        if self._robot:
            clocks = [joints[name][0] for name in self._robot.movable() if name in joints]
            if not clocks:
                raise InputError(
                    f"{self._bag.label}: has none of the joints of {self._robot.label}; it has "
                    f"{listing(joints)}."
                )
        stamps = max(clocks, key=len)
        is_near = (stamps >= video[0] - _MARGIN) & (stamps <= video[-1] + _MARGIN)
        if len(stamps) > 1 and not is_near.any():
            raise InputError(
                f"{self._bag.label}: the robot's stamps start {(stamps[0] - video[0]) / 1e9:.1f} s from the "
                "video's, and do not overlap them. Record both on one clock."
            )
        stamps = stamps[is_near] if len(stamps) > 1 else video
        if (
            gap := np.diff(np.sort([*stamps.clip(video[0], video[-1]), video[0], video[-1]])).max()
        ) > _MARGIN / 2:
            self._request.notes.append(f"The robot has no pose for {gap / 1e9:.2g} s of the video.")
        keys = self._by_joints(world, stamps, joints) if self._robot else self._by_poses(world, stamps)
        if closed := [self._closed(text, stamps, joints) for text in self._request.closed]:
            if len(closed) != keys["gripper_position"].shape[1]:
                raise InputError(
                    f"--closed needs one entry for each of the {keys['gripper_position'].shape[1]} grippers."
                )
            keys["gripper_closed"] = np.stack(closed, 1)
        elif "gripper_closed" not in keys:
            self._request.notes.append("The grippers are taken as always closed. If they open, add --closed.")
        upright = self._request.axes("", 1.0, "z").turn
        keys = moved_actions(keys, np.pad(upright, (0, 1)) + np.diag([0, 0, 0, 1]))
        return keys | {"gripper_time": (stamps - video[0]) / 1e9}

    def _lone_pose_topic(self) -> list[str]:
        bag = self._bag
        topics = [each for each in bag.of_type(*_POSES) if not _NO_TOOL.search(each.lower())]
        if len(topics) > 1:
            raise InputError(
                f"{bag.label}: has the poses {listing(topics)}. Name the grippers' with --gripper."
            )
        self._request.notes.append(
            f"The gripper is {topics[0]}."
            if topics
            else "No gripper is named. Add --gripper with a tf frame, or --urdf for joint states."
        )
        return topics

    def _tool(self, name: str) -> tuple[str, Track | None]:
        """A frame, and the poses in it unless the tool is that frame."""
        if (topic := self._bag.find(name, *_POSES)) is None:
            if frame_name(name) in self._tree.names:
                return frame_name(name), None
            choices = listing([*self._bag.of_type(*_POSES), *self._tree.names], 40)
            raise InputError(
                f"{self._bag.label}: --gripper is {name!r}. Choose a topic or a frame from: {choices}."
            )
        track = Track(f"{self._bag.label}: {topic}")
        for _, stamp, message in self._bag.messages([topic]):
            if hasattr(message, "transform"):
                track.add(stamp, message.transform.translation, message.transform.rotation)
            else:
                pose = getattr(message.pose, "pose", message.pose)
                track.add(stamp, pose.position, pose.orientation)
        return frame_name(self._bag.first(topic).header.frame_id), track

    def _in_world(self, world: str, frame: str, stamps: np.ndarray) -> np.ndarray:
        # A calibration says where the robot's base, or else the bag's world, is in its cameras' world.
        if "world_from_base" in self._described:
            base = rigid_pose(str(self._request.calibration), self._described, "world_from_base")
            return base @ self._from_tree(self._robot.base if self._robot else world, frame, stamps)
        return self._from_tree(world, frame, stamps)

    def _from_tree(self, world: str, frame: str, stamps: np.ndarray) -> np.ndarray:
        if (poses := self._tree.between(world, frame or world, stamps)) is None:
            raise InputError(
                f"{self._bag.label}: tf does not join the robot's frame {frame!r} to {world!r}. Add --world "
                f"{frame}."
            )
        return poses

    def _by_poses(self, world: str, stamps: np.ndarray) -> dict[str, np.ndarray]:
        poses = np.stack(
            [
                self._in_world(world, frame, stamps) @ (own.at(stamps) if own else np.eye(4))
                for frame, own in self._tools
            ],
            1,
        )
        turns = Rotation.from_matrix(poses[..., :3, :3].reshape(-1, 3, 3)).as_quat(scalar_first=True)
        return {"gripper_position": poses[..., :3, 3], "gripper_rotation": turns.reshape(len(stamps), -1, 4)}

    def _by_joints(self, world: str, stamps: np.ndarray, joints: dict[str, tuple]) -> dict[str, np.ndarray]:
        path, base = Path(str(self._request.urdf)).resolve(), self._in_world(world, self.frames[0], stamps)
        if np.ptp(base, axis=0).max() > 0.01:
            raise InputError(
                f"{self._bag.label}: the robot's base moves in {world!r}. Give --gripper with a tf frame, "
                "and no --urdf."
            )
        described = {
            "urdf": str(path),
            "world_from_base": base[0].tolist(),
            "grippers": list(self._request.gripper) or self._described.get("grippers"),
        }
        log = {
            NAMES: np.array(list(joints)),
            POSITIONS: np.stack([_at(stamps, *own) for own in joints.values()], 1),
        }
        return gripper_actions(Path(self._bag.label), described, log)

    def _joints(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By name, stamps (S,) ns and values (S,). An arm and its hand often publish apart."""
        topics = self._bag.of_type("JointState")
        # Others may be commands.
        topics = [each for each in topics if each.endswith("joint_states")] or topics
        topics = [
            self._bag.require(name, "--joints", "JointState") for name in self._request.joints
        ] or topics
        owners: dict[str, str] = {}
        logs: dict[str, tuple[array, array]] = defaultdict(lambda: (array("q"), array("d")))
        for topic, stamp, message in self._bag.messages(dict.fromkeys(topics)):
            for name, value in zip(message.name, message.position, strict=False):
                if owners.setdefault(name, topic) != topic:
                    raise InputError(
                        f"{self._bag.label}: {owners[name]} and {topic} both have the joint {name!r}. Choose "
                        "with --joints."
                    )
                logs[name][0].append(min(stamp, 2**62))
                logs[name][1].append(value)
        joints = {}
        for name, (stamps, values) in logs.items():
            unique, first = np.unique(stamps, return_index=True)
            joints[name] = (
                unique,
                numbers(f"{self._bag.label}: joint {name!r}", np.array(values)[first], -1, gaps=True),
            )
        return joints

    def _closed(self, text: str, stamps: np.ndarray, joints: dict[str, tuple]) -> np.ndarray:
        if parts := _THRESHOLD.fullmatch(text):
            if parts[1] not in joints:
                raise InputError(
                    f"{self._bag.label}: --closed names the joint {parts[1]!r}. Choose from: "
                    f"{listing(joints, 30)}."
                )
            return (_at(stamps, *joints[parts[1]]) < float(parts[3])) == (parts[2] == "<")
        topic = self._bag.require(text, "--closed, unless it is like 'finger>0.4',", "Bool")
        changes = sorted((stamp, bool(message.data)) for _, stamp, message in self._bag.messages([topic]))
        # A topic that only announces changes starts as the opposite of its first.
        times, values = zip(*changes, strict=True)
        is_steady = len(values) > 1 and values[0] == values[1]
        return np.array([values[0] == is_steady, *values])[np.searchsorted(times, stamps + _ONE_INSTANT)]


def _at(wanted: np.ndarray, stamps: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.interp(wanted - stamps[0], stamps - stamps[0], values)
