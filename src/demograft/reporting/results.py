"""The results of an experiment over its seeds, and of a whole study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demograft.reporting import statistics
from demograft.reporting.demonstrations import Demonstrations, Level
from demograft.reporting.episodes import Episodes
from demograft.rollouts.success import AT_THE_END, RATES, starts_text

GAIT_MEASURES = ("cycles", "short_cycles", "cadence", "symmetry", "human_likeness")


class TeacherResult(NamedTuple):
    name: str
    steps: int  # in the simulator, to train it
    rows: int  # of the augmentations that it made


@dataclass(frozen=True)
class Experiment:
    name: str
    trainings: list[dict[str, Any]]  # each seed's training.json
    returns: np.ndarray  # each seed's mean return over the evaluation episodes, or NaN
    teacher: TeacherResult | None = None
    evaluations: Sequence[dict[str, Any]] = ()  # each seed's _metrics.json
    success: dict[str, np.ndarray] = field(default_factory=dict)  # each seed's, by key of RATES
    folders: Mapping[int, Path] = field(default_factory=dict)  # each seed's table of episodes

    @property
    def finals(self) -> dict[str, np.ndarray]:
        """Each seed's results in the evaluation, by their keys in a learning curve."""
        return {"return": self.returns, "error": np.array(self.imitation_errors), **self.success}

    def final(self, key: str) -> float:
        return self.iqm if key == "return" else float(self.finals[key].mean())

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.trainings[0].get("settings", {}))

    @property
    def inputs(self) -> set[str]:
        return set(self.trainings[0].get("inputs", ()))

    @property
    def is_scored(self) -> bool:
        return "scores" in self.inputs

    @cached_property
    def episodes(self) -> dict[int, Episodes]:
        return {seed: Episodes(folder) for seed, folder in self.folders.items()}

    @property
    def training_steps(self) -> int:
        return round(np.mean([each["simulator_steps"] for each in self.trainings]))

    @property
    def augmentation_steps(self) -> int:
        """The simulator steps behind the augmentations that it used, with their teacher's. Failed
        episodes were paid for too, though it may never have seen them."""
        used = self.trainings[0]["augmentation_steps"]
        if self.teacher and (used or "augmentations" in self.inputs):
            return self.teacher.steps + self.teacher.rows
        return int(used)

    @property
    def saved_clones(self) -> int:
        """How many seeds saved their clone, since training was not shown to have improved on it."""
        return sum(each.get("saved") == "clone" for each in self.trainings)

    @property
    def frontiers(self) -> list[dict[str, Any]]:
        return [each["frontier"] for each in self.trainings if each.get("frontier")]

    @cached_property
    def iqm(self) -> float:
        return float(statistics.iqm(self.returns))

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        return None if np.isnan(self.returns).any() else statistics.interval(self.returns)

    @property
    def d4rl(self) -> float | None:
        first = self.trainings[0]
        return statistics.d4rl_score(first["env"], first["env_args"], self.iqm)

    @property
    def given(self) -> list[str]:
        teacher = {"teacher": self.teacher.name} if self.teacher else {}
        return [teacher.get(name, name) for name in self.trainings[0]["given"]]

    @property
    def imitation_errors(self) -> list[float]:
        return [each["imitation_error"] for each in self.evaluations if "imitation_error" in each]

    @cached_property
    def diagnostics(self) -> dict[str, float]:
        """The imitation error, the last value error's size and the gait's measures, over seeds."""
        gaits = [each.get("gait", {}) for each in self.evaluations]
        found = {key: [each.get(key) for each in gaits] for key in GAIT_MEASURES}
        last = [point for each in self.trainings for point in each.get("curve", [])[-1:]]
        found["value_error"] = [abs(each["value_error"]) for each in last if "value_error" in each]
        found["imitation_error"] = [*self.imitation_errors]
        known = {key: [v for v in values if v is not None] for key, values in found.items()}
        return {key: float(np.mean(values)) for key, values in known.items() if values}

    @cached_property
    def starts(self) -> dict[str, int]:
        """The counts of a seed's episodes and starts. If the seeds differ, the least flattering."""
        worst = {"episodes": min, "distinct_starts": min, "seen_starts": max}
        return {
            key: choose(each[key] for each in self.evaluations)
            for key, choose in worst.items()
            if all({key, "distinct_starts"} <= each.keys() for each in self.evaluations)
        }

    @cached_property
    def by_set(self) -> dict[str, np.ndarray]:
        """Each seed's mean return over each set of variants."""
        seeds = [each.get("variants", []) for each in self.evaluations]
        names = dict.fromkeys(each["set"] for own in seeds for each in own)
        return {
            name: np.mean([[v["mean_return"] for v in own if v["set"] == name] for own in seeds], 1)
            for name in names
        }

    def metrics(self) -> dict[str, Any]:
        low, high = self.interval or (np.nan, np.nan)
        returns = {
            "iqm_return": self.iqm,
            "iqm_low": low,
            "iqm_high": high,
            "min_return": self.returns.min(),
            "max_return": self.returns.max(),
            "d4rl_score": np.nan if self.d4rl is None else self.d4rl,
        }
        sets = {name: round(float(statistics.iqm(each)), 2) for name, each in self.by_set.items()}
        return {
            **{key: round(float(seeds.mean()), 4) for key, seeds in self.success.items()},
            **{name: round(float(v), 2) for name, v in returns.items() if not np.isnan(v)},
            **{name: round(value, 4) for name, value in self.diagnostics.items()},
            **({"variant_returns": sets} if sets else {}),
            **self.starts,
            "seeds": len(self.returns),
            "training_steps": self.training_steps,
            "augmentation_steps": self.augmentation_steps,
            "given": ", ".join(self.given),
        }

    def curves(self, key: str = "return") -> tuple[np.ndarray, np.ndarray]:
        """Simulator steps (points,) and values (seeds, points). Empty if it never simulated.

        The steps are those of the longest run. One that ended sooner keeps its last value.
        """
        needed = "return" if key in self.success else key
        curves = [
            [point for point in each["curve"] if needed in point and each["simulator_steps"]]
            for each in self.trainings
        ]
        steps = [np.array([point["simulator_steps"] for point in curve]) for curve in curves]
        values = [np.array([_value(point, key) for point in curve]) for curve in curves]
        longest = max(steps, key=lambda each: each[-1:].sum())
        aligned = [
            own if np.array_equal(at, longest) else np.interp(longest, at, own)
            for at, own in zip(steps, values)
        ]
        return longest, np.array(aligned)

    @property
    def heads(self) -> list[str]:
        """The action heads whose entropy the curve holds."""
        keys = (key for point in self.trainings[0]["curve"][-1:] for key in point)
        return [key.removeprefix("entropy.") for key in keys if key.startswith("entropy.")]


def _value(point: dict[str, float], key: str) -> float:
    """A curve's point has no success rate if none of its episodes spoke of success. If it has only
    the other rate, then this one was not measured."""
    return point.get(key, np.nan if point.keys() & RATES.keys() else 0.0)


@dataclass(frozen=True)
class Results:
    env: str
    experiments: list[Experiment]
    levels: list[Level]
    demos: Demonstrations | None = None
    teacher: Experiment | None = None  # it has one seed, and no results unless it was evaluated

    @property
    def learners(self) -> list[Experiment]:
        return [*self.experiments, self.teacher] if self.teacher else self.experiments

    @property
    def has_returns(self) -> bool:
        return not np.isnan(self.experiments[0].returns).any()

    @property
    def demonstrated_success(self) -> dict[str, float]:
        return self.demos.success if self.demos else {}

    @property
    def starts(self) -> dict[str, list[str]]:
        """The counts of starts in words, each with the names of the experiments that had them."""
        texts = {each.name: starts_text(each.starts) for each in self.experiments if each.starts}
        return {text: [name for name in texts if texts[name] == text] for text in texts.values()}

    @property
    def repeats_starts(self) -> bool:
        """Whether any evaluation had a start twice, or had one of the demonstrations'."""
        counts = [each.starts for each in self.experiments if each.starts]
        return any(n["distinct_starts"] < n["episodes"] or n.get("seen_starts") for n in counts)

    @property
    def rates(self) -> dict[str, str]:
        """The success rates that were measured, by key, with their names in words."""
        return {k: name for k, name in RATES.items() if k in self.experiments[0].success}

    @property
    def distinct_rates(self) -> dict[str, str]:
        """The `rates`, with one entry for the two if they never differ."""
        pairs = [list(each.success.values()) for each in self.learners if each.success]
        if len(self.rates) == 2 and all(np.array_equal(a, b) for a, b in pairs):
            return {AT_THE_END: "at the end and at any step alike"}
        return self.rates

    @property
    def measure(self) -> str:
        """The key of `Experiment.finals` by which the study is judged."""
        return next(iter(self.rates), "return" if self.has_returns else "error")

    @property
    def returns_tell_more(self) -> bool:
        """They do not if the task pays 1 for success and nothing else."""
        if not self.rates:
            return self.has_returns
        return not all(np.allclose(e.returns, e.finals[self.measure]) for e in self.experiments)


def improvements(studies: Sequence[Results]) -> dict[str, dict[str, float]]:
    """The probability that each experiment improves on each other, in the studies with both."""
    returns = [
        {each.name: each.returns for each in study.experiments}
        for study in studies
        if study.has_returns
    ]
    chances: dict[str, dict[str, float]] = {name: {} for each in returns for name in each}
    for a, b in permutations(chances, 2):
        if pairs := [(each[a], each[b]) for each in returns if a in each and b in each]:
            chances[a][b] = statistics.improvement(pairs)
    return chances
