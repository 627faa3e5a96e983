"""The flows that the UI runs and schedules. Each works on a git revision, in its own worktree."""

import itertools
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Annotated, Any, Literal

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.runtime import flow_run
from prefect.states import Completed, Failed, State
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

import demograft
from flows import ROOT
from flows.pipeline import TASK_RUNNER, run_stages

MOST_SWEEP_RUNS = 1000
RUNS_AT_ONCE = 16  # of a sweep on a cluster. Each has a worktree, and so a copy of the data.


class Overrides(BaseModel):
    """Changes to the revision's params.yaml. An empty field changes nothing."""

    model_config = ConfigDict(extra="forbid")

    rollouts: PositiveInt | None = Field(default=None, description="augment.rollouts")
    horizon: PositiveInt | None = Field(default=None, description="augment.horizon")
    stride: PositiveInt | None = Field(default=None, description="augment.stride")
    first_action: Literal["demo", "policy"] | None = Field(
        default=None, description="augment.first_action"
    )
    episodes: PositiveInt | None = Field(default=None, description="evaluate.episodes")
    seeds: list[NonNegativeInt] | None = Field(default=None, description="The training seeds")
    other: dict[str, Any] = Field(
        default={}, description='Any other keys: {"experiments.graft.steps": 800000}'
    )

    def by_key(self) -> dict[str, Any]:
        sections = {"episodes": "evaluate.", "seeds": ""}
        given = self.model_dump(exclude_none=True, exclude={"other"})
        return {
            sections.get(name, "augment.") + name: value for name, value in given.items()
        } | self.other


@flow(name="run", task_runner=TASK_RUNNER)
def run(revision: str = "HEAD", overrides: Overrides = Overrides()) -> State:  # noqa: B008
    """Run the pipeline for a git revision, and commit the result on a branch of its own."""
    changes, echo = overrides.by_key(), get_run_logger().info
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", flow_run.get_name() or "").strip("-")
    branch = f"runs/{name}-{str(flow_run.get_id())[:8]}"
    try:
        with demograft.Worktree(ROOT, revision) as tree:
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
        f"The result is commit `{commit[:12]}` on the branch `{branch}`. {pushed}\n\n"
        f"To look at it, run this in the project:\n\n"
        f"```sh\ngit switch {branch} && dvc checkout\n```"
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
        returns = {
            name: each.get("iqm_return", each.get("imitation_error"))
            for name, each in result["metrics"].items()
        }
        rows.append({**point, **returns, "result": result["branch"]})
        failures += not state.is_completed()
    create_table_artifact(rows, key="sweep", description="Interquartile mean returns")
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
