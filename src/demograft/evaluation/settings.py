"""The settings of `evaluate` and `record`."""

from typing import Annotated

from pydantic import Field

from demograft.base.errors import DemograftError
from demograft.base.settings import Seed, Settings
from demograft.gait.reference import ReferenceFile
from demograft.gait.walker import has_gait
from demograft.simulation.tasks import Task


class EpisodeSettings(Settings):
    episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 20
    seed: Seed = 0  # episode i starts as Gymnasium's reset(seed=seed + i)
    stochastic: bool = False  # sample actions, instead of taking the most likely one


class EvaluateSettings(EpisodeSettings):
    # For each σ, the episodes are run again with that noise on the joint readings.
    observation_noise: Annotated[
        list[Annotated[float, Field(ge=0, le=1e6, strict=True)]], Field(max_length=100)
    ] = []
    gait_reference: ReferenceFile = None

    def require_suited(self, task: Task, where: str = "") -> None:
        if self.gait_reference and not has_gait(task):
            raise DemograftError(
                f"{where}gait_reference: needs Walker2d's own model, and this is {task.spec.env}. "
                "Leave it out."
            )
