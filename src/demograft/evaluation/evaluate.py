"""`evaluate`: a policy's success and return over episodes from ordinary resets."""

import math
from collections import deque
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_path
from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder, write_bytes, write_json
from demograft.evaluation.evaluation_run import FORMAT_VERSION, EvaluationRun
from demograft.evaluation.imitation import imitation_error
from demograft.evaluation.live import open_window
from demograft.evaluation.settings import EvaluateSettings
from demograft.policies.scripted import actor_hash, open_actor
from demograft.rendering.sight import view_of
from demograft.rollouts.judging import task_of_policies
from demograft.rollouts.success import AT_ANY_STEP, AT_THE_END
from demograft.trajectories.schema import Metadata
from demograft.trajectories.sidecars import EPISODES, VARIANTS, write_records
from demograft.trajectories.writer import write_table

METRICS_FILE, NOISE_FOLDER, VARIANTS_FOLDER = "_metrics.json", "_noise", "_variants"


def evaluate(
    policy: Path | str,
    *,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    out: Path | str | None = None,
    workers: int | None = None,
    render: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Run `policy` and return its metrics. `settings` are those of `EvaluateSettings`.

    With `out`, the episodes go to that folder as a table, with the metrics in `_metrics.json`.
    Those of the variants and under observation noise are the tables `_variants` and `_noise`
    within it. `render` plays the episodes in a window. Without `env` nothing is simulated, and
    the only metric is the `imitation_error` on the `held_out` demonstrations.
    """
    options, threads = EvaluateSettings.parse(settings), worker_count(workers)
    imitation = imitation_error(policy, options.held_out) if options.held_out else {}
    if env is None:
        if not imitation:
            raise DemograftError("env: give --env to simulate, or --held-out demonstrations.")
        metrics = {"format_version": FORMAT_VERSION, **imitation}
        if out is not None:
            with output_folder(Path(out), "episodes") as draft:
                write_json(draft.folder / METRICS_FILE, metrics)
        return metrics
    task = task_of_policies(env, env_args, success, policy)
    options.require_suited(task)
    actor, hooks = open_actor(policy, task), options.open_hooks(task, Path())
    view = view_of(actor, options.quality)
    if options.quality and not view:
        raise DemograftError(f"quality: is for cameras, and {policy} sees none. Leave it out.")
    inputs = {"policy": actor_hash(policy)}
    if options.gait_reference:
        inputs["gait_reference"] = hash_path(options.gait_reference)
    about = Metadata(
        kind="episodes",
        task=task.spec,
        inputs=inputs,
        settings=options.model_dump() | ({"view": view.model_dump()} if view else {}),
        state_layout=task.state_layout,
    )
    with open_window(task) if render else nullcontext() as window:
        task.announce()
        run = EvaluationRun(task, actor, options, threads, out is not None, hooks, window)
        if out is None:
            deque(chain(run.clean(), run.varied(), run.noisy()), maxlen=0)
            return run.finish() | imitation
        with output_folder(Path(out), "episodes") as draft:
            write_table(draft.folder, run.clean(), about)
            if options.variants:
                write_table(draft.folder / VARIANTS_FOLDER, run.varied(), about)
            if options.observation_noise:
                write_table(draft.folder / NOISE_FOLDER, run.noisy(), about)
            _write_results(draft.folder, metrics := run.finish() | imitation, run.episodes)
        return metrics


def _write_results(folder: Path, metrics: dict[str, Any], episodes: list[dict[str, Any]]) -> None:
    write_json(folder / METRICS_FILE, metrics)
    write_records(folder / EPISODES, "episode summaries", episodes)
    if "variants" in metrics:
        write_records(folder / VARIANTS, "variants", [*map(_flat, metrics["variants"])])
    if metrics.keys() & {"gait", "observation_noise", "variants", "labels"}:
        from demograft.reporting.evaluation_plots import of_evaluations  # slow to import

        for name, image in of_evaluations({"policy": [metrics]}).items():
            write_bytes(folder / f"_{name}.png", image)


def _flat(variant: dict[str, Any]) -> dict[str, Any]:
    names = {"set": "variant_set", "name": "variant"}
    own = {names.get(key, key): each for key, each in variant.items() if key != "labels"}
    rates = {AT_ANY_STEP: own.get(AT_ANY_STEP, math.nan), AT_THE_END: own.get(AT_THE_END)}
    return own | {"crippled": [*map(str, own["crippled"])]} | rates
