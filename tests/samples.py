"""One small scene, written in other people's formats, by each format's own library where it has one."""

import io
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import av
import ezc3d
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pycolmap
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.bags import new_bag
from pliant.data.capture.manifest import manifest_text
from tests.videos import rig

NAMES = ["base", "mid point", "tête", "tip"]
TIME = np.arange(6) / 100
# Metres with z up, to a tenth of a millimetre. Some are over a metre, so that thousands show in millimetres.
POINTS = (
    np.linspace([0.3, -0.2, 1.25], [0.5, 0.1, 0.85], 4) + TIME[:, None, None] * [1.13, -0.47, 0.29]
).round(4)
POINTS[2, 1] = np.nan
VALVES = ["valve 1", "valve 2"]
COMMANDS = np.random.default_rng(0).uniform(0, 80, (len(TIME), 2)).round(2)
CAMERAS, FRAMES = rig(2, size=(64, 48)), 4
FLIP = np.diag([1.0, -1.0, -1.0, 1.0])
URDF = """<robot name="arm"><link name="base_link"/><link name="upper"/><link name="tool0"/>
<joint name="pan" type="revolute"><parent link="base_link"/><child link="upper"/><axis xyz="0 0 1"/>
<limit lower="-3" upper="3"/></joint>
<joint name="reach" type="prismatic"><parent link="upper"/><child link="tool0"/><origin xyz="0.1 0 0.2"/>
<axis xyz="1 0 0"/><limit lower="0" upper="0.5"/></joint></robot>"""


def joints(seconds):
    return {"pan": 0.3 + 2 * seconds, "reach": 0.05 + 0.5 * seconds}


def tool(seconds):
    """(4, 4), where that arm's end is."""
    pose, now = np.eye(4), joints(seconds)
    pose[:3, :3] = Rotation.from_rotvec([0, 0, now["pan"]]).as_matrix()
    pose[:3, 3] = pose[:3, :3] @ [0.1 + now["reach"], 0, 0.2]
    return pose


def color(frame):
    return np.broadcast_to(np.array([200, 40 + 30 * frame, 20], np.uint8), (48, 64, 3)).copy()


def depth(camera):
    """Metres, of the bare table."""
    return (-camera.pose[2, 3] / (camera.rays @ camera.pose[2, :3])).astype(np.float32)


def millimetres(camera):
    return (1000 * depth(camera)).round().astype(np.uint16)


def patch(left):
    return np.pad(np.full((8, 8), 255, np.uint8), ((20, 20), (left, 56 - left)))


def encoded(image, kind="PNG"):
    Image.fromarray(image).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encoded(content, "PNG" if path.suffix == ".png" else "JPEG")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def cells(values, scale=1, hidden=""):
    return [hidden if np.isnan(value) else f"{value * scale:.6g}" for value in np.ravel(values)]


def long_rows():
    rows = [
        [f"{now:g}", name, *cells(place)]
        for now, own in zip(TIME, POINTS, strict=True)
        for name, place in zip(NAMES, own, strict=True)
    ]
    return [["time", "marker", "x", "y", "z"], *rows]


def wide_rows():
    rows = [[f"{now:g}", *cells(own)] for now, own in zip(TIME, POINTS, strict=True)]
    return [["time", *(f"{name}_{axis}" for name in NAMES for axis in "xyz")], *rows]


def with_commands(rows, rows_per_frame=1, names=VALVES):
    more = [names, *map(cells, COMMANDS.repeat(rows_per_frame, 0))]
    return [[*row, *own] for row, own in zip(rows, more, strict=True)]


def motive_rows():
    about = "Format Version,1.23,Take Name,swing,Export Frame Rate,100.000000,Length Units,Millimeters"
    columns = [("Rigid Body", "wand", "Rotation", axis) for axis in "XYZW"]
    columns += [
        (kind, name, "Position", axis)
        for kind, name in (("Rigid Body", "wand"), ("Rigid Body Marker", "wand:1"))
        for axis in "XYZ"
    ]
    columns += [("Marker", name, "Position", axis) for name in (*NAMES, "Unlabeled 1041") for axis in "XYZ"]
    kinds, names, measures, axes = zip(*columns, strict=True)
    head = [
        about.split(","),
        [],
        ["", "Type", *kinds],
        ["", "Name", *names],
        ["", "ID", *["1A"] * len(kinds)],
        ["", "", *measures],
        ["Frame", "Time (Seconds)", *axes],
    ]
    y_up, rows = Rotation.from_euler("x", -90, degrees=True), []
    for frame, now in enumerate(TIME):
        wand = (
            cells((y_up * Rotation.from_matrix(tool(now)[:3, :3])).as_quat())
            + cells(y_up.apply(tool(now)[:3, 3]), 1000) * 2
        )
        rows.append(
            [
                str(frame),
                f"{now:.6f}",
                *wand,
                *cells(POINTS[frame][:, [0, 2, 1]] * [1, 1, -1], 1000),
                "1",
                "2",
                "3",
            ]
        )
    return head + rows


def vicon_rows():
    devices = [
        ["Devices"],
        ["1000"],
        ["", "", "Plate - Force"],
        ["Frame", "Sub Frame", "Fx", "Fy", "Fz"],
        ["1", "0", "1", "2", "3"],
        [],
    ]
    head = [
        ["Trajectories"],
        ["100"],
        ["", "", *(cell for name in NAMES for cell in (name, "", ""))],
        ["Frame", "Sub Frame", *"XYZ" * 4],
        ["", "", *["mm"] * 12],
    ]
    rows = [[str(101 + frame), "0", *cells(own, 1000)] for frame, own in enumerate(POINTS)]
    return [*devices, *head, *rows, [], ["Joints"], ["100"], ["101", "0", "5", "6", "7"]]


def qualisys_rows(headed=True):
    head = [
        ["NO_OF_FRAMES", "6"],
        ["NO_OF_MARKERS", "4"],
        ["FREQUENCY", "100"],
        ["TIME_STAMP", "2024-03-01, 10:00:00.000", "81.5"],
        ["DATA_INCLUDED", "3D"],
        ["MARKER_NAMES", *NAMES],
        ["TRAJECTORY_TYPES", *["Measured"] * 4],
    ]
    head += [["Frame", "Time", *(f"{name} {axis}" for name in NAMES for axis in "XYZ")]] * headed
    return head + [
        [str(frame + 1), f"{TIME[frame]:.5f}"] * headed + cells(own, 1000, "0.000")
        for frame, own in enumerate(POINTS)
    ]


def rostopic_rows(start=0):
    keys = [f"position.{axis}" for axis in "xyz"] + [f"orientation.{axis}" for axis in "xyzw"]
    rows = [
        [
            "%time",
            "field.header.seq",
            "field.header.stamp",
            "field.header.frame_id",
            *(f"field.pose.{key}" for key in keys),
        ]
    ]
    for index, now in enumerate(np.arange(11) / 200):
        stamp, pose = 10**9 * start + round(1e9 * now) + 1, tool(now)
        rows.append(
            [
                str(stamp + 7_000_000),
                str(index),
                str(stamp),
                "base_link",
                *cells(pose[:3, 3]),
                *cells(Rotation.from_matrix(pose[:3, :3]).as_quat()),
            ]
        )
    return rows


def table(path, rows, separator=","):
    return put(path, "".join(separator.join(row) + "\n" for row in rows))


def c3d(path):
    file = ezc3d.c3d()
    for key, value in {"RATE": [100], "LABELS": ["base", "mid", "head", "tip"], "UNITS": ["mm"]}.items():
        file["parameters"]["POINT"][key]["value"] = value
    file["data"]["points"] = np.pad(1000 * POINTS, ((0, 0), (0, 0), (0, 1)), constant_values=1).T
    path.parent.mkdir(parents=True, exist_ok=True)
    file.write(str(path))
    return path


def bag(folder, kind="mcap"):
    """Its depth lacks frame 2, and is recorded a frame and a half late."""
    path, camera = folder / ("run.bag" if kind == "ros1" else "run"), CAMERAS[0]
    folder.mkdir(parents=True, exist_ok=True)
    with new_bag(path, kind) as own:
        own.info("/front/color/camera_info", "optical", camera)
        own.tf("/tf_static", 0, ("base_link", "mount", FLIP), ("mount", "optical", FLIP @ camera.pose))
        for frame in range(FRAMES):
            own.image("/front/color/image_raw", frame / 30, "optical", color(frame)[..., ::-1], "bgr8")
            if frame != 2:
                own.image(
                    "/front/aligned_depth_to_color/image_raw",
                    frame / 30 + 0.002,
                    "optical",
                    millimetres(camera) + frame,
                    "16UC1",
                    lag=0.05,
                )
        for now in np.arange(6) / 50:
            own.pose("/tool_pose", now, "mount", FLIP @ tool(now))
            own.tf("/tf", now, ("base_link", "tool0", tool(now)))
            own.joints("/joint_states", now, joints(now))
            own.write("/grasping", now, own.make("std_msgs/Bool", now > 0.05))
    return path


def video(*arguments):
    # x265 leaves its thread's floating-point unit unusable.
    with ThreadPoolExecutor(1) as other:
        other.submit(_encode, *arguments).result()


def _encode(path, images, codec="libx264", pixels="yuv444p"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"x265-params": "lossless=1:log-level=none"} if codec == "libx265" else {"g": "2"}
        stream = container.add_stream(codec, rate=30, options=options, width=64, height=48, pix_fmt=pixels)
        for image in images:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(image, "rgb24" if image.ndim == 3 else pixels))
            )
        container.mux(stream.encode())


def lerobot(folder, version=3):
    """Two episodes, with the state in degrees. Version 3 has depth as video, and 2 as TIFF in its table."""
    front, deep, time = "observation.images.front", "observation.images.front_depth", np.arange(FRAMES) / 30
    state = [[np.degrees(own["pan"]), own["reach"], 50.0] for own in map(joints, time)]
    about = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}
    features = {
        "observation.state": {"dtype": "float32", "names": ["pan.pos", "slide.pos", "gripper.pos"]},
        front: {"dtype": "video"},
        "observation.images.wrist": {"dtype": "video"},
        deep: {
            "dtype": "video" if version == 3 else "image",
            "info": about | {"is_depth_map": True, "depth_unit": "mm"},
        },
    }
    tables = [
        pa.table(
            {
                "observation.state": state,
                "timestamp": time.astype(np.float32),
                "episode_index": [index] * FRAMES,
            }
        )
        for index in range(2)
    ]
    (folder / "data" / "chunk-000").mkdir(parents=True)
    if version == 3:
        chunk = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        paths = {"data_path": f"data/{chunk}.parquet", "video_path": f"videos/{{video_key}}/{chunk}.mp4"}
        pq.write_table(pa.concat_tables(tables), folder / "data/chunk-000/file-000.parquet")
        codes = (
            (4095 * np.log((depth(CAMERAS[0]) + 3.5) / 3.51) / np.log(13.5 / 3.51)).round().astype(np.uint16)
        )
        video(folder / f"videos/{front}/chunk-000/file-000.mp4", map(color, range(2 * FRAMES - 1, -1, -1)))
        video(folder / f"videos/{deep}/chunk-000/file-000.mp4", [codes] * 2 * FRAMES, "libx265", "gray12le")
        where = {
            f"{own}/{key}_index": [0, 0]
            for own in ("data", f"videos/{front}", f"videos/{deep}")
            for key in ("chunk", "file")
        }
        where |= {f"videos/{key}/from_timestamp": [0, FRAMES / 30] for key in (front, deep)}
        (folder / "meta/episodes/chunk-000").mkdir(parents=True)
        pq.write_table(
            pa.table(where | {"episode_index": [0, 1]}), folder / "meta/episodes/chunk-000/file-000.parquet"
        )
    else:
        chunk, name = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
        paths = {
            "data_path": f"data/{chunk}/{name}.parquet",
            "video_path": f"videos/{chunk}/{{video_key}}/{name}.mp4",
        }
        for index, own in enumerate(tables):
            images = pa.array(
                [{"bytes": encoded(millimetres(CAMERAS[0]), "TIFF"), "path": "a.tiff"}] * FRAMES
            )
            pq.write_table(
                own.append_column(deep, images), folder / f"data/chunk-000/episode_{index:06d}.parquet"
            )
            video(
                folder / f"videos/chunk-000/{front}/episode_{index:06d}.mp4",
                [color(7 - 4 * index - frame) for frame in range(FRAMES)],
            )
    info = {"codebase_version": f"v{version}.0", "fps": 30, "chunks_size": 1000, "features": features}
    put(folder / "meta/info.json", json.dumps(info | paths))
    calibration = json.loads(manifest_text(None, CAMERAS[:1], joints={"slide.pos": "reach"}))
    calibration["cameras"] = {"Front": calibration["cameras"][CAMERAS[0].name]}
    return folder, {
        "urdf": put(folder / "arm.urdf", URDF),
        "calibration": put(folder / "rig.json", json.dumps(calibration)),
        "angles": "deg",
        "depth": "aligned",
    }


def colmap(folder, binary=True, model="OPENCV"):
    """In decimetres, with y up."""
    scene, turn = pycolmap.Reconstruction(), Rotation.from_euler("x", -90, degrees=True).as_matrix()
    for index, camera in enumerate(CAMERAS, 1):
        (fx, _, cx), (_, fy, cy), _ = camera.K
        values = {
            "OPENCV": [fx, fy, cx + 0.5, cy + 0.5, 0.1, -0.02, 0.003, 0.004],
            "SIMPLE_RADIAL": [fx, cx + 0.5, cy + 0.5, 0.1],
        }
        scene.add_camera_with_trivial_rig(
            pycolmap.Camera(
                camera_id=index, model=model, width=64, height=48, params=values.get(model, [fx] * 8)
            )
        )
        pose = pycolmap.Rigid3d(np.column_stack([turn @ camera.pose[:3, :3], 10 * turn @ camera.pose[:3, 3]]))
        image = pycolmap.Image(
            name=f"vue {index}.png", keypoints=np.ones((5 * (index - 1), 2)), camera_id=index, image_id=index
        )
        scene.add_image_with_trivial_frame(image, pose.inverse())
        put(folder / "images" / image.name, color(index))
    (folder / "sparse/0").mkdir(parents=True)
    (scene.write_binary if binary else scene.write_text)(folder / "sparse/0")
    return folder, scene


def nerfstudio(folder):
    (fx, _, cx), (_, fy, cy), _ = CAMERAS[0].K
    frames = [
        {
            "file_path": f"images/{index}.png",
            "depth_file_path": f"depth/{index}.png",
            "transform_matrix": (camera.pose @ FLIP).tolist(),
        }
        for index, camera in enumerate(CAMERAS)
    ]
    for index, camera in enumerate(CAMERAS):
        put(folder / f"images/{index}.png", color(index))
        put(folder / f"depth/{index}.png", millimetres(camera))
    lens = {
        "camera_model": "OPENCV",
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx + 0.5,
        "cy": cy + 0.5,
        "w": 64,
        "h": 48,
    }
    put(folder / "transforms.json", json.dumps(lens | {"frames": frames}))
    return folder


def _cameras_with_masks(folder, labels, suffix, frames):
    put(
        folder / "metadata.json",
        json.dumps({"intrinsics": [each.K.tolist() for each in CAMERAS], "WH": [64, 48]}),
    )
    for index in range(len(CAMERAS)):
        put(
            folder / f"mask/mask_info_{index}.json",
            json.dumps(dict(zip("01", labels[:: 1 - 2 * index], strict=True))),
        )
        for frame in range(frames):
            put(folder / f"color/{index}/{frame}{suffix}", color(frame % 8))
            put(folder / f"mask/{index}/{index}/{frame}.png", patch(10))
            put(folder / f"mask/{index}/{1 - index}/{frame}.png", patch(30))


def hand(places, count=15):
    """(T, count, 3) about `places` (T, 3)."""
    offsets = np.random.default_rng(0).normal(0, 0.01, (count, 3))
    return places[:, None] + offsets - offsets.mean(0)


def phystwin(folder, frames=2):
    _cameras_with_masks(folder, ["rope", "hand"], ".png", frames)
    put(folder / "calibrate.pkl", pickle.dumps([FLIP @ each.pose for each in CAMERAS]))
    for index, camera in enumerate(CAMERAS):
        (folder / f"depth/{index}").mkdir(parents=True)
        for frame in range(frames):
            np.save(folder / f"depth/{index}/{frame}.npy", millimetres(camera))
    data = {
        "object_points": np.nan_to_num(POINTS) @ FLIP[:3, :3],
        "object_visibilities": ~np.isnan(POINTS[..., 0]),
        "controller_points": np.hstack([hand(POINTS[:, 0]), hand(POINTS[:, -1])]) @ FLIP[:3, :3],
        "surface_points": np.zeros((0, 3)),
    }
    put(folder / "final_data.pkl", pickle.dumps(data))
    return folder


def soma(folder):
    """In quarters of a metre, in a tilted world whose table is 0.5 m over the origin."""
    _cameras_with_masks(folder, ["garment", "robot arm"], ".jpg", 2)
    tilt, lift = Rotation.from_rotvec([0.4, -1.1, 0.3]), np.array([0, 0, 0.5])
    poses = np.array([each.pose for each in CAMERAS])
    poses[:, :3, :3], poses[:, :3, 3] = (
        tilt.as_matrix() @ poses[:, :3, :3],
        4 * tilt.apply(poses[:, :3, 3] + lift),
    )
    joblib.dump(poses, folder / "calibrate.pkl")
    points = np.array(
        [hand(np.zeros((1, 3)), 30)[0] @ tool(now)[:3, :3].T + tool(now)[:3, 3] for now in (0, 0.1)]
    )
    put(
        folder / "track_process_data.pkl",
        pickle.dumps({"controller_points": 4 * (points + lift) @ tilt.as_matrix().T}),
    )
    info = {"gravity_rot_quat": tilt.inv().as_quat().tolist(), "plane_params": [*tilt.apply([0, 0, 1]), -2.0]}
    put(folder / "scene_info.json", json.dumps(info))
    return folder


def pgnd_clip(folder):
    folder.mkdir(parents=True)
    poses = FLIP @ np.array([tool(now) for now in TIME])
    np.savez(folder / "traj.npz", xyz=np.nan_to_num(POINTS) @ FLIP[:3, :3], v=np.zeros_like(POINTS))
    np.savetxt(folder / "eef_traj.txt", poses[:, :3, 3])
    np.savetxt(folder / "eef_rot.txt", poses[:, :3, :3].mT.reshape(-1, 9))
    np.savetxt(folder / "eef_gripper.txt", [0.9, 0.6, 0.4, 0.1, 0.1, 0.8])
    return folder


def pgnd_recording(folder, raw=False):
    take, stamps = folder / "take" if raw else folder, 1.7e9 + np.arange(2)[:, None] / 25 + [0, 0.001]
    (folder / "calibration").mkdir(parents=True)
    (folder / "robot").mkdir()
    inverses = np.linalg.inv([FLIP @ each.pose for each in CAMERAS])
    np.save(folder / "calibration/intrinsics.npy", [each.K for each in CAMERAS])
    np.save(
        folder / "calibration/rvecs.npy", Rotation.from_matrix(inverses[:, :3, :3]).as_rotvec()[..., None]
    )
    np.save(folder / "calibration/tvecs.npy", inverses[:, :3, 3:])
    for frame, now in enumerate(stamps[:, 0]):
        for index, camera in enumerate(CAMERAS):
            put(take / f"camera_{index}/rgb/{frame:06d}.jpg", color(frame))
            put(take / f"camera_{index}/depth/{frame:06d}.png", millimetres(camera))
        pose, name = FLIP @ tool(frame / 25), f"{now:.3f}" if raw else f"{frame:06d}"
        np.savetxt(folder / f"robot/{name}.txt", [pose[:3, 3], *pose[:3, :3].T, [700 - 600 * frame, 0, 0]])
    np.savetxt(take / "timestamps.txt", np.hstack([0 * stamps, 0 * stamps, stamps]) if raw else stamps)
    return folder


def deform(folder):
    points = np.nan_to_num(np.hstack([POINTS, POINTS + 0.5]))
    for name in ("train/7", "eval/10"):
        put(folder / f"{name}.pkl", pickle.dumps(points.mT.tolist()))
    return folder, points
