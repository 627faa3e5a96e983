"""`train`: check a learner's inputs, run it, and write what it made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json, hash_path, software
from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder, write_json
from demograft.base.progress import log
from demograft.base.settings import Seed, Settings
from demograft.learning.registry import find_learner
from demograft.learning.run import Run
from demograft.learning.tensors import one_thread
from demograft.policies.file import POLICY_FILE, save_policy
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_scores

TRAINING_FILE = "training.json"
FORMAT_VERSION = 1
OUTPUT_BYTES = 10**7  # room for a policy and its checkpoints


class _Seeded(Settings):
    seed: Seed


def train(
    algorithm: str,
    *,
    env: str,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    demos: Path | str | None = None,
    augmentations: Path | str | None = None,
    scores: Path | str | None = None,
    seed: int = 0,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a policy and write `policy.safetensors` and `training.json` to the folder `out`.

    `settings` are the algorithm's: `BCSettings`, `PPOSettings` or `GraftSettings`. An interrupted
    run continues from its last checkpoint. Returns the contents of `training.json`.
    """
    learner = find_learner(algorithm)
    options, threads = learner.settings.parse(settings), worker_count(workers)
    seed = _Seeded.parse({"seed": seed}).seed
    named = {"demos": demos, "augmentations": augmentations, "scores": scores}
    paths = {name: Path(path) for name, path in named.items() if path is not None}
    if learner.demos and demos is None:
        raise DemograftError(f"{algorithm}: needs demonstrations. Give --demos.")
    if paths and not learner.demos:
        log.warning("%s learns from the task alone: %s left unused.", algorithm, ", ".join(paths))
        paths = {}

    table = Table(paths["demos"], "demonstrations") if "demos" in paths else None
    rollouts = Table(paths["augmentations"], "rollouts") if "augmentations" in paths else None
    task = make_task(env, env_args, table.task if table else None)
    for given in filter(None, (table, rollouts)):
        given.task.require_fit(task.spec, given.path)
    if learner.branches:
        task.require_robot()
        if scores is None:
            log.warning("With no --scores, %s takes every row to be as good as any.", algorithm)
    confidence = read_scores(paths["scores"], table) if table and "scores" in paths else None

    about = {
        "format_version": FORMAT_VERSION,
        "algorithm": algorithm,
        "env": env,
        "env_args": task.spec.env_args,
        "seed": seed,
        "settings": options.model_dump(),
        "uses_reward": learner.reward,
        "inputs": {name: hash_path(path) for name, path in paths.items()},
    }
    key = hash_json([about, software("torch")])
    with output_folder(Path(out), "policy", key, OUTPUT_BYTES) as draft, one_thread():
        run = Run(task, options, np.random.default_rng(seed), threads, draft, table, confidence)
        save_policy(learner.learn(run, options), draft.folder / POLICY_FILE)
        about |= {
            "simulator_steps": run.simulator_steps,
            "augmentation_steps": rollouts.rows if rollouts else 0,
            "curve": run.curve,
        }
        write_json(draft.folder / TRAINING_FILE, about)
    return about
