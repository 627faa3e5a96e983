"""`evaluate`: a policy's return over fresh episodes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from demograft.base.hashing import hash_path
from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder, write_bytes, write_json
from demograft.base.progress import progress
from demograft.evaluation.episodes import run_episodes
from demograft.evaluation.noise import sensor_noise
from demograft.evaluation.settings import EvaluateSettings
from demograft.gait.measures import GaitMeasures
from demograft.gait.reference import load_reference
from demograft.gait.walker import Walker, has_gait
from demograft.policies.policy import Policy
from demograft.policies.scripted import actor_hash, open_actor
from demograft.rollouts.loop import episode_totals, one_blas_thread, success_rate
from demograft.simulation.tasks import Task, make_task
from demograft.trajectories.schema import Metadata, Rows, concatenate
from demograft.trajectories.writer import write_table

METRICS_FILE, NOISE_FOLDER = "_metrics.json", "_noise"
FORMAT_VERSION = 1


def evaluate(
    policy: Path | str,
    *,
    env: str,
    env_args: Mapping[str, Any] | None = None,
    out: Path | str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run `policy` and return its metrics. `settings` are those of `EvaluateSettings`.

    With `out`, the episodes go to that folder as a table, with the metrics in `_metrics.json`.
    Those under observation noise are the table `_noise` within it.
    """
    options, threads = EvaluateSettings.parse(settings), worker_count(workers)
    task = make_task(env, env_args)
    options.require_suited(task)
    trial = _Trial(task, open_actor(policy, task), options, threads, out is not None)
    task.announce()
    if out is None:
        deque(chain(trial.clean(), trial.noisy()), maxlen=0)
        return trial.metrics()
    inputs = {"policy": actor_hash(policy)}
    if options.gait_reference:
        inputs["gait_reference"] = hash_path(options.gait_reference)
    about = Metadata(kind="episodes", task=task.spec, inputs=inputs, settings=options.model_dump())
    with output_folder(Path(out), "episodes") as draft:
        write_table(draft.folder, trial.clean(), about)
        if options.observation_noise:
            write_table(draft.folder / NOISE_FOLDER, trial.noisy(), about)
        write_json(draft.folder / METRICS_FILE, metrics := trial.metrics())
        if "gait" in metrics or "observation_noise" in metrics:
            from demograft.figures.diagnostics import of_evaluations  # matplotlib is slow to import

            for name, image in of_evaluations({"policy": [metrics]}).items():
                write_bytes(draft.folder / f"_{name}.png", image)
    return metrics


class _Trial:
    """Streams the episodes, and keeps what the metrics need of them."""

    def __init__(
        self, task: Task, policy: Policy, options: EvaluateSettings, threads: int, states: bool
    ) -> None:
        self._task, self._options, self._run = task, options, (policy, options, threads, states)
        self._totals: dict[float | None, list[Rows]] = defaultdict(list)  # by noise level
        self._gait = None
        if has_gait(task):
            self._gait = GaitMeasures(Walker(task), load_reference(options.gait_reference))

    def clean(self) -> Iterator[Rows]:
        for rows in self._episodes(None):
            if self._gait:
                self._gait.add(rows)
            yield rows

    def noisy(self) -> Iterator[Rows]:
        for place, level in enumerate(sorted(set(self._options.observation_noise))):
            for rows in self._episodes(level):
                episode = rows["episode_id"] + place * self._options.episodes
                yield rows | {"episode_id": episode, "observation_noise": 0.0 * episode + level}

    def _episodes(self, level: float | None) -> Iterator[Rows]:
        disturb = None if level is None else sensor_noise(self._task, level, self._options.seed)
        name = "Evaluating" if level is None else f"Evaluating with noise {level:g}"
        with one_blas_thread(), progress(f"{name} (episodes)", self._options.episodes) as advance:
            for rows in run_episodes(self._task, *self._run, disturb):
                self._totals[level].append(episode_totals(rows))
                advance(int((rows["step"] == 0).sum()))
                yield rows

    def metrics(self) -> dict[str, Any]:
        found = {level: _metrics(concatenate(each)) for level, each in self._totals.items()}
        metrics = {"format_version": FORMAT_VERSION, "path": self._task.path, **found.pop(None)}
        if self._gait:
            metrics["gait"] = self._gait.metrics()
        if found:
            metrics["observation_noise"] = [{"level": k, **each} for k, each in found.items()]
        return metrics


def _metrics(totals: Rows) -> dict[str, Any]:
    return {
        **success_rate(totals),
        "mean_return": float(totals["return"].mean()),
        "std_return": float(totals["return"].std()),
        "mean_length": float(totals["length"].mean()),
        "episodes": len(totals["return"]),
        "terminated": int(totals["terminated"].sum()),
        "diverged": int(totals["diverged"].sum()),
        "returns": totals["return"].tolist(),
    }
