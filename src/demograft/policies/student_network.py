"""A student's network: convolutions for each camera, and a perceptron on all that it sees."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from demograft.base.rounding import torch_threads
from demograft.policies.senses import PATCH
from demograft.trajectories.frames import Size

CONVOLUTIONS = ((32, 2), (64, 2), (64, 1))  # the channels and stride of each 3 × 3 layer
PATCH_CHANNELS, FEATURES = 32, 128
MID_GREY, CONTRAST = 128.0, 64.0  # a frame enters as (its bytes − MID_GREY) / CONTRAST


def camera_encoder(height: int, width: int) -> nn.Sequential:
    """(n, 3, height, width) → (n, FEATURES)."""
    convolutions = [nn.Conv2d(3, PATCH_CHANNELS, PATCH, PATCH, bias=False)]
    height, width = height // PATCH, width // PATCH
    for channels, stride in CONVOLUTIONS:
        before = convolutions[-1].out_channels
        convolutions.append(nn.Conv2d(before, channels, 3, stride, padding=1, bias=False))
        height, width = -(-height // stride), -(-width // stride)
    encoder = nn.Sequential()
    for each in convolutions:
        encoder.extend([each, nn.BatchNorm2d(each.out_channels), nn.ReLU(inplace=True)])
    flat = convolutions[-1].out_channels * height * width
    return encoder.extend([nn.Flatten(), nn.Linear(flat, FEATURES), nn.LayerNorm(FEATURES)])


class StudentNetwork(nn.Module):
    """`sizes` are those of the cameras' frames, and `columns` the width of the other inputs."""

    def __init__(
        self, sizes: Sequence[Size], columns: int, hidden: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self.cameras = nn.ModuleList(camera_encoder(*size) for size in sizes)
        self.state = nn.Sequential()
        if sizes and columns:  # A few bare columns would count for little beside the cameras.
            self.state.extend([nn.Linear(columns, FEATURES), nn.ReLU(inplace=True)])
            columns = FEATURES
        self.trunk, widths = nn.Sequential(), [FEATURES * len(sizes) + columns, *hidden]
        for before, after in pairwise(widths):
            self.trunk.extend([nn.Linear(before, after), nn.ReLU(inplace=True)])
        self.output = nn.Linear(widths[-1], outputs)

    def encode(self, state: Tensor, images: Sequence[Tensor]) -> Tensor:
        """Each camera's features, and then the state's. `images` are from `as_images`."""
        features = [encoder(each) for encoder, each in zip(self.cameras, images)]
        return torch.cat([each.float() for each in (*features, self.state(state))], dim=1)

    def forward(self, state: Tensor, images: Sequence[Tensor]) -> Tensor:
        return self.output(self.trunk(self.encode(state, images)))

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of the weights, and of the statistics of batch normalisation."""
        tensors = {k: v for k, v in self.state_dict().items() if v.is_floating_point()}
        return {name: each.cpu().numpy().copy() for name, each in tensors.items()}

    def run(self, state: np.ndarray, frames: Sequence[np.ndarray]) -> np.ndarray:
        with torch_threads(1), torch.inference_mode():
            images = [as_images(torch.from_numpy(each)) for each in frames]
            return self(torch.tensor(state, dtype=torch.float32), images).numpy()


def as_images(frames: Tensor) -> Tensor:
    """(n, height, width, 3) uint8 → (n, 3, height, width) float32, still with the channels last in
    memory, on which convolutions are quickest."""
    return frames.float().sub_(MID_GREY).mul_(1 / CONTRAST).permute(0, 3, 1, 2)
