"""Writes predicted motion as a USD mesh with time-sampled points."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pliant._util.atomic import require_writable, write_atomically
from pliant._util.extras import from_extra
from pliant.data.video import frame_rate
from pliant.errors import InputError
from pliant.export.common import COLOR, linear, printable
from pliant.export.skinned_mesh import SkinnedMesh
from pliant.twin.twin import Twin

USD_SUFFIXES = (".usd", ".usda", ".usdc")


def write_usd(
    path: str | os.PathLike[str],
    twin: Twin,
    episode: Any = None,
    *,
    observe: int | None = None,
    name: str = "twin",
) -> int:
    """Write the twin's predicted motion as the USD mesh `/World/Object`, in metres with z up.

    This needs the `usd` extra.

    Args:
        path: The `.usd`, `.usda` or `.usdc` file to write.
        twin: The twin to animate.
        episode: The episode or capture to predict, as for `Twin.animate`. With none, the twin is at rest.
        observe: The number of initial frames that the twin sees; by default as in `Twin.predict`.
        name: Stored as the mesh's documentation.

    Returns:
        The number of frames written.
    """
    usd, geometry, values = (
        from_extra(f"pxr.{each}", "usd", "Writing USD") for each in ("Usd", "UsdGeom", "Vt")
    )
    require_writable(path)
    if (suffix := Path(path).suffix.lower()) not in USD_SUFFIXES:
        raise InputError(f"{path}: ends in none of {', '.join(USD_SUFFIXES)}, which choose the format.")
    skinned, stage = SkinnedMesh.from_prediction(twin, episode, observe), usd.Stage.CreateInMemory()
    rate = round(frame_rate(skinned.time), 6)
    geometry.SetStageUpAxis(stage, "Z")
    geometry.SetStageMetersPerUnit(stage, 1.0)
    stage.SetTimeCodesPerSecond(rate)
    stage.SetFramesPerSecond(rate)
    stage.SetStartTimeCode(0)
    stage.SetEndTimeCode(round(skinned.time[-1] * rate, 6))
    root = geometry.Xform.Define(stage, "/World")
    stage.SetDefaultPrim(root.GetPrim())
    if skinned.origin.any():
        root.AddTranslateOp(geometry.XformOp.PrecisionDouble).Set(tuple(skinned.origin.tolist()))
    mesh = geometry.Mesh.Define(stage, "/World/Object")
    mesh.GetPrim().SetDocumentation(printable(name))
    mesh.CreateFaceVertexCountsAttr([3] * len(skinned.faces))
    mesh.CreateFaceVertexIndicesAttr(skinned.faces.ravel().tolist())
    mesh.CreateSubdivisionSchemeAttr("none")
    mesh.CreateDoubleSidedAttr(True)
    if skinned.colors is None:
        mesh.CreateDisplayColorAttr([COLOR])
    else:
        colors = values.Vec3fArray.FromNumpy(linear(skinned.colors).astype(np.float32))
        mesh.CreateDisplayColorPrimvar(geometry.Tokens.vertex).Set(colors)
    for frame, seconds in enumerate(skinned.time):
        vertices = skinned.vertices(frame).astype(np.float32)
        for attribute, array in (
            (mesh.GetPointsAttr(), vertices),
            (mesh.GetExtentAttr(), np.array([vertices.min(0), vertices.max(0)])),
        ):
            attribute.Set(sample := values.Vec3fArray.FromNumpy(array), round(seconds * rate, 6))
            # The first frame is also the default value, for programs that read no animation.
            if not frame:
                attribute.Set(sample)
    # USD chooses the format by the path's suffix, so it cannot write to the atomic writer's temporary file.
    with write_atomically(path) as file, tempfile.TemporaryDirectory() as folder:
        written, is_written = Path(folder, f"stage{suffix}"), False
        with suppress(RuntimeError):
            is_written = stage.GetRootLayer().Export(str(written))
        if not is_written:
            raise OSError("USD could not write its temporary file")
        with written.open("rb") as source:
            shutil.copyfileobj(source, file)
    return len(skinned.time)
