"""The mutual information of the gripper's and the object's positions (MUSIC; Zhao et al., 2021)."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from demograft.base.errors import DemograftError, reading
from demograft.base.outputs import write_bytes
from demograft.base.scaling import RunningMeanStd
from demograft.base.spec import require_version
from demograft.learning.buffers.replay import ReplayBuffer, Transitions
from demograft.learning.buffers.sampler import Priority, Sampler
from demograft.learning.hindsight.settings import LEAST_STD
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import exp, log, tanh, to_numpy
from demograft.learning.networks.network import Network
from demograft.learning.rewards.reward import Draw, LearnedReward
from demograft.policies.network import mlp_shapes, new_mlp

FORMAT_VERSION, ESTIMATOR_FILE = 1, "mi_estimator.safetensors"
HIDDEN, LEARNING_RATE = 128, 1e-3
EPISODES, STEPS = 16, 16  # a batch has this many episodes, and this many steps of each
REWARD_SCALE, MOST_PRIORITY = 5000, 2e-4


class MutualInformation(LearnedReward):
    """Estimates it with a network T(x, y), and pays for it. `gripper` and `target` are the columns
    of x and y in a window. `start` is a stored estimator, whose inputs then keep their scale."""

    checkpointed = ("_network", "_inputs.sums")

    def __init__(
        self,
        gripper: np.ndarray,
        target: np.ndarray,
        rng: np.random.Generator,
        device: str | None = None,
        start: Path | None = None,
    ) -> None:
        self._columns, self._split, self._rng = np.r_[gripper, target], len(gripper), rng
        sizes, self._inputs = [len(self._columns), HIDDEN, 1], RunningMeanStd(len(self._columns))
        arrays = new_mlp(sizes, rng, 0.1) if start is None else read_estimator(start, sizes[0])
        self._pretrained, self._inputs.sums[:] = start is not None, arrays.pop("sums", 0)
        self._network = Network(arrays, device)

    def observe(self, rows: Transitions) -> None:
        if not self._pretrained:
            self._inputs.add(rows.observation[:, self._columns])

    def lower_bound(self, windows: np.ndarray, order: np.ndarray) -> Tensor:
        """Return Î = mean T(xₜ, yₜ) − log mean exp T(xₜ, y at `order`), over axis 1."""
        mean, std = self._inputs()
        joint = (windows[..., self._columns] - mean) / std.clip(LEAST_STD)
        apart = joint.copy()
        apart[..., self._split :] = joint[:, order, self._split :]
        inputs = self._network.tensor(np.stack([joint, apart]))
        statistic = tanh(self._network.weights.mlp(inputs.reshape(-1, inputs.shape[-1]), "relu"))
        both = statistic.reshape(*inputs.shape[:-1])
        return both[0].mean(1) - log(exp(both[1]).mean(1))

    def update(self, agent: Draw, demos: Draw | None) -> dict[str, float]:
        """Raise the bound. The steps are drawn in random order, so rolling them shuffles them."""
        assert isinstance(agent, Sampler)
        ends = agent.buffer.bounds(self._rng.integers(len(agent.buffer), size=(EPISODES, 1)))
        steps = self._rng.integers(*ends, size=(EPISODES, STEPS), endpoint=True)
        windows = agent.buffer[steps].next_observation
        found = self.lower_bound(windows, np.roll(np.arange(STEPS), 1)).mean()
        self._network.optimiser_step(-found, LEARNING_RATE)
        return {"mutual_information": found.item()}

    def of_steps(self, rows: Transitions) -> np.ndarray:
        """Return Î for each transition, whose two observations are swapped to shuffle them."""
        pairs = np.stack([rows.observation, rows.next_observation], axis=1)
        return to_numpy(self.lower_bound(pairs, np.array([1, 0])))

    def __call__(self, rows: Transitions) -> np.ndarray:
        return (REWARD_SCALE * self.of_steps(rows)).clip(0, 1) - 1

    def save(self, folder: Path) -> None:
        about = {"demograft": json.dumps({"format_version": FORMAT_VERSION})}
        arrays = self._network.arrays() | {"sums": self._inputs.sums}
        write_bytes(folder / ESTIMATOR_FILE, safetensors.numpy.save(arrays, about))


class InformationPriority(Priority):
    """Draws episodes in proportion to their rank by the sum of their steps' information."""

    checkpointed = ("_totals",)

    def __init__(self, buffer: ReplayBuffer, estimator: MutualInformation) -> None:
        super().__init__(buffer)
        self._estimator, self._totals = estimator, np.zeros(buffer.capacity)

    def add(self, slots: np.ndarray) -> None:
        episode, found = self.buffer.episode_of(slots), self._estimator.of_steps(self.buffer[slots])
        self._totals[slots] = np.bincount(episode, found.clip(0, MOST_PRIORITY))[episode]

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """The higher of two draws has rank r with probability (2r − 1) / n², and needs no sort."""
        first, second = rng.integers(len(self.buffer), size=(2, size))
        return np.where(self._totals[first] >= self._totals[second], first, second)


def read_estimator(path: Path, inputs: int | None = None) -> dict[str, np.ndarray]:
    """Read an estimator from its file, or from the folder of the run that made it."""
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
