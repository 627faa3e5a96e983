"""`check`: everything that can be known to be wrong with a project before it runs."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.environment import environment
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_path, releases
from demograft.base.params_file import read_params
from demograft.base.progress import log
from demograft.demonstrations.opening import open_recordings
from demograft.demonstrations.recording import Recording
from demograft.evaluation.check_env import require_steps
from demograft.gait.reference import load_reference
from demograft.interop.importers.importing import read_any_policy
from demograft.interop.importers.statistics import means_none
from demograft.learning.hindsight.information import read_estimator
from demograft.learning.settings import SimulationSettings
from demograft.policies.file import load_policy, load_policy_for
from demograft.policies.scripted import is_own_script, is_scripted, open_actor
from demograft.project.params import RENDERED, Learners, Params, cameras_of
from demograft.project.template import has_render_stages, require_upgraded
from demograft.project.versions import DRAWING, LEARNING, PLOTTING, result_versions
from demograft.rendering.cameras import open_cameras
from demograft.simulation.restoring.verification import require_restoring
from demograft.simulation.simulator import random_actions
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task
from demograft.simulation.twin import compare_with_twin
from demograft.simulation.user_code import ENVS, import_function, is_installed, locate
from demograft.simulation.user_files import packages_of
from demograft.simulation.user_reward import load_reward
from demograft.trajectories.reader import Table

RAW = Path("data/raw")
TWIN_STEPS, TRIED_STEPS = 1000, 3
READERS: dict[str, Callable[[Path], object]] = {
    "gait_reference": load_reference,
    "mi_estimator": read_estimator,
}


def check(project: Path | str = ".", params: dict[str, Any] | None = None) -> dict[str, Any]:
    """Validate a project's params.yaml, or `params` in its place, and the files that it names.

    Returns the `task`, the declared `variants`, those that each section uses as `variants_in`, the
    `inputs` that each experiment reads, the settings and packages of `render`, the `cameras` of the
    experiments that leave them to it, the hashes of the files that `evaluate` reads, the
    `environment` (this machine's CPU and packages), and the `versions` on which results depend.
    """
    project = Path(project)
    require_upgraded(project)
    checked = Params.read(read_params(project) if params is None else params)
    if "render" not in checked.stages.model_fields_set and has_render_stages(project):
        raise DemograftError(
            "params.yaml: stages.render: is missing. Add `render: []`, as `demograft upgrade` does."
        )
    if checked.stages.load:
        for path in checked.load.files:
            _tracked(project, path, "load.files")
        if checked.load.confidence:
            _tracked(project, checked.load.confidence, "load.confidence")
    if checked.evaluate.held_out:
        Table(_tracked(project, checked.evaluate.held_out, "evaluate.held_out"), "demonstrations")
    env = checked.env
    learners = _check_task(project, checked, env) if env else _check_no_task(project, checked)
    if (keys := checked.needing_labels(learners)) and not _has_labels(project, checked):
        raise DemograftError(
            f"params.yaml: {keys[0]}: needs labels, and the demonstrations have none. Name a file "
            "of them as load.confidence, or use scores by rollouts or by agreement instead."
        )
    inputs = {name: checked.inputs_of(name, *each) for name, each in learners.items()}
    for name, (_, settings) in learners.items():
        if cameras_of(settings):
            _require_frames(project, checked, name, inputs[name])

    packages = _packages(project, checked, learners)
    files = {key: getattr(checked.evaluate, key) for key in ("gait_reference", "held_out")}
    return {
        "evaluate": {key: hash_path(project / path) for key, path in files.items() if path},
        "variants": checked.model_dump(include={"variants"})["variants"],
        "variants_in": {
            k: each.model_dump().get("variants", []) for k, each in checked.varied().items()
        },
        "inputs": inputs,
        "cameras": checked.default_cameras(),
        "render": checked.render.model_dump(mode="json") | {"packages": releases(DRAWING)},
        "task": {"env": env, "env_args": checked.env_args}
        | ({"success": checked.success} if checked.success else {}),
        "environment": environment(*packages, *DRAWING, *PLOTTING),
        "versions": result_versions(packages),
    }


def _packages(project: Path, checked: Params, learners: Learners) -> list[str]:
    """The packages that learn, and those that the environment and the user's code come from."""
    sections = [settings for _, settings in (learners | checked.trained_teacher()).values()]
    names = [*filter(None, [checked.env, checked.success]), *checked.evaluate.hooks]
    names += [name for each in sections for name in each.modules().values()]
    names += [*checked.augment.modules().values(), *checked.profile.modules().values()]
    return [*LEARNING, *packages_of(names, project)]


def _require_frames(project: Path, checked: Params, name: str, inputs: list[str]) -> None:
    """A student that is not given what `render` draws can only see what the files bring."""
    if (given := checked.experiments[name]["given"]) in RENDERED:
        return
    better = "rendered" if "augmentations" in inputs else "rendered_demos"

    def has_frames(file: Recording) -> object:
        """In a simulator, the student is evaluated on frames that are drawn as the file's were."""
        return file.source.view if checked.env else file.source.images

    if better == "rendered" or not _any_file(project, checked, has_frames):
        fix = f"that `render` drew. Switch stages.render on, and use `given: {better}`"
        raise DemograftError(
            f"params.yaml: experiments.{name}.cameras: `given: {given}` has no frames "
            f"{fix if checked.env else 'in its files. Leave cameras out'}."
        )


def _has_labels(project: Path, checked: Params) -> bool:
    if checked.stages.load and checked.load.confidence:
        return True
    return _any_file(project, checked, lambda each: np.isfinite(each.confidence).any())


def _any_file(project: Path, checked: Params, has: Callable[[Recording], object]) -> bool:
    """The files are only read. Checking them against the simulator is left to `load`."""
    if not checked.stages.load:
        return False
    paths = [project / each for each in checked.load.files]
    with ExitStack() as resources:
        opened = open_recordings(
            paths, checked.env, checked.env_args, checked.load.keys, resources, checked.success
        )
        return any(map(has, opened))


def _check_no_task(project: Path, checked: Params) -> Learners:
    """With no environment, a policy can only be cloned, and judged on held-out episodes."""
    learners = checked.learners(lambda *named: load_policy(_tracked(project, *named)))
    for name, (_, settings) in learners.items():
        where, given = f"params.yaml: experiments.{name}", checked.experiments[name]["given"]
        if isinstance(settings, SimulationSettings) or given == "task":
            raise DemograftError(f"{where}: needs a simulator. Name an env, or use bc.")
        selection = checked.select.get(given.partition(".")[2])
        if not (checked.evaluate.held_out or (selection and selection.held_out)):
            raise DemograftError(
                f"{where}: with no env, it can only be judged on held-out episodes. Give it a "
                "selection that has `held_out`, or set evaluate.held_out."
            )
    return learners


def _check_task(project: Path, checked: Params, env: str) -> Learners:
    task = make_task(env, checked.env_args, home=project, success=checked.success)
    learners = checked.learners(
        lambda *named: load_policy_for(_tracked(project, *named), task.spec)
    )
    reference = checked.evaluate.gait_reference
    files = {"evaluate.gait_reference": reference} if reference else {}
    checked.evaluate.require_suited(task, "params.yaml: evaluate.")
    checked.evaluate.open_hooks(task, project)
    task.require_variants(checked.dynamics, "params.yaml: ")
    for key, each in checked.varied().items():
        task.require_variants(each.dynamics, f"params.yaml: {key}.")
    if checked.stages.render:
        try:
            open_cameras(task, checked.render).close()
        except DemograftError as error:
            raise DemograftError(f"params.yaml: render.cameras: {error}") from error

    trained = {f"experiments.{name}": each for name, each in learners.items()}
    functions: dict[str, str] = {}  # the user's, by the key that names each
    for section, (learner, settings) in (trained | checked.trained_teacher()).items():
        task.require_variants(settings.dynamics, f"params.yaml: {section}.")
        learner.check(task)
        settings.require_suited(task, f"params.yaml: {section}.")
        files |= {f"{section}.{key}": path for key, path in settings.files().items()}
        functions |= {f"{section}.{key}": name for key, name in settings.modules().items()}
    for section in ("augment", "profile") if checked.stages.augment else ():
        functions |= {f"{section}.{k}": v for k, v in getattr(checked, section).modules().items()}
    for key, path in files.items():
        READERS[key.rpartition(".")[2]](_tracked(project, path, key))
    hooks = {f"evaluate.hooks: {name}": name for name in checked.evaluate.hooks if ":" in name}
    own = {f"record.policies: {k}": str(k) for k in checked.record.policies if is_own_script(k)}
    own |= dict(zip(("env", "success"), task.spec.modules))
    _require_tracked_code(project, own | hooks | functions, task)
    require_steps(task)
    for key, name in functions.items():
        _try_function(project, task, key, name)
    # The library's own batched tasks are compared with their twins by its tests.
    if task.has_twin and locate(env, project):
        compare_with_twin(task, TWIN_STEPS)
    branches = checked.stages.augment and (checked.augment.rollouts or checked.profile.rollouts)
    if branches or checked.stages.render:
        require_restoring(task)
    task.announce()

    if checked.stages.record:
        for path in checked.record.policies:
            named = path if is_scripted(path) else _tracked(project, path, "record.policies")
            open_actor(named, task, project)
        _warn_of_shared_resets(checked)
    teacher = checked.teacher
    if checked.stages.augment and (teacher.source == "file") != (teacher.policy is not None):
        raise DemograftError(
            "params.yaml: teacher.policy and `source: file` go together. Set both or neither."
        )
    if checked.stages.augment and teacher.policy:
        statistics = teacher.statistics
        if statistics and not means_none(statistics):
            statistics = _tracked(project, statistics, "teacher.statistics")
        read_any_policy(_tracked(project, teacher.policy, "teacher.policy"), task.spec, statistics)
    elif checked.stages.augment and teacher.statistics:
        raise DemograftError(
            "params.yaml: teacher.statistics: goes with teacher.policy and `source: file`. Set "
            "those, or leave it out."
        )
    return learners


def _try_function(project: Path, task: Task, key: str, name: str) -> None:
    """Import one of the user's functions. If it is a reward, try it on a few simulated steps."""
    section, is_reward, _ = key.partition(".reward.")
    key = f"{section}.reward" if is_reward else key
    try:
        if not key.endswith(".reward"):
            import_function(name, project)
            return
        simulator, ids = task.simulator(TRIED_STEPS), np.arange(TRIED_STEPS)
        simulator.reset(ids, ids)
        observation = simulator.observation.copy()
        action = np.vstack(list(islice(random_actions(task.spec), TRIED_STEPS)))
        load_reward(name, project)(observation, action, simulator.step(ids, action).observation)
    except DemograftError as error:
        raise DemograftError(f"params.yaml: {key}: {error}") from error


def _warn_of_shared_resets(params: Params) -> None:
    record, evaluate = params.record, params.evaluate
    ends = record.seed + record.episodes * len(record.policies), evaluate.seed + evaluate.episodes
    if (shared := min(ends) - max(record.seed, evaluate.seed)) > 0:
        log.warning(
            "params.yaml: %d of the evaluation's episodes start as a demonstration does, which "
            "flatters the policies. Set record.seed to %d or more.", shared, ends[1],
        )  # fmt: skip


def _require_tracked_code(project: Path, modules: dict[str, str], task: Task) -> None:
    """The stages depend on `envs`, so these modules and any file in `env_args` belong there."""
    found = {key: locate(name, project) for key, name in modules.items()}
    files = {key: path for key, path in found.items() if path and not is_installed(path)}
    for name, value in task.spec.env_args.items():
        if isinstance(value, str) and len(value) < 256 and (project / value).is_file():
            files[f"env_args.{name}"] = project / value
    for key, path in files.items():
        if not path.resolve().is_relative_to((project / ENVS).resolve()):
            raise DemograftError(
                f"params.yaml: {key}: {path} is outside {ENVS}, where DVC would miss its changes. "
                "Move it there."
            )


def _tracked(project: Path, path: Path, key: str) -> Path:
    if not (project / path).exists():
        raise DemograftError(f"params.yaml: {key}: {path}: no such file or folder. Check the path.")
    if path.is_absolute() or ".." in path.parts or not path.is_relative_to(RAW):
        raise DemograftError(
            f"params.yaml: {key}: {path} is outside {RAW}, where DVC would miss its changes. "
            f"Move it there, and name it from the project's root."
        )
    return project / path
