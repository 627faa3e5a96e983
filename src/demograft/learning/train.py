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
from demograft.learning.run import GIVEN, Run
from demograft.learning.tensors import one_thread
from demograft.policies.file import POLICY_FILE, save_policy
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_scores, scores_origin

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

    `settings` are the algorithm's, such as `GraftSettings`. An interrupted run continues from its
    last checkpoint. Returns the contents of `training.json`.
    """
    learner = find_learner(algorithm)
    options, threads = learner.settings.parse(settings), worker_count(workers)
    seed = _Seeded.parse({"seed": seed}).seed
    named = {"demos": demos, "augmentations": augmentations, "scores": scores}
    paths = {name: Path(path) for name, path in named.items() if path is not None}
    if learner.inputs and demos is None:
        raise DemograftError(f"{algorithm}: needs demonstrations. Give --demos.")
    if unused := [name for name in paths if name not in learner.inputs]:
        log.warning("%s does not read %s: left unused.", algorithm, " or ".join(unused))
        paths = {name: path for name, path in paths.items() if name not in unused}

    table = Table(paths["demos"], "demonstrations") if "demos" in paths else None
    rollouts = Table(paths["augmentations"], "rollouts") if "augmentations" in paths else None
    task = make_task(env, env_args, table.task if table else None)
    for each in filter(None, (table, rollouts)):
        each.task.require_fit(task.spec, each.path)
    learner.check(task)
    confidence = read_scores(paths["scores"], table) if table and "scores" in paths else None
    scored_with, scored_steps = scores_origin(paths["scores"]) if "scores" in paths else ([], 0)

    about = {
        "format_version": FORMAT_VERSION,
        "algorithm": algorithm,
        "env": env,
        "env_args": task.spec.env_args,
        "seed": seed,
        "settings": options.model_dump(),
        "inputs": {name: hash_path(path) for name, path in paths.items()},
    }
    key = hash_json([about, software("torch")])
    with output_folder(Path(out), "policy", key, OUTPUT_BYTES) as draft, one_thread():
        rng = np.random.default_rng(seed)
        run = Run(task, options, rng, threads, draft, table, rollouts, confidence)
        save_policy(learner.learn(run, options), draft.folder / POLICY_FILE)
        read_steps = rollouts.rows if rollouts and "teacher" in run.given else 0
        given = {*run.given, *scored_with}
        given |= {"demonstrations"} if table else set()
        given |= {"task reward"} if learner.reward else set()
        about |= {
            "given": [name for name in GIVEN if name in given],
            "simulator_steps": run.simulator_steps,
            "augmentation_steps": max(read_steps, scored_steps),
            "curve": run.curve,
        }
        write_json(draft.folder / TRAINING_FILE, about)
    return about
