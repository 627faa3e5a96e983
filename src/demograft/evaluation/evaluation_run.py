"""An evaluation under way: it streams the episodes, and keeps what the metrics need of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from demograft.base.progress import progress
from demograft.base.rounding import one_blas_thread
from demograft.evaluation.hooks import LABEL, Hook, Hooks
from demograft.evaluation.live import Window
from demograft.evaluation.settings import EvaluateSettings
from demograft.evaluation.starts import start_metrics
from demograft.gait.measures import GaitMeasures
from demograft.gait.reference import load_reference
from demograft.gait.walker import Walker, has_gait
from demograft.policies.controller import Controller
from demograft.policies.policy import Policy
from demograft.policies.start_fingerprints import fingerprint
from demograft.rendering.sight import sensor_for
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.success import episode_results, success_rates
from demograft.rollouts.windows import Sensor, noisy_sensor
from demograft.simulation.task import Task
from demograft.simulation.variants import Variant
from demograft.trajectories.schema import Rows, concatenate, take

FORMAT_VERSION = 1
UNLABELLED = "no label"


class EvaluationRun:
    """Run `clean`, `varied` and `noisy` to their ends, in that order, and then `finish`."""

    def __init__(
        self,
        task: Task,
        policy: Controller,
        options: EvaluateSettings,
        threads: int,
        states: bool,
        hooks: dict[str, Hook],
        window: Window | None = None,
    ) -> None:
        self._task, self._options, self._hooks = task, options, Hooks(task, hooks)
        self._run = policy, options, threads, states or bool(hooks or window)
        self._window, self._starts = window, list[Rows]()
        self._demonstrated = policy.demonstrated_starts if isinstance(policy, Policy) else ()
        sets = [(None, [Variant()]), *options.variants.items()]  # the nominal task comes first
        self._variants = [
            {"set": k, "name": each.name, **each.model_dump()} for k, own in sets for each in own
        ]
        # The totals of each episode: by noise level, or by place in `_variants`.
        self._noisy: dict[float, list[Rows]] = defaultdict(list)
        self._totals: dict[int, list[Rows]] = defaultdict(list)
        self._labels: dict[int, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        self.episodes: list[dict[str, Any]] = []  # a record of each, except those with noise
        # A task may speak of success only when it is true, and so in none of these episodes.
        self._has_success = (
            isinstance(policy, Policy)
            and policy.task_has_success
            and policy.task.family == task.spec.family
        )
        self._gait = None
        if has_gait(task):
            self._gait = GaitMeasures(Walker(task), load_reference(options.gait_reference))

    def clean(self) -> Iterator[dict[str, Any]]:
        about = self._task.spec.model_dump(include={"env", "env_args"})
        self._hooks.call("on_run_start", about | {"episodes": self._options.episodes})
        for rows in self._simulated("Evaluating"):
            if self._gait:
                self._gait.add(rows)
            self._starts.append(fingerprint(take(rows, rows["step"] == 0), self._task.state_layout))
            yield self._followed(rows, 0)

    def varied(self) -> Iterator[dict[str, Any]]:
        if variants := self._options.dynamics:
            names = np.array([[each["set"], each["name"]] for each in self._variants[1:]], object)
            for rows in self._simulated("Evaluating the variants", variants=variants):
                own = names[rows["episode_id"] // self._options.episodes].T
                yield self._followed(rows | {"variant_set": own[0], "variant": own[1]}, 1)

    def noisy(self) -> Iterator[Rows]:
        options = self._options
        for place, level in enumerate(sorted(set(options.observation_noise))):
            noise = noisy_sensor(self._task, level, np.random.default_rng([options.seed, 2]))
            for rows in self._simulated(f"Evaluating with noise {level:g}", noise):
                self._noisy[level].append(episode_results(rows))
                episode = rows["episode_id"] + place * options.episodes
                yield rows | {"episode_id": episode, "observation_noise": 0.0 * episode + level}

    def _simulated(
        self, name: str, noise: Sensor | None = None, variants: Sequence[Variant] = ()
    ) -> Iterator[Rows]:
        total = self._options.episodes * max(1, len(variants))
        with (
            sensor_for(self._task, self._run[0], noise, self._options.quality) as sensor,
            one_blas_thread(),
            progress(f"{name} (episodes)", total) as advance,
        ):
            conditions = noise is not None, variants, sensor, self._options.action_delay
            for rows in run_episodes(self._task, *self._run, *conditions):
                advance(int((rows["step"] == 0).sum()))
                yield rows

    def _followed(self, rows: Rows, first_place: int) -> dict[str, Any]:
        """Show these episodes to the hooks, and return the rows with the hooks' labels."""
        edges = [*np.flatnonzero(rows["step"] == 0), len(rows["step"])]
        labels = [self._follow(take(rows, slice(*each)), first_place) for each in pairwise(edges)]
        return rows | {k: pa.array(each, pa.string()) for k, each in concatenate(labels).items()}

    def _follow(self, episode: Rows, first_place: int) -> Rows:
        place, number = divmod(int(episode["episode_id"][0]), self._options.episodes)
        place, seed = place + first_place, self._options.seed + number
        variant = self._variants[place]
        self._totals[place].append(totals := episode_results(episode))
        success = None if np.isnan(totals["success"][0]) else bool(totals["success"][0])
        ending = {key: totals[key].item() for key in ("return", "length")} | {"success": success}
        if self._window:
            self._window(episode)
        if number == 0:
            self._hooks.call("on_variant_start", variant)
        labels = self._hooks.show(episode, seed, ending)
        if number == self._options.episodes - 1:
            self._hooks.call("on_variant_end", variant)

        record = {"variant_set": variant["set"], "variant": variant["name"], "seed": seed}
        record = {"episode_id": int(episode["episode_id"][0])} | record | ending
        for column, each in labels.items():
            self._labels[place][column.removeprefix(LABEL)].update(e or UNLABELLED for e in each)
            record[column] = [label for label, _ in groupby(filter(None, each))]
        if "context" in episode:
            record["context"] = episode["context"][-1].astype(np.float32)
        self.episodes.append(record)
        return labels

    def finish(self) -> dict[str, Any]:
        totals, starts = concatenate(self._totals[0]), concatenate(self._starts)
        batches = chain(*self._totals.values(), *self._noisy.values())
        self._has_success |= any(map(success_rates, batches))
        for record in self.episodes if self._has_success else ():
            record["success"] = bool(record["success"])
            for column in (key for key in record if key.startswith(LABEL)):
                record[column].append("success" if record["success"] else "failure")
        metrics = {"format_version": FORMAT_VERSION, "path": self._task.path, **self._of(0)}
        metrics |= start_metrics(self._task, starts, self._demonstrated, totals, self._has_success)
        if self._gait:
            metrics["gait"] = self._gait.metrics()
        if varied := self._variants[1:]:
            metrics["variants"] = [each | self._of(place) for place, each in enumerate(varied, 1)]
        if self._noisy:
            levels = self._noisy.items()
            metrics["observation_noise"] = [{"level": k, **self._summary(v)} for k, v in levels]
        self._hooks.call("on_run_end", metrics)
        return metrics

    def _of(self, place: int) -> dict[str, Any]:
        shares = {
            hook: {label: counts[label] / counts.total() for label in sorted(counts)}
            for hook, counts in self._labels[place].items()
            if any(set(each[hook]) - {UNLABELLED} for each in self._labels.values() if hook in each)
        }
        return self._summary(self._totals[place]) | ({"labels": shares} if shares else {})

    def _summary(self, episodes: list[Rows]) -> dict[str, Any]:
        totals = concatenate(episodes)
        return {
            **success_rates(totals, self._has_success),
            "mean_return": float(totals["return"].mean()),
            "std_return": float(totals["return"].std()),
            "mean_length": float(totals["length"].mean()),
            "episodes": len(totals["return"]),
            "terminated": int(totals["terminated"].sum()),
            "diverged": int(totals["diverged"].sum()),
            "returns": totals["return"].tolist(),
        }
