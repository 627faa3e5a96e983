"""Users' environments on the Gymnasium path: naming, stepping and restoring them."""

import contextlib
import pickle
import shutil

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import contents, loaded, matrix, random_policy, warnings_of
from own_envs import Match

import demograft
from demograft import DemograftError
from demograft.simulation import user_code
from demograft.simulation.tasks import make_task
from demograft.trajectories.schema import STATE_COLUMNS

DRIFT = "own_envs:Drift-v0"
HYBRID = spaces.Dict(
    aim=spaces.Box(np.float32([0, -5]), np.float32([4, -3])),
    more=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3])]),
)


def recorded(folder, env=DRIFT, episodes=6, **arguments):
    policy = random_policy(env, folder / "policy", env_args=arguments)
    demograft.record(
        policy,
        env=env,
        env_args=arguments,
        episodes=episodes,
        stochastic=True,
        seed=0,
        out=folder / "demos",
    )
    return pd.read_parquet(folder / "demos")


def augmented(folder, out="rollouts", demos="demos", **options):
    options = {"rollouts": 2, "horizon": 3, "stride": 2} | options
    demograft.augment(folder / demos, policy=folder / "policy", out=folder / out, **options)
    return pd.read_parquet(folder / out)


def as_file(rows, path, *states, **changed):
    names = ("observation", "action", "episode_id", *states)
    np.savez(path, **{name: np.stack(rows[name]) for name in names} | changed)
    return path


@pytest.fixture
def match(monkeypatch):
    def register(actions, observations=None):
        arguments = {"space": actions, "observations": observations}
        spec = gymnasium.envs.registration.EnvSpec("Match-v0", Match, kwargs=arguments)
        spec.max_episode_steps = 4
        monkeypatch.setitem(gymnasium.registry, "Match-v0", spec)
        return "Match-v0"

    return register


def test_no_transition_crosses_an_episode(tmp_path, caplog):
    caplog.set_level("INFO", "demograft")
    rows = recorded(tmp_path, "own_envs:Counter", 70, max_episode_steps=4)
    assert "own_envs:Counter runs on the Gymnasium path" in caplog.text
    np.testing.assert_array_equal(matrix(rows["observation"]), rows[["episode_id", "step"]])
    ends = rows.groupby("episode_id").tail(1)
    np.testing.assert_array_equal(ends["step"], np.minimum(np.arange(70) % 5, 3))
    np.testing.assert_array_equal(ends["truncated"], np.arange(70) % 5 == 4)
    np.testing.assert_array_equal(matrix(ends["final_observation"])[:, 1], ends["step"] + 1)
    metrics = demograft.evaluate(tmp_path / "policy", env="own_envs:Counter", episodes=5)
    assert (metrics["success_rate"], metrics["path"]) == (0.4, "gymnasium")


def test_a_copy_that_waits_or_starts_again_leaves_the_others_alone():
    simulator, every = make_task("own_envs:Counter").simulator(3), np.arange(3)
    simulator.reset(every, [0, 4, 2**50])
    assert list(simulator.step(every[:2], np.zeros((2, 1))).terminated) == [True, False]
    simulator.step(every[1:2], np.zeros((1, 1)))
    simulator.reset(every[:1], [9])
    simulator.step(every, np.zeros((3, 1)))
    assert simulator.observation.tolist() == [[9, 1], [4, 3], [2**31, 1]]


@pytest.mark.parametrize("env", [DRIFT, "Reacher-v5"])
def test_rollouts_continue_their_rows_whatever_the_workers(env, tmp_path):
    demos = recorded(tmp_path, env, 2).set_index(["episode_id", "step"])
    rows = augmented(tmp_path, workers=1)
    assert demos["state_exact"].all()
    for step in (0, 1):
        ours = rows[(rows["step"] == step) & (rows["source_step"] < 10)]
        theirs = demos.loc[list(zip(ours["source_episode_id"], ours["source_step"] + step))]
        np.testing.assert_allclose(
            matrix(ours["observation"]), matrix(theirs["observation"]), atol=1e-6
        )
    assert rows[rows["step"] == 1]["action"].map(tuple).is_unique
    augmented(tmp_path, "again", workers=2)
    assert contents(tmp_path / "again") == contents(tmp_path / "rollouts")


def test_a_random_environment_restores_and_its_rollouts_differ(tmp_path):
    recorded(tmp_path, noise=0.5)
    rows = augmented(tmp_path)
    assert rows[rows["step"] == 1]["observation"].map(tuple).is_unique


@pytest.mark.parametrize("part", ["speed", "goal", "cost"])
def test_an_incomplete_restore_gives_way_to_replay(part, tmp_path):
    demos = recorded(tmp_path, episodes=2, forget=part).set_index(["episode_id", "step"])
    assert demograft.check_env(DRIFT, env_args={"forget": part})["restored_by"] == "replay"
    rows = augmented(tmp_path, horizon=1)
    due = demos.loc[list(zip(rows["source_episode_id"], rows["source_step"]))]
    np.testing.assert_array_equal(rows["reward"], due["reward"])


def test_an_environment_that_nothing_restores_is_refused_before_any_work(tmp_path):
    rows = recorded(tmp_path, env := "own_envs:Gusty", 1, max_episode_steps=9)
    own, before = {"env": env, "env_args": {"max_episode_steps": 9}}, contents(tmp_path)
    assert not rows["state_exact"].any()
    for job in (lambda: augmented(tmp_path), lambda: demograft.check_env(**own)):
        with pytest.raises(
            DemograftError, match=r"observation 0 differs by up to .* self.np_random"
        ):
            job()
    assert contents(tmp_path) == before
    path = as_file(rows, tmp_path / "rows.npz")
    assert "Nothing was replayed" in warnings_of(demograft.load(path, **own, out=tmp_path / "out"))
    assert pd.read_parquet(tmp_path / "out")["reward"].isna().all()


def test_a_mujoco_file_is_replayed_filled_in_and_augmented(tmp_path):
    rows = recorded(tmp_path, "Reacher-v5", 2)
    qpos = matrix(rows["qpos"])
    qpos[7] = np.nan
    path = as_file(rows, tmp_path / "rows.npz", "qvel", qpos=qpos)
    found = loaded(path, tmp_path / "loaded", "Reacher-v5")
    np.testing.assert_allclose(found["reward"], rows["reward"], atol=1e-6)
    np.testing.assert_allclose(*(matrix(x["final_observation"]) for x in (found, rows)), atol=1e-5)
    starts = augmented(tmp_path, demos="loaded", stride=1, horizon=1)["source_row"]
    assert list(starts.unique()) == list(range(100))
    np.testing.assert_allclose(found["qpos"][7], rows["qpos"][7], atol=1e-6)

    late = as_file(rows, path, "qpos", "qvel", action=np.roll(matrix(rows["action"]), 1, axis=0))
    assert demograft.audit(late, env="Reacher-v5")["action_shift"] == 1


@pytest.mark.parametrize("fault", ["late", "constant", "absent"])
def test_wrong_or_absent_states_are_recovered(fault, tmp_path):
    rows = recorded(tmp_path)
    state = matrix(rows["simulator_state"])
    wrong = {"late": np.roll(state, -1, axis=0), "constant": state[:1] + 0 * state}
    columns = {"simulator_state": wrong[fault]} if fault in wrong else {}
    path = as_file(rows, tmp_path / "rows.npz", **columns)
    found = loaded(path, tmp_path / "loaded", DRIFT)
    np.testing.assert_allclose(matrix(found["simulator_state"]), state, atol=1e-5)
    assert found["state_exact"].all()
    assert len(augmented(tmp_path, demos="loaded"))


@pytest.mark.parametrize("format", ["minari", "d4rl", "csv"])
def test_states_and_hybrid_actions_survive_an_export(format, match, tmp_path):
    rows = recorded(tmp_path, env := match(HYBRID))
    demograft.export(tmp_path / "demos", format=format, out=tmp_path / "exported")
    again = loaded(tmp_path / "exported", tmp_path / "again", env)
    for name in ("observation", "action", "simulator_state"):
        np.testing.assert_array_equal(*(np.float32(matrix(x[name])) for x in (rows, again)))


@pytest.mark.parametrize("form", ["npz", "hdf5", "steps", "arrays", "rows"])
def test_the_parts_of_an_action_are_read_by_name(form, match, tmp_path):
    env, path = match(HYBRID, spaces.Box(0, 9, (1,))), tmp_path / "file"
    aim, turn, gears = np.array([[1, -4], [2, -5.0]]), np.array([1, -1]), np.array([[0, 2], [1, 0]])
    named = {"actions/more/1": gears, "actions/more/0": turn, "actions/aim": aim, "obs": [[1], [2]]}
    pickled = {
        "steps": [{"more": (turn[i], gears[i]), "aim": aim[i]} for i in range(2)],
        "arrays": {"more": (turn, gears), "aim": aim},
        "rows": np.column_stack([aim, turn, gears]).tolist(),
    }
    if form == "npz":
        np.savez(path := tmp_path / "file.npz", **named)
    elif form == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(named)
    else:
        path.write_bytes(pickle.dumps([{"obs": named["obs"], "actions": pickled[form]}]))
    actions = matrix(loaded(path, tmp_path / "demos", env)["action"])
    assert actions.tolist() == [[1, -4, 2, 0, 2], [2, -5, 0, 1, 0]]


def test_parts_that_are_missing_misshapen_or_reordered_are_never_misread(match, tmp_path):
    first, second = ("b", spaces.Discrete(5)), ("a", spaces.Discrete(5))
    rows = recorded(tmp_path, match(spaces.Dict([first, second])))
    demograft.export(tmp_path / "demos", format="minari", out=tmp_path / "minari")
    env = match(spaces.Dict([second, first]))
    again = loaded(tmp_path / "minari", tmp_path / "again", env)
    np.testing.assert_array_equal(matrix(again["action"]), matrix(rows["action"])[:, ::-1])
    with pytest.raises(DemograftError, match="in the order"):
        demograft.evaluate(tmp_path / "policy", env=env)
    with pytest.raises(DemograftError, match="in the order"):
        demograft.audit(tmp_path / "demos", env=env)
    for parts, message in (({}, "has no 'action/b'"), ({"action/b": [[1, 1]]}, "has shape")):
        np.savez(tmp_path / "file.npz", obs=[[0, 0]], **{"action/a": [1]}, **parts)
        with pytest.raises(DemograftError, match=message):
            demograft.audit(tmp_path / "file.npz", env=env)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space", [spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3]), HYBRID], ids=type
)
def test_the_whole_chain_learns_each_kind_of_action(space, match, tmp_path):
    env, demos = match(space), tmp_path / "demos"
    before = recorded(tmp_path, env, 10).groupby("episode_id")["reward"].sum().mean()
    augmented(tmp_path)
    demograft.score(demos, augmentations=tmp_path / "rollouts", out=tmp_path / "scores")
    quick = {"simulations": 7, "round_steps": 16, "clone_steps": 20, "critic_rounds": 0}
    quick |= {"steps": 3200, "gamma": 0, "learning_rate": 0.005, "curve_points": 0, "noise": 0.4}
    quick |= {"objective": "return", "validation_share": 0}
    demograft.train(
        "graft", env=env, demos=demos, scores=tmp_path / "scores", out=tmp_path / "out", **quick
    )
    assert demograft.evaluate(tmp_path / "out", env=env)["mean_return"] > before / 3


def test_graft_says_so_where_nothing_can_branch(tmp_path, caplog):
    env = "own_envs:Gusty"
    assert not recorded(tmp_path, env, 1, max_episode_steps=50)["state_exact"].any()
    quick = {"steps": 600, "simulations": 2, "clone_steps": 9, "curve_points": 0}
    training = demograft.train(
        "graft",
        env=env,
        env_args={"max_episode_steps": 50},
        demos=tmp_path / "demos",
        out=tmp_path / "out",
        **quick,
    )
    assert "every episode starts from a reset" in caplog.text
    assert "demonstration_starts" not in training


@pytest.mark.parametrize(
    ("actions", "observations", "message"),
    [
        (spaces.MultiBinary(2), HYBRID, "action space, MultiBinary spaces are not supported"),
        (spaces.Tuple([HYBRID, spaces.Text(4)]), HYBRID, "action space, Text spaces"),
        (spaces.Box(0, 5, (2,), int), HYBRID, "Box of int64 is not supported"),
        (HYBRID, spaces.Sequence(spaces.Discrete(2)), "observation space, Sequence spaces"),
        (HYBRID, spaces.Box(0, 255, (64, 64, 3), np.uint8), "holds only images"),
    ],
)
def test_an_unsupported_space_is_refused_by_name(actions, observations, message, match, tmp_path):
    env = match(actions, observations)
    with pytest.raises(DemograftError, match=f"Match-v0: .*{message}"):
        demograft.train("ppo", env=env, out=tmp_path / "out")
    with pytest.raises(DemograftError, match=message):
        demograft.init(tmp_path / "p", recipe="scratch", env=env)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("absent:Drift-v0", {}, "there is no module 'absent'"),
        ("own_envs.py:Drift-v0", {}, "without folders or .py"),
        ("own_envs:Drift-v1", {}, "Did you mean own_envs:Drift-v0"),
        (DRIFT, {"colour": 1}, "unexpected keyword argument 'colour'"),
        (DRIFT, {"max_episode_steps": 0}, "max_episode_steps: should be a whole number"),
        (DRIFT, {"noise": "much"}, r"failed with TypeError at own_envs.py, line \d+"),
        (DRIFT, {"fails_after": 1}, "its reward is NaN"),
    ],
)
def test_mistakes_are_named(env, arguments, message):
    with pytest.raises(DemograftError, match=message):
        demograft.check_env(env, env_args=arguments)


def test_an_environment_that_ignores_its_seed_is_warned_of(monkeypatch, caplog):
    monkeypatch.setattr(gymnasium.Env, "reset", lambda *_, **__: None)
    demograft.check_env("Pendulum-v1")  # whose np_random is seeded for it
    assert not caplog.text
    monkeypatch.setattr(gymnasium.Env, "np_random", property(lambda _: np.random, lambda *_: None))
    demograft.check_env("Pendulum-v1")  # and so are the global generators
    assert not caplog.text
    unseeded = property(lambda _: np.random.default_rng(), lambda *_: None)
    monkeypatch.setattr(gymnasium.Env, "np_random", unseeded)
    with contextlib.suppress(DemograftError):  # nor can it be restored
        demograft.check_env("Pendulum-v1")
    assert "two resets with one seed differ" in caplog.text


def test_a_file_cannot_choose_the_module_that_is_imported(tmp_path, monkeypatch):
    recorded(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    with monkeypatch.context() as patched:
        patched.delattr(user_code, "import_module")
        with pytest.raises(DemograftError, match="name the environment with --env"):
            augmented(tmp_path)
    assert augmented(tmp_path, env=DRIFT).equals(augmented(tmp_path))


def test_a_robot_with_its_own_model_takes_the_gymnasium_path(tmp_path):
    model = shutil.copy(gymnasium.make("Hopper-v5").unwrapped.fullpath, tmp_path)
    found = demograft.check_env("Hopper-v5", env_args={"xml_file": str(model)})
    assert (found["path"], found["state_columns"]) == ("gymnasium", [*STATE_COLUMNS])


def test_a_module_brings_the_files_that_it_names_and_no_others(tmp_path):
    files = {
        "mine.py": "import helper\nfrom os import path\nXML = './model.xml'; self.data = '..'",
        "helper.py": "",
        "model.xml": '<compiler meshdir="meshes/"/>',
        "meshes/arm.stl": "",
    }
    for name, text in (files | {"data/big.npy": "", "other.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert user_code.own_files("mine:Arm-v0", tmp_path).keys() == files.keys()
    assert not user_code.own_files("gymnasium.envs:CartPole-v1", tmp_path)
