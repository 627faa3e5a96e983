"""What several test files share."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import demograft
from demograft.base import spaces
from demograft.base.params_file import editing_yaml
from demograft.base.spec import TaskSpec
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy
from demograft.project.git import commit_all
from demograft.simulation.tasks import make_task
from demograft.trajectories.schema import Metadata
from demograft.trajectories.writer import write_table

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def random_policy(env, path, seed=0, env_args=None):
    rng = np.random.default_rng(seed)
    policy = Policy.new(make_task(env, env_args).spec, [16], -1.0, rng)
    policy.weights["weight.1"] *= 20
    save_policy(policy, path)
    return path


def policy_for(actions):
    described = {
        "observation_space": spaces.to_json(gymnasium.spaces.Box(-9, 9, (3,))),
        "action_space": spaces.to_json(actions),
    }
    spec = TaskSpec(env="Toy-v0", env_args={}, max_episode_steps=5, **described)
    policy = Policy.new(spec, [8], 0.5, np.random.default_rng(0))
    policy.weights["weight.1"] *= 200
    return policy


def make_episodes(env_id, count, steps, seed=0, scale=1.0, **arguments):
    """Random actions in plain Gymnasium, as a dict of arrays for each episode."""
    env, rng, episodes = gymnasium.make(env_id, **arguments), np.random.default_rng(seed), []
    for number in range(count):
        observation, _ = env.reset(seed=seed + number)
        rows = []
        for step in range(steps):
            data = env.unwrapped.data
            row = {"observation": observation, "qpos": data.qpos.copy(), "qvel": data.qvel.copy()}
            space = env.action_space
            action = (scale * rng.uniform(space.low, space.high)).astype(np.float32)
            observation, reward, terminated, _, _ = env.step(action)
            row |= {"action": action, "reward": reward, "next_observation": observation}
            rows.append(
                row | {"terminated": terminated, "truncated": step == steps - 1 and not terminated}
            )
            if terminated:
                break
        episodes.append({name: np.array([row[name] for row in rows]) for name in rows[0]})
    return episodes


def flat(episodes):
    columns = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    sizes = [len(each["action"]) for each in episodes]
    return columns | {"episode": np.repeat(np.arange(len(episodes)), sizes)}


def made_table(folder, episodes, env="Toy-v0"):
    """A table of demonstrations from each episode's columns, with no simulator and no audit."""
    rows = flat(episodes)
    episode = rows.pop("episode")
    size, last = len(episode), np.diff(episode, append=-1) != 0
    ended = rows.get("terminated", np.zeros(size, bool))
    defaults = {
        "episode_id": episode,
        "step": np.arange(size) - np.searchsorted(episode, episode),
        "terminated": ended,
        "truncated": last & ~ended,
        "final_observation": np.full(rows["observation"].shape, np.nan),
        "count": np.ones(size),
        "source_file": np.full(size, "made", object),
        "source_row": np.arange(size),
    } | dict.fromkeys(("reward", "confidence"), np.full(size, np.nan))
    boxes = {
        f"{name}_space": spaces.to_json(gymnasium.spaces.Box(-bound, bound, rows[name].shape[1:]))
        for name, bound in (("observation", 1e6), ("action", 1))
    }
    task = TaskSpec(env=env, env_args={}, max_episode_steps=None, **boxes)
    write_table(folder, [defaults | rows], Metadata(kind="demonstrations", task=task))
    return folder


def matrix(column):
    return np.stack(column.dropna())


def loaded(files, out, env="Hopper-v5", **options):
    demograft.load(files, env=env, out=out, **options)
    return pd.read_parquet(out)


def contents(folder):
    files = (each for each in Path(folder).rglob("*") if each.is_file())
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in files}


def warnings_of(report):
    findings = (finding for each in report["files"] for finding in each["findings"])
    return " ".join(each["text"] for each in findings if each["level"] == "warning")


def environment(**more):
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **more}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # which would hide __pycache__ entering a hash
    return env


def run(*command, cwd=None, status=0, **env):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**env), capture_output=True, text=True
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02 if seconds < 180 else 0.25)
    return result


def edit_params(project, change):
    yaml = editing_yaml()
    params = yaml.load(project / "params.yaml")
    change(params)
    yaml.dump(params, project / "params.yaml")


def tiny_project(folder, experiments=("bc", "graft", "ppo")):
    """The swimmer recipe, cut down to seconds, and committed."""

    def shrink(params):
        quick = {"curve_points": 1, "curve_episodes": 1}
        rounds = {"steps": 512, "simulations": 4, **quick}
        settings = {
            "bc": {"steps": 50, **quick},
            "graft": {"clone_steps": 50, **rounds},
            "ppo": rounds,
        }
        params["experiments"] = {
            name: {**params["experiments"][name], **settings[name]} for name in experiments
        }
        params["seeds"], params["env_args"] = [0], {"max_episode_steps": 40}
        params["teacher"]["bc"].update(settings["bc"])
        params["augment"].update(rollouts=2, horizon=5, stride=30)
        params["profile"].update(rollouts=1, stride=1000)
        params["evaluate"]["episodes"] = 2

    demograft.init(folder, recipe="swimmer")
    edit_params(folder, shrink)
    commit_all(folder, "Shrink the study")
    return folder


def repro(folder, *stages, **options):
    """The stages that `demograft.run` had to run."""
    return {name for name, ran in demograft.run(folder, stages=stages, **options).items() if ran}


def stages_run(output):
    return {line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")}
