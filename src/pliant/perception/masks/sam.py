"""Segmentation by SAM 2.1 (Ravi et al., 2024) through `transformers`, made fast enough for a CPU.

The full-size model turns the clicks into the first mask. The same weights at half the image size then track
it in keyframes, and optical flow fills in the frames between.
"""

import os
from typing import Any, NamedTuple

import cv2
import numpy as np

from pliant._util.extras import install_command, quiet_transformers
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.perception.masks.flow import FlowWarper
from pliant.perception.masks.prompts import BACKGROUND, HAND, Prompt

DEFAULT_MODEL = "facebook/sam2.1-hiera-tiny"
MODEL_VARIABLE = "PLIANT_SAM"
# At half size the model is six times as fast and tracks as well, but a click selects only a part.
_FULL_SIZE, _HALF_SIZE = 1024, 512
# Frames between runs of the model. More is faster, and lets the flow drift further.
_KEYFRAME_INTERVAL = 5
# The latest keyframes that the model attends to, besides the first. More are much slower.
_MEMORY_LENGTH = 2
# ImageNet's statistics, with which the model was trained.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# SAM's labels for a click and for the corners of a box.
_POSITIVE_CLICK, _TOP_LEFT, _BOTTOM_RIGHT = 1, 2, 3


class SamUnavailableError(InputError):
    """SAM 2.1 is not installed, or its weights cannot be loaded."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"SAM 2.1 cannot be used, since {reason}.")
        self.reason = reason


class Sam(NamedTuple):
    """SAM's video model at its `full` and at `half` its image size, with shared weights."""

    full: Any
    half: Any


def load_sam() -> Sam:
    """The tiny model, or the one that `PLIANT_SAM` names on the Hugging Face Hub or as a folder."""
    try:
        from transformers import Sam2VideoConfig, Sam2VideoModel
    except ImportError as error:
        raise SamUnavailableError(f"the `sam` extra is not installed ({install_command('sam')})") from error
    name = os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL
    try:
        with quiet_transformers():
            full = Sam2VideoModel.from_pretrained(name, use_safetensors=True)
            config = Sam2VideoConfig.from_pretrained(name)
    except Exception as error:  # The hub's client raises its own errors for a network that fails.
        cause = str(error).strip().partition("\n")[0][:120]
        raise SamUnavailableError(f"the model {name!r} cannot be had ({cause})") from error
    half_config: Any = config
    half_config.image_size = half_config.prompt_encoder_config.image_size = _HALF_SIZE
    half_config.vision_config.backbone_config.image_size = [_HALF_SIZE] * 2
    half_config.vision_config.backbone_feature_sizes = [[_HALF_SIZE // stride] * 2 for stride in (4, 8, 16)]
    half_config.memory_attention_rope_feat_sizes = [_HALF_SIZE // 16] * 2
    half = Sam2VideoModel(config)
    half.load_state_dict(full.state_dict(), assign=True)
    return Sam(full.eval(), half.eval())


class SamSegmenter:
    """The `Segmenter` that runs SAM 2.1. It needs no depth."""

    def __init__(self, sam: Sam) -> None:
        self._sam = sam

    def start(self, view: View, prompts: dict[int, Prompt]) -> np.ndarray:
        import torch

        session = _new_session(view)
        # Clicks on the hands are segmented one by one, since they may be on separate ones.
        parts = [
            (label, part)
            for label, prompt in prompts.items()
            for part in (
                map(Prompt, prompt.clicks[:, None]) if label == HAND and prompt.box is None else [prompt]
            )
        ]
        for number, (_, prompt) in enumerate(parts, 1):
            corners = np.empty((0, 2)) if prompt.box is None else prompt.box.reshape(2, 2)
            coordinates = (np.vstack([corners, prompt.clicks]) + 0.5) * _FULL_SIZE / view.camera.size - 0.5
            kinds = [_TOP_LEFT, _BOTTOM_RIGHT][: len(corners)] + [_POSITIVE_CLICK] * len(prompt.clicks)
            inputs = {
                "point_coords": torch.tensor(coordinates[None, None]).float(),
                "point_labels": torch.tensor([[kinds]]),
            }
            session.add_point_inputs(session.obj_id_to_idx(number), 0, inputs)
        session.obj_with_new_inputs = list(range(1, len(parts) + 1))
        numbers = _run_model(self._sam.full, session, view, 0, run_mem_encoder=False)
        labels = np.array([BACKGROUND, *(label for label, _ in parts)], np.uint8)[numbers]
        self.adopt(view, labels)
        return labels

    def adopt(self, view: View, labels: np.ndarray) -> None:
        self._session, self._first, self._frame = None, (view, labels), 0
        self._flow, self._one_hot = FlowWarper(view), np.eye(3, dtype=np.float32)[labels]

    def advance(self, view: View) -> np.ndarray:
        self._frame += 1
        self._one_hot = self._flow.warp(view, self._one_hot)
        if self._frame % _KEYFRAME_INTERVAL == 0 and self._first[1].any():
            self._one_hot = np.eye(3, dtype=np.float32)[
                self._segment_keyframe(view, self._frame // _KEYFRAME_INTERVAL)
            ]
        return self._one_hot.argmax(-1).astype(np.uint8)

    def _segment_keyframe(self, view: View, index: int) -> np.ndarray:
        session = self._session = self._session or self._session_from(*self._first)
        labels = _run_model(self._sam.half, session, view, index)
        # A session would keep every frame, though the model reads only the first and the latest results.
        session.processed_frames[index] = None
        for outputs in session.output_dict_per_obj.values():
            outputs["non_cond_frame_outputs"].pop(index - _MEMORY_LENGTH, None)
        return labels

    def _session_from(self, view: View, labels: np.ndarray) -> Any:
        import torch

        session = _new_session(view)
        session.obj_with_new_inputs = np.unique(labels[labels > 0]).tolist()
        for label in session.obj_with_new_inputs:
            mask = cv2.resize((labels == label).astype(np.float32), (_HALF_SIZE, _HALF_SIZE)) > 0.5
            session.add_mask_inputs(session.obj_id_to_idx(label), 0, torch.tensor(mask[None, None]))
        _run_model(self._sam.half, session, view, 0)
        return session


def _new_session(view: View) -> Any:
    import torch
    from transformers import Sam2VideoInferenceSession

    width, height = view.camera.size
    return Sam2VideoInferenceSession(video_height=height, video_width=width, dtype=torch.float32)


def _run_model(model: Any, session: Any, view: View, index: int, **options: bool) -> np.ndarray:
    """Label `view` as frame `index` of the session. The library's preprocessor would need torchvision."""
    import torch

    size = model.config.image_size
    pixels = ((cv2.resize(view.color, (size, size)) / 255 - _MEAN) / _DEVIATION).astype(np.float32)
    with torch.inference_mode():
        result = model(
            session, frame_idx=index, frame=torch.from_numpy(pixels).permute(2, 0, 1)[None], **options
        )
    logits = np.stack(
        [cv2.resize(mask_logits[0].numpy(), view.camera.size) for mask_logits in result.pred_masks]
    )
    return (np.array(result.object_ids)[logits.argmax(0)] * (logits.max(0) > 0)).astype(np.uint8)
