"""The whole `augment` command against the physics alone and two peers."""

import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import mujoco
import mujoco.rollout
import numpy as np
import pandas as pd
from common import FILES, measure, parser, prepare

import demograft
from demograft.base.machine import core_count

PEER_SECONDS = 4
UNTRAINED = {"Ant": 1200, "Humanoid": 1200}  # about how many start states each of these gets


def ceiling(env: str, parts: list[Path]) -> tuple[int, float]:
    """Open-loop `mujoco.rollout` of these parts' own states and actions: steps and seconds."""
    task = gymnasium.make(env).unwrapped
    model, skip = task.model, task.frame_skip
    rows = pd.concat(pd.read_parquet(part) for part in parts)
    first = np.flatnonzero(rows["step"] == 0)
    lengths, actions = np.diff(first, append=len(rows)), np.stack(rows["action"]).astype(float)
    qpos, qvel = (np.stack(rows[name].iloc[first]) for name in ("qpos", "qvel"))
    states = np.hstack([np.zeros((len(first), 1)), qpos, qvel])
    data, seconds = [mujoco.MjData(model) for _ in range(core_count())], 0.0
    with mujoco.rollout.Rollout(nthread=len(data)) as pool:
        for length in np.unique(lengths):  # so that it takes exactly the steps that we took
            chosen = lengths == length
            control = actions[first[chosen, None] + np.arange(length)].repeat(skip, axis=1)
            start = time.perf_counter()
            pool.rollout(model, data, states[chosen], control)
            seconds += time.perf_counter() - start
    return len(rows), seconds


def gymnasium_loop(env_id: str, folder: Path) -> float:
    """The same rollouts in one environment, with the same policy, writing nothing."""
    env, policy = gymnasium.make(env_id).unwrapped, demograft.load_policy(folder / "teacher")
    steps, start = 0, time.perf_counter()
    for row in pd.read_parquet(folder / "demos").sample(frac=1, random_state=0).itertuples():
        env.set_state(row.qpos.copy(), row.qvel.copy())
        action = row.action
        for _ in range(50):
            observation, _, terminated, _, _ = env.step(action)
            steps += 1
            if terminated:
                break
            action, _ = policy.predict(observation, deterministic=False)
        if time.perf_counter() - start > PEER_SECONDS:
            break
    return steps / (time.perf_counter() - start)


def envpool_rate(env_id: str) -> float:
    """64 environments with random actions and no policy."""
    import envpool

    pool = envpool.make_gymnasium(env_id, num_envs=64, num_threads=core_count())
    actions = np.random.default_rng(0).uniform(-1, 1, (100, 64, *pool.action_space.shape))
    pool.reset()
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < PEER_SECONDS:
        pool.step(actions[steps % 100])
        steps += 1
    return 64 * steps / (time.perf_counter() - start)


def prepare_untrained(env: str, folder: Path) -> list[object]:
    """For a task with no public file here, a policy of one PPO round demonstrates and augments."""
    demos, teacher = folder / "demos", folder / "teacher"
    demograft.train("ppo", env=env, out=teacher, steps=1, curve_points=0)
    demograft.record(teacher, env=env, episodes=100, stochastic=True, out=demos)
    stride = max(1, len(pd.read_parquet(demos, columns=["step"])) // UNTRAINED[env[:-3]])
    flags = ["--policy", teacher, "--stride", stride, "--out", folder / "rollouts"]
    return ["demograft", "augment", demos, *flags]


def benchmark(name: str, data: Path, folder: Path, every: int) -> dict[str, object]:
    env, out = f"{name}-v5", folder / "rollouts"
    if name in FILES:
        cost = measure(*prepare(sorted(data.glob(FILES[name])), env, folder))
    else:
        cost = measure(*prepare_untrained(env, folder))
    steps = pd.read_parquet(out / "_starts.parquet")["steps"].sum().item()
    replayed, seconds = ceiling(env, sorted(out.glob("part-*"))[every // 2 :: every])
    rates = {
        "mujoco.rollout": replayed / seconds,
        "Gymnasium loop": gymnasium_loop(env, folder),
    }
    if find_spec("envpool"):
        rates["EnvPool"] = envpool_rate(env)
    ours = steps / cost.seconds
    result = {"steps": steps, "seconds": round(cost.seconds), "steps/s": round(ours)}
    result |= {f"÷ {peer}": round(ours / rate, 2) for peer, rate in rates.items()}
    result["peak MB"] = round(cost.peak_mb)
    return result


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument(
        "--tasks", nargs="+", choices=[*FILES, *UNTRAINED], default=[*FILES, *UNTRAINED]
    )
    options.add_argument("--every", type=int, default=3, help="the ceiling replays every nth part")
    arguments = options.parse_args()
    for task_name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            print(task_name, benchmark(task_name, arguments.data, Path(scratch), arguments.every))
