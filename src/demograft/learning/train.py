"""`train`: check a learner's inputs, run it, and write what it made."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError, NotFinite, reading
from demograft.base.hashing import hash_json, hash_path, software
from demograft.base.machine import worker_count
from demograft.base.outputs import keep_unfinished, output_folder, write_bytes, write_json
from demograft.base.rounding import one_blas_thread, torch_threads
from demograft.base.settings import Seed, Settings
from demograft.learning.board import Board
from demograft.learning.continuing import Continuation
from demograft.learning.curve import LearningCurve
from demograft.learning.inputs import GIVEN, has_scenes, open_inputs, unread_input
from demograft.learning.registry import find_learner
from demograft.learning.run import Run
from demograft.policies.file import POLICY_FILE, load_policy, policy_path
from demograft.policies.policy import Policy
from demograft.policies.start_fingerprints import starts_learned_from
from demograft.rollouts.success import task_has_success
from demograft.simulation.user_code import code_hash
from demograft.simulation.user_files import packages_of
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import scores_origin

TRAINING_FILE, BIAS_FILE = "training.json", "value_bias.png"
STOPPED = "stopped"  # the folder, within the output, of a run that met a NaN
FORMAT_VERSION = 1
OUTPUT_BYTES = 10**7  # room for a policy and its checkpoints


class _Seeded(Settings):
    seed: Seed


def train(
    algorithm: str,
    *,
    env: str | None = None,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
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

    `algorithm` is a learner's name, or your own `module:function`. `settings` are the algorithm's,
    such as `GraftSettings`. Without `env`, the task is that of `demos`. An interrupted run
    continues from its last checkpoint, and so does an unsolved `graft` that gets more `steps`.
    `tensorboard` is a folder to log to. Returns the contents of
    `training.json`.
    """
    learner, start = find_learner(algorithm), None if policy is None else load_policy(policy)
    options, workers = learner.parse(settings, start), worker_count(workers)
    seed, out = _Seeded.parse({"seed": seed}).seed, Path(out)
    named = {"demos": demos, "augmentations": augmentations, "scores": scores}
    paths = {name: Path(path) for name, path in named.items() if path is not None}
    scenes = augmentations is not None and has_scenes(Table(augmentations, "rollouts"))
    read = learner.inputs_read(options, scenes)
    for name in [name for name in paths if name not in read]:
        # Scores bring in the rollouts that they were computed from.
        scored = name == "augmentations" and "scores" in read & paths.keys()
        if not scored or scores_origin(paths["scores"])[1] != Table(paths.pop(name)).rows:
            raise unread_input(name, algorithm)
    if demos is None and (not learner.alone or "scores" in paths):
        raise DemograftError(
            f"{'--scores' if learner.alone else algorithm}: needs demonstrations. Give --demos."
        )
    if demos is None and (keys := options.demo_keys()):
        raise DemograftError(f"{keys[0]}: needs demonstrations. Give --demos, or leave it out.")

    continued = {Path(policy): start.task} if policy and start else {}
    task, inputs = open_inputs(env, env_args, success, paths, options, continued)
    files = dict(paths)
    if policy is not None and start is not None:
        files["policy"] = policy_path(policy)
        inputs.continue_from(start, task, policy)
    learner.check(task)
    options.require_suited(task)
    task.require_variants(options.dynamics)
    for key, path in options.files().items():
        with reading(path, key):
            files[key] = path

    about = {
        "format_version": FORMAT_VERSION,
        "algorithm": algorithm,
        **task.spec.model_dump(include={"env", "env_args", "success"}),
        "path": task.path if task.installed else None,
        "seed": seed,
        "settings": options.model_dump(),
        "inputs": {name: hash_path(path) for name, path in files.items()},
    }
    modules = [*task.spec.modules, *options.modules().values()]
    code = [code_hash(name, Path()) for name in modules]
    # A key of graft that is given at one objective's default may differ from the other's.
    given = sorted(settings.keys() - {"steps"})
    versions = software("torch", *packages_of(modules, Path()))
    but_steps = about | {"settings": options.model_dump(exclude={"steps"})}
    longer_key = hash_json([but_steps, given, versions, *code])
    key = hash_json([longer_key, options.steps, "steps" in settings])
    with (
        output_folder(out, "policy", key, OUTPUT_BYTES) as draft,
        closing(Board(tensorboard, out, key)) as board,
        one_blas_thread(),
        torch_threads(1),
    ):
        task.announce()
        starts = starts_learned_from(inputs.demos, start)
        has_success = task_has_success(inputs.demos) or bool(start and start.task_has_success)
        curve = LearningCurve(task, options, workers, draft.folder, board, starts, has_success)
        rng, continuation = np.random.default_rng(seed), Continuation(out, draft, longer_key)
        run = Run(task, inputs, seed, rng, workers, draft, curve, board, continuation)
        try:
            learned = learner.learn(run, options)
        except NotFinite as error:
            if run.last_good is None:
                raise
            _write(run, run.last_good, about)
            keep_unfinished(draft, out, "policy", STOPPED)
            raise DemograftError(
                f"{error} The last good policy is {out / STOPPED / POLICY_FILE}."
            ) from error
        continuation.finish(run.summary.get("solved", False))
        form = learned.architecture
        uses_torch = learner.function or options.torch_device or form.student or form.context
        return _write(run, learned, about | {"uses_torch": bool(uses_torch)})


def _write(run: Run, policy: Policy, about: dict[str, Any]) -> dict[str, Any]:
    run.curve.save(policy, POLICY_FILE)
    inputs, points, scores = run.inputs, run.curve.points, run.inputs.paths.get("scores")
    scored_with, scored_steps = scores_origin(scores) if scores else ([], 0)
    read = inputs.augmentations.rows if inputs.augmentations and "teacher" in inputs.given else 0
    training = about | {
        "given": [name for name in GIVEN if name in {*inputs.given, *scored_with}],
        "simulator_steps": run.simulator_steps,
        "augmentation_steps": max(read, scored_steps),
        **run.summary,
        "curve": points,
    }
    write_json(run.draft.folder / TRAINING_FILE, training)
    if any("value_true" in point for point in points):
        from demograft.learning.value_bias_plot import value_bias  # slow to import

        write_bytes(run.draft.folder / BIAS_FILE, value_bias({about["algorithm"]: [points]}))
    return training
