"""The same episodes as different loggers write them, and whether a table holds them truly."""

import pickle
from functools import cache
from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd
import writers

# Each task's time limit is short, so that its episodes are.
LIMITS = {
    "Hopper-v5": 24, "HalfCheetah-v5": 20, "Reacher-v5": 25, "Pendulum-v1": 30, "CartPole-v1": 22,
}  # fmt: skip


class Logger(NamedTuple):
    next_observations: str = "true"
    extra_row: str = "none"
    reward_lag: int = 0
    flag_lag: int = 0
    flags: str = "both"
    layout: str = "flat"
    container: str = "npz"
    spoiled: str = "no"


CHOICES = {
    "next_observations": ["true", "none", "reset", "repeated", "zeros"],
    "extra_row": ["none", "reset", "final"],
    "reward_lag": [0, 1, -1],
    "flag_lag": [0, 1, -1],
    "flags": ["both", "done", "terminals", "rlds"],
    "layout": [
        "flat", "one environment", "steps by environments", "interleaved", "unfilled", "masked",
        "padded", "ragged",
    ],
    "container": ["npz", "hdf5", "pickle", "csv", "parquet"],
    "spoiled": ["no", "halved actions", "normalised observations"],
}  # fmt: skip


@cache
def play(env_id, seed=0, count=8):
    env = gymnasium.make(env_id, max_episode_steps=LIMITS[env_id])
    env.action_space.seed(seed)
    episodes = []
    for number in range(count):
        observation, rows, ended = env.reset(seed=1000 * seed + 500 + number)[0], [], False
        while not ended:
            action = env.action_space.sample()
            action = action * 0.5 if action.dtype.kind == "f" else action
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, after, terminated, truncated > terminated))
            observation, ended = after, terminated or truncated
        names = "obs", "actions", "rewards", "next_obs", "terminals", "timeouts"
        episodes.append(dict(zip(names, map(np.array, zip(*rows)))))
    return episodes


def joined(episodes):
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


def moved(values, lag):
    """Row i + lag holds the value of row i, and the rows left over are zero."""
    result = np.roll(values, lag, axis=0)
    result[slice(lag) if lag >= 0 else slice(lag, None)] = 0
    return result


def logged_episode(episode, following, logger):
    rows = {name: values.copy() for name, values in episode.items()}
    finals = {"reset": following["obs"][0], "repeated": rows["obs"][-1], "zeros": 0}
    if logger.extra_row == "none":
        rows["next_obs"][-1] = finals.get(logger.next_observations, rows["next_obs"][-1])
    else:
        extra = {name: np.zeros_like(values[0]) for name, values in rows.items()}
        extra["obs"] = rows["next_obs"][-1]
        if logger.extra_row == "reset":
            extra |= {"next_obs": finals["reset"], "actions": rows["actions"][0]}
        else:
            for flag in ("terminals", "timeouts"):
                extra[flag], rows[flag][-1] = rows[flag][-1], False
        rows = {name: np.concatenate([values, [extra[name]]]) for name, values in rows.items()}
    rows["rewards"] = moved(rows["rewards"], logger.reward_lag)
    if logger.next_observations == "none":
        del rows["next_obs"]
    return rows


def logged_stream(episodes, logger, everything):
    """The rows of one environment that plays these episodes."""
    following = [*episodes[1:], episodes[0]]
    rows = joined([logged_episode(*pair, logger) for pair in zip(episodes, following)])
    terminals, timeouts = (moved(rows.pop(k), logger.flag_lag) for k in ("terminals", "timeouts"))
    done = terminals | timeouts
    rows |= {
        "both": {"terminals": terminals, "timeouts": timeouts},
        "done": {"dones": done},
        "terminals": {"terminals": terminals},
        "rlds": {"is_terminal": terminals, "is_last": done},
    }[logger.flags]
    if logger.spoiled == "halved actions":
        rows["actions"] = rows["actions"] / 2
    if logger.spoiled == "normalised observations":
        mean, std = everything.mean(axis=0), everything.std(axis=0)
        rows |= {name: (rows[name] - mean) / std for name in rows.keys() & {"obs", "next_obs"}}
    return rows


def padded(values, length):
    return np.concatenate(
        [values, np.zeros((length - len(values), *values.shape[1:]), values.dtype)]
    )


def arrays(episodes, logger):
    """The file's arrays, and how many of each episode's steps they hold."""
    sizes, everything = [len(each["obs"]) for each in episodes], joined(episodes)["obs"]
    if logger.layout in ("masked", "padded", "ragged"):
        each = [logged_stream([episode], logger, everything) for episode in episodes]
        if logger.layout == "ragged":
            return {k: np.array([*(e[k] for e in each), None], object)[:-1] for k in each[0]}, sizes
        if logger.layout == "masked":
            each = [rows | {"mask": np.ones(len(rows["obs"]))} for rows in each]
        length = max(sizes) + 4
        return {k: np.stack([padded(rows[k], length) for rows in each]) for k in each[0]}, sizes
    if logger.layout in ("steps by environments", "interleaved"):
        lanes = [logged_stream(episodes[first::2], logger, everything) for first in (0, 1)]
        # The buffer stops in the middle of each environment's last episode.
        length = min(len(lane["obs"]) for lane in lanes) - 6
        for first in (0, 1):
            spans = np.array(sizes[first::2]) + (logger.extra_row != "none")
            left = length - np.cumsum(spans) + spans
            sizes[first::2] = np.minimum(sizes[first::2], left.clip(0)).tolist()
        rows = {k: np.stack([lane[k][:length] for lane in lanes], axis=1) for k in lanes[0]}
        if logger.layout == "interleaved":
            rows = {k: values.reshape(-1, *values.shape[2:]) for k, values in rows.items()}
        return rows, sizes
    rows = logged_stream(episodes, logger, everything)
    if logger.layout == "one environment":
        rows = {name: values[:, None] for name, values in rows.items()}
    if logger.layout == "unfilled":
        rows = {name: padded(values, 2 * len(values)) for name, values in rows.items()}
    return rows, sizes


def is_possible(logger, env_id):
    """Whether a logger could write this, and a reader could know what it meant."""
    by_episode = logger.layout in ("masked", "padded", "ragged")
    is_flat = logger.layout in ("flat", "interleaved", "unfilled")
    return not (
        (logger.container in ("csv", "parquet") and not is_flat)
        or (logger.container == "hdf5" and logger.layout == "ragged")
        or (logger.flag_lag and (by_episode or logger.extra_row != "none"))
        or (logger.extra_row == "reset" and by_episode)
        or (logger.flags == "rlds" and logger.extra_row != "final")
        or (env_id == "CartPole-v1" and logger.spoiled == "halved actions")
    )


def write(episodes, logger, path):
    """Write the file, and return how many of each episode's steps it holds."""
    rows, sizes = arrays(episodes, logger)
    if logger.container == "npz":
        writers.npz(path, **rows)
    elif logger.container == "hdf5":
        writers.hdf5(path, **rows)
    elif logger.container == "pickle":
        path.write_bytes(pickle.dumps(rows))
    else:
        columns = {name: values for name, values in rows.items() if values.ndim == 1}
        for name in rows.keys() - columns.keys():
            columns |= {f"{name}_{i}": values for i, values in enumerate(rows[name].T)}
        frame = pd.DataFrame(dict(sorted(columns.items())))
        frame.to_csv(path, index=False) if logger.container == "csv" else frame.to_parquet(path)
    return sizes


def assert_holds(table, episodes, sizes=None):
    """The table holds the first `sizes` steps of each episode, in any order of episodes."""
    sizes = sizes or [len(each["obs"]) for each in episodes]
    due = [{k: v[:size] for k, v in each.items()} for each, size in zip(episodes, sizes) if size]
    found = [rows for _, rows in table.groupby("episode_id")]
    assert sorted(map(len, found)) == sorted(len(each["obs"]) for each in due)
    for rows in found:
        first = rows["observation"].iloc[0]
        true = min(due, key=lambda each: np.abs(each["obs"][0] - first).sum())
        np.testing.assert_allclose(np.stack(rows["observation"]), true["obs"], atol=1e-5)
        actions = true["actions"].reshape(len(rows), -1)
        np.testing.assert_allclose(np.stack(rows["action"]), actions, atol=1e-6)
        np.testing.assert_allclose(rows["reward"], true["rewards"], atol=2e-2)
        np.testing.assert_array_equal(rows["terminated"], true["terminals"])
        final = rows["final_observation"].iloc[-1]
        np.testing.assert_allclose(final, true["next_obs"][-1], atol=5e-2)
