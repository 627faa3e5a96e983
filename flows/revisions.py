"""The flows that the UI runs and schedules. Each works on a git revision, in its own worktree."""

import itertools
import json
import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Annotated, Any, Literal

from prefect import flow, get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.context import FlowRunContext
from prefect.exceptions import FailedRun
from prefect.runtime import flow_run
from prefect.states import Completed, Failed, State
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    create_model,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

import demograft
from flows import ROOT
from flows.pipeline import TASK_RUNNER, run_stages

MOST_SWEEP_RUNS = 1000
SWEPT = ("success_rate", "iqm_return", "imitation_error")  # A sweep shows the first found.
RUNS_AT_ONCE = 16  # of a sweep on a cluster. Each has a worktree, and so a copy of the data.


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect follows the message of a run that returned `Failed` with a traceback of its own."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun))


for _name in ("prefect.flow_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_is_news)

# The form's fields, each with its key in params.yaml and its type.
FIELDS: dict[str, tuple[str, Any]] = {
    "scenes": ("augment.scenes", NonNegativeInt),
    "noise": ("augment.noise", NonNegativeFloat),
    "rollouts": ("augment.rollouts", NonNegativeInt),
    "horizon": ("augment.horizon", PositiveInt),
    "stride": ("augment.stride", PositiveInt),
    "first_action": ("augment.first_action", Literal["demo", "policy"]),
    "episodes": ("evaluate.episodes", PositiveInt),
    "seeds": ("seeds", list[NonNegativeInt]),
}


class AnyOverrides(BaseModel):
    model_config = ConfigDict(extra="forbid")

    other: dict[str, Any] = Field(
        default={}, description='Any keys: {"teacher.graft.steps": 800000}'
    )

    @model_validator(mode="before")
    @classmethod
    def _by_key_where_not_offered(cls, given: Any) -> Any:
        """A value may have been saved when the study still had its field."""
        if not isinstance(given, dict):
            return given
        gone = FIELDS.keys() - cls.model_fields.keys()
        moved = {FIELDS[name][0]: given[name] for name in gone if given.get(name) is not None}
        kept = {name: each for name, each in given.items() if name not in gone}
        return kept | {"other": moved | (given.get("other") or {})}

    def by_key(self) -> dict[str, Any]:
        given = self.model_dump(exclude_none=True, exclude={"other"})
        return {FIELDS[name][0]: value for name, value in given.items()} | self.other


def _offered() -> list[str]:
    """Return the fields that would change the study in the working tree."""
    try:
        params = YAML(typ="safe", pure=True).load(ROOT / "params.yaml")
        used = {"augment": params["stages"]["augment"], "evaluate": params["env"], "seeds": True}
    except (OSError, YAMLError, KeyError, TypeError):  # It is being edited, and runs do not use it.
        return list(FIELDS)
    return [name for name, (key, _) in FIELDS.items() if used[key.partition(".")[0]]]


_fields: dict[str, Any] = {
    name: (FIELDS[name][1] | None, Field(default=None, description=FIELDS[name][0]))
    for name in _offered()
}
Overrides: Any = create_model(
    "Overrides",
    __base__=AnyOverrides,
    __doc__="Changes to the revision's params.yaml. An empty field changes nothing.",
    __module__=__name__,
    **_fields,
)


def _saved_overrides() -> dict[str, Any]:
    """Return the deployment's overrides, if a schedule started this run. Prefect would let the
    schedule's replace them all, even if its form was left empty."""
    context = FlowRunContext.get()
    if not (context and (own := context.flow_run) and own.auto_scheduled and own.deployment_id):
        return {}
    with get_client(sync_client=True) as client:
        saved = client.read_deployment(own.deployment_id).parameters.get("overrides")
    return dict(Overrides.model_validate(saved or {}).by_key())


@flow(name="run", task_runner=TASK_RUNNER)
def run(revision: str = "HEAD", overrides: Overrides = Overrides()) -> State:  # noqa: B008
    """Run the pipeline for a git revision, and commit the result on a branch of its own."""
    changes, echo = _saved_overrides() | overrides.by_key(), get_run_logger().info
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", flow_run.get_name() or "").strip("-")
    branch = f"runs/{name}-{str(flow_run.get_id())[:8]}"
    try:
        with demograft.Worktree(ROOT, revision) as tree:
            echo(f"Starting from commit {tree.commit[:12]}, with overrides {json.dumps(changes)}")
            tree.restore_outputs(echo)
            tree.override(changes)
            state = run_stages(tree.root)
            if not state.is_completed():
                return state
            message = f"Run the pipeline on {tree.commit[:12]}\n\nOverrides: {json.dumps(changes)}"
            commit = tree.publish(branch, message, echo)
    except demograft.DemograftError as error:
        return Failed(message=str(error))
    pushed = "Its data is pushed to the DVC remote." if tree.remote else "No DVC remote is set."
    text = (
        f"The run started from commit `{tree.commit[:12]}`. Its result is commit `{commit[:12]}` "
        f"on the branch `{branch}`. {pushed}\n\nTo open it in a folder beside the project:\n\n"
        f"```sh\n{tree.commands_to_open(branch)}\n```"
    )
    create_markdown_artifact(text, key="result", description=branch)
    return Completed(
        message=f"Committed on {branch}", data={"branch": branch, "metrics": state.data}
    )


@flow(name="sweep")
def sweep(
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]], revision: str = "HEAD"
) -> State:
    """Run every combination of a grid, such as {"augment.rollouts": [2, 10]}."""
    points = list(itertools.islice(itertools.product(*grid.values()), MOST_SWEEP_RUNS + 1))
    if len(points) > MOST_SWEEP_RUNS:
        return Failed(message=f"grid: has over {MOST_SWEEP_RUNS} combinations. Make it smaller.")
    try:
        commit = demograft.Worktree(ROOT, revision).commit  # the same for all, if a branch moves
    except demograft.DemograftError as error:
        return Failed(message=str(error))
    changes, rows, failures = [dict(zip(grid, values)) for values in points], [], 0
    for point, state in zip(changes, _run_each(commit, changes)):
        result: Any = (
            state.result() if state.is_completed() else {"branch": state.message, "metrics": {}}
        )
        figures = {
            name: next(each[key] for key in SWEPT if key in each)
            for name, each in result["metrics"].items()
        }
        rows.append({**point, **figures, "result": result["branch"]})
        failures += not state.is_completed()
    create_table_artifact(rows, key="sweep", description=f"The first of {', '.join(SWEPT)}")
    return Failed(message=f"{failures} of {len(rows)} runs failed") if failures else Completed()


def _run_each(commit: str, changes: list[dict[str, Any]]) -> list[State]:
    """One run uses all of this machine's cores, so runs overlap only if there is a cluster."""

    def run_one(change: dict[str, Any]) -> Any:
        return run(commit, Overrides(other=change), return_state=True)

    if not os.environ.get("DEMOGRAFT_SCHEDULER"):
        return list(map(run_one, changes))
    threads = ThreadPoolExecutor(RUNS_AT_ONCE)
    try:
        runs = [threads.submit(copy_context().run, run_one, change) for change in changes]
        return [each.result() for each in runs]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


@flow(name="reproduce")
def reproduce(revision: str = "") -> State:
    """Rerun a commit from scratch, and compare every output with its dvc.lock. The default is the
    last commit that changed that file."""
    logger = get_run_logger()
    try:
        result = demograft.reproduce(revision, project=ROOT, echo=logger.info)
    except demograft.DemograftError as error:
        return Failed(message=str(error))
    for note in result["notes"]:
        logger.warning(note)
    create_table_artifact(result["outputs"], key="reproduce", description="Each output's verdict")
    return (Completed if result["reproduced"] else Failed)(message=result["summary"])
