"""The pipeline as a flow, in this working tree: `python -m flows.pipeline`."""

import sys
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed, State
from prefect.task_runners import ThreadPoolTaskRunner

import demograft
from flows import ROOT
from flows.artifacts import show_results

RETRIES = 2
# A waiting task holds a thread. `Pipeline` keeps the stages that really run within the core count.
TASK_RUNNER: Any = ThreadPoolTaskRunner(max_workers=1024)


def _worth_retrying(_task: object, _run: object, state: State) -> bool:
    """A crash may pass, and the stage then resumes. A mistake in the settings will not."""
    return state.name not in ("Refused", "Cancelled")


def run_stages(root: Path) -> State:
    """One task for each stage of the project at `root`. Call it from a flow.

    A stage gets its task once those that it needs have succeeded. A task that never started would
    have no place in time on the run's graph.
    """
    futures: dict[str, Any] = {}
    with demograft.Pipeline(root) as stages:

        @task(
            cache_policy=NO_CACHE,
            retries=RETRIES,
            retry_delay_seconds=1,
            retry_condition_fn=_worth_retrying,
        )
        def stage(name: str) -> State:
            try:
                ran = stages.run(name, get_run_logger().info)
            except demograft.DemograftError as error:
                if stages.stopped:
                    return Cancelled(message=f"{name} was cancelled.")
                return Failed(name="Refused", message=str(error))
            return Completed() if ran else Completed(name="Cached")

        def succeeds(name: str) -> bool:
            named: Any = stage.with_options(name=name, task_run_name=name)
            futures[name] = named.submit(name, wait_for=[futures[k] for k in stages.stages[name]])
            futures[name].wait()
            return bool(futures[name].state.is_completed())

        stages.run_all(succeeds)
    for name, future in futures.items():
        if not future.state.is_completed():
            return Failed(message=f"{name}: {future.state.message}")
    return Completed(data=show_results(root))


@flow(name="pipeline", task_runner=TASK_RUNNER)
def pipeline() -> State:
    """Bring the working tree up to date, as `dvc repro` does."""
    try:
        return run_stages(ROOT)
    except demograft.DemograftError as error:
        return Failed(message=str(error))


if __name__ == "__main__":
    final = pipeline(return_state=True)
    if not final.is_completed():
        print(f"error: {final.message}", file=sys.stderr)
        sys.exit(2)
