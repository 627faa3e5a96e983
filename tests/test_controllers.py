"""Controllers other than a `Policy`, in the one rollout loop."""

from itertools import islice

import numpy as np
import pytest

from demograft.policies.controller import Choice
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.loop import roll_out, to_rows
from demograft.rollouts.settings import EpisodeSettings
from demograft.rollouts.success import episode_results
from demograft.rollouts.windows import Windows
from demograft.simulation.tasks import make_task

CHUNK = 4


class Balancer:
    """A script for the inverted pendulum, which knows nothing of demograft but `Choice`."""

    output_size, always_samples = 1, False

    def new_state(self, size):
        return np.zeros((size, 4))

    def remember(self, state, action, observation, first):
        return observation

    def act(self, state, rng):
        action = np.float32(state @ [[0.5], [10], [0.5], [1]]).clip(-3, 3)
        return Choice(action, action, action)


class Chunking:
    """Draws CHUNK actions at a time around the pole's angle, and then plays them blindly."""

    output_size, always_samples = 1, True

    def new_state(self, size):
        return np.zeros(size, [("angle", float), ("plan", np.float32, CHUNK), ("left", int)])

    def remember(self, state, action, observation, first):
        state["angle"], state["left"] = observation[:, 1], state["left"] * ~first
        return state

    def act(self, state, rng):
        state, spent = state.copy(), state["left"] == 0
        drawn = state["angle"][spent] + rng.uniform(-0.1, 0.1, spent.sum())
        state["plan"][spent] = drawn[:, None] + 0.01 * np.arange(CHUNK)
        state["left"][spent] = CHUNK
        action = state["plan"][np.arange(len(state)), CHUNK - state["left"], None]
        state["left"] -= 1
        return Choice(action, action, action, state)


class Watching(Balancer):
    """Keeps a picture, and pushes towards its bright pixel."""

    def new_state(self, size):
        return np.zeros((size, 1, 2, 3), np.uint8)

    def act(self, state, rng):
        action = np.where(state[:, 0, 1, :1] == 255, 1, -1).astype(np.float32)
        return Choice(action, action, action)


@pytest.fixture(scope="module")
def task():
    return make_task("InvertedPendulum-v5", {"max_episode_steps": 60})


def test_a_script_plays_whole_episodes(task):
    (rows,) = run_episodes(task, Balancer(), EpisodeSettings(episodes=3), 1)
    assert episode_results(rows)["length"].tolist() == [60] * 3
    due = Balancer().act(rows["observation"], None).action
    np.testing.assert_allclose(rows["action"], due, atol=1e-6)


def test_a_chunk_is_played_to_its_end_unless_its_episode_restarts(task):
    simulator, ids = task.simulator(2), np.arange(2)
    simulator.reset(ids, ids)
    steps = roll_out(simulator, Chunking(), np.random.default_rng(0))
    played = list(islice(steps, 2))
    simulator.reset(ids[1:], [5])
    played += islice(steps, 5)
    gaps = np.diff([step.choice.action[:, 0] for step in played], axis=0).T
    goes_on = np.isclose(gaps, 0.01, atol=1e-6).astype(int)
    assert goes_on.tolist() == [[1, 1, 1, 0, 1, 1], [1, 0, 1, 1, 1, 0]]


def test_a_given_first_action_uses_up_no_chunk(task):
    simulator, ids = task.simulator(1), np.arange(1)
    simulator.reset(ids, ids)
    steps = roll_out(simulator, Chunking(), np.random.default_rng(0), np.float32([[0.5]]))
    actions = to_rows(islice(steps, 1 + CHUNK))["action"][:, 0]
    assert actions[0] == 0.5
    np.testing.assert_allclose(np.diff(actions[1:]), 0.01, atol=1e-6)


def test_a_sensor_can_give_frames_while_the_rows_keep_the_true_observation(task):
    def camera(simulator, ids):
        frames = np.zeros((len(ids), 1, 2, 3), np.uint8)
        frames[np.arange(len(ids)), 0, (simulator.observation[ids, 1] > 0).astype(int)] = 255
        return frames

    simulator, ids, controller = task.simulator(3), np.arange(3), Watching()
    simulator.reset(ids, ids)
    rows = to_rows(
        roll_out(simulator, controller, None, windows=Windows(simulator, controller, camera))
    )
    assert {*rows["action"][:, 0]} == {-1, 1}
    np.testing.assert_array_equal(rows["action"][:, 0], np.sign(rows["observation"][:, 1]))
