import gymnasium
import mujoco
import numpy as np
import pandas as pd
import pytest
from helpers import matrix, random_policy
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.cli.options import variant_sets
from demograft.simulation.gym.making import make_env
from demograft.simulation.tasks import gymnasium_task, make_task
from demograft.simulation.variants import Variant, Varied

EDITS = [{}, {"mass": 1.6}, {"damping": 0.3, "friction": 0.4}, {"crippled": [0, 1], "mass": 0.5}]
SETS = {"training": [{"mass": [0.5, 2]}], "extreme": [{"crippled": ["foot_joint"]}]}


def edited(env, mass=1, damping=1, friction=1, crippled=()):
    model = env.unwrapped.model
    model.body_mass[:] *= mass
    model.body_inertia[:] *= mass
    model.dof_damping[:] *= damping
    model.geom_friction[:, 0] *= friction
    model.actuator_gear[list(crippled)] = 0
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return env


@pytest.mark.parametrize("env", ["HalfCheetah-v5", "Hopper-v5", "Ant-v5", "on Gymnasium"])
@pytest.mark.oldest
def test_variants_side_by_side_each_equal_gymnasium_with_the_same_edits(env):
    task = make_task(env) if "-" in env else gymnasium_task("x", {}, gymnasium.spec("Hopper-v5"))
    simulator, ids = task.simulator(4, 2), np.arange(4)
    simulator.vary([Variant(mass=3.0, crippled=[2])])  # which leaves no trace
    simulator.vary([Variant(**each) for each in EDITS])
    simulator.reset(ids, [7] * 4)
    twins = [edited(make_env(task.source, {}), **each) for each in EDITS]
    for twin in twins:
        twin.reset(seed=7)
    for action in np.random.default_rng(0).uniform(-1, 1, (25, task.spec.action_size)).astype("f"):
        outcome = simulator.step(ids, np.tile(action, (4, 1)))
        seen, reward, *_ = zip(*(twin.step(action) for twin in twins))
        np.testing.assert_allclose(outcome.observation, seen, atol=1e-8)
        np.testing.assert_allclose(outcome.reward, reward, atol=1e-6)
    assert (np.abs(outcome.observation[1:] - outcome.observation[0]).max(axis=1) > 0.01).all()


@pytest.mark.slow
def test_every_variant_gets_the_same_episodes_however_long_they_last(tmp_path):
    policy, run = random_policy("Hopper-v5", tmp_path / "p"), {"env": "Hopper-v5", "seed": 3}
    metrics = demograft.evaluate(policy, **run, episodes=23, variants=SETS, out=tmp_path / "out")
    summary = pd.read_parquet(tmp_path / "out/_variants.parquet")
    assert summary["variant"].tolist() == ["mass ×0.5", "mass ×2", "crippled foot_joint"]
    assert summary["variant_set"].tolist() == ["training", "training", "extreme"]
    assert summary["mean_length"].nunique() == 3
    assert summary["success_rate"].isna().all()
    rows = pd.read_parquet(tmp_path / "out/_variants")
    by_variant = rows.groupby("variant", sort=False)
    assert by_variant["episode_id"].nunique().tolist() == [23] * 3
    assert (by_variant["reward"].sum() / 23).tolist() == pytest.approx(
        summary["mean_return"].tolist()
    )
    assert metrics["returns"] == demograft.evaluate(policy, **run, episodes=23)["returns"]

    # The last episode is in a second turn of the simulations, which had other variants before.
    env, total, done = edited(gymnasium.make("Hopper-v5"), crippled=[2]), 0, False
    seen, loaded = env.reset(seed=3 + 22)[0], demograft.load_policy(policy)
    while not done:
        seen, reward, done, *_ = env.step(loaded.predict(seen)[0])
        total += reward
    assert metrics["variants"][2]["returns"][22] == pytest.approx(total, rel=1e-3)


def test_each_state_s_rollouts_take_the_variants_in_turn(hopper, tmp_path):
    options = {"rollouts": 3, "horizon": 6, "stride": 9, "variants": SETS}
    demograft.augment(hopper / "demos", policy=hopper / "policy", out=tmp_path / "out", **options)
    rollouts = [each for _, each in pd.read_parquet(tmp_path / "out").groupby("episode_id")]
    for rollout, edit in zip(rollouts[3:6], [{"mass": 0.5}, {"mass": 2}, {"crippled": [2]}]):
        env = edited(gymnasium.make("Hopper-v5"), **edit)
        env.reset()
        env.unwrapped.set_state(rollout["qpos"].iloc[0], rollout["qvel"].iloc[0])
        seen = [env.step(action)[0] for action in rollout["action"]]
        np.testing.assert_allclose(matrix(rollout["observation"])[1:], seen[:-1], atol=1e-4)
    assert rollouts[4]["variant"].unique().tolist() == ["mass ×2"]
    demograft.export(tmp_path / "out", format="csv", out=tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv").query("episode == 4")["variant"]) == {"mass ×2"}


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_training_simulates_the_variants(algorithm, tmp_path):
    def weights(name, **variants):
        quick = {"steps": 256, "simulations": 4, "curve_points": 0}
        quick |= {"update_ratio": 0.05} if algorithm == "sac" else {}
        demograft.train(algorithm, env="Hopper-v5", out=tmp_path / name, **quick, **variants)
        return demograft.load_policy(tmp_path / name).weights["weight.0"]

    plain = weights("plain")
    assert np.array_equal(plain, weights("same", variants=[{}]))
    assert not np.array_equal(plain, weights("other", variants=[{}, {"mass": 2}]))


@given(*[st.lists(st.integers(1, 99), min_size=1, max_size=4, unique=True)] * 2)
def test_lists_of_multipliers_are_all_their_combinations(masses, dampings):
    parsed = Varied.parse({"variants": [{"mass": masses, "damping": dampings, "crippled": [1, 2]}]})
    found = [(each.mass, each.damping, each.crippled) for each in parsed.variants["training"]]
    assert found == [(mass, damping, [1, 2]) for mass in masses for damping in dampings]
    assert Varied.parse(parsed.model_dump()) == parsed


def test_a_sweep_of_one_factor_at_a_time_has_each_variant_once():
    sweep = [{"mass": [0.5, 1]}, {"damping": [1, 2]}, {"crippled": [[0], [0, 0], [0, 1], [1, 0]]}]
    names = [each.name for each in Varied.parse({"variants": sweep}).dynamics]
    assert names == ["mass ×0.5", "nominal", "damping ×2", "crippled 0", "crippled 1 + 0"]


@pytest.mark.parametrize(
    ("env", "variants", "message"),
    [
        ("Hopper-v5", [{"Mass": 2}], "Mass: unknown setting. Did you mean mass"),
        ("Hopper-v5", [{"mass": 0}], "mass: input should be greater"),
        ("Hopper-v5", [{"mass": True}], "not a true-or-false"),
        ("Hopper-v5", [{"mass": []}], "is empty"),
        ("Hopper-v5", {"mass": [0.5, 2]}, r"put this in \[ \]"),
        ("Pusher-v5", [{"friction": 2}], "friction: this model has none"),
        ("Hopper-v5", [{"crippled": 3}], r"no actuator 3. Choose from 0 \(thigh_joint\)"),
        ("Hopper-v5", [{"crippled": [-1]}], "no actuator -1"),
        ("Hopper-v5", {"training": {"mass": 2}}, "named lists of variants"),
        ("Hopper-v5", [dict.fromkeys(("mass", "damping"), [1] * 10**4)], "more than 1,000"),
        ("Swimmer-v5", [{"friction": 2}], "friction: this model has none"),
        ("Pendulum-v1", [{"mass": 2}], "Pendulum-v1 has none"),
    ],
)
def test_a_mistaken_variant_is_refused_by_name(env, variants, message, tmp_path):
    with pytest.raises(DemograftError, match=message):
        demograft.train("ppo", env=env, out=tmp_path / "out", variants=variants)


def test_variants_that_a_learner_would_not_simulate_are_refused(hopper, tmp_path):
    run = {"env": "Hopper-v5", "out": tmp_path / "out", "variants": SETS}
    with pytest.raises(DemograftError, match="variants: unknown setting"):
        demograft.train("bc", demos=hopper / "demos", **run)
    with pytest.raises(DemograftError, match="give at least 3"):
        demograft.train("td3", simulations=2, **run)


def test_a_file_of_variants_may_be_a_params_file_its_sets_or_a_list(tmp_path):
    file, light = tmp_path / "v.yaml", {"training": [Variant(mass=0.5)]}
    sets = "{training: [{mass: 0.5}], extreme: [{mass: 9}]}"
    for text in (f"format_version: 1\nvariants: {sets}", f"\ufeff{sets}\r\n", "- mass: 0.5"):
        file.write_text(text)
        assert variant_sets(file, None) == light
    file.write_text(sets)
    assert list(variant_sets(file, None, every=True)) == ["training", "extreme"]
    with pytest.raises(DemograftError, match=r"no set of variants 'hard'\. Choose from training"):
        variant_sets(file, ["hard"])
    file.write_text("format_version: 1")
    with pytest.raises(DemograftError, match="declares no variants"):
        variant_sets(file, None)
