"""`check`: everything that can be known to be wrong with a project before it runs."""

from pathlib import Path
from typing import Any

from demograft.base.environment import environment
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_path
from demograft.base.params_file import read_params
from demograft.base.progress import log
from demograft.evaluation.check_env import require_steps
from demograft.gait.reference import load_reference
from demograft.policies.file import load_policy_for
from demograft.policies.importers.importing import read_any_policy
from demograft.project.params import Params
from demograft.project.template import stale_stamps
from demograft.simulation.tasks import Task, make_task
from demograft.simulation.twin import compare_with_twin
from demograft.simulation.user_code import ENVS, is_installed, locate
from demograft.simulation.verification import require_restoring

RAW = Path("data/raw")
TWIN_STEPS = 1000


def check(project: Path | str = ".", params: dict[str, Any] | None = None) -> dict[str, Any]:
    """Validate a project's params.yaml, or `params` in its place, and the files that it names.

    Returns the `task`, the hashes of the files that `evaluate` reads, and the `environment`: this
    machine's CPU and packages.
    """
    project = Path(project)
    checked = Params.parse(read_params(project) if params is None else params, "params.yaml: ")
    task = make_task(checked.env, checked.env_args, home=project)
    learners = checked.learners(
        lambda *named: load_policy_for(_tracked(project, *named), task.spec)
    )
    references = {"evaluate": checked.evaluate.gait_reference}
    checked.evaluate.require_suited(task, "params.yaml: evaluate.")
    for name, (learner, settings) in learners.items():
        learner.check(task)
        settings.require_suited(task, f"params.yaml: experiments.{name}.")
        references[f"experiments.{name}"] = settings.files().get("gait_reference")
    for section, reference in references.items():
        if reference:
            load_reference(_tracked(project, reference, f"{section}.gait_reference"))
    _require_tracked_code(project, task)
    if not task.robot:
        require_steps(task)
        if task.batched and task.source:
            compare_with_twin(task, TWIN_STEPS)
    if checked.stages.augment:
        require_restoring(task)
    task.announce()

    if checked.stages.load:
        for path in checked.load.files:
            _tracked(project, path, "load.files")
        if checked.load.confidence:
            _tracked(project, checked.load.confidence, "load.confidence")
    if checked.stages.record:
        for path in checked.record.policies:
            load_policy_for(_tracked(project, path, "record.policies"), task.spec)
    teacher = checked.teacher
    if checked.stages.augment and (teacher.source == "file") != (teacher.policy is not None):
        raise DemograftError(
            "params.yaml: teacher.policy and `source: file` go together. Set both or neither."
        )
    if checked.stages.augment and teacher.policy:
        read_any_policy(_tracked(project, teacher.policy, "teacher.policy"), task.spec)

    if stale_stamps(project):
        log.warning(
            "The installed demograft is not the one that this project records, so DVC may keep "
            "results of the old one. Run `demograft upgrade`."
        )
    reference = references["evaluate"]
    return {
        "evaluate": {"gait_reference": hash_path(project / reference)} if reference else {},
        "task": {"env": checked.env, "env_args": checked.env_args},
        "environment": environment("torch", "safetensors", "scipy", "matplotlib"),
    }


def _require_tracked_code(project: Path, task: Task) -> None:
    """The stages depend on `envs`, so the module and any file among its arguments belong there."""
    module = locate(task.spec.env, project)
    files = {"env": module} if module and not is_installed(module) else {}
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
