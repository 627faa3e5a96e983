"""Hooks: a user's code that follows an evaluation, and labels what the agent does at each step."""

from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming, import_function
from demograft.trajectories.schema import Rows

LABEL = "label."  # A hook's column is named with this prefix and the hook's name.
MOST_LABELS, LONGEST_LABEL = 100, 100  # of one hook; in characters


class Hook:
    """Subclass this, and name it as `module:Class` in `evaluate.hooks`.

    Episodes are simulated together, and then shown to the hooks one after another.
    """

    def on_run_start(self, run: Mapping[str, Any]) -> None:
        """`run` has `env`, `env_args`, and the `episodes` of each variant."""

    def on_variant_start(self, variant: Mapping[str, Any]) -> None:
        """`variant` has `set`, `name`, `mass`, `damping`, `friction` and `crippled`."""

    def on_episode_start(self, episode: Mapping[str, Any]) -> None:
        """`episode` has `seed`, and the first `observation`."""

    def on_step(self, step: Mapping[str, Any]) -> str | None:
        """Label a step, or not. It has the table's columns, and `next_observation`."""
        return None

    def on_episode_end(self, episode: Mapping[str, Any]) -> None:
        """`episode` now also has `return`, `length`, and `success`: True, False or None."""

    def on_variant_end(self, variant: Mapping[str, Any]) -> None: ...

    def on_run_end(self, metrics: Mapping[str, Any]) -> None:
        """`metrics` are what `evaluate` returns."""


def users_hook(name: str, home: Path) -> Hook:
    kind = import_function(name, home)
    if not (isinstance(kind, type) and issubclass(kind, Hook)):
        raise DemograftError(f"{name}: is no subclass of demograft.Hook. Make it one.")
    known = [each for each in vars(Hook) if each.startswith("on_")]
    for method in dir(kind):
        if method not in known and (close := get_close_matches(method, known, 1, 0.85)):
            raise DemograftError(f"{name}: {method} is never called. Did you mean {close[0]}?")
    with blaming(name):
        return kind()


class Hooks:
    """Calls each of the `hooks`, in their order."""

    def __init__(self, task: Task, hooks: dict[str, Hook]) -> None:
        self._spec, self._hooks = task.spec, hooks
        self._seen: dict[str, set[str | None]] = {name: {None} for name in hooks}

    def call(self, event: str, about: Mapping[str, Any]) -> dict[str, Any]:
        answers = {}
        for name, hook in self._hooks.items():
            with blaming(name):
                answers[name] = getattr(hook, event)(
                    about if event == "on_step" else deepcopy(about)
                )
        return answers

    def show(self, episode: Rows, seed: int, totals: Mapping[str, Any]) -> Rows:
        """Show one episode to every hook, and return a column of labels for each."""
        if not self._hooks:
            return {}
        spec, copy = self._spec, {name: values.copy() for name, values in episode.items()}
        flat = np.vstack([copy["observation"], copy["final_observation"][-1:]])
        seen = [spaces.unflatten(spec.observations, each) for each in flat]
        about, labels = {"seed": seed, "observation": seen[0]}, []
        self.call("on_episode_start", about)
        for place, action in enumerate(copy["action"]):
            step = {name: values[place] for name, values in copy.items()}
            step |= {"observation": seen[place], "next_observation": seen[place + 1]}
            step["action"] = spaces.to_action(spec.actions, action)
            labels.append([self._checked(*each) for each in self.call("on_step", step).items()])
        self.call("on_episode_end", about | dict(totals))
        return {LABEL + name: each for name, each in zip(self._hooks, np.array(labels, object).T)}

    def _checked(self, name: str, label: Any) -> str | None:
        if label is not None and not (isinstance(label, str) and 0 < len(label) <= LONGEST_LABEL):
            raise DemograftError(
                f"{name}: on_step gave {label!r:.80}. Make it give None, or text of up to "
                f"{LONGEST_LABEL} characters."
            )
        self._seen[name].add(label)
        if len(self._seen[name]) > MOST_LABELS + 1:
            raise DemograftError(f"{name}: gave over {MOST_LABELS} different labels. Group them.")
        return label
