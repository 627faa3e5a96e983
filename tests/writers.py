"""Episodes written as other tools write them. Each writer returns the path to load."""

import json
import pickle
import shutil
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from helpers import flat
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import demograft
from demograft.formats.registry import read_source
from demograft.formats.source import Request

D4RL = {
    "observations": "observation", "actions": "action", "rewards": "reward",
    "terminals": "terminated", "timeouts": "truncated",
}  # fmt: skip


def read(path, task=None, **keys):
    """What the file's reader finds, with its columns in memory."""
    with ExitStack() as resources:
        source = read_source(Request(Path(path), keys, resources, task))
        source.columns = {role: np.asarray(each[:]) for role, each in source.columns.items()}
    return source


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip")
    return path


def d4rl(episodes, path, **more):
    rows = flat(episodes)
    return hdf5(path, **{name: rows[role] for name, role in D4RL.items()} | more)


def d4rl_with_infos(episodes, path):
    rows = flat(episodes)
    infos = {"infos/qpos": rows["qpos"], "infos/qvel": rows["qvel"]}
    return d4rl(episodes, path, next_observations=rows["next_observation"], **infos)


def d3rlpy(episodes, path):
    rows = flat(episodes)
    ends = rows["terminated"] | rows["truncated"]
    return hdf5(
        path,
        observations=rows["observation"],
        actions=rows["action"],
        rewards=rows["reward"][:, None],
        terminals=rows["terminated"] * 1.0,
        episode_terminals=ends * 1.0,
    )


def vild(episodes, path):
    rows = flat(episodes)
    masks = 1 - (rows["terminated"] | rows["truncated"])
    return hdf5(
        path,
        expert_states=rows["observation"],
        expert_actions=rows["action"],
        expert_rewards=rows["reward"],
        expert_masks=masks,
    )


def all_observations(episode):
    return np.vstack([episode["observation"], episode["next_observation"][-1:]])


def minari(episodes, path, data_format="hdf5", env="Hopper-v5"):
    spec = gymnasium.spec(env)
    path.mkdir()
    storage = MinariStorage.new(path / "data", env_spec=spec, data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            id=number,
            observations=all_observations(each),
            actions=each["action"],
            rewards=each["reward"],
            terminations=each["terminated"],
            truncations=each["truncated"],
        )
        for number, each in enumerate(episodes)
    )
    return path


def minari_arrow(episodes, path):
    return minari(episodes, path, "arrow")


def minari_parquet(episodes, path):
    return minari(episodes, path, "parquet") / "data"


def minari_0_4(episodes, path):
    """Its metadata is in the HDF5 attributes, and its vectors are columns."""
    data = minari(episodes, path) / "data"
    with h5py.File(data / "main_data.hdf5", "a") as file:
        file.attrs.update(json.loads((data / "metadata.json").read_text()))
        for group in file.values():
            group["rewards"] = group.pop("rewards")[:][:, None]
    (data / "metadata.json").unlink()
    return data / "main_data.hdf5"


def npz(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    return path


def imitation_npz(episodes, path):
    rows = flat(episodes)
    return npz(
        path,
        obs=np.vstack([all_observations(each) for each in episodes]),
        acts=rows["action"],
        rews=rows["reward"],
        infos=np.array([{}] * len(rows["action"])),
        terminal=np.ones(len(episodes), bool),
        indices=np.cumsum([len(each["action"]) for each in episodes])[:-1],
    )


def plain_npz(episodes, path):
    rows = flat(episodes)
    starts = np.diff(rows["episode"], prepend=-1) > 0
    return npz(
        path,
        obs=rows["observation"],
        actions=rows["action"],
        rewards=rows["reward"],
        episode_starts=starts,
    )


def as_cs285(episodes):
    names = ("observation", "action", "reward", "next_observation")
    return [
        {name: each[name] for name in names} | {"terminal": each["terminated"] | each["truncated"]}
        for each in episodes
    ]


def pickled(episodes, path):
    path.write_bytes(pickle.dumps(as_cs285(episodes), protocol=5))
    return path


def old_pickled_lists(episodes, path):
    listed = [{name: list(values) for name, values in each.items()} for each in as_cs285(episodes)]
    path.write_bytes(pickle.dumps(listed, protocol=2))
    return path


def object_npy(episodes, path):
    with path.open("wb") as file:
        np.save(file, np.array(as_cs285(episodes)))
    return path


def frame(episodes):
    rows = flat(episodes)
    wide = {
        f"{stem}_{i}": values
        for stem, role in (("obs", "observation"), ("action", "action"))
        for i, values in enumerate(rows[role].T)
    }
    return pd.DataFrame(
        {name: rows[name] for name in ("episode", "reward", "terminated", "truncated")} | wide
    )


def parquet_columns(episodes, path):
    frame(episodes).sort_index(axis=1).to_parquet(path)  # obs_10 comes before obs_2
    return path


def parquet_lists(episodes, path):
    rows = flat(episodes)
    lists = {"state": list(rows["observation"]), "action": list(rows["action"])}
    pd.DataFrame(
        {**lists, "reward": rows["reward"], "episode": [f"run {n}" for n in rows["episode"]]}
    ).to_parquet(path)
    return path


def parquet_by_episode(episodes, path):
    rows = [
        {
            "obs": all_observations(e).tolist(),
            "acts": e["action"].tolist(),
            "rews": e["reward"],
            "terminal": True,
        }
        for e in episodes
    ]
    pd.DataFrame(rows).to_parquet(path)
    return path


def pandas_csv(episodes, path):
    frame(episodes).to_csv(path)
    return path


def excel_csv(episodes, path):
    body = (
        frame(episodes).rename(columns=str.title).to_csv(index=False, sep=";", decimal=",").upper()
    )
    header, *lines = body.splitlines()
    lines.insert(len(lines) // 2, ";;;")
    path.write_bytes(
        "\r\n".join(["Hopper runs, 12.5.2026;;", "", header, *lines, ";;", ""]).encode("utf-8-sig")
    )
    return path


def savetxt(episodes, path, delimiter=" "):
    table = frame(episodes)
    np.savetxt(path, table.to_numpy(float), header=delimiter.join(table), delimiter=delimiter)
    return path


def savetxt_tsv(episodes, path):
    return savetxt(episodes, path, "\t")


def d3rlpy_2(episodes, path, split=lambda observation: observation):
    arrays = {}
    for number, each in enumerate(episodes):
        seen = split(each["observation"])
        parts = (
            {f"_{k}": part for k, part in enumerate(seen)} if isinstance(seen, list) else {"": seen}
        )
        arrays |= {f"observations_{number}{suffix}": part for suffix, part in parts.items()}
        arrays[f"actions_{number}"] = each["action"]
        arrays[f"rewards_{number}"] = each["reward"][:, None]
        arrays[f"terminated_{number}"] = each["terminated"][-1]
    columns = ["observations", "actions", "rewards", "terminated"]
    with h5py.File(path, "w") as file:
        file.update(arrays | {"columns": columns, "num_episodes": len(episodes), "version": "2.1"})
    return path


def imitation_arrow(episodes, path):
    path.mkdir()
    names = [f"data-{shard:05d}-of-00002.arrow" for shard in range(2)]
    for name, shard in zip(names, (episodes[:1], episodes[1:])):
        columns = {
            "obs": [all_observations(each).tolist() for each in shard],
            "acts": [each["action"].tolist() for each in shard],
            "infos": [["{}"] * len(each["action"]) for each in shard],
            "terminal": [True] * len(shard),
            "rews": [each["reward"] for each in shard],
        }
        table = pa.table(columns)
        with pa.ipc.new_stream(path / name, table.schema) as stream:
            stream.write_table(table)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": n} for n in names]}))
    return path


def robomimic(episodes, path):
    """The parts' names sort as the columns do. An image is declared, but has no storage."""
    with h5py.File(path, "w") as file:
        for number, each in enumerate(episodes):
            demo, size = file.create_group(f"data/demo_{number}"), len(each["action"])
            demo.attrs["num_samples"] = size
            for group, role in (("obs", "observation"), ("next_obs", "next_observation")):
                demo[f"{group}/position"], demo[f"{group}/velocity"] = np.hsplit(each[role], [5])
                demo.create_dataset(f"{group}/agentview_image", (size, 9000, 9000, 3), np.uint8)
            demo["actions"], demo["rewards"] = each["action"], each["reward"]
            demo["dones"] = np.int64(each["terminated"] | each["truncated"])
            demo["states"] = np.hstack([np.zeros((size, 1)), each["qpos"], each["qvel"]])
    return path


def lerobot_3(episodes, path, version="v3.0"):
    rows = flat(episodes)
    state, environment = np.hsplit(rows["observation"], [5])
    vectors = {"observation.environment_state": environment, "observation.state": state}
    vectors["action"] = rows["action"]
    table = pd.DataFrame(
        {
            **{name: list(values) for name, values in vectors.items()},
            "observation.images.wrist": [{"bytes": b"no picture", "path": ""}] * len(state),
            "next.reward": rows["reward"],
            "next.done": rows["terminated"] | rows["truncated"],
            "episode_index": rows["episode"],
            "task_index": rows["episode"] % 2,
        }
    )
    table["frame_index"] = table.groupby("episode_index").cumcount()
    features = {
        name: {"dtype": "float32", "shape": np.shape(table[name][0]) or [1]} for name in table
    }
    features["observation.images.wrist"] = {"dtype": "image", "shape": [96, 96, 3]}
    features["observation.images.top"] = {"dtype": "video", "shape": [480, 640, 3]}
    info = {
        "codebase_version": version,
        "fps": 10,
        "total_frames": len(table),
        "features": features,
    }
    for folder in ("meta", "data/chunk-000"):
        (path / folder).mkdir(parents=True)
    (path / "meta/info.json").write_text(json.dumps(info))
    tasks = pd.DataFrame({"task_index": [0, 1]}, ["Hop.", "Hop again."])
    if version == "v3.0":
        tasks.to_parquet(path / "meta/tasks.parquet")
        files = {f"file-{k:03d}": v for k, v in table.groupby(rows["episode"] // 4)}
    else:
        tasks.reset_index(names="task").to_json(
            path / "meta/tasks.jsonl", orient="records", lines=True
        )
        files = {f"episode_{k:06d}": v for k, v in table.groupby("episode_index")}
    for name, part in files.items():
        part.to_parquet(path / f"data/chunk-000/{name}.parquet", index=False)
    return path


def lerobot_2(episodes, path):
    return lerobot_3(episodes, path, "v2.1")


def own_table(episodes, path):
    demograft.load(d4rl_with_infos(episodes, path.with_name("source")), env="Hopper-v5", out=path)
    return path


def own_part(episodes, path):
    return shutil.copy(next(own_table(episodes, path.with_name("table")).glob("*.parquet")), path)


WRITERS = [
    d4rl, d4rl_with_infos, d3rlpy, vild, minari, minari_arrow, minari_parquet, minari_0_4,
    imitation_npz, plain_npz, pickled, old_pickled_lists, object_npy, parquet_columns,
    parquet_lists, parquet_by_episode, pandas_csv, excel_csv, savetxt, savetxt_tsv, d3rlpy_2,
    imitation_arrow, robomimic, lerobot_2, lerobot_3, own_table, own_part,
]  # fmt: skip
