"""A twin's Gaussians, and the pose that they are bound in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from pliant._util.array_groups import section, sections
from pliant.data.capture.reader import View
from pliant.geometry.registration import Template
from pliant.geometry.registration.symmetry import symmetries
from pliant.geometry.structure import Structure
from pliant.splats.gaussians import Splats
from pliant.splats.patching import patched
from pliant.splats.rasteriser import rasterise
from pliant.splats.skinning import Skinning, outer_anchors
from pliant.splats.target import ViewTarget, framed

# A symmetric pose replaces the registered one only if its colour error is below this fraction of that one's.
_REQUIRED_ERROR_RATIO = 0.95
_MAX_VIEWS = 4


@dataclass(frozen=True, eq=False)
class Appearance:
    """Gaussians that are skinned to a mesh.

    Attributes:
        splats: As reconstructed, in world coordinates; in float64 if those are far from the origin.
        structure: The mesh: the model's, or one of their own if it has none.
        pose: (P, 3) m, the bind pose of its nodes.
        anchors: (N, 3) m, where each Gaussian is bound, if not at its centre.
    """

    splats: Splats
    structure: Structure
    pose: np.ndarray
    anchors: np.ndarray | None = None

    def __post_init__(self) -> None:
        anchors = self.splats.centres.numpy(force=True) if self.anchors is None else self.anchors
        if self.pose.shape != self.structure.rest.shape or not len(self.splats):
            raise ValueError("its splats do not fit its structure")
        if anchors.shape != self.splats.centres.shape:
            raise ValueError("its splats do not fit their anchors")
        if not (np.isfinite(self.pose).all() and np.isfinite(anchors).all() and self.splats.finite().all()):
            raise ValueError("its splats are not finite")

    @classmethod
    def bind(cls, splats: Splats, template: Template, pose: np.ndarray, cameras: np.ndarray | None) -> Self:
        """Bind `splats` in `pose`, and fill in what the `cameras` (C, 4, 4), if known, did not see."""
        splats = Splats(*(tensor.detach() for tensor in vars(splats).values()))
        splats = splats.to(torch.float64 if splats.local_origin().any() else torch.float32)
        if cameras is None or template.bulk.shape[1] != 3:
            return cls(patched(splats, template, pose), template.structure, pose)
        anchors = outer_anchors(splats.centres.numpy(), template.bulk, pose, cameras[:, :3, 3])
        whole = patched(splats, template, pose, anchors)
        return cls(whole, template.structure, pose, np.vstack([anchors, whole.centres[len(splats) :]]))

    @cached_property
    def skinning(self) -> Skinning:
        return Skinning(self.splats, self.structure.bulk, self.pose, self.anchors)

    def resolve_symmetry(self, path: np.ndarray, frame: int, views: Sequence[View]) -> np.ndarray:
        """`path` (T, P, 3) m of the nodes, under the symmetry that best matches `views` of that `frame`.

        Registration goes by shape, so it cannot tell one end of a rope or one corner of a cloth from another.
        """
        targets = [
            ViewTarget(framed(view)) for view in views[:_MAX_VIEWS] if view.mask is None or view.mask.any()
        ]

        def mismatch(pose: np.ndarray) -> float:
            splats = self.skinning(pose)
            return sum(each.color_error(rasterise(splats, each.camera)) for each in targets)

        best, lowest = None, _REQUIRED_ERROR_RATIO * mismatch(path[frame])
        for symmetry in self._symmetries if targets else ():
            if (error := mismatch(symmetry.on(path[frame]))) < lowest:
                best, lowest = symmetry, error
        return path if best is None else best.on(path)

    @cached_property
    def _symmetries(self) -> list:
        return symmetries(Template(self.structure))

    def stored(self, shared: Structure | None) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON values and arrays. The structure is left out if the model has one, which is `shared`."""
        own = {name: tensor.numpy(force=True) for name, tensor in vars(self.splats).items()}
        arrays = sections(splats=own, structure={} if shared else self.structure.arrays())
        anchors = {} if self.anchors is None else {"anchors": self.anchors}
        return {"kind": self.structure.kind}, arrays | {"pose": self.pose} | anchors

    @classmethod
    def restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], shared: Structure | None) -> Self:
        splats = Splats(**{name: torch.from_numpy(each) for name, each in section(arrays, "splats").items()})
        structure = shared or Structure(values["kind"], **section(arrays, "structure"))
        return cls(splats, structure, arrays["pose"], arrays.get("anchors"))
