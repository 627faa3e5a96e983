"""`make_env`: a Gymnasium environment with cameras, or whose episodes start from stored states."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.images import with_images
from demograft.base.progress import log
from demograft.base.settings import Settings, Share
from demograft.interop.weights import row_weights
from demograft.rendering.eyes import Eyes
from demograft.rendering.observed import ImageMethods
from demograft.rendering.view import View
from demograft.simulation.as_env import Branch, as_played, restorable_env
from demograft.simulation.restoring.starts import stored_starts, usable_starts
from demograft.simulation.restoring.verification import require_restoring
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task, task_for
from demograft.simulation.user_code import blaming
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take


class _Options(Settings):
    reset_share: Share


def make_env(
    env: str,
    starts: Path | str | None = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    scores: Path | str | None = None,
    reset_share: float = 0.0,
    exact_starts: bool = True,
    render_mode: str | None = None,
    cameras: Sequence[str] = (),
    size: int = 84,
    quality: str = "full",
) -> gymnasium.Env:
    """Make the environment `env`, with each reset drawn from the states of the table `starts`.

    Rows are drawn by their `count`, times their confidence in any `scores`. A `reset_share` of the
    episodes start from the environment's own reset instead, as all do without `starts`. Each
    episode has the task's whole time limit. `env_args` default to those of the table. With
    `exact_starts`, rows whose state is approximate are left out.

    With `cameras`, an observation is `{"state": the environment's own, "pixels": {name: frame}}`.
    They, `size` and `quality` are as for `render`, which draws the very same frames.
    """
    share = _Options.parse({"reset_share": reset_share}).reset_share
    wanted = {"cameras": cameras, "size": size, "quality": quality}
    view = View.parse(wanted) if cameras else None
    if starts is None and scores is not None:
        raise DemograftError("scores: these weigh the rows of a table. Give starts too.")
    table = None if starts is None else Table(starts)
    if table is None:
        task = make_task(env, env_args, success=success)
    else:
        task = task_for(table, env, env_args, success)
    task.require_installed()
    if table is not None:
        require_restoring(task, table)

    # Frames equal a table's only if they are drawn from the same kind of state.
    played = as_played(task, table is not None or (view is not None and render_mode is None))
    eyes = None if view is None else Eyes(played, view, render_mode)
    made, branch, save = restorable_env(played, eyes.render_mode if eyes else render_mode)
    given = {"starts": table and table.path, "scores": scores}
    arguments: dict[str, Any] = {"env": env, "env_args": task.spec.env_args, "reset_share": share}
    arguments |= {name: str(Path(path).resolve()) for name, path in given.items() if path}
    arguments |= task.spec.model_dump(include={"success"})
    arguments |= {"exact_starts": exact_starts} | (view.model_dump() if view else {})
    spec = EnvSpec(env.rpartition(":")[2], f"{__name__}:make_env", kwargs=arguments)
    if table is not None:
        made = TableStarts(
            made, branch, _start_rows(task, table, scores, exact_starts), share, spec
        )
    if eyes is not None:
        made = WithPixels(made, eyes, save, spec)
    limit = task.spec.max_episode_steps
    return made if limit is None else TimeLimit(made, limit)


def _start_rows(task: Task, table: Table, scores: Path | str | None, exact: bool) -> Rows:
    """The rows that have a state, each with its `weight`."""
    weights, batches = row_weights(table, scores), []
    for batch in stored_starts(task, table, ["episode_id", "step", "observation", "state_exact"]):
        batch["weight"] = weights[batch["row"]]
        batches.append(take(batch, usable_starts(task, batch, exact) & (batch["weight"] > 0)))
    rows = concatenate(batches)
    if not len(rows["row"]):
        raise DemograftError(
            f"{table.path}: no row has both {'an exact' if exact else 'a'} state and any weight. "
            "`demograft audit` says which states a file gives."
        )
    if "state_exact" in rows and (approximate := int((~rows["state_exact"]).sum())):
        log.warning(
            "%s: %s of the %s start states are approximate (state_exact is false).",
            table.path, f"{approximate:,}", f"{len(rows['row']):,}",
        )  # fmt: skip
    return rows


class _Remade(gymnasium.Wrapper):
    """A wrapper that Gymnasium makes again through `make_env`."""

    def __init__(self, env: gymnasium.Env, spec: EnvSpec) -> None:
        super().__init__(env)
        self._spec = spec
        # A copy can render only in the mode that it was made with.
        self.metadata = env.metadata | {"render_modes": [*filter(None, [env.render_mode])]}

    @property
    def spec(self) -> EnvSpec:  # type: ignore[override]
        return self._spec


class WithPixels(_Remade):
    """Adds the frames of the state that `save` gives to each observation."""

    def __init__(
        self, env: gymnasium.Env, eyes: Eyes, save: Callable[[], Rows], spec: EnvSpec
    ) -> None:
        super().__init__(env, spec)
        self._eyes, self._save = eyes, save
        parts = {"state": env.observation_space, "pixels": eyes.space}
        self.observation_space = gymnasium.spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        state, info = self.env.reset(seed=seed, options=options)
        return self._observation(state), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        state, reward, terminated, truncated, info = self.env.step(action)
        return self._observation(state), reward, terminated, truncated, info

    def close(self) -> None:
        self._eyes.close()
        super().close()

    def _observation(self, state: Any) -> dict[str, Any]:
        flat = np.asarray(spaces.flatten(self.env.observation_space, state), np.float32)
        row = self._save() | {"observation": flat}
        return {"state": state, "pixels": self._eyes.look(self.env, state, row)}


class TableStarts(_Remade):
    """Resets to one of the `rows`, whose `episode_id` and `step` are then in the reset's info."""

    def __init__(
        self, env: gymnasium.Env, branch: Branch, rows: Rows, reset_share: float, spec: EnvSpec
    ) -> None:
        super().__init__(env, spec)
        self._branch, self._rows, self._reset_share = branch, rows, reset_share
        self._cumulative_weight = np.cumsum(rows["weight"], dtype=np.float64)
        self._rng = np.random.default_rng()
        with blaming(spec.kwargs["env"]):
            self._images = ImageMethods(env) if spaces.images(env.observation_space) else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is None:
            seed = int(self._rng.integers(2**31))
        else:
            self._rng = np.random.default_rng([seed, 1])  # apart from the environment's own draws
        if self._rng.random() < self._reset_share:
            return self.env.reset(seed=seed, options=options)
        drawn = self._rng.random() * self._cumulative_weight[-1]
        place = np.searchsorted(self._cumulative_weight, drawn, "right")
        row = {name: values[place] for name, values in self._rows.items()}
        self._branch(row, seed)
        observation = spaces.unflatten(self.observation_space, row["observation"])
        if self._images:
            with blaming(self.spec.kwargs["env"]):
                images = self._images.ask(self.env)
            observation = with_images(self.observation_space, observation, images)
        return observation, {name: int(row[name]) for name in ("episode_id", "step")}
