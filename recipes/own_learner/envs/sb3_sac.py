"""Stable-Baselines3's SAC as a learner of this study. Copy this file to bring in another."""

from pathlib import Path
from typing import Any

from stable_baselines3 import SAC

import demograft


def learn(job: Any) -> Path:
    """Train for `job.steps` steps. The experiment's other keys are arguments of `SAC`."""
    # If the experiment is given demonstrations, half of the episodes start from their states.
    env = demograft.make_env(
        job.env, job.demos, env_args=job.env_args, scores=job.scores, reset_share=0.5
    )
    model = SAC("MlpPolicy", env, seed=job.seed, **job.settings)
    model.learn(job.steps)
    model.save(job.out / "model.zip")
    return Path(job.out, "model.zip")
