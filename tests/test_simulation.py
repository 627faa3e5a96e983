import inspect

import gymnasium
import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demograft import DemograftError
from demograft.simulation.tasks import MODEL_ARGUMENTS, RENDERING_ARGUMENTS, ROBOTS, make_task

ARGUMENTS = [
    ("Swimmer-v5", {"forward_reward_weight": 2.0, "ctrl_cost_weight": 0.3, "frame_skip": 2}),
    ("Swimmer-v4", {"exclude_current_positions_from_observation": False, "reset_noise_scale": 0.4}),
    (
        "HalfCheetah-v5",
        {"exclude_current_positions_from_observation": False, "max_episode_steps": 7},
    ),
    ("Hopper-v4", {"terminate_when_unhealthy": False, "healthy_reward": 3.0}),
    ("Hopper-v5", {"healthy_state_range": (-2.0, 2.0), "healthy_z_range": (1.1, float("inf"))}),
    ("Walker2d-v5", {"healthy_angle_range": (-0.1, 0.1), "terminate_when_unhealthy": False}),
    ("Ant-v4", {"use_contact_forces": True, "contact_force_range": (-2.0, 2.0)}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "healthy_z_range": (0.5, 0.9)}),
    ("Humanoid-v5", {"include_cvel_in_observation": False, "contact_cost_range": (0.0, 0.01)}),
]


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [pytest.param(name, {}, marks=[pytest.mark.oldest] * name.endswith("v5")) for name in ROBOTS]
    + ARGUMENTS,
)
def test_steps_equal_gymnasiums(env_id, arguments):
    task = make_task(env_id, arguments)
    simulator, rng = task.simulator(3, threads=2), np.random.default_rng(0)
    envs = [gymnasium.make(env_id, **arguments) for _ in range(3)]
    assert task.spec.observations == envs[0].observation_space
    assert task.spec.actions == envs[0].action_space
    ids, ended, terminations = np.arange(3), np.arange(3), 0
    for step in range(120):
        simulator.reset(ended, step + ended)
        for i in ended:
            observation, _ = envs[i].reset(seed=int(step + i))
            np.testing.assert_array_equal(simulator.observation[i], observation)
        space = envs[0].action_space
        actions = rng.uniform(space.low, space.high, (3, *space.shape)).astype(np.float32)
        ours = simulator.step(ids, actions)
        observation, reward, terminated, truncated, _ = zip(
            *(e.step(a) for e, a in zip(envs, actions))
        )
        np.testing.assert_array_equal(ours.observation, observation)
        np.testing.assert_allclose(ours.reward, reward, rtol=1e-6, atol=1e-9)
        assert (list(ours.terminated), list(ours.truncated)) == (list(terminated), list(truncated))
        ended = ids[ours.terminated | ours.truncated]
        terminations += sum(terminated)
    assert terminations or not task.observed_state.can_terminate or env_id.startswith("Ant")


@pytest.mark.parametrize("env_id", ROBOTS)
def test_each_constructor_argument_has_gymnasiums_default_or_is_refused(env_id):
    constructor = gymnasium.envs.registration.load_env_creator(gymnasium.spec(env_id).entry_point)
    parameters = dict(inspect.signature(constructor).parameters)
    del parameters["kwargs"]
    for name, parameter in parameters.items():
        if name in RENDERING_ARGUMENTS:
            with pytest.raises(DemograftError, match=f"{name}: is not supported"):
                make_task(env_id, {name: parameter.default})
        elif name not in MODEL_ARGUMENTS:
            assert getattr(make_task(env_id).observed_state, name) == parameter.default


@given(seed=st.integers(0, 2**32), env_id=st.sampled_from(["Swimmer-v5", "Walker2d-v5", "Ant-v5"]))
def test_a_restored_state_forgets_what_ran_before(seed, env_id):
    task, ids, rng = make_task(env_id), np.arange(1), np.random.default_rng(seed)
    used, fresh = task.simulator(1), task.simulator(1)
    actions = rng.uniform(-1, 1, (16, 1, task.spec.action_size)).astype(np.float32)
    used.reset(ids, [seed])
    for action in actions[:15]:
        used.step(ids, action)
    state = used.states(ids)
    env = gymnasium.make(env_id).unwrapped
    mujoco.mj_resetData(env.model, env.data)
    env.set_state(state["qpos"][0], state["qvel"][0])
    expected = env.step(actions[15, 0])[0]
    for simulator in (used, fresh):
        simulator.restore(ids, state, 5, rng)
        np.testing.assert_array_equal(simulator.step(ids, actions[15]).observation[0], expected)


@pytest.mark.parametrize(("env_id", "hidden"), [("Swimmer-v5", 2), ("Hopper-v5", 1), ("Ant-v5", 2)])
def test_a_state_is_recovered_from_its_observation(env_id, hidden):
    env = gymnasium.make(env_id)
    observation, _ = env.reset(seed=3)
    (qpos,), (qvel,) = make_task(env_id).observed_state.recover(observation[None])
    np.testing.assert_array_equal(qpos, [0] * hidden + list(env.unwrapped.data.qpos[hidden:]))
    np.testing.assert_array_equal(qvel, env.unwrapped.data.qvel)


@pytest.mark.parametrize("env_id", ["HalfCheetah-v5", "Ant-v5", "Reacher-v5"])
def test_a_diverged_simulation_ends_and_is_counted(env_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task, ids = make_task(env_id), np.arange(2)
    simulator, action = task.simulator(2), np.zeros((2, task.spec.action_size), np.float32)
    simulator.reset(ids, [0, 1])
    state = simulator.states(ids) | {"observation": simulator.observation}
    state["qvel"][1, 3] = 1e12
    simulator.restore(ids, state, 10, np.random.default_rng(0))
    outcome = simulator.step(ids, action)
    assert list(outcome.diverged) == list(outcome.truncated) == [False, True]
    assert outcome.reward[1] == 0
    assert list(simulator.running()) == [0]
    simulator.reset(ids, [0, 1])
    assert not simulator.step(ids, action).diverged.any()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("swimmer-v5", {}, "unknown environment. Did you mean Swimmer-v5"),
        ("Hopper-v2", {}, "Use Hopper-v4 or Hopper-v5"),
        (
            "Hopper-v5",
            {"helthy_reward": 1},
            "helthy_reward: unknown setting. Did you mean healthy_reward",
        ),
        ("Hopper-v5", {"healthy_reward": "much"}, "healthy_reward: input should be a valid number"),
        ("Hopper-v4", {"frame_skip": 2}, "frame_skip: is not supported"),
        ("Pendulum-v1", {"colour": 2}, "colour"),
    ],
)
def test_mistakes_are_named(env_id, arguments, message):
    with pytest.raises(DemograftError, match=message):
        make_task(env_id, arguments)


def test_an_environment_object_is_refused_with_its_id():
    with pytest.raises(DemograftError, match=r"of type TimeLimit\. .* env='Pendulum-v1'"):
        make_task(gymnasium.make("Pendulum-v1"))


@pytest.mark.parametrize(
    ("env_id", "able"),
    [
        ("Hopper-v5", {"restores", "joints", "observed_state"}),
        ("PointMaze_UMaze-v3", {"restores", "goals", "reports_success"}),
        ("Reacher-v5", {"restores"}),
        ("own_envs:Glide-v0", {"restores", "reports_success"}),
    ],
)
def test_a_task_says_what_it_can_do(env_id, able):
    task, names = make_task(env_id), "restores joints observed_state goals reports_success"
    assert {name for name in names.split() if getattr(task, name)} == able
