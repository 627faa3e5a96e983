"""The mutual information of the gripper's and the object's positions (MUSIC; Zhao et al., 2021)."""

import json
import math
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from demograft.base.errors import DemograftError, reading
from demograft.base.outputs import write_bytes
from demograft.base.spec import require_version
from demograft.learning.hindsight.episodes import Episodes
from demograft.learning.off_policy.simulations import Moments
from demograft.learning.replay import Transitions
from demograft.learning.run import Memory
from demograft.learning.tensors import Trainable
from demograft.policies.network import mlp, mlp_shapes, new_mlp

FORMAT_VERSION, ESTIMATOR_FILE = 1, "mi_estimator.safetensors"
HIDDEN, LEARNING_RATE = 128, 1e-3
EPISODES, STEPS = 16, 16  # in a batch, and of each of those
LEAST_STD = 0.01
REWARD_SCALE, MOST_PRIORITY = 5000, 2e-4


class Estimator(Trainable):
    """T(x, y), where `gripper` and `target` are the columns of x and y in a window."""

    def __init__(
        self,
        gripper: np.ndarray,
        target: np.ndarray,
        rng: np.random.Generator,
        device: str = "cpu",
        start: Path | None = None,
    ) -> None:
        self._columns, self._split = np.r_[gripper, target], len(gripper)
        sizes, self._moments = [len(self._columns), HIDDEN, 1], Moments(len(self._columns))
        arrays = new_mlp(sizes, rng, 0.1) if start is None else read_estimator(start, sizes[0])
        self._pretrained = start is not None  # whose inputs keep their scale
        self._moments.sums[:] = arrays.pop("sums", 0)
        super().__init__(arrays, device)

    def see(self, rows: Transitions) -> None:
        if not self._pretrained:
            self._moments.add(rows.observation[:, self._columns])

    def bound(self, windows: np.ndarray, order: np.ndarray) -> Tensor:
        """Î = mean T(xₜ, yₜ) − log mean exp T(xₜ, y at `order`), over axis 1."""
        mean, std = self._moments()
        joint = (windows[..., self._columns] - mean) / std.clip(LEAST_STD)
        apart = joint.copy()
        apart[..., self._split :] = joint[:, order, self._split :]
        inputs = self.tensor(np.stack([joint, apart]))
        statistic = mlp(self.weights, inputs.flatten(0, -2), "relu", torch).tanh()
        together, shuffled = statistic.view(inputs.shape[:-1])
        return together.mean(1) - shuffled.logsumexp(1) + math.log(len(order))

    def learn(self, episodes: Episodes, rng: np.random.Generator) -> float:
        """One step up the bound, which it gives. Steps are drawn at random, so a roll shuffles."""
        some = episodes.numbers(rng.integers(len(episodes), size=(EPISODES, 1)))
        ends = episodes.first(some), episodes.last(some)
        steps = rng.integers(*ends, size=(EPISODES, STEPS), endpoint=True)
        windows = episodes.arrays.next_observation[steps % episodes.capacity]
        found = self.bound(windows, np.roll(np.arange(STEPS), 1)).mean()
        self.descend(-found, LEARNING_RATE)
        return found.item()

    @torch.no_grad()
    def of_steps(self, rows: Transitions) -> np.ndarray:
        """Î of each transition's two observations, swapped."""
        pairs = np.stack([rows.observation, rows.next_observation], axis=1)
        return self.bound(pairs, np.array([1, 0])).cpu().numpy()

    def reward(self, rows: Transitions) -> np.ndarray:
        return (REWARD_SCALE * self.of_steps(rows)).clip(0, 1) - 1

    def priority(self, rows: Transitions) -> np.ndarray:
        return self.of_steps(rows).clip(0, MOST_PRIORITY)

    def save(self, folder: Path) -> None:
        about = {"demograft": json.dumps({"format_version": FORMAT_VERSION})}
        content = safetensors.numpy.save(self.arrays() | {"sums": self._moments.sums}, about)
        write_bytes(folder / ESTIMATOR_FILE, content)

    def state(self) -> Memory:
        return {**self.memory("estimator"), "estimator.sums": self._moments.sums}


def read_estimator(path: Path, inputs: int | None = None) -> dict[str, np.ndarray]:
    """From its file, or the folder of the run that made it."""
    path = path / ESTIMATOR_FILE if path.is_dir() else path
    with reading(path, "an estimator"), safetensors.safe_open(path, "np") as file:
        if "sums" not in file.keys():  # noqa: SIM118
            raise DemograftError(f"{path}: is no estimator. Give the {ESTIMATOR_FILE} of a run.")
        about = json.loads(file.metadata()["demograft"])
        require_version(about["format_version"], FORMAT_VERSION, path)
        found = file.get_tensor("sums").shape[-1]
        if inputs not in (None, found):
            raise DemograftError(
                f"{path}: takes {found} values, and the gripper and the goal have {inputs} here. "
                "Check gripper_columns."
            )
        shapes = mlp_shapes([found, HIDDEN, 1]) | {"sums": (3, found)}
        arrays = {name: file.get_tensor(name) for name in shapes}
        if any(v.shape != shapes[k] or not np.isfinite(v).all() for k, v in arrays.items()):
            raise ValueError("its tensors have other shapes, or hold NaN")
    return arrays
