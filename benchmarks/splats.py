"""The rasteriser beside a per-pixel one in Warp, reconstructions of real views, and predicted video."""

import time
from collections.abc import Callable
from dataclasses import astuple

import numpy as np
import torch

import pliant
from benchmarks import warp_splats
from benchmarks.baselines import unfitted_twin
from benchmarks.common import Options, cached_fit, generated, median_seconds, on_two_cores
from benchmarks.generated_video import OBSERVE, SECONDS, tracked_at_half_rate
from benchmarks.learned import CAMERAS, POINTS, TEST_SEED, TRAINING_SEED
from benchmarks.result import Cell, Result, table
from pliant.evaluation.evaluation import ROWS
from pliant.splats.rasteriser import Picture
from pliant.splats.scores import ImageScores, score_picture
from pliant.synthetic import Specimen
from pliant.synthetic.world import FRAME_RATE

GAUSSIANS, SIZE, FOCAL = 20_000, (640, 480), 600.0
EPISODES, TEST_EPISODES = 8, 6
MINUTES = {"cloth": 10, "solid": 10, "rope": 2}
_QUICK_STEPS = 8


def measure(options: Options) -> Result:
    return speed(options) | real_views(options) | predicted_video(options)


def random_scene(count: int) -> tuple[list[torch.Tensor], pliant.Camera]:
    """Gaussians all over the image, whose standard deviations are 1 to 3 pixels along each axis."""
    rng = np.random.default_rng(0)
    intrinsics = np.array([[FOCAL, 0, SIZE[0] / 2], [0, FOCAL, SIZE[1] / 2], [0, 0, 1]])
    camera = pliant.Camera(name="front", size=SIZE, K=intrinsics, world_from_camera=np.eye(4))
    depths = rng.uniform(1, 2, count)
    parts = (
        camera.lift(rng.uniform(0, SIZE, (count, 2)), depths),
        rng.uniform(1, 3, (count, 3)) * depths[:, None] / FOCAL,
        rng.normal(size=(count, 4)),
        rng.uniform(0.1, 0.9, count),
        rng.normal(size=(count, 1, 3)),
    )
    return [torch.tensor(each, dtype=torch.float32, requires_grad=True) for each in parts], camera


def speed(options: Options) -> Result:
    parts, camera = random_scene(500 if options.quick else GAUSSIANS)

    def passes(rasterise: Callable[..., Picture]) -> tuple[Callable[[], Picture], Callable[[], tuple]]:
        def forward() -> Picture:
            return rasterise(pliant.Splats.from_axes(*parts), camera)

        picture, generator = forward(), torch.Generator().manual_seed(0)
        upstream = [torch.empty_like(each).normal_(generator=generator) for each in picture]
        upstream[1] *= picture.alpha.detach()
        return forward, lambda: torch.autograd.grad(picture, parts, upstream, retain_graph=True)

    pliant_passes, warp_passes = passes(pliant.rasterise), passes(warp_splats.rasterise)
    outputs = [(forward().color, *backward()) for forward, backward in (pliant_passes, warp_passes)]
    for ours, theirs in zip(*outputs, strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm(), "The two rasterisers disagree."
    names = "forward", "backward", "Warp forward", "Warp backward"
    jobs = dict(zip(names, (*pliant_passes, *warp_passes), strict=True))
    seconds = median_seconds(jobs, 1 if options.quick else 40)
    figures = {f"speedup_{way}": seconds[f"Warp {way}"] / seconds[way] for way in ("forward", "backward")}
    times = table(
        ("ms", "Warp", "Pliant", "Speed-up"),
        [
            (
                way.capitalize(),
                *(f"{1e3 * seconds[key]:.1f}" for key in (f"Warp {way}", way)),
                f"{figures[f'speedup_{way}']:.1f}",
            )
            for way in ("forward", "backward")
        ],
    )
    return Result({"rasteriser": times}, figures | {"fps": 1 / seconds["forward"]})


def real_views(options: Options) -> Result:
    dino, temple, rope = (
        pliant.load_capture(options.data / name) for name in ("dino", "temple", "rope-views")
    )
    began = time.perf_counter()
    on_dino = _mean(_left_out(options, dino, range(0, len(dino.cameras), 8)))
    seconds = time.perf_counter() - began
    on_temple = _mean(_left_out(options, temple, range(0, len(temple.cameras), 8)))
    on_rope = _mean(
        [each for index in range(len(rope.cameras)) for each in _left_out(options, rope, [index])]
    )
    rows = [
        (name, f"{scores.psnr:.1f}", f"{scores.ssim:.2f}", _cell(scores.iou, ".3f"))
        for name, scores in (
            ("`dino`, every eighth", on_dino),
            ("`temple`, every eighth", on_temple),
            ("`rope-views`, each in turn", on_rope),
        )
    ]
    return Result(
        {"views": table(("Left-out views", "PSNR, dB", "SSIM", "IoU"), rows)},
        {
            "dino_psnr_db": on_dino.psnr,
            "dino_seconds": seconds,
            "temple_psnr_db": on_temple.psnr,
            "rope_iou": on_rope.iou,
        },
    )


def predicted_video(options: Options) -> Result:
    kinds = ["cloth"] if options.quick else list(MINUTES)
    scores = dict(zip(kinds, on_two_cores(options, video_scores, [(kind,) for kind in kinds]), strict=True))
    rows = []
    for kind, by_row in scores.items():
        twin = by_row["twin"]
        overlaps = (_cell(by_row[row].iou, ".2f") for row in ("twin", "still", "carried", "unfitted"))
        rows.append(
            (kind.capitalize(), f"{twin.psnr:.1f}", f"{twin.ssim:.2f}", f"{twin.abs_rel:.3f}", *overlaps)
        )
    video = table(
        ("Object", "PSNR, dB", "SSIM", "Depth Abs Rel", "IoU", "IoU, still", "IoU, carried", "IoU, unfitted"),
        rows,
        budget=f"fits of {MINUTES['cloth']} minutes, and {MINUTES['rope']} for the rope",
        cores=1,
        scene_seeds=(TRAINING_SEED, TEST_SEED),
    )
    figures = {"video_iou": min(scores[kind]["twin"].iou for kind in kinds if kind != "rope")}
    return Result(
        {"video": video}, figures | {f"video_{kind}_iou": scores[kind]["twin"].iou for kind in kinds}
    )


def video_scores(options: Options, kind: str) -> dict[str, ImageScores]:
    """The mean image scores of the twin, of still and carried, and of the unfitted twin."""
    episodes = tracked_at_half_rate(options, Specimen(kind), TRAINING_SEED, EPISODES, CAMERAS, POINTS)
    settings = {"max_nodes": 40} if options.quick else {}
    twin = cached_fit(options, kind, episodes, model="springs", minutes=MINUTES[kind], **settings)
    (first,) = _captures(options, kind, TRAINING_SEED, 1, 0.1)
    splats = pliant.splat(first, steps=_QUICK_STEPS if options.quick else None, seed=options.seed)
    unfitted = unfitted_twin(episodes, **settings)
    for each in (twin, unfitted):
        each.add_looks(splats, episodes[0])
    count, seconds = (1, 0.2) if options.quick else (TEST_EPISODES, SECONDS + OBSERVE / FRAME_RATE)
    captures = _captures(options, kind, TEST_SEED, count, seconds)
    evaluation = twin.evaluate(captures, observe=OBSERVE)
    scored = [episode.frame_count for episode in evaluation.episodes]
    assert scored == list(map(len, captures)), "The tracker lost the object, so frames went unscored."
    scores = {row: evaluation.image_mean(row) for row in ROWS}
    return scores | {"unfitted": unfitted.evaluate(captures, observe=OBSERVE).image_mean("twin")}


def _captures(options: Options, kind: str, seed: int, count: int, seconds: float) -> list[pliant.Capture]:
    folder, truths = generated(options, Specimen(kind), seed, count, seconds, CAMERAS)
    return [pliant.load_capture(folder / "captures" / truth.name) for truth in truths]


def _left_out(options: Options, capture: pliant.Capture, indices: range | list[int]) -> list[ImageScores]:
    """The scores of these cameras' views, for splats that were reconstructed from the others."""
    views = [capture.view(0, index) for index in indices]
    steps = _QUICK_STEPS if options.quick else None
    splats = pliant.splat(capture, skip=[view.camera.name for view in views], steps=steps, seed=options.seed)
    return [score_picture(pliant.rasterise(splats, view.camera), view) for view in views]


def _mean(scores: list[ImageScores]) -> ImageScores:
    return ImageScores(*np.mean([astuple(each) for each in scores], axis=0).tolist())


def _cell(value: float, spec: str) -> Cell:
    """Empty for a score that needs masks or depth which the capture lacks."""
    return "" if np.isnan(value) else format(value, spec)
