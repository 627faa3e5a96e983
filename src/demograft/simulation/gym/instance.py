"""One copy of a Gymnasium environment, which takes and gives flat rows and can be restored."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.simulation.gym.making import close_env, connection_of, renewing, seeded_globals
from demograft.simulation.mujoco_state import DIVERGENCE
from demograft.simulation.snapshots import places
from demograft.simulation.snapshots.discovery import discover
from demograft.simulation.snapshots.layout import COLUMN, Layout
from demograft.simulation.steps import Route, Transition
from demograft.simulation.success import reported_success
from demograft.trajectories.schema import STATE_COLUMNS, Rows

TIMED_STEPS = 12


class Instance:
    """Errors in the environment's code pass through, so use it inside `blaming`."""

    _latest: ClassVar[int] = 0  # the id of the copy that this process last reset or stepped

    def __init__(self, env: gymnasium.Env, layout: Layout) -> None:
        """`env` comes from `make_env`, and its `layout` from `probe`."""
        self.env = renewing(env) if layout.renews else env
        self._observations, self._actions = env.observation_space, env.action_space
        self._bounds = spaces.bounds(self._actions, np.float64)
        self.observation_size = spaces.width(self._observations)
        self.layout, self.has_state_methods = layout, layout.state_methods
        # How its episode began, the seed of its draws if it is a branch, and its actions since.
        self.route: Route | None = None
        self.branch_seed: int | None = None
        self.taken: list[np.ndarray] = []
        self.is_overdue = False  # whether it was restored to beyond its own time limit
        self._warnings = np.zeros(0)  # MuJoCo's count of each kind, since they were last read
        self.variant: Rows = {}  # the fields of its model that a dynamics variant has edited
        self._nominal: Rows = {}  # and what they were before

    def discover(self, shown: Iterable[tuple[int, np.ndarray]] = ()) -> Layout:
        return discover(self.env, self.play, self.has_state_methods, shown)

    @property
    def roots(self) -> list[Any]:
        return places.layers(self.env)

    @property
    def data(self) -> mujoco.MjData | None:
        if self.layout.data is None:
            return None
        data = self.layout.mujoco_data(self.roots)
        return data if isinstance(data, mujoco.MjData) else None

    @property
    def owner(self) -> Any:
        """The object that holds its MjData, or else the environment."""
        return places.read(self.roots, self.layout.data[:-1]) if self.layout.data else self.roots[0]

    @property
    def renderer(self) -> Any:
        """Gymnasium's MujocoRenderer, if it or an environment inside it has one."""
        holders = (self.owner, *getattr(self.owner, "__dict__", {}).values())
        envs = (each for each in holders if isinstance(each, gymnasium.Env))
        return next(filter(None, (getattr(each, "mujoco_renderer", None) for each in envs)), None)

    @property
    def substeps(self) -> int:
        """The number of MuJoCo's steps in one of the environment's."""
        counts = (getattr(self.owner, k, None) for k in ("frame_skip", "n_substeps", "_n_substeps"))
        return next(filter(None, counts), 1)

    @property
    def way_here(self) -> Route:
        """The route to its present state, but for the random draws of a branch."""
        assert self.route is not None
        actions = np.array([*self.route.actions[: self.route.steps], *self.taken])
        return dataclasses.replace(self.route, actions=actions, steps=len(actions))

    def time_steps(self) -> float:
        """About how many seconds a step takes, measured on a few."""
        durations = [0.0]
        with suppress(Exception):  # A job that steps it reports the error.
            action = spaces.unflatten(self._actions, np.clip(0, *self._bounds))
            self.reset(0)
            for _ in range(TIMED_STEPS):
                start = time.perf_counter()
                _, _, terminated, truncated, _ = self.env.step(action)
                durations.append(time.perf_counter() - start)
                if terminated or truncated:
                    self.reset(0)
        return float(np.median(durations))

    def reset(self, seed: int) -> np.ndarray:
        """Start the episode of Gymnasium's `reset(seed=seed)`, and return its first observation."""
        Instance._latest = id(self)
        self.reseed(seed)  # Some ignore the seed, and some wrappers draw before they pass it on.
        self.route, self.branch_seed, self.taken, self.is_overdue = Route(seed), None, [], False
        if connection := connection_of(self.env):
            connection.forget_contacts()
        with seeded_globals(int(seed)) if self.layout.global_random else nullcontext():
            observation = self.flat(self.env.reset(seed=seed)[0])
        if (data := self.data) is not None:  # which a reset may have made anew
            self._warnings = data.warning.number
            self._warnings[:] = 0
        return observation

    def start(self, row: Mapping[str, Any], seed: int) -> None:
        """Start an episode from a table's row, by its route or else by its snapshot."""
        if route := row.get("route"):
            self.follow(route, seed)
        else:
            self.branch({name: row[name] for name in STATE_COLUMNS if name in row}, seed)

    def branch(self, state: Rows, seed: int) -> None:
        """Start an episode from `state`, with the random draws of `seed`.

        A reset comes first, to clear whatever the state leaves out. It is skipped where it is slow
        and the state leaves nothing out.
        """
        slow = self.layout.reset_simulates and self.layout.is_whole and not self.has_state_methods
        if slow and self.route and not np.isnan(state.get(COLUMN, np.nan)).any():
            self.reseed(seed)
            self.restore(state)
            self.route, self.branch_seed, self.taken = Route(seed, state), seed, []
        else:
            self.follow(Route(seed, state))

    def follow(self, route: Route, seed: int | None = None) -> None:
        """Go to where `route` ends. With `seed`, a branch begins there, with those random draws."""
        if route.steps:  # which were taken without any variant
            self._edit_model(self._nominal)
        self.reset(route.seed)
        if route.state:
            self.restore(route.state)
        for action in route.actions[: route.steps]:
            self.step(action)
        if route.steps:
            self._edit_model(self.variant)
            self._restart_timers()
        if seed is not None:
            self.reseed(seed)
        self.route, self.branch_seed, self.taken = route, seed, []

    def resume(self, route: Route, branch_seed: int | None, taken: Iterable[np.ndarray]) -> None:
        """Play an episode again, from how it began and the actions that it has `taken`."""
        self.follow(route, branch_seed)
        for action in taken:
            if self.step(action).terminated:
                break

    def vary(self, fields: Rows) -> None:
        """Give these fields of its MuJoCo model new values."""
        assert self.data is not None
        self._nominal = self._nominal or {k: getattr(self.data.model, k).copy() for k in fields}
        self.variant = fields
        self._edit_model(fields)

    def _edit_model(self, fields: Rows) -> None:
        if fields and (data := self.data) is not None:
            for name, values in fields.items():
                getattr(data.model, name)[:] = values
            mujoco.mj_setConst(data.model, mujoco.MjData(data.model))

    def step(self, action: np.ndarray) -> Transition:
        """An episode may be stepped on after it was truncated, and past its time limit."""
        # Rounding to float32 can take an action just outside the bounds of a float64 space.
        inside = np.minimum(np.maximum(action, self._bounds[0]), self._bounds[1])
        results = self.take_action(spaces.unflatten(self._actions, inside), inside)
        return Transition(self.flat(results[0]), *results[1:])

    def take_action(
        self, action: Any, row: np.ndarray
    ) -> tuple[Any, float, bool, bool, bool, float]:
        """`step`, with the action and the observation in the environment's own forms."""
        if self.layout.shares_state and Instance._latest != id(self) and self.route:
            self.resume(self.route, self.branch_seed, self.taken)
        self.taken.append(row)
        seen, reward, terminated, truncated, info = self.env.step(action)
        if truncated:
            self._clear_timers()
        success = reported_success(info) if info else None
        return (
            seen,
            float(_scalar(reward)),
            bool(terminated),
            bool(truncated) and not self.is_overdue,
            any(self._warnings.tolist()) and self._take_divergence(),
            np.nan if success is None else float(_scalar(success)),
        )

    def save(self) -> Rows:
        """The table's state columns, each as one float64 vector."""
        if not self.has_state_methods:
            return self.layout.save(self.roots)
        state = self.env.get_wrapper_attr("save_state")()
        try:
            numbers = np.array(state, np.float64)
        except (TypeError, ValueError):
            numbers = np.empty(0)
        if numbers.ndim != 1 or not numbers.size or np.isnan(numbers).any():
            raise DemograftError(
                f"save_state should return a flat array of numbers, none NaN; got {state!r:.80}."
            )
        return {COLUMN: numbers}

    def restore(self, state: Rows) -> None:
        """Go to a `state` as `save` gives it. The environment must have been reset at some time.

        A column that is missing, or an entry that is NaN, keeps its present value.
        """
        self.put(state)
        self._restart_timers()

    def put(self, state: Rows) -> None:
        """`restore`, with the environment's own time limits left running."""
        if not self.has_state_methods:
            self.layout.restore(self.roots, state)
        elif COLUMN in state:
            numbers = state[COLUMN].astype(np.float64)
            if np.isnan(numbers).any():
                numbers = np.where(np.isnan(numbers), self.save()[COLUMN], numbers)
            self.env.get_wrapper_attr("restore_state")(numbers)

    def _restart_timers(self) -> None:
        self._clear_timers()
        # A person's episode can outlast the limit. A branch from there would end at once.
        if limit := self.layout.counter_limit:
            self.is_overdue = places.read(self.roots, self.layout.counters[0]) >= limit

    def _clear_timers(self) -> None:
        """Tell the environment's own time limits that the episode has just begun."""
        for path in self.layout.timers:
            places.write(self.roots, path, 0, ())

    def generators(self) -> list[Any]:
        """The environment's own random generators, with None for one that does not exist yet."""
        found = (places.read(self.roots, path) for path in self.layout.generators)
        return [each if isinstance(each, places.GENERATORS) else None for each in found]

    def random_states(self) -> list[Any]:
        """The states of the `generators`."""
        return [each and places.generator_state(each) for each in self.generators()]

    def set_random_states(self, states: list[Any]) -> None:
        for generator, state in zip(self.generators(), states):
            if generator and state:
                places.set_generator_state(generator, state)

    def reseed(self, seed: int) -> None:
        """Seed every random generator that the environment holds."""
        env: Any = self.env.unwrapped
        if isinstance(own := env.np_random, np.random.RandomState):  # as dm_control's tasks need
            own.seed(seed % 2**32)
        else:
            own = env.np_random = np.random.default_rng(seed)
        for number, generator in enumerate(self.generators(), 1):
            if generator is own:
                continue
            if isinstance(generator, np.random.Generator):
                kind = type(generator.bit_generator)
                generator.bit_generator.state = kind([seed, number]).state
            elif generator is not None:
                generator.seed((seed + number) % 2**32)

    def reset_plainly(self, seed: int) -> None:
        """Reset it as a user's logger does, with its other generators left as they are."""
        self.env.reset(seed=seed)

    def close(self) -> None:
        close_env(self.env, self.layout.shares_state)

    def flat(self, observation: Any) -> np.ndarray:
        flat = np.array(spaces.flatten(self._observations, observation))
        if flat.ndim != 1:
            raise DemograftError(
                f"its observation has shape {np.shape(observation)}, which its observation space "
                f"{self._observations} does not allow. Mend one of them."
            )
        return flat

    def _take_divergence(self) -> bool:
        """Whether MuJoCo has warned of a divergence. This clears its warnings."""
        diverged = bool(self._warnings[DIVERGENCE].any())
        self._warnings[:] = 0
        return diverged

    def play(self, seed: int, steps: int) -> Iterator[np.ndarray]:
        """Act at random. Yields the first observation, and then each step's with its reward."""
        space = spaces.from_json(spaces.to_json(self._actions))
        space.seed(seed)
        yield self.reset(seed)
        for _ in range(steps):
            action = spaces.flatten(space, space.sample())
            try:
                transition = self.step(action)
            except Exception:  # A job that steps it reports this, and `load` may not need to.
                return
            yield np.append(transition.observation, transition.reward)
            if transition.terminated or transition.truncated:
                return


def _scalar(value: Any) -> Any:
    """An environment with one action often returns arrays of one value."""
    return value.item() if isinstance(value, np.ndarray) else value
