"""The Gymnasium path: copies of any environment, in this process or shared among workers."""

import weakref
from collections.abc import Mapping, Sequence
from copy import copy as copied
from functools import cached_property

import mujoco
import numpy as np

from demograft.simulation.gym.copies import Copies
from demograft.simulation.gym.factory import Factory
from demograft.simulation.gym.pool import Pool, call_copies
from demograft.simulation.processes import Worker
from demograft.simulation.simulator import Outcome, Seeds, Simulator
from demograft.simulation.user_code import blaming
from demograft.simulation.variants import EDITED
from demograft.trajectories.schema import STATE_COLUMNS, Rows, concatenate, take


class SharedCopies:
    """Copy `i` lives in worker `i % len(workers)`, and meets the calls that it would meet here."""

    def __init__(self, pool: Pool, workers: list[Worker], size: int) -> None:
        self._pool, self._workers = pool, workers
        sizes = [len(range(first, size, len(workers))) for first in range(len(workers))]
        self._key = pool.open_copies(workers, sizes)

    def call(self, method: str, ids: np.ndarray, given: Rows) -> Rows:
        place, owner = np.divmod(ids, len(self._workers))
        shares = {number: np.flatnonzero(owner == number) for number in set(owner.tolist())}
        calls = [
            (call_copies, (self._key, method, place[k], take(given, k))) for k in shares.values()
        ]
        results = self._pool.call([self._workers[number] for number in shares], calls)
        return take(concatenate(results), np.argsort(np.concatenate(list(shares.values()))))

    def close(self) -> None:
        """The collector may call this during another call, so it only leaves a note."""
        self._pool.closed_keys.append(self._key)


class GymnasiumSimulator(Simulator):
    def __init__(self, factory: Factory, size: int, shared: SharedCopies | None = None) -> None:
        """Without `shared` copies, it makes its own in this process."""
        super().__init__(factory.spec, size)
        self._factory, self._copies = factory, shared or Copies(factory, size)
        weakref.finalize(self, self._copies.close)

    @cached_property
    def _nominal(self) -> tuple[mujoco.MjModel | None, int]:
        instance = self._factory.take()
        found = None if instance.data is None else copied(instance.data.model), instance.substeps
        self._factory.give_back([instance])
        return found

    @property
    def model(self) -> mujoco.MjModel:
        return self._nominal[0]

    @property
    def substeps(self) -> int:  # type: ignore[override]
        return self._nominal[1]

    def _call(self, method: str, ids: np.ndarray, given: Rows) -> Rows:
        if isinstance(self._copies, SharedCopies):
            return self._copies.call(method, ids, given)
        return dict(getattr(self._copies, method)(ids, given))

    def _call_all(self, method: str, given: Rows) -> Rows:
        with blaming(self.spec.env):
            return self._call(method, np.arange(self.size), given)

    def _vary(self, models: Sequence[mujoco.MjModel]) -> None:
        self._call_all("vary", {k: np.array([getattr(each, k) for each in models]) for k in EDITED})

    def _reset(self, ids: np.ndarray, seeds: Seeds) -> np.ndarray:
        return self._call("reset", ids, {"seed": np.asarray(seeds)})["observation"]

    def _restore(self, ids: np.ndarray, starts: Rows, rng: np.random.Generator) -> np.ndarray:
        given = {
            name: starts[name]
            for name in ("observation", "route", *STATE_COLUMNS)
            if name in starts
        }
        given["seed"] = rng.integers(2**32, size=len(ids))
        given["exact"] = starts.get("state_exact", np.ones(len(ids), bool))
        return self._call("branch", ids, given)["observation"]

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        return Outcome(**self._call("step", ids, {"action": action.astype(np.float32, copy=False)}))

    def states(self, ids: np.ndarray) -> Rows:
        with blaming(self.spec.env):
            return self._call("states", ids, {})

    def routes(self, ids: np.ndarray) -> np.ndarray:
        return self._call("routes", ids, {})["route"]

    def state_dict(self) -> dict[str, np.ndarray]:
        saved = enumerate(self._call_all("state_dict", {})["saved"])
        return self._episodes() | {f"copy.{i}": np.array(bytearray(each)) for i, each in saved}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        for name, own in self._episodes().items():
            own[...] = state[name]
        saved = [np.asarray(state[f"copy.{i}"]).tobytes() for i in range(self.size)]
        self._call_all("load_state_dict", {"saved": np.array(saved, object)})
