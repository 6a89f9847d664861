"""Serves a LeRobot checkpoint over standard input and output: `python lerobot_worker.py CHECKPOINT TASK`.

It imports nothing of Pliant, since LeRobot's pins may need an environment of their own. Each message is its
length in eight bytes, and then an .npz. An empty one resets the policy. Any other is answered by an action.
"""

import io
import os
import sys
from typing import IO, Any

import numpy as np


def send(pipe: IO[bytes], arrays: dict[str, Any]) -> None:
    np.savez(buffer := io.BytesIO(), **arrays)
    pipe.write(buffer.tell().to_bytes(8, "little") + buffer.getvalue())
    pipe.flush()


def receive(pipe: IO[bytes]) -> dict[str, np.ndarray] | None:
    """None once the other side has gone."""
    content = pipe.read(int.from_bytes(pipe.read(8), "little"))
    return dict(np.load(io.BytesIO(content))) if content else None


def serve(checkpoint: str, instruction: str) -> None:
    # Whatever the libraries print goes to standard error, and not into the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import torch
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.policies.utils import prepare_observation_for_inference

    config = PreTrainedConfig.from_pretrained(checkpoint)
    config.device = "cuda" if torch.cuda.is_available() else "cpu"
    # The checkpoint has all the weights, so none need be downloaded first.
    if hasattr(config, "pretrained_backbone_weights"):
        config.pretrained_backbone_weights = None
    policy = get_policy_class(config.type).from_pretrained(checkpoint, config=config).eval()
    before, after = make_pre_post_processors(
        config,
        pretrained_path=checkpoint,
        preprocessor_overrides={"device_processor": {"device": config.device}},
    )
    send(answers, {})
    while (observation := receive(sys.stdin.buffer)) is not None:
        if not observation:
            torch.manual_seed(0)
            for part in (policy, before, after):
                part.reset()
            continue
        with torch.inference_mode():
            batch = prepare_observation_for_inference(observation, torch.device(config.device), instruction)
            send(answers, {"action": after(policy.select_action(before(batch)))[0].float().cpu().numpy()})


if __name__ == "__main__":
    serve(*sys.argv[1:])
