"""Any starts, reward and sampler with any learner, and users' own rewards and learners."""

import json
import re
import subprocess
import sys

import gymnasium
import numpy as np
import own_learners
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import contents, loaded, matrix
from learning_parts import DASH, Player, demonstrate, make_run, stop_after_each_checkpoint

import demograft
from demograft import DemograftError, SACSettings
from demograft.learning.algorithms.sac import SAC
from demograft.learning.checkpoints import save_checkpoint
from demograft.learning.off_policy.experience import Experience
from demograft.learning.registry import LEARNERS
from demograft.learning.rewards.compose import make_reward
from demograft.learning.starts import Branches, DemoStates, is_usable
from demograft.simulation.simulator import Simulator
from demograft.trajectories.reader import Table

BACKWARDS, LEFTWARDS = "own_learners:backwards", "own_learners:leftwards"
TINY = {"hidden": [16], "critic_hidden": [16], "curve_points": 0}
ROUNDS = TINY | {"steps": 512, "simulations": 8, "round_steps": 16, "minibatches": 2}
REPLAYED = TINY | {"steps": 520, "simulations": 8, "batch_size": 32, "update_ratio": 0.05}
CONTEXT = REPLAYED | {"context_memory": 8, "context_updates": 2, "episode_steps": 10}
FAST = {"learning_rate": 0.01, "critic_learning_rate": 0.01, "gamma": 0.0}


class Dial(gymnasium.Env):
    """Pays for a high action. Its demonstrators ignore that, and repeat the observation."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action[0]), False, False, {}


gymnasium.register("Dial-v0", Dial, max_episode_steps=10)


@pytest.fixture(scope="module")
def dial(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("dial"), np.random.default_rng(0)
    seen = rng.uniform(-1, 1, (501, 1))
    action = (seen[:-1] + rng.normal(0, 0.1, (500, 1))).clip(-1, 1)
    following = seen[1:].copy()
    following[9::10] = rng.uniform(-1, 1, (50, 1))  # final observations, not the next resets
    rows = {"observations": seen[:-1], "next_observations": following, "actions": action}
    np.savez(folder / "rows.npz", **rows, rewards=action[:, 0], timeouts=np.arange(500) % 10 == 9)
    loaded(folder / "rows.npz", folder / "demos", "Dial-v0")
    return folder / "demos"


def dial_actions(algorithm, out, **settings):
    """What the trained policy does at the observations −0.6 and 0.6."""
    training = demograft.train(algorithm, env="Dial-v0", out=out, **settings)
    return demograft.load_policy(out).predict([[-0.6], [0.6]])[0][:, 0], training


@pytest.mark.slow
def test_sac_learns_from_gails_reward_alone(dial, tmp_path):
    settings = REPLAYED | FAST | {"steps": 1600, "update_ratio": 0.5, "n_step": 1, "hidden": [32]}
    settings |= {"critic_hidden": [32, 32], "reward_scale": 1, "discriminator_hidden": [32]}
    settings |= {"discriminator_learning_rate": 0.01, "discriminator_steps": 8, "batch_size": 64}
    settings |= {"warmup_steps": 800, "learning_rate": 0.003, "temperature": 0.05}
    found, training = dial_actions("sac", tmp_path / "o", demos=dial, reward="gail", **settings)
    np.testing.assert_allclose(found, [-0.6, 0.6], atol=0.15)
    assert training["given"] == ["demonstrations"]


@pytest.mark.slow
def test_ppo_learns_from_a_gait_term_alone(tmp_path):
    """The term pays for distance as an episode ends, so opposite weights fall opposite ways."""
    env, found = {"env": "Walker2d-v5", "env_args": {"max_episode_steps": 16}}, []
    settings = ROUNDS | {"steps": 4096, "simulations": 16, "learning_rate": 0.01, "hidden": []}
    settings |= {"gae_lambda": 1, "max_kl": 1}
    for weight in (100, -100):
        reward = {"final_progress": weight}
        demograft.train("ppo", **env, out=tmp_path / "out", reward=reward, **settings)
        demograft.record(tmp_path / "out", **env, episodes=1, out=tmp_path / "played")
        found.append(matrix(pd.read_parquet(tmp_path / "played")["qvel"])[:, 0].mean())
    assert found[0] > found[1] + 0.5  # metres a second


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", ROUNDS),
        ("td3", REPLAYED | {"update_ratio": 0.2}),
        ("context_sac", CONTEXT | {"update_ratio": 0.1, "policy_delay": 1, "context_episodes": 4}),
        ("td3_bc", TINY | {"steps": 200, "value_weight": 10, "batch_size": 32}),
    ],
)
def test_a_users_reward_is_learned_in_the_place_of_the_tasks(algorithm, settings, dial, tmp_path):
    found, training = dial_actions(
        algorithm,
        tmp_path / "out",
        demos=None if algorithm == "ppo" else dial,
        reward=LEFTWARDS,
        **settings | FAST,
    )
    assert (found < -0.3).all()
    assert training["given"][-1:] == ["own reward"]


def test_ppos_cloning_term_holds_it_to_the_demonstrations(dial, tmp_path):
    settings = ROUNDS | FAST | {"steps": 1024, "max_kl": 10}
    found, _ = dial_actions("ppo", tmp_path / "out", demos=dial, clone_weight=5, **settings)
    np.testing.assert_allclose(found, [-0.6, 0.6], atol=0.2)


def sac_experience(env, demos=None, env_args=None, **settings):
    options = SACSettings.parse(REPLAYED | settings)
    run = make_run(env, env_args, demos and Table(demos))
    agent = SAC(run.task, options, run.rng)
    return Experience(run, agent, make_reward(run, options, agent.policy))


def test_a_weighted_sum_pays_simulated_and_filled_rows_alike(dial):
    reward = {"task": 3, BACKWARDS: -2}
    experience = sac_experience("Dial-v0", dial, reward=reward, reward_offset=1, seq_len=2)
    Player(experience).play(5)
    rows = experience.buffer[np.arange(540)]
    due = 3 * rows.action[:, 0] + 2 * (rows.next_observation - rows.observation)[:, 1] + 1
    np.testing.assert_allclose(rows.reward, due, atol=1e-5)


def test_a_learned_term_is_computed_for_each_of_n_steps_as_they_are_drawn(dial):
    experience = sac_experience("Dial-v0", dial, reward=["task", "gail"], gamma=0.5, n_step=2)
    (player := Player(experience)).starts.restart(np.arange(8))
    player.play(2)
    assert len(experience.buffer) == 16  # the demonstrations are not among the agent's steps
    experience.reward.update(experience.sampler, experience.demos)
    steps = experience.buffer[np.arange(16)]
    paid = steps.action[:, 0] + experience.reward.learned[0](steps)
    rows, discount = experience.sampler.transitions(np.arange(16))
    np.testing.assert_allclose(rows.reward, [*(paid[:8] + paid[8:] / 2), *paid[8:]], atol=1e-6)
    assert discount.tolist() == [0.25] * 8 + [0.5] * 8


def test_sac_takes_priorities_a_share_of_demonstrations_and_hindsight_together(maze):
    settings = {"priority": "td_error", "demo_batch_size": 8, "strategy": "final", "n_step": 1}
    settings |= {"replay_k": 1e6, "reward": {"task": 1, LEFTWARDS: 100}, "reward_scale": 1}
    experience = sac_experience(
        "PointMaze_UMaze-v3", maze / "demos", {"max_episode_steps": 2}, **settings
    )
    Player(experience).play(4)
    shown = {tuple(row) for row in Table(maze / "demos").read(["action"])["action"]}
    for batch in experience.batches(1):
        assert [tuple(row) in shown for row in batch.action] == [False] * 32 + [True] * 8
        # After two steps the ball is still near its last place, so each new goal is reached.
        np.testing.assert_allclose(batch.reward[:32], 1 - 100 * batch.action[:32, 0], atol=1e-4)
        experience.agent.critic_loss(batch)
    assert len(np.unique(experience.sampler.priority.values)) > 10


@pytest.mark.parametrize(("algorithm", "settings"), [("atd3", REPLAYED), ("context_sac", CONTEXT)])
@pytest.mark.slow
def test_every_sampler_at_once_trains_and_resumes(algorithm, settings, maze, tmp_path, monkeypatch):
    settings = settings | {"env": "PointMaze_UMaze-v3", "env_args": {"max_episode_steps": 20}}
    settings |= {"demos": maze / "demos", "demo_batch_size": 8, "clone_weight": 1}
    settings |= {"strategy": "future", "priority": "td_error"}
    demograft.train(algorithm, out=tmp_path / "whole", **settings)
    stop_after_each_checkpoint(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        demograft.train(algorithm, out=tmp_path / "broken", **settings)
    monkeypatch.undo()
    demograft.train(algorithm, out=tmp_path / "broken", **settings)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("ppo", ROUNDS), ("sac", REPLAYED), ("context_sac", CONTEXT)]
)
def test_any_learner_branches_with_any_reward_and_resumes(
    algorithm, settings, hopper, tmp_path, monkeypatch
):
    monkeypatch.setattr("demograft.learning.starts.SCOUTED_STATES", 32)
    starts, restore = [], Simulator.restore
    monkeypatch.setattr(
        Simulator, "restore", lambda *args: starts.extend(args[2]["qpos"]) or restore(*args)
    )
    settings = settings | {"env": "Hopper-v5", "demos": hopper / "demos", "branch_steps": 5}
    settings |= {"reset_share": 0.2, "own_share": 0.5, "reward": {"gail": 1, BACKWARDS: 2}}
    training = demograft.train(algorithm, out=tmp_path / "whole", **settings)
    shown = set(map(tuple, Table(hopper / "demos").read(["qpos"])["qpos"]))
    assert 0.3 < np.mean([tuple(each) in shown for each in starts]) < 0.9
    assert training["demonstration_starts"] == {"states": len(shown), "approximate": 0}
    stop_after_each_checkpoint(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        demograft.train(algorithm, out=tmp_path / "broken", **settings)
    monkeypatch.setattr("demograft.learning.run.save_checkpoint", save_checkpoint)
    demograft.train(algorithm, out=tmp_path / "broken", **settings)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_approximate_starts_are_counted_and_can_be_left_out(hopper, tmp_path, caplog):
    (part,) = (hopper / "demos").glob("[!_]*.parquet")
    table = pq.read_table(part)
    exact, place = np.arange(len(table)) < 3, table.column_names.index("state_exact")
    pq.write_table(table.set_column(place, table.field(place), pa.array(exact)), tmp_path / "demos")
    run = make_run("Hopper-v5", None, Table(tmp_path / "demos"))
    DemoStates(run, demograft.GraftSettings())
    assert run.summary["demonstration_starts"]["approximate"] == len(table) - 3
    assert f"{len(table) - 3} of the {len(table)} start states are approximate" in caplog.text
    drawn = DemoStates(run, demograft.GraftSettings(exact_starts=True)).draw(run.rng, 99)["qpos"]
    assert set(map(tuple, drawn)) == set(map(tuple, table["qpos"].to_pylist()[:3]))


@pytest.mark.parametrize(("exact_starts", "usable"), [(None, [0]), (True, [0]), (False, [0, 1, 2])])
def test_only_the_built_in_robots_start_from_approximate_states_by_default(exact_starts, usable):
    task = make_run(DASH).task
    (simulator := task.simulator(3)).reset(ids := np.arange(3), ids)
    rows = simulator.states(ids) | {"state_exact": ids == 0}
    settings = demograft.GraftSettings(exact_starts=exact_starts)
    assert np.flatnonzero(is_usable(task, rows, settings)).tolist() == usable


def test_no_branch_starts_from_an_own_state_that_a_snapshot_does_not_hold(hopper, monkeypatch):
    monkeypatch.setattr(
        "demograft.learning.starts.snapshot_fault", lambda *_: "It misses the goal."
    )
    run, policy = (
        make_run("Hopper-v5", None, Table(hopper / "demos")),
        demograft.load_policy(hopper / "policy"),
    )
    assert Branches(run, demograft.GraftSettings(), policy).own is None
    with pytest.raises(DemograftError, match="own_share: needs whole snapshots"):
        Branches(run, demograft.GraftSettings(own_share=0.7), policy)


def test_the_progress_line_counts_steps_and_successes(tmp_path, monkeypatch, caplog):
    demos = demonstrate(tmp_path, 0.95)
    monkeypatch.setattr("demograft.base.progress.SECONDS_BETWEEN_LINES", -1)
    with caplog.at_level("INFO", "demograft"):
        settings = TINY | {"steps": 1024, "clone_steps": 200, "validation_share": 0}
        demograft.train("graft", env=DASH, demos=demos, out=tmp_path / "out", **settings)
    left = r"steps, with 0:\d\d:\d\d to go"
    assert re.search(rf"Training \(cloning\): 100 of 200 {left}\n", caplog.text)
    status = r"\d+% succeed from resets, and the frontier is .* demonstration 0"
    assert re.search(rf"off-policy\): 768 of 1,024 {left}; {status}", caplog.text)


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_a_learner_has_no_key_that_it_always_refuses(algorithm):
    keys, simulates = LEARNERS[algorithm].settings.model_fields, "bc" not in algorithm
    assert ("variants" in keys) == simulates
    assert (
        ("impedance" in keys)
        == ("value_bias_states" in keys)
        == (algorithm in ("td3", "atd3", "sac"))
    )
    assert not keys.keys() & ({"encoder", "goal_first"} if algorithm == "context_sac" else set())


@pytest.mark.parametrize(
    ("algorithm", "settings", "unused"),
    [
        ("bc", {"steps": 1}, "augmentations"),
        ("td3_bc", {"steps": 1, "augmentation_share": 0}, "augmentations"),
        ("graft", {}, "augmentations"),
        ("graft", {"clone_steps": 0, "reset_share": 1}, "scores"),
        ("gail", {}, "scores"),
        ("ppo", {}, "demos"),
        ("ppo", {"clone_weight": 1}, "augmentations"),
        ("sac", {"fill_steps": 0}, "demos"),
    ],
)
def test_an_input_that_would_have_no_effect_is_refused(
    algorithm, settings, unused, hopper, tmp_path
):
    given = {
        "demos": hopper / "demos",
        unused: hopper / unused.replace("augmentations", "rollouts"),
    }
    with pytest.raises(DemograftError, match=f"--{unused}: {algorithm} does not read them"):
        demograft.train(algorithm, env="Hopper-v5", out=tmp_path / "out", **given, **settings)
    assert not list(tmp_path.iterdir())


def test_the_rollouts_behind_the_scores_may_be_named_with_them(hopper, tmp_path):
    given = {"demos": hopper / "demos", "scores": hopper / "scores", "steps": 1, "curve_points": 0}
    training = demograft.train(
        "bc", out=tmp_path / "out", augmentations=hopper / "rollouts", **given
    )
    assert training == demograft.train("bc", out=tmp_path / "without", **given)
    assert training["augmentation_steps"] == Table(hopper / "rollouts").rows


def test_stored_rewards_are_never_mixed_with_other_ones(hopper, tmp_path, caplog):
    options = {"env": "Hopper-v5", "demos": hopper / "demos", "out": tmp_path / "out"}
    other, short = {"env_args": {"healthy_reward": 10}}, REPLAYED | {"steps": 8}
    with pytest.raises(DemograftError, match="pay different rewards"):
        demograft.train("sac", **options, **other, **short)
    demograft.train("bc", **options, **other, steps=1, curve_points=0)
    assert "was made with other values of healthy_reward" in caplog.text
    made = {"policy": hopper / "policy", "rollouts": 1, "horizon": 2, "reward": BACKWARDS}
    demograft.augment(hopper / "demos", out=tmp_path / "rollouts", **made)
    with pytest.raises(DemograftError, match=f"holds the rewards of {BACKWARDS}"):
        demograft.train("sac", **options, **short, augmentations=tmp_path / "rollouts")
    demograft.train(
        "sac", **options, **short, augmentations=tmp_path / "rollouts", reward=BACKWARDS
    )


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("ppo", {"reward": "speed"}, "reward: 'speed' is no reward term. Choose from task, gail"),
        ("ppo", {"reward": {"task": 0}}, "reward: .*at least 1 item"),
        ("ppo", {"reward": "gail"}, "reward: needs demonstrations"),
        ("ppo", {"reward": "symmetry"}, "reward: symmetry needs Walker2d"),
        ("ppo", {"reward": "own_learners:none"}, "has no such function"),
        (
            "ppo",
            {"reward": "own_learners:one_number", "curve_points": 0},
            "gave shape",
        ),
        ("ppo", {"discriminator_steps": 2}, "discriminator_steps: needs the term gail"),
        ("sac", {"reset_share": 0.5}, "reset_share: needs demonstrations"),
        ("sac", {"own_share": 0.5}, "own_share: needs a reset_share below 1"),
        ("sac", {"clone_weight": 1}, "clone_weight: needs a demo_batch_size"),
        ("sac", {"strategy": "future"}, "Hopper-v5: has no goals"),
        ("sac", {"relative_goals": True}, "Hopper-v5: has no goals"),
        ("td3_bc", {"reward": "gail"}, "reward: needs an algorithm that simulates"),
        ("own_learners:none", {}, "has no such function"),
        ("own_learners:forgetful", {}, "returned NoneType. Return the path"),
        ("own_learners:misplaced", {}, "misplaced: .*model.zip: no such file"),
        ("own_learners:broken", {}, "KeyError at own_learners.py, line"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(algorithm, settings, message, tmp_path):
    with pytest.raises(DemograftError, match=message):
        demograft.train(algorithm, env="Hopper-v5", out=tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())


def test_a_users_learner_gets_its_job_and_may_return_a_network(hopper, tmp_path):
    settings = {"push": 0.25, "hidden": "wide", "device": "auto"}
    given = {"env": "Hopper-v5", "demos": hopper / "demos", "seed": 3, "steps": 70}
    demograft.train("own_learners:constant_network", out=tmp_path / "out", **given, **settings)
    job, found = own_learners.JOBS.pop()
    assert {key: getattr(job, key) for key in given} == given
    assert (job.settings, job.augmentations, found, job.out.exists()) == (settings, None, [], False)
    assert demograft.load_policy(tmp_path / "out").predict(np.ones(11))[0].tolist() == [0.25] * 3
    training = json.loads((tmp_path / "out/training.json").read_text())
    assert training["settings"] == {"steps": 70, **settings}
    assert [point["steps"] for point in training["curve"]] == [70]


def test_a_users_learner_may_return_a_policy_file(hopper, tmp_path):
    options = {"env": "Hopper-v5", "demos": hopper / "demos", "steps": 5, "seed": 1}
    demograft.train("own_learners:clone", out=tmp_path / "theirs", **options)
    demograft.train("bc", out=tmp_path / "ours", **options)
    theirs, ours = (contents(tmp_path / name)["policy.safetensors"] for name in ("theirs", "ours"))
    assert theirs == ours


@pytest.mark.slow
def test_training_does_not_import_matplotlib(tmp_path):
    script = (
        "import sys, demograft\n"
        "demograft.train('sac', env='Walker2d-v5', out='out', steps=32, curve_episodes=1)\n"
        "print([name for name in sys.modules if name.startswith('matplotlib')])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"[]\n", done.stderr
