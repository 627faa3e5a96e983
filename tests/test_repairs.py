"""Files as real loggers write them: each loads as the clean file does, or stops with its cause."""

import json
import random

import gymnasium
import h5py
import loggers
import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, loaded, make_episodes, matrix, warnings_of
from loggers import LIMITS, Logger, assert_holds, joined, play

import demograft
from demograft import DemograftError

HOPPER, CHEETAH, REACHER, PENDULUM = "Hopper-v5", "HalfCheetah-v5", "Reacher-v5", "Pendulum-v1"


def load(path, env, **options):
    """The table and the file's audit."""
    arguments, out = {"max_episode_steps": LIMITS[env]}, path.with_name("out")
    report = demograft.load(path, env=env, env_args=arguments, out=out, workers=1, **options)
    return pd.read_parquet(out), report["files"][0]


def repairs(figures):
    return {each["name"]: each["count"] for each in figures["repairs"]}


def without(rows, *names):
    return {name: values for name, values in rows.items() if name not in names}


def random_case(seed):
    """A task and a logger that could have written its episodes. One file in five is spoiled."""
    rng = random.Random(seed)
    while True:
        env = rng.choice([HOPPER, CHEETAH, *LIMITS])
        logger = Logger(**{name: rng.choice(values) for name, values in loggers.CHOICES.items()})
        logger = logger if rng.random() < 0.3 else logger._replace(spoiled="no")
        if loggers.is_possible(logger, env):
            return env, logger


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_any_mix_of_layouts_loads_as_the_clean_file_or_stops(seed, tmp_path):
    (env, logger), path = random_case(seed), tmp_path / "file"
    sizes = loggers.write(episodes := play(env, seed % 3), logger, path)
    if logger.spoiled == "no":
        assert_holds(load(path, env)[0], episodes, sizes)
    else:
        with pytest.raises(DemograftError, match="--accept-mismatch"):
            load(path, env)


@pytest.mark.parametrize(
    ("logger", "name", "count"),
    [
        (Logger(), None, 0),
        (Logger(next_observations="reset"), "forget_false_final_observations", 8),
        (Logger(next_observations="repeated"), "forget_false_final_observations", 8),
        (Logger(extra_row="reset"), "drop_reset_rows", 8),
        (Logger(extra_row="final", flags="rlds", next_observations="none"), "drop_final_rows", 8),
        (Logger(flag_lag=1, next_observations="none"), "realign_flags", 7),
        (Logger(reward_lag=1), "realign_rewards", 152),
        (Logger(flags="terminals"), "find_unmarked_ends", 7),
        (Logger(layout="steps by environments"), "separate_environments", 148),
        (Logger(layout="unfilled"), "drop_padding", 160),
        (Logger(layout="masked"), "drop_padding", 32),
    ],
)
def test_each_repair_is_reported_with_its_count(logger, name, count, tmp_path):
    sizes = loggers.write(play(CHEETAH), logger, tmp_path / "file")
    table, figures = load(tmp_path / "file", CHEETAH)
    assert repairs(figures) == ({name: count} if name else {})
    assert_holds(table, play(CHEETAH), sizes)


@pytest.mark.parametrize("env", [HOPPER, PENDULUM])
@pytest.mark.parametrize(
    ("spoiled", "cause"),
    [("halved actions", "multiplied by 2,"), ("normalised observations", "look normalised")],
)
@pytest.mark.slow
def test_a_mismatch_is_named_and_can_be_accepted(env, spoiled, cause, tmp_path):
    loggers.write(play(env), Logger(spoiled=spoiled), path := tmp_path / "file")
    with pytest.raises(DemograftError, match=cause):
        load(path, env)
    assert not (tmp_path / "out").exists()
    table, figures = load(path, env, accept_mismatch=True)
    assert cause in figures["mismatch"]
    assert len(table) == len(joined(play(env))["obs"])
    assert not table["state_exact"].any()


def test_one_episode_of_other_physics_is_not_hidden_by_the_rest(tmp_path):
    episodes = make_episodes(CHEETAH, 4, 30) + make_episodes(CHEETAH, 1, 30, 9, frame_skip=2)
    with pytest.raises(DemograftError, match=r"first around row 1[12]\d, though the others do"):
        loaded(writers.d4rl(episodes, tmp_path / "file"), tmp_path / "out", CHEETAH)


def test_episodes_that_go_on_after_a_fall_name_the_argument(tmp_path):
    episodes = make_episodes(HOPPER, 2, 60, terminate_when_unhealthy=False)
    path = writers.d4rl(episodes, tmp_path / "file")
    with pytest.raises(DemograftError, match="terminate_when_unhealthy=false"):
        loaded(path, tmp_path / "out")
    assert len(loaded(path, tmp_path / "out", env_args={"terminate_when_unhealthy": False})) == 120


def test_a_logger_that_never_resets_is_cut_at_the_first_fall(tmp_path):
    due, rows = make_episodes(HOPPER, 3, 60), []
    for episode, true in zip(make_episodes(HOPPER, 1, 60, terminate_when_unhealthy=False), due):
        rows.append(episode | {"terminated": np.arange(60) >= len(true["action"]) - 1})
    table = loaded(writers.d4rl(rows, tmp_path / "file"), tmp_path / "out")
    np.testing.assert_array_equal(table["terminated"], due[0]["terminated"])


@pytest.mark.parametrize("env", [CHEETAH, REACHER])
def test_a_flag_that_stays_set_starts_no_episode(env, tmp_path):
    rows = without(joined(play(env)), "next_obs")
    step = np.arange(len(rows["obs"])) % LIMITS[env]
    rows["terminals"] = (step >= LIMITS[env] - 5) | np.isin(step, [6, 7, 8])
    table, figures = load(writers.npz(tmp_path / "file", **rows), env)
    assert repairs(figures)["clear_false_flags"] == 8 * 7
    assert_holds(table, play(env))


@pytest.mark.parametrize("env", [CHEETAH, REACHER])
@pytest.mark.parametrize("with_steps", [True, False])
def test_lost_rows_end_an_episode(env, with_steps, tmp_path):
    rows = without(joined(play(env)), "next_obs")
    rows |= {"step": np.arange(len(rows["obs"])) % LIMITS[env]} if with_steps else {}
    kept = {name: np.delete(values, [10, 11, 12], axis=0) for name, values in rows.items()}
    table, _ = load(writers.npz(tmp_path / "file", **kept), env)
    assert list(table.groupby("episode_id").size())[:3] == [10, LIMITS[env] - 13, LIMITS[env]]
    np.testing.assert_allclose(table["final_observation"][9], rows["obs"][10], atol=1e-4)


@pytest.mark.parametrize("fill", ["edge", "nan", "garbage"])
def test_other_kinds_of_padding(fill, tmp_path):
    episodes = [without(each, "next_obs", "terminals", "timeouts") for each in play(HOPPER)]

    def padded(values):
        tail = np.repeat(values[-1:], 30 - len(values), axis=0)
        noise = np.random.default_rng(0).normal(size=tail.shape)
        return np.concatenate(
            [values, {"edge": tail, "nan": np.nan * tail, "garbage": noise}[fill]]
        )

    arrays = {name: np.stack([padded(each[name]) for each in episodes]) for name in episodes[0]}
    if fill == "garbage":
        arrays["mask"] = np.array([np.arange(30) < len(each["obs"]) for each in episodes])
    assert_holds(load(writers.npz(tmp_path / "file", **arrays), HOPPER)[0], play(HOPPER))


def test_episodes_that_are_nearly_alike_are_not_taken_for_environments(tmp_path):
    env, actions = gymnasium.make(HOPPER), play(HOPPER)[0]["actions"][:12]
    seen = [[env.reset(seed=n)[0], *(env.step(each)[0] for each in actions)] for n in range(12)]
    path = writers.npz(tmp_path / "file", obs=np.array(seen)[:, :-1], actions=[actions] * 12)
    np.testing.assert_array_equal(
        matrix(load(path, HOPPER)[0]["observation"]), np.float32(seen)[:, :-1].reshape(144, -1)
    )


def test_a_row_counter_named_count_weights_nothing(tmp_path):
    rows = joined(play(CHEETAH))
    path = writers.npz(tmp_path / "file", **rows, count=1 + np.arange(len(rows["obs"])))
    assert (load(path, CHEETAH)[0]["count"] == 1).all()


def test_a_simulation_that_diverges_is_warned_of_and_gives_no_reward(tmp_path):
    rows = flat(make_episodes(CHEETAH, 1, 30))
    matrix = np.hstack([rows["observation"], rows["action"]])
    matrix[7, 10] = 1e12
    np.save(tmp_path / "rows.npy", matrix[np.random.default_rng(0).permutation(30)])
    report = demograft.load(tmp_path / "rows.npy", env=CHEETAH, out=tmp_path / "out")
    assert "simulated reward is NaN, or the simulation diverges, in 1 of" in warnings_of(report)
    assert pd.read_parquet(tmp_path / "out")["reward"].isna().sum() == 1


def minari_of(episodes, path, env, wrapper=None, **arguments):
    names = dict(zip(("obs", "actions", "rewards", "next_obs", "terminals", "timeouts"), (
        "observation", "action", "reward", "next_observation", "terminated", "truncated",
    )))  # fmt: skip
    writers.minari([{names[k]: v for k, v in each.items()} for each in episodes], path, env=env)
    about = json.loads((path / "data/metadata.json").read_text())
    if wrapper:
        spec = json.loads(about["env_spec"])
        spec["additional_wrappers"] = [{"name": wrapper, "entry_point": "x:y", "kwargs": arguments}]
        about["env_spec"] = json.dumps(spec)
    if arguments:
        bounds = {"low": [arguments["min_action"]], "high": [arguments["max_action"]]}
        about["action_space"] = json.dumps(json.loads(about["action_space"]) | bounds)
    (path / "data/metadata.json").write_text(json.dumps(about))
    return path


def test_minaris_wrappers_are_undone_or_named(tmp_path):
    episodes = play(PENDULUM)
    scaled = [each | {"actions": (each["actions"] + 2) / 4} for each in episodes]
    path = minari_of(scaled, tmp_path / "a", PENDULUM, "RescaleAction", min_action=0, max_action=1)
    assert_holds(load(path, PENDULUM)[0], episodes)
    with pytest.raises(DemograftError, match="NormalizeObservation wrapper"):
        load(minari_of(episodes, tmp_path / "b", PENDULUM, "NormalizeObservation"), PENDULUM)


def test_a_tasks_own_infos_are_no_labels_unless_they_are_named(tmp_path):
    path = minari_of(play(CHEETAH), tmp_path / "set", CHEETAH)
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        for episode in file.values():
            episode["infos/count"], episode["infos/confidence"] = np.arange(21), np.arange(21) / 20
    table, _ = load(path, CHEETAH)
    assert ((table["count"] == 1) & table["confidence"].isna()).all()
    table, _ = load(path, CHEETAH, keys={"confidence": "infos/confidence"})
    np.testing.assert_allclose(table["confidence"], (table["step"] + 1) / 20)
