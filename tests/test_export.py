import h5py
import minari
import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, loaded, make_episodes, matrix
from hypothesis import given, settings
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.trajectories import reader

KEPT = [
    "episode_id", "step", "observation", "action", "reward", "terminated", "truncated",
    "final_observation", "qpos", "qvel", "confidence", "count",
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("format", ["minari", "d4rl", "csv", "robomimic", "lerobot"])
@settings(max_examples=4)
@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 11),
    steps=st.integers(9, 30),
    shuffle=st.booleans(),
)
def test_an_export_loads_as_the_same_table(
    format, tmp_path_factory, monkeypatch, seed, count, steps, shuffle
):
    monkeypatch.setattr(reader, "BATCH_ROWS", 7)
    folder, rng = tmp_path_factory.mktemp("export"), np.random.default_rng(seed)
    rows = flat(make_episodes("Hopper-v5", count, steps, seed, 0.5))
    size = len(rows.pop("episode"))
    rows["confidence"] = np.where(rng.random(size) < 0.5, np.nan, rng.random(size))
    picks = rng.integers(size, size=2 * size) if shuffle else np.arange(size)
    first = loaded(
        writers.npz(folder / "file", **{name: values[picks] for name, values in rows.items()}),
        folder / "first",
    )
    demograft.export(folder / "first", format=format, out=folder / "exported")
    pd.testing.assert_frame_equal(
        loaded(folder / "exported", folder / "second")[KEPT], first[KEPT], check_exact=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["demos", "rollouts"])
def test_minari_itself_opens_the_export(name, hopper, tmp_path, monkeypatch):
    demograft.export(hopper / name, format="minari", out=tmp_path / "mine-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset, table = minari.load_dataset("mine-v0"), pd.read_parquet(hopper / name)
    assert (dataset.total_steps, dataset.total_episodes) == (
        len(table),
        table["episode_id"].nunique(),
    )
    for theirs, (_, ours) in zip(dataset.iterate_episodes(), table.groupby("episode_id")):
        np.testing.assert_array_equal(
            theirs.observations,
            np.vstack([*ours["observation"], ours["final_observation"].iloc[-1]]),
        )
        np.testing.assert_array_equal(theirs.actions, matrix(ours["action"]))
        np.testing.assert_array_equal(theirs.terminations, ours["terminated"])
    assert dataset.recover_environment().spec.id == "Hopper-v5"


def test_next_observations_never_cross_an_episode(hopper_episodes, tmp_path):
    demograft.export(
        writers.own_table(hopper_episodes, tmp_path / "table"),
        format="d4rl",
        out=tmp_path / "out.h5",
    )
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(
            file["next_observations"], np.float32(flat(hopper_episodes)["next_observation"])
        )


def test_an_unknown_final_observation_is_left_out_or_marked_and_costs_no_step(tmp_path):
    rows = {
        "obs": np.arange(15.0).reshape(5, 3),
        "acts": np.ones(5),
        "rews": np.ones(5),
        "episode": [0, 0, 0, 1, 1],
    }
    loaded(writers.npz(tmp_path / "file", **rows), tmp_path / "table", "Pendulum-v1")
    for format in ("d4rl", "minari"):
        demograft.export(tmp_path / "table", format=format, out=tmp_path / format)
    with h5py.File(tmp_path / "d4rl") as file:
        assert "next_observations" not in file
    dataset = minari.MinariDataset(tmp_path / "minari/data")
    first, second = dataset.iterate_episodes()
    np.testing.assert_array_equal(first.observations, rows["obs"][[0, 1, 2, 2]])
    assert (len(first.rewards), len(second.rewards)) == (3, 2)
    about = dataset.storage.get_episode_metadata([0, 1])
    assert [each["final_observation_repeated"] for each in about] == [True, True]


@pytest.mark.slow
def test_files_for_each_state_are_padded_with_ones(hopper, tmp_path):
    demograft.export(hopper / "rollouts", format="npz-per-state", out=tmp_path / "out")
    rollouts = pd.read_parquet(hopper / "rollouts")
    assert len(list((tmp_path / "out").glob("*.npz"))) == 2 * len(pd.read_parquet(hopper / "demos"))
    for row, state in rollouts.groupby("source_row"):
        for name, column, width in (("states", "observation", 11), ("actions", "action", 3)):
            stored = np.load(tmp_path / f"out/all_{name}_{row}.npz")["arr_0"]
            assert stored.shape == (3, 12, width)
            for padded, (_, rollout) in zip(stored, state.groupby("episode_id")):
                np.testing.assert_array_equal(padded[: len(rollout)], matrix(rollout[column]))
                assert (padded[len(rollout) :] == 1).all()
    with pytest.raises(DemograftError, match="holds demonstrations, not rollouts"):
        demograft.export(hopper / "demos", format="npz-per-state", out=tmp_path / "other")


@pytest.mark.slow
def test_minari_recovers_a_robotics_task_from_a_namespace(maze, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    demograft.export(maze / "demos", format="minari", out=tmp_path / "lab/mazes/mine-v0")
    dataset = minari.load_dataset("lab/mazes/mine-v0")
    spec = dataset.recover_environment().spec
    assert (dataset.id, spec.id) == ("lab/mazes/mine-v0", "PointMaze_UMaze-v3")
    assert spec.max_episode_steps == 20
