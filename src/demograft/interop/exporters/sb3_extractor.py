"""The features extractor of an exported Stable-Baselines3 model.

The model's zip carries this file's text, so it must import nothing of demograft's.
"""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class Standardise(BaseFeaturesExtractor):
    """Standardises and clips observations by fixed statistics, which training leaves alone."""

    def __init__(
        self, observation_space: Any, size: int, keys: list[str], goals: list[list[int]]
    ) -> None:
        """`keys` are the parts of a Dict observation, in order. `goals` is empty, or holds the
        columns of the desired goal and of the achieved one, which is subtracted from it."""
        super().__init__(observation_space, size)
        self.keys, self.goals = keys, goals
        for name in ("mean", "std", "limit"):
            self.register_buffer(name, torch.ones(size))

    def forward(self, observation: Any) -> torch.Tensor:
        parts = [observation[key] for key in self.keys] or [observation]
        seen = torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)
        if self.goals:
            desired, achieved = self.goals
            seen[:, desired] -= seen[:, achieved]
        mean, std, limit = (self.get_buffer(name) for name in ("mean", "std", "limit"))
        return ((seen - mean) / std).clamp(-limit, limit)
