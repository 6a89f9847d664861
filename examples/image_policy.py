"""A small image policy, trained by behaviour cloning on what `pliant collect` wrote.

    python examples/image_policy.py demonstrations --steps 4000
    pliant score task.toml --policy examples/image_policy.py:ImagePolicy

A convolutional network finds keypoints in each image by a spatial softmax (Levine et al., 2016). From those
and the robot's state, an MLP predicts a chunk of the next actions (Zhao et al., 2023).
"""

import json
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet
import torch
import tyro
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, l1_loss

# Actions in a chunk, and how many are carried out before it looks again. With fewer than the demonstrations
# pause for, it would wait for ever.
CHUNK, CARRIED_OUT = 16, 14
# Pixels along each side of the images that the network sees, and the keypoints in each.
SIDE, KEYPOINTS = 64, 16
WEIGHTS = Path("policy.safetensors")


def shrunk(images: np.ndarray) -> Tensor:
    """Bytes (N, 3, SIDE, SIDE), from RGB bytes (N, H, W, 3)."""
    return interpolate(
        torch.from_numpy(images).permute(0, 3, 1, 2), (SIDE, SIDE), mode="bilinear", antialias=True
    )


class Keypoints(nn.Module):
    """From images (N, 3, SIDE, SIDE) to the mean x and y of each of its feature maps."""

    def __init__(self) -> None:
        super().__init__()
        layers = [(3, 16, 4, 2), (16, 32, 4, 2), (32, 32, 3, 1)]
        self.maps = nn.Sequential(
            *(
                part
                for a, b, size, stride in layers
                for part in (nn.Conv2d(a, b, size, stride, 1), nn.ReLU())
            ),
            nn.Conv2d(32, KEYPOINTS, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        axis = torch.linspace(-2, 2, SIDE // 4)
        return (self.maps(4 * images - 2).flatten(2).softmax(-1) @ torch.cartesian_prod(axis, axis)).flatten(
            1
        )


class Network(nn.Module):
    """From the images of so many `cameras` and a state of `size` numbers, to a chunk of actions."""

    def __init__(self, cameras: int, size: int) -> None:
        super().__init__()
        self.eyes = nn.ModuleList(Keypoints() for _ in range(cameras))
        inputs = 2 * KEYPOINTS * cameras + size
        self.head = nn.Sequential(
            nn.Linear(inputs, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, CHUNK * size)
        )
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))

    def forward(self, images: Tensor, states: Tensor) -> Tensor:
        """(N, CHUNK, A), from `images` (N, C, 3, SIDE, SIDE) between 0 and 1, and `states` (N, A)."""
        seen = [eye(images[:, index]) for index, eye in enumerate(self.eyes)]
        moves = self.head(torch.cat([*seen, (states - self.mean) / self.deviation], 1))
        return states[:, None] + self.deviation * moves.unflatten(1, (CHUNK, -1))


class ImagePolicy:
    """The trained network, as a policy for `pliant score`."""

    def __init__(self, weights: Path = WEIGHTS) -> None:
        stored = load_file(weights)
        self._network = Network(
            len({key.split(".")[1] for key in stored if key.startswith("eyes")}), len(stored["mean"])
        )
        self._network.load_state_dict(stored)
        self.reset()

    def reset(self) -> None:
        self._queue: list[Tensor] = []

    @torch.no_grad()
    def __call__(self, observation: dict[str, np.ndarray]) -> Tensor:
        if not self._queue:
            images = [shrunk(observation[key][None]) for key in sorted(observation) if ".images." in key]
            chunk = self._network(
                torch.stack(images, 1) / 255, torch.from_numpy(observation["observation.state"])[None]
            )
            self._queue = list(chunk[0, :CARRIED_OUT])
        return self._queue.pop(0)


def read(folder: Path) -> tuple[Tensor, Tensor, Tensor]:
    """Each frame's images (N, C, 3, SIDE, SIDE), state (N, A), and the actions (N, CHUNK, A) from it on."""
    info = json.loads((folder / "meta" / "info.json").read_text())
    frames, episodes = (pyarrow.parquet.read_table(folder / part) for part in ("data", "meta/episodes"))

    def video(episode: dict, key: str) -> Tensor:
        place = {name: episode[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        with av.open(folder / info["video_path"].format(video_key=key, **place)) as file:
            return shrunk(np.array([frame.to_ndarray(format="rgb24") for frame in file.decode()]))

    keys = sorted(key for key in info["features"] if ".images." in key)
    images = torch.cat([torch.stack([video(each, key) for key in keys], 1) for each in episodes.to_pylist()])
    states, actions = (torch.tensor(frames[key].to_pylist()) for key in ("observation.state", "action"))
    last = episodes["dataset_to_index"].to_numpy()[frames["episode_index"].to_numpy()] - 1
    return (
        images,
        states,
        actions[np.minimum(np.arange(len(last))[:, None] + np.arange(CHUNK), last[:, None])],
    )


def train(
    dataset: tyro.conf.Positional[Path], steps: int = 4000, output: Path = WEIGHTS, seed: int = 0
) -> None:
    """Train on a LeRobot `dataset` for so many `steps` of 64 frames."""
    torch.manual_seed(seed)
    images, states, chunks = read(dataset)
    network = Network(images.shape[1], states.shape[1])
    # A number that hardly varies must not be magnified into noise.
    network.mean[:], network.deviation[:] = states.mean(0), chunks.std((0, 1)).clamp(min=0.02)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=max(steps, 20), pct_start=0.1)
    for step in range(steps):
        batch = torch.randint(len(states), (64,))
        # Other colours and a noisy state, so that it leans on neither the twin's exact looks nor its grip.
        tint = 1 + 0.08 * torch.randn(64, images.shape[1], 3, 1, 1)
        state = states[batch] + 0.08 * network.deviation * torch.randn(64, states.shape[1])
        predicted = network(images[batch] * (tint / 255), state)
        loss = l1_loss(predicted / network.deviation, chunks[batch] / network.deviation)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if (step + 1) % 500 == 0:
            print(f"step {step + 1}: loss {loss.item():.3f}", flush=True)
    save_file(network.state_dict(), output)


if __name__ == "__main__":
    tyro.cli(train)
