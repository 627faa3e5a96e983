"""`train`: check a learner's inputs, run it, and write what it made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError, NotFinite, reading
from demograft.base.hashing import hash_json, hash_path, software
from demograft.base.machine import worker_count
from demograft.base.outputs import keep_unfinished, output_folder, write_bytes, write_json
from demograft.base.progress import log
from demograft.base.settings import Seed, Settings
from demograft.learning.board import open_board
from demograft.learning.registry import find_learner
from demograft.learning.run import GIVEN, Run
from demograft.learning.tensors import one_thread
from demograft.policies.file import POLICY_FILE, load_policy, policy_path, save_policy
from demograft.policies.policy import Policy
from demograft.simulation.tasks import make_task
from demograft.simulation.user_code import code_hash
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_scores, scores_origin

TRAINING_FILE, BIAS_FILE = "training.json", "value_bias.png"
STOPPED = "stopped"  # the folder, within the output, of a run that met a NaN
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
    policy: Path | str | None = None,
    seed: int = 0,
    workers: int | None = None,
    tensorboard: Path | str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a policy, or continue from `policy`, and write the folder `out`: the last policy as
    `policy.safetensors`, the learning curve's best as `best.safetensors`, and `training.json`.

    `settings` are the algorithm's, such as `GraftSettings`. An interrupted run continues from its
    last checkpoint. `tensorboard` is a folder to log to. Returns the contents of `training.json`.
    """
    learner, start = find_learner(algorithm), None if policy is None else load_policy(policy)
    options, threads = learner.parse(settings, start), worker_count(workers)
    seed, out = _Seeded.parse({"seed": seed}).seed, Path(out)
    named = {"demos": demos, "augmentations": augmentations, "scores": scores}
    paths = {name: Path(path) for name, path in named.items() if path is not None}
    if demos is None and (not learner.alone or (scores and learner.inputs)):
        raise DemograftError(
            f"{'--scores' if learner.alone else algorithm}: needs demonstrations. Give --demos."
        )
    if demos is None and (keys := options.demo_keys()):
        raise DemograftError(f"{keys[0]}: needs demonstrations. Give --demos, or leave it out.")
    if unused := [name for name in paths if name not in learner.inputs]:
        log.warning("%s does not read %s: left unused.", algorithm, " or ".join(unused))
        paths = {name: path for name, path in paths.items() if name not in unused}

    table = Table(paths["demos"], "demonstrations") if "demos" in paths else None
    rollouts = Table(paths["augmentations"], "rollouts") if "augmentations" in paths else None
    task = make_task(env, env_args, table.task if table else None)
    for each in filter(None, (table, rollouts)):
        each.task.require_fit(task.spec, each.path)
    if policy is not None and start is not None:
        paths["policy"] = policy_path(policy)
        start.task.require_fit(task.spec, policy)
        start = Policy(task.spec, start.architecture, start.weights)
    learner.check(task)
    options.require_suited(task)
    task.require_variants(options.dynamics)
    for key, path in options.files().items():
        with reading(path, key):
            paths[key] = path
    confidence = read_scores(paths["scores"], table) if table and "scores" in paths else None
    origin = scores_origin(paths["scores"]) if "scores" in paths else ([], 0)
    given = {"demonstrations": table, "task reward": learner.reward, "starting policy": start}

    about = {
        "format_version": FORMAT_VERSION,
        "algorithm": algorithm,
        "env": env,
        "env_args": task.spec.env_args,
        "path": task.path if task.installed else None,
        "seed": seed,
        "settings": options.model_dump(),
        "inputs": {name: hash_path(path) for name, path in paths.items()},
    }
    code = [code_hash(name, Path()) for name in (env, *options.modules().values())]
    key = hash_json([about, software("torch"), *code])
    with (
        output_folder(out, "policy", key, OUTPUT_BYTES) as draft,
        open_board(tensorboard, out, key) as board,
        one_thread(),
    ):
        task.announce()
        rng = np.random.default_rng(seed)
        run = Run(task, options, rng, threads, draft, table, rollouts, confidence, start)
        run.given, run.board = {name for name in given if given[name]}, board
        try:
            learned = learner.learn(run, options)
        except NotFinite as error:
            if run.last_good is None:
                raise
            _write(run, run.last_good, about, *origin)
            keep_unfinished(draft, out, "policy", STOPPED)
            raise DemograftError(
                f"{error} The last good policy is {out / STOPPED / POLICY_FILE}."
            ) from error
        return _write(run, learned, about, *origin)


def _write(
    run: Run, policy: Policy, about: dict[str, Any], scored_with: list[str], scored_steps: int
) -> dict[str, Any]:
    save_policy(policy, run.draft.folder / POLICY_FILE)
    read_steps = run.augmentations.rows if run.augmentations and "teacher" in run.given else 0
    training = about | {
        "given": [name for name in GIVEN if name in {*run.given, *scored_with}],
        "simulator_steps": run.simulator_steps,
        "augmentation_steps": max(read_steps, scored_steps),
        "curve": run.curve,
    }
    write_json(run.draft.folder / TRAINING_FILE, training)
    if any("value_true" in point for point in run.curve):
        from demograft.figures.diagnostics import value_bias  # matplotlib is slow to import

        write_bytes(run.draft.folder / BIAS_FILE, value_bias({about["algorithm"]: [run.curve]}))
    return training
