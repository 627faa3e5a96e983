"""A learner that the user wrote, named as `module:function`."""

import os
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import JsonValue, model_serializer

from demograft.base.errors import DemograftError
from demograft.base.rounding import torch_threads
from demograft.base.settings import Count
from demograft.interop.importers.importing import read_any_policy
from demograft.learning.inputs import INPUTS
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.policies.policy import Policy
from demograft.simulation.user_code import blaming, import_function


@dataclass(frozen=True)
class Job:
    """What the user's function is called with. Its paths are absolute, or None if not given."""

    env: str
    env_args: dict[str, Any]
    success: str | None  # the definition of success, for `make_env`
    seed: int
    steps: int
    settings: dict[str, Any]
    out: Path  # an empty folder, which is removed afterwards
    demos: Path | None
    augmentations: Path | None
    scores: Path | None


class JobSettings(LearnerSettings):
    steps: Count = 100_000
    function: str
    settings: dict[str, JsonValue]  # every key but `steps`, as the user gave it

    def modules(self) -> dict[str, str]:
        return {"algorithm": self.function}

    def inputs_read(self) -> set[str]:
        return set(INPUTS)

    @model_serializer
    def _as_given(self) -> dict[str, Any]:
        return {"steps": self.steps, **self.settings}


def learn(run: Run, settings: JobSettings) -> Policy:
    """The function's steps cannot be counted, so the run is reported with all of its `steps`."""
    import torch  # which the perceptrons' learners do without

    from demograft.interop.importers.sequential import from_sequential

    name, spec = settings.function, run.task.spec
    function, paths = import_function(name, Path()), run.inputs.paths
    with TemporaryDirectory(dir=run.draft.scratch) as folder:
        files = [paths[key].resolve() if key in paths else None for key in INPUTS]
        env_args, options = deepcopy((spec.env_args, settings.settings))
        named = spec.env, env_args, spec.success, run.seed, settings.steps, options
        job = Job(*named, Path(folder), *files)
        with blaming(name), torch_threads(1):
            result = function(job)
        if isinstance(result, torch.nn.Module):
            policy = from_sequential(result, spec, f"{name}: the network that it returned")
        elif isinstance(result, str | os.PathLike):
            within = job.out / result  # a relative path may also start from the current folder
            with blaming(name):
                policy = read_any_policy(within if within.exists() else Path(result), spec)
        else:
            raise DemograftError(
                f"{name}: returned {type(result).__name__}. Return the path of a policy file that "
                "import-policy reads, or a torch.nn.Sequential."
            )
    run.inputs.given |= {"task reward", *["teacher"] * ("augmentations" in paths)}
    run.simulator_steps = settings.steps
    run.measure(policy)
    return policy
