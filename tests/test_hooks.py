import gymnasium
import pandas as pd
import pytest
from helpers import random_policy

import demograft
from demograft import DemograftError

CALLS = []


class Diary(demograft.Hook):
    def on_run_start(self, run):
        CALLS[:] = [("run", run["env"])]

    def on_variant_start(self, variant):
        CALLS.append(("variant", variant["name"]))

    def on_episode_start(self, episode):
        CALLS.append(("episode", episode["seed"]))

    def on_step(self, step):
        CALLS.append(("step", step["step"]))
        step["qpos"][:] = 99  # which must reach no table
        return "late" if step["step"] else None

    def on_episode_end(self, episode):
        CALLS.append(("/episode", episode["length"]))

    def on_variant_end(self, variant):
        CALLS.append(("/variant", variant["set"]))

    def on_run_end(self, metrics):
        CALLS.append(("/run", len(metrics["variants"])))
        metrics["variants"].clear()  # which must reach no file


class Numbers(demograft.Hook):
    def on_step(self, step):
        return 3


class Misspelt(demograft.Hook):
    def on_steps(self, step): ...


class Broken(demograft.Hook):
    def on_episode_end(self, episode):
        return episode["reward"]


@pytest.fixture
def short(hopper):
    return {"policy": hopper / "policy", "env": "Hopper-v5", "env_args": {"max_episode_steps": 3}}


@pytest.mark.slow
def test_hooks_are_called_in_order_and_their_labels_are_kept(short, tmp_path):
    options = {"episodes": 33, "seed": 5, "variants": [{"mass": [2, 3]}]}  # more than one batch
    metrics = demograft.evaluate(**short, **options, hooks=["test_hooks:Diary"], out=tmp_path / "o")
    steps, due = [("step", 0), ("step", 1), ("step", 2), ("/episode", 3)], [("run", "Hopper-v5")]
    for name, group in (("nominal", None), ("mass ×2", "training"), ("mass ×3", "training")):
        episodes = [each for seed in range(5, 38) for each in (("episode", seed), *steps)]
        due += [("variant", name), *episodes, ("/variant", group)]
    assert [*due, ("/run", 2)] == CALLS
    assert metrics["labels"] == {"test_hooks:Diary": {"late": 2 / 3, "no label": 1 / 3}}
    assert len(pd.read_parquet(tmp_path / "o/_variants.parquet")) == 2
    rows = pd.read_parquet(tmp_path / "o/_variants")
    assert rows["label.test_hooks:Diary"].fillna("").tolist() == ["", "late", "late"] * 66
    assert rows["qpos"].map(max).max() < 2


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("test_hooks:Numbers", "on_step gave 3"),
        ("test_hooks:Broken", r"KeyError at test_hooks.py, line \d+"),
        ("test_hooks:Misspelt", "Did you mean on_step"),
        ("test_hooks:short", "no subclass of demograft.Hook"),
        ("gait", "should be gait_phase, fetch_phase or module:Class"),
        ("fetch_phase", "is for the Fetch tasks"),
    ],
)
def test_a_faulty_hook_is_one_message_and_leaves_nothing(hook, message, short, tmp_path):
    with pytest.raises(DemograftError, match=message):
        demograft.evaluate(**short, episodes=1, hooks=hook, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_gait_phase_follows_the_contacts_of_gymnasium(tmp_path):
    policy, env = random_policy("Walker2d-v5", tmp_path / "p"), gymnasium.make("Walker2d-v5")
    options = {"episodes": 8, "stochastic": True, "hooks": ["gait_phase"]}
    demograft.evaluate(policy, env="Walker2d-v5", **options, out=tmp_path / "out")
    rows, walker = pd.read_parquet(tmp_path / "out"), env.unwrapped
    names = ["flight", "right stance", "left stance", "double support"]
    for row, label in zip(rows.itertuples(), rows["label.gait_phase"]):
        walker.set_state(row.qpos, row.qvel)
        down = {walker.model.geom(each).name for each in walker.data.contact.geom2}
        assert label == names[("foot_geom" in down) + 2 * ("foot_left_geom" in down)]
    assert set(rows["label.gait_phase"]) == set(names)


@pytest.mark.parametrize("env", ["Hopper-v5", "HalfCheetah-v4", "Ant-v5", "Humanoid-v5"])
def test_every_walker_starts_in_the_air_and_lands(env, tmp_path):
    run = {"env": env, "env_args": {"max_episode_steps": 30}, "hooks": ["gait_phase"]}
    metrics = demograft.evaluate(random_policy(env, tmp_path / "p"), **run, episodes=3)
    assert 0 < metrics["labels"]["gait_phase"]["flight"] < 1


@pytest.mark.parametrize(("task", "move"), [("Push", "push"), ("PickAndPlace", "lift")])
@pytest.mark.slow
def test_fetch_reaches_then_moves_its_object_and_ends_in_success_or_failure(task, move, tmp_path):
    run = {"env": f"Fetch{task}-v4", "hooks": ["fetch_phase"], "variants": [{"friction": 0.001}]}
    metrics = demograft.evaluate("scripted", **run, episodes=4, out=tmp_path / "out")
    assert set(metrics["labels"]["fetch_phase"]) - {"push"} == {"reach", move} - {"push"}
    episodes = pd.read_parquet(tmp_path / "out/_episodes.parquet")
    for labels, success in zip(episodes["label.fetch_phase"], episodes["success"]):
        assert (labels[0], labels[-1]) == ("reach", "success" if success else "failure")
    assert any(move in each for each in episodes["label.fetch_phase"][:4])
    assert metrics["success_rate"] > metrics["variants"][0]["success_rate"]
