"""Users' own models on the batched path, and the turret."""

import shutil
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import edit_params, loaded, matrix, run
from own_envs import Reacher

import demograft
from demograft import DemograftError
from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.simulation.batched.task import BATCHED
from demograft.simulation.tasks import make_task
from demograft.simulation.twin import compare_with_twin

TURRET = "turret:Turret-v0"


def test_a_task_with_derived_fields_equals_its_twin(monkeypatch):
    monkeypatch.setitem(BATCHED, "Reacher-v5", Reacher)
    found = demograft.check_env("Reacher-v5", steps=400)
    assert found["path"] == "batched"
    assert found["twin"] == {"steps": 400, "episodes": 8, "terminations": 0}
    assert demograft.check_env("own_envs:Reacher")["twin"] is None


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reset": lambda *_: {}}, r"observation 0 at reset\(seed=0\) is 1,"),
        ({"control": lambda _, action, now: action[::-1]}, "observation 0 at step 1 after"),
        ({"reward": lambda _, before, action, now: action[:, 0]}, "reward at step 1"),
        ({"terminated": lambda _, now: abs(now["qpos"][:, 0]) > 1}, "terminated at step"),
        ({"action_space": gymnasium.spaces.Box(0, 1, (2,))}, "the action space is Box"),
        ({"reward": lambda *_: 1.0}, r"`reward` gave shape \(\), where \(2,\) is due"),
        ({"derived": ()}, r"KeyError at own_envs.py, line \d+: 'xpos'"),
    ],
)
def test_the_checker_names_the_first_difference(members, message, monkeypatch):
    monkeypatch.setitem(BATCHED, "Reacher-v5", type("Wrong", (Reacher,), members))
    with pytest.raises(DemograftError, match=message):
        demograft.check_env("Reacher-v5")


def test_a_built_in_task_passes_the_same_checker_and_keeps_its_id():
    assert demograft.check_env("Hopper-v5", steps=200)["twin"]["terminations"]
    with pytest.raises(DemograftError, match="already a task"):
        demograft.register_task("Hopper-v5", Reacher)


def test_twins_whose_actions_are_in_another_order_differ(turret):
    task = make_task(TURRET)
    turned = gymnasium.spaces.Dict(list(task.spec.actions.items())[::-1])
    spec = TaskSpec(**task.spec.model_dump() | {"action_space": spaces.to_json(turned)})
    with pytest.raises(DemograftError, match="the actions' order"):
        compare_with_twin(replace(task, spec=spec), 10)


def test_the_turrets_demonstrations_are_its_scripts_and_replay_exactly(turret, tmp_path):
    shutil.copytree(turret, tmp_path, dirs_exist_ok=True)
    run("python", "demonstrate.py", cwd=tmp_path, PYTHONPATH="envs")
    shipped, made = (np.load(each / "data/raw/hasty.npz") for each in (turret, tmp_path))
    np.testing.assert_allclose(shipped["observation"], made["observation"], atol=1e-5)
    report = demograft.load(turret / "data/raw/hasty.npz", env=TURRET, out=tmp_path / "demos")
    assert report["replay_error"] < 1e-4
    rows = pd.read_parquet(tmp_path / "demos")
    np.testing.assert_array_equal(matrix(rows["action"])[:, 3], shipped["action/move"] + 1)

    task, ids = make_task(TURRET), np.arange(len(rows))
    simulator = task.simulator(len(rows))
    simulator.restore(ids, {name: matrix(rows[name]) for name in task.start_columns}, 9, None)
    outcome = simulator.step(ids, matrix(rows["action"]))
    np.testing.assert_array_equal(outcome.reward, shipped["reward"])
    np.testing.assert_array_equal(outcome.terminated, shipped["terminated"])
    assert 0 < outcome.success.sum() < outcome.terminated.sum()


def test_files_with_and_without_states_load_together(turret, tmp_path):
    shipped, files = np.load(turret / "data/raw/hasty.npz"), []
    for place, left_out in enumerate([{"simulator_state"}, {"simulator_state", "qpos", "qvel"}]):
        files.append(tmp_path / f"{place}.npz")
        np.savez(files[-1], **{name: shipped[name] for name in set(shipped) - left_out})
    rows = loaded(files, tmp_path / "demos", TURRET)
    assert rows["state_exact"].mean() > 0.9
    for _, own in rows.groupby("source_file"):
        np.testing.assert_allclose(matrix(own["observation"]), shipped["observation"], atol=1e-3)


@pytest.mark.slow
def test_a_clone_hits_targets_in_both_twins(turret, tmp_path):
    loaded(turret / "data/raw/steady.npz", tmp_path / "demos", TURRET)
    demograft.train("bc", env=TURRET, demos=tmp_path / "demos", out=tmp_path / "bc", steps=500)
    assert demograft.evaluate(tmp_path / "bc", env=TURRET, episodes=50)["success_rate"] > 0.1
    assert demograft.check_env(TURRET, policy=tmp_path / "bc")["twin"]["terminations"]


def test_a_mujoco_environment_restores_its_userdata_and_replays_what_is_outside(
    turret, monkeypatch
):
    found = demograft.check_env("turret:TurretEnv")
    assert (found["path"], found["state_columns"][2:]) == ("gymnasium", ["simulator_state"])
    module = sys.modules["turret"]

    bonus = {}

    class Secretive(module.TurretEnv):
        def reset_model(self):
            bonus[id(self)] = self.np_random.uniform()
            return super().reset_model()

        def _observe(self):
            return super()._observe() + np.eye(13)[4] * bonus[id(self)]

    monkeypatch.setattr(module, "Secretive", Secretive, raising=False)
    assert found["restored_by"] == "snapshot"
    assert demograft.check_env("turret:Secretive")["restored_by"] == "replay"


def test_a_project_refuses_code_that_dvc_would_miss(turret, tmp_path):
    assert demograft.check(turret)["task"]["env"] == TURRET
    project = shutil.copytree(turret, tmp_path / "project")
    edit_params(project, lambda params: params.update(env="own_envs:Drift-v0"))
    with pytest.raises(DemograftError, match=r"own_envs\.py is outside envs"):
        demograft.check(project)
