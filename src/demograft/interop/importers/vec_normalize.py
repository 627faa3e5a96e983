"""Stable-Baselines3's `VecNormalize`: its saved statistics, and the traces it leaves in a model."""

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.base.limits import MAX_IN_MEMORY, check_archive, require_within
from demograft.base.spec import TaskSpec
from demograft.base.unpickle import Arrays, Stub, unpickle
from demograft.interop.importers.assemble import UNCLIPPED
from demograft.policies.file_kinds import PICKLE, kind_of

ALLOWED_NAMES = (
    "stable_baselines3.common.*", "gym.spaces.*", "gymnasium.spaces.*", "gym.utils.seeding.*",
    "numpy.random.*",
)  # fmt: skip


@dataclass(frozen=True)
class Statistics:
    mean: np.ndarray
    std: np.ndarray
    clip: float
    last_raw: np.ndarray | None  # the observations that the wrapper saw last, before normalising

    def normalise(self, observations: np.ndarray) -> np.ndarray:
        return ((observations - self.mean) / self.std).clip(-self.clip, self.clip)


def read_statistics(path: Path, task: TaskSpec) -> Statistics:
    with reading(path, "VecNormalize statistics"):
        kind, size = "a folder" if path.is_dir() else kind_of(path), path.stat().st_size
        require_within(path, size, MAX_IN_MEMORY, "bytes")
        root = None
        if kind == PICKLE:
            root = unpickle(io.BytesIO(path.read_bytes()), path, ALLOWED_NAMES)
        if not (
            isinstance(root, Stub) and isinstance(root.state, dict) and "norm_obs" in root.state
        ):
            raise DemograftError(
                f"{path}: is {kind}, but not a saved VecNormalize. Give the file that its `save` "
                "method wrote."
            )
        state, width, arrays = root.state, task.observation_size, Arrays(path, size)
        last = state.get("old_obs")
        last_raw = arrays(last) if isinstance(last, Stub) else None
        if last_raw is not None:
            last_raw = last_raw.reshape(-1, width) if last_raw.size % width == 0 else None
        if not state["norm_obs"]:
            return Statistics(np.zeros(width), np.ones(width), UNCLIPPED, last_raw)
        if isinstance(state["obs_rms"], dict):
            raise DemograftError(
                f"{path}: was made for another task: it has statistics of Dict observations."
            )
        mean, variance = (arrays(state["obs_rms"].state[name]).ravel() for name in ("mean", "var"))
        if len(mean) != width:
            raise DemograftError(
                f"{path}: was made for another task: it has statistics of {len(mean)} "
                f"observations, and {task.env} has {width}. Check --env."
            )
        std = np.sqrt(variance + arrays(state["epsilon"]))
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
            raise ValueError("its statistics hold NaN, infinity or a variance of zero")
        return Statistics(mean, std, float(arrays(state["clip_obs"])), last_raw)


@dataclass(frozen=True)
class Traces:
    """What a model's zip tells of its training. The arrays are (environments, observation size).

    PPO and A2C set `_last_original_obs` only under `VecNormalize`. SAC, TD3 and DDPG always set it:
    under `VecNormalize` to the raw form of `_last_obs`, and otherwise to the observation before.
    """

    off_policy: bool
    last: np.ndarray | None  # `_last_obs`: the last observations that the network was given
    original: np.ndarray | None  # `_last_original_obs`
    started: Any  # when training began, which all the saves of one run share

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        last, original = (_array(data.get(key)) for key in ("_last_obs", "_last_original_obs"))
        return cls("buffer_size" in data, last, original, data.get("start_time"))

    @classmethod
    def read(cls, model: Path) -> Self | None:
        """None if the file is not a readable model. It is only a neighbour, so that is no error."""
        try:
            with reading(model, "a model"), zipfile.ZipFile(model) as archive:
                check_archive(model, archive)
                return cls.of(json.loads(archive.read("data")))
        except DemograftError:
            return None

    def normalised(self, task: TaskSpec) -> bool | None:
        """Whether the model was trained under `VecNormalize`. None where its zip does not tell."""
        if not self.off_policy:
            return True if self.original is not None else None if self.last is None else False
        if self.last is None or self.original is None or self.last.shape != self.original.shape:
            return None
        # The wrapper gives float32, whatever the environment gives.
        if self.last.dtype != self.original.dtype:
            return True
        if np.array_equal(self.last, self.original):  # it normalised only the rewards
            return False
        low, high = spaces.bounds(task.observations)
        if len(low) == self.last.shape[1]:
            inside = [((low <= each) & (each <= high)).all() for each in (self.original, self.last)]
            if inside == [True, False]:
                return True
        return None

    def saved_with(self, statistics: Statistics) -> bool:
        """Whether the two were saved at the same step. The statistics then turn their own last raw
        observations into exactly those that the model saw last."""
        raw = statistics.last_raw
        if self.last is None or raw is None or raw.shape != self.last.shape:
            return False
        return np.allclose(statistics.normalise(raw), self.last, 1e-4, 1e-5)

    def looks_raw_beside(self, statistics: Statistics) -> bool:
        """Whether an off-policy model's last observation is much more like the step after
        `original` than like `original` normalised by these statistics."""
        if not self.off_policy or self.last is None or self.original is None:
            return False
        if not self.last.shape == self.original.shape == (len(self.last), len(statistics.mean)):
            return False
        as_raw = np.abs((self.last - self.original) / statistics.std).mean()
        as_normalised = np.abs(self.last - statistics.normalise(self.original)).mean()
        return bool(2 * as_raw < as_normalised)


def _array(entry: Any) -> np.ndarray | None:
    """An array from the zip's `data`, where it is a pickle in base64. The pickle is not run."""
    if not (isinstance(entry, dict) and "ndarray" in entry.get(":type:", "")):
        return None
    content = base64.b64decode(entry[":serialized:"])
    array = Arrays("data", len(content))(unpickle(io.BytesIO(content), "data"))
    return array.reshape(len(array), -1)
