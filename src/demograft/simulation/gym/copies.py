"""Some copies of a Gymnasium environment that live in one process, stepped one after another."""

from collections.abc import Sequence

import numpy as np

from demograft.base import spaces
from demograft.simulation.gym.checkpoint import load_checkpoint, save_checkpoint
from demograft.simulation.gym.factory import Factory
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import short_seed
from demograft.simulation.gym.observing import Observer, find_observer
from demograft.simulation.steps import Transition, row_of
from demograft.trajectories.schema import Rows


class Copies:
    """Each method takes the places of some copies, and `Rows` with a row for each of those."""

    def __init__(self, factory: Factory, size: int) -> None:
        self._factory, self._instances = factory, [factory.take() for _ in range(size)]
        self._low, self._high = spaces.bounds(factory.spec.actions, np.float64)
        self._observers: dict[int, Observer | None] = {}

    def reset(self, ids: np.ndarray, given: Rows) -> Rows:
        seeds = zip(ids, given["seed"].tolist(), strict=True)
        return {
            "observation": np.array(
                [self._instances[i].reset(short_seed(seed)) for i, seed in seeds]
            )
        }

    def branch(self, ids: np.ndarray, given: Rows) -> Rows:
        """The stored observation is the first, unless the state is not exact and the environment
        can say what it really observes."""
        first = np.array(given["observation"], np.float64)
        for place, i in enumerate(ids):
            instance, row = self._instances[i], row_of(given, place)
            if not (row["exact"] or i in self._observers):
                self._observers[i] = find_observer(instance)
            instance.start(row, int(row["seed"]))
            if not row["exact"] and (observe := self._observers[i]):
                first[place] = observe()
        return {"observation": first}

    def step(self, ids: np.ndarray, given: Rows) -> Rows:
        """Simple spaces are converted for the whole batch, which for a cheap environment takes
        less time than converting for each copy."""
        instances, spec = [self._instances[i] for i in ids.tolist()], self._factory.spec
        rows = np.minimum(np.maximum(given["action"], self._low), self._high)
        if isinstance(spec.actions, spaces.Leaf):
            actions = spaces.unflatten(spec.actions, rows)
        else:
            actions = [spaces.unflatten(spec.actions, row) for row in rows]
        seen, *results = zip(*map(Instance.take_action, instances, actions, rows))
        space = spec.observations
        if isinstance(space, spaces.Leaf) and all(np.shape(each) == space.shape for each in seen):
            observation = spaces.flatten(space, seen)
        else:
            observation = np.array([each.flat(one) for each, one in zip(instances, seen)])
        return dict(zip(Transition._fields, (observation, *map(np.array, results))))

    def states(self, ids: np.ndarray, given: Rows) -> Rows:
        return stacked([self._instances[i].save() for i in ids])

    def routes(self, ids: np.ndarray, given: Rows) -> Rows:
        return {"route": np.array([self._instances[i].way_here for i in ids], object)}

    def vary(self, ids: np.ndarray, given: Rows) -> Rows:
        """`given` holds new values for fields of each copy's model."""
        for place, i in enumerate(ids):
            self._instances[i].vary(row_of(given, place))
        return {}

    def state_dict(self, ids: np.ndarray, given: Rows) -> Rows:
        return {"saved": np.array([save_checkpoint(self._instances[i]) for i in ids], object)}

    def load_state_dict(self, ids: np.ndarray, given: Rows) -> Rows:
        for place, i in enumerate(ids):
            load_checkpoint(self._instances[i], given["saved"][place])
        return {}

    def close(self) -> None:
        self._factory.give_back(self._instances)
        self._instances = []


def stacked(rows: Sequence[Rows]) -> Rows:
    return {name: np.array([each[name] for each in rows]) for name in rows[0]}
