"""Rewards and learners, as a user would write them."""

import numpy as np
import torch

import demograft

JOBS = []


def backwards(observation, action, next_observation):
    """Pays for steps that lower the first observation."""
    return observation[:, 0] - next_observation[:, 0]


def leftwards(observation, action, next_observation):
    return -action[:, 0]


def one_number(observation, action, next_observation):
    return 1.0


def constant_network(job):
    JOBS.append((job, list(job.out.iterdir())))
    layer = torch.nn.Linear(11, 3)
    torch.nn.init.zeros_(layer.weight)
    torch.nn.init.constant_(layer.bias, job.settings.get("push", 0.0))
    return torch.nn.Sequential(layer)


def clone(job):
    settings = {"steps": job.steps, "seed": job.seed, "curve_points": 0}
    demograft.train("bc", env=job.env, demos=job.demos, out=job.out / "bc", **settings)
    return job.out / "bc/policy.safetensors"


def forgetful(job):
    np.save(job.out / "weights.npy", np.zeros(3))


def misplaced(job):
    return job.out / "model.zip"


def broken(job):
    return job.settings["rate"]


def apart(achieved, desired):
    """A distance that forgets to take the norm."""
    return desired - achieved
