"""Files that are looked at, loaded and cloned with no environment, and tables that pandas saved."""

import gymnasium
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import writers
from helpers import flat, loaded, make_episodes, matrix, run, warnings_of
from hypothesis import given, settings
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.policies.file import load_policy_for
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table


@pytest.fixture(scope="module")
def table(hopper_episodes, tmp_path_factory):
    return writers.own_table(hopper_episodes, tmp_path_factory.mktemp("own") / "table")


@pytest.mark.parametrize("write", writers.WRITERS)
def test_every_format_loads_with_its_values_unchanged(write, hopper_episodes, tmp_path):
    table = loaded(write(hopper_episodes, tmp_path / "file"), tmp_path / "out", None)
    rows = flat(hopper_episodes)
    np.testing.assert_array_equal(table["episode_id"], rows["episode"])
    np.testing.assert_array_equal(matrix(table["observation"]), np.float32(rows["observation"]))
    np.testing.assert_array_equal(matrix(table["action"]), rows["action"])
    np.testing.assert_array_equal(table["reward"], np.float32(rows["reward"]))
    assert table["source_episode"].nunique() == len(hopper_episodes)


def test_the_structure_is_checked(tmp_path):
    rows = flat(make_episodes("HalfCheetah-v5", 1, 600))  # which moves too fast to look smooth
    path = writers.npz(tmp_path / "fast", obs=rows["observation"], acts=rows["action"])
    report = demograft.audit(path, env=None)
    assert report["ordering"] == "consecutive"
    assert "does not mark where its episodes end" in warnings_of(report)
    rows = flat(make_episodes("Hopper-v5", 8, 60))
    arrays = {"obs": rows["observation"], "acts": rows["action"]}
    report = demograft.audit(writers.npz(tmp_path / "unmarked", **arrays), env=None)
    assert (report["env"], report["episodes"], report["replay_error"]) == (None, 8, None)
    shuffled = {k: np.random.default_rng(0).permutation(v) for k, v in arrays.items()}
    report = demograft.audit(writers.npz(tmp_path / "shuffled", **shuffled), env=None)
    assert report["ordering"] == "unordered"
    arrays["acts"][7, 0] = np.inf
    with pytest.raises(DemograftError, match="row 7 has an action that is NaN, empty or infinite"):
        loaded(writers.npz(tmp_path / "broken", **arrays), tmp_path / "out", None)


def test_what_only_an_environment_can_settle_is_refused(hopper_episodes, tmp_path):
    rows, out = flat(hopper_episodes), tmp_path / "out"
    np.save(tmp_path / "bare.npy", np.hstack([rows["observation"], rows["action"]]))
    with pytest.raises(DemograftError, match="Give --env: that width fits Hopper-v4"):
        loaded(tmp_path / "bare.npy", out, None)
    wide = writers.d4rl(hopper_episodes, tmp_path / "wide")
    narrow = writers.npz(tmp_path / "narrow", obs=rows["qpos"], acts=rows["action"])
    with pytest.raises(DemograftError, match=r"narrow: has 6 observation.*wide has 11 and 3"):
        loaded([wide, narrow], out, None)
    with pytest.raises(DemograftError, match="these go with --env"):
        loaded(wide, out, None, env_args={"frame_skip": 2})


def test_names_success_and_choices_are_the_files_own(tmp_path):
    lines = [f"{name},{t / 7},{t % 3},{name == 'b' and t > 2}" for name in "ab" for t in range(5)]
    (tmp_path / "file").write_text("\n".join(["episode,obs,action,Success", *lines, ""]))
    report = demograft.load(tmp_path / "file", env=None, out=tmp_path / "out")
    table = pd.read_parquet(tmp_path / "out")
    assert list(table["source_episode"]) == [*"aaaaabbbbb"]
    assert list(table["success"]) == [False] * 8 + [True] * 2
    assert Table(tmp_path / "out").task.actions == gymnasium.spaces.Discrete(3)
    episodes = report["files"][0]["episode_reports"]
    assert [(each["name"], each["success_step"]) for each in episodes] == [("a", None), ("b", 3)]


def test_a_row_of_totals_is_no_episode(tmp_path):
    (tmp_path / "file").write_text("episode,obs,action\na,0.5,1.5\na,1,2\nTotal,1.5,3.5\n")
    with pytest.raises(DemograftError, match="line 4 has 'Total', so it is no step"):
        demograft.audit(tmp_path / "file")


def test_a_clone_needs_no_simulator_and_runs_in_one(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    action = 0.4 + 3 * np.tanh(rows["observation"][:, 5:8])  # beyond Hopper's bounds
    path = writers.npz(
        tmp_path / "file", obs=rows["observation"], acts=action, episode=rows["episode"]
    )
    demos, clone = tmp_path / "demos", tmp_path / "bc"
    loaded(path, demos, None)
    demograft.train("bc", env=None, demos=demos, out=clone, steps=300)
    predicted = demograft.load_policy(clone).predict(rows["observation"])[0]
    assert np.abs(predicted - action).mean() < 0.25 * np.abs(action - action.mean(0)).mean()
    fitted = load_policy_for(clone, make_task("Hopper-v5").spec)
    np.testing.assert_allclose(
        fitted.predict(rows["observation"])[0], predicted.clip(-1, 1), atol=1e-5
    )
    assert demograft.evaluate(clone, env="Hopper-v5", episodes=1)["mean_length"] > 1
    with pytest.raises(DemograftError, match="where Swimmer-v5 has 8"):
        demograft.evaluate(clone, env="Swimmer-v5", episodes=1)

    checked = writers.own_table(hopper_episodes, tmp_path / "checked")
    demograft.augment(checked, policy=clone, out=tmp_path / "rollouts", rollouts=1, horizon=3)
    assert np.abs(matrix(pd.read_parquet(tmp_path / "rollouts")["action"])).max() <= 1

    out = tmp_path / "refused"
    for needs_one in (
        lambda: demograft.augment(demos, policy=clone, out=out),
        lambda: demograft.train("graft", env=None, demos=demos, out=out),
        lambda: demograft.video(demos, out=out.with_suffix(".mp4")),
        lambda: demograft.make_env(None, demos),
    ):
        with pytest.raises(DemograftError, match=r"needs a simulator.*again with --env"):
            needs_one()
    with pytest.raises(DemograftError, match=r"`demograft load \S+ --env Hopper-v5"):
        demograft.train("graft", env="Hopper-v5", demos=demos, out=out)


def test_a_table_gets_its_environment_later(hopper_episodes, tmp_path):
    path = writers.pandas_csv(hopper_episodes, tmp_path / "file")
    run("demograft", "load", path, "--out", tmp_path / "first")
    later = loaded(tmp_path / "first", tmp_path / "second")
    at_once = loaded(path, tmp_path / "third")
    for column in ("episode_id", "source_file", "source_episode", "state_exact", "terminated"):
        pd.testing.assert_series_equal(later[column], at_once[column])
    assert later["replay_drift"].notna().all()


def test_the_drift_singles_out_the_episode_that_does_not_replay(tmp_path):
    episodes = make_episodes("HalfCheetah-v5", 200, 20)  # more than the audit's sample reaches
    episodes[133]["action"][:3] *= -1
    table = loaded(writers.d4rl(episodes, tmp_path / "file"), tmp_path / "out", "HalfCheetah-v5")
    drift = table.groupby("source_episode")["replay_drift"].first()
    assert drift["133"] > 100 * drift.drop("133").to_numpy().max()


@pytest.mark.parametrize("env", [None, "Hopper-v5"])
@settings(max_examples=5)
@given(kept=st.sets(st.integers(0, 5), min_size=1), shuffle=st.booleans())
def test_a_table_filtered_in_pandas_keeps_ids_sources_and_task(
    env, table, tmp_path_factory, kept, shuffle
):
    folder, whole = tmp_path_factory.mktemp("filtered"), pd.read_parquet(table)
    chosen = whole[whole["episode_id"].isin(kept)]
    (chosen.sample(frac=1, random_state=0) if shuffle else chosen).to_parquet(folder / "file")
    again = loaded(folder / "file", folder / "out", env)
    pd.testing.assert_frame_equal(again, chosen.reset_index(drop=True))
    assert Table(folder / "out").task == Table(table).task


def test_a_table_that_has_lost_its_metadata_or_some_rows_still_loads(table, tmp_path):
    whole = pd.read_parquet(table)
    whole.attrs = {}
    chosen = whole[whole["episode_id"].isin([1, 4]) & (whole["step"] != 5)]
    chosen.to_parquet(tmp_path / "file")
    with pytest.raises(DemograftError, match=r"another program has saved.*demograft load"):
        Table(tmp_path / "file")
    again = loaded(tmp_path / "file", tmp_path / "out", None)
    assert list(again["episode_id"].unique()) == [1, 2, 4, 5]  # each is cut in two
    assert list(again["source_episode"].unique()) == ["1", "4"]
    assert list(again["source_row"]) == list(chosen["source_row"])
    assert list(again["step"]) == list(again.groupby("episode_id").cumcount())


def test_joined_tables_get_ids_that_do_not_repeat(table, tmp_path):
    whole = pd.read_parquet(table)
    pd.concat([whole, whole]).to_parquet(tmp_path / "file")
    pq.write_table(pq.read_table(table), tmp_path / "copy")
    for files in (tmp_path / "file", [table, tmp_path / "copy"]):
        again = loaded(files, tmp_path / "out", None)
        assert list(again["episode_id"]) == [*whole["episode_id"], *(6 + whole["episode_id"])]
