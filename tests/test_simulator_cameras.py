"""The cameras of the outside simulators show what those draw themselves."""

import numpy as np
import pytest

import demograft
from demograft.rendering.cameras import open_cameras
from demograft.rendering.framing import choose_cameras
from demograft.rendering.view import View
from demograft.simulation.restoring.outcomes import outcome_of
from demograft.simulation.tasks import make_task

ONE = np.arange(1)


def drawn_after(task, actions, **view):
    """The frames that an evaluation draws after these actions from the reset with seed 3."""
    simulator = task.simulator(1)
    simulator.reset(ONE, [3])
    for action in actions:
        simulator.step(ONE, action[None])
    with open_cameras(task, View(**view)) as cameras:
        return {name: frames[0] for name, frames in cameras(simulator, ONE).items()}


def gap(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.slow
@pytest.mark.simulator("gym_pusht")
def test_pushts_image_is_a_camera():
    given, actions = {"obs_type": "pixels_agent_pos"}, np.float32([[200, 200], [300, 250]])
    task = make_task("gym_pusht/PushT-v0", given)
    assert (task.spec.observation_size, choose_cameras(task, None)) == (2, ["pixels"])
    env = demograft.make_env("gym_pusht/PushT-v0", env_args=given, cameras=["render"], size=96)
    env.reset(seed=3)
    seen = [env.step(each)[0] for each in actions][-1]
    frames = drawn_after(task, actions, cameras=["pixels", "render"], size=96)
    assert gap(frames["pixels"], seen["state"]["pixels"]) == 0
    assert gap(frames["render"], seen["pixels"]["render"]) == 0


@pytest.mark.slow
@pytest.mark.simulator("gym_hil")
def test_gym_hils_images_are_cameras_and_its_snapshots_are_exact():
    task, action = (
        make_task("gym_hil/PandaPickCube-v0", {"image_obs": True}),
        np.float32([1, 1, 0, 2]),
    )
    assert (task.spec.observation_size, choose_cameras(task, None)) == (18, ["front", "wrist"])
    with task.instances(1) as (copy,):
        copy.reset(0)
        copy.step(action)
        state, due = copy.save(), outcome_of(copy.step(action))
        copy.branch(state, 0)
        np.testing.assert_array_equal(outcome_of(copy.step(action)), due)


@pytest.mark.slow
@pytest.mark.simulator("robosuite")
def test_robosuites_cameras_show_each_episodes_cube():
    task = make_task("robosuite:Lift")
    assert choose_cameras(task, None) == ["agentview", "robot0_eye_in_hand"]
    frame = drawn_after(task, [], cameras=["agentview"])["agentview"].astype(int)
    red, green = (frame[..., k] - np.delete(frame, k, -1).max(axis=-1) > 40 for k in (0, 1))
    assert 10 < red.sum() < 200
    assert not green.any()  # the colour of collision geoms, and of the gripper's site
    assert frame[-20:].mean() > frame[:10].mean()  # Upright, the white table is at the bottom.
