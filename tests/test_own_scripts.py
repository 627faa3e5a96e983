"""`record module:function`, and what an interrupted `record` leaves."""

import os
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, contents, matrix, run

import demograft
from demograft import DemograftError
from demograft.base.outputs import growing_folder
from demograft.demonstrations import growing
from demograft.simulation.tasks import make_task
from demograft.teleoperation.recording import Recording
from demograft.trajectories.reader import Table

HERE, PENDULUM = "test_own_scripts", {"env": "Pendulum-v1", "env_args": {"max_episode_steps": 5}}
LEFT = {"steps": 0, "ending": None, "action": None}


def damping(observation):
    return -30 * observation[2]


class Counting:
    def __init__(self):
        self.steps = 0

    def get_action(self, observation):
        self.steps += 1
        return [self.steps / 10]


def failing(observation):
    LEFT["steps"] -= 1
    if LEFT["steps"] < 0:
        raise LEFT["ending"]
    return [1.0]


def killed(observation):
    LEFT["steps"] += 1
    if LEFT["steps"] > 12:
        os.kill(os.getpid(), signal.SIGKILL)
    return [1.0]


def given(observation):
    return LEFT["action"]


def walking(observation):
    return [1, -1]


def knocking(observation):
    return [1 if observation[0] < observation[2] else -0.5, 1]


def test_functions_and_classes_demonstrate_and_can_be_evaluated(tmp_path):
    names = [f"{HERE}:damping", f"{HERE}:Counting"]
    returns = demograft.record(names, **PENDULUM, episodes=2, seed=0, out=tmp_path / "demos")
    rows = pd.read_parquet(tmp_path / "demos")
    seen, action = matrix(rows["observation"]), matrix(rows["action"])[:, 0]
    np.testing.assert_allclose(action[:10], (-30 * seen[:10, 2]).clip(-2, 2), 1e-6)
    np.testing.assert_allclose(action[10:], np.tile(np.arange(1, 6) / 10, 2), 1e-6)
    assert rows["source_file"].unique().tolist() == names
    assert rows["seed"].unique().tolist() == ["0", "1", "2", "3"]
    assert rows["state_exact"].all()
    metrics = demograft.evaluate(names[0], **PENDULUM, episodes=2)
    assert metrics["mean_return"] == pytest.approx(np.mean(returns[names[0]]))


@pytest.mark.parametrize(
    ("env", "action"),
    [("Pendulum-v1", each) for each in (None, [1, 2], np.nan, "left", {})]
    + [("CartPole-v1", each) for each in (2, -1, 0.5)],
)
def test_what_is_no_action_is_refused_by_name(tmp_path, env, action):
    LEFT["action"] = action
    with pytest.raises(DemograftError, match=f"^{HERE}:given: gave .*, which is no action of"):
        demograft.record(f"{HERE}:given", env=env, episodes=1, out=tmp_path / "demos")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("ending", "raised"), [(KeyboardInterrupt,) * 2, (KeyError, DemograftError)]
)
def test_finished_episodes_stay_and_so_does_an_earlier_table(tmp_path, ending, raised):
    def record(steps, out=tmp_path / "demos"):
        LEFT.update(steps=steps, ending=ending)
        demograft.record(f"{HERE}:failing", **PENDULUM, episodes=4, out=out)

    with pytest.raises(raised):
        record(13)
    assert [each["length"] for each in demograft.episodes(tmp_path / "demos")] == [5, 5]
    record(20)
    record(20, tmp_path / "whole")
    assert contents(tmp_path / "demos") == contents(tmp_path / "whole")
    for steps in (17, 6):
        with pytest.raises(raised):
            record(steps)
        assert len(pd.read_parquet(tmp_path / "demos")) == 20
        assert Table(tmp_path / "demos/_interrupted").rows == steps // 5 * 5
    record(20)
    assert contents(tmp_path / "demos") == contents(tmp_path / "whole")


def test_a_killed_command_keeps_its_finished_episodes(tmp_path):
    command = f"record {HERE}:killed --env Pendulum-v1 --env-arg max_episode_steps=5 --episodes 9"
    run("demograft", *command.split(), "--out", tmp_path / "demos", cwd=ROOT / "tests", status=-9)
    assert Table(tmp_path / "demos").rows == 10
    demograft.record(f"{HERE}:damping", **PENDULUM, episodes=1, out=tmp_path / "demos")
    assert [each.name for each in tmp_path.iterdir()] == ["demos"]


def test_earlier_episodes_get_the_state_that_a_later_one_shows(tmp_path, monkeypatch):
    """Only the second script opens the gate, and so shows that there is a lock to save."""
    task = {"env": "gates:Gate-v0", "env_args": {"memory": "none"}}
    names = [f"{HERE}:walking", f"{HERE}:knocking"]
    demograft.record(names[0], **task, episodes=1, out=tmp_path / "shut")
    demograft.record(names, **task, episodes=1, out=tmp_path / "both")
    shut, both = (
        matrix(pd.read_parquet(tmp_path / k)["simulator_state"]) for k in ("shut", "both")
    )
    assert both.shape[1] > shut.shape[1]
    assert pd.read_parquet(tmp_path / "both")["state_exact"].all()

    with monkeypatch.context() as patch:
        patch.setattr(growing.GrowingTable, "align", lambda _: sys.exit())
        with pytest.raises(SystemExit):
            demograft.record(names, **task, episodes=1, out=tmp_path / "cut")
    with growing_folder(tmp_path / "cut", "demonstrations"):
        Recording(make_task(*task.values()), tmp_path / "cut")
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / k) for k in ("cut", "both")))
