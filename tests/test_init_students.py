"""What `init` lets the students of a user's task see."""

import gymnasium
import numpy as np
import pytest
from helpers import ROOT
from learning_parts import DASH, Dash, demonstrate

import demograft
from demograft.base.params_file import read_params
from demograft.simulation.proprioception import own_columns
from demograft.simulation.tasks import make_task


@pytest.mark.parametrize(
    ("env", "arguments", "own"),
    [
        # The hand and its opening, but not their copies from the step before, or the goal.
        pytest.param(
            "benchmarks.meta_world:Sparse-v0",
            {"env_name": "push-v3"},
            [0, 1, 2, 3],
            marks=pytest.mark.simulator("metaworld"),
        ),
        # The joints and the palm, but not the latch, the hinge, the handle or the flag.
        ("AdroitHandDoorSparse-v1", {}, [*range(27), 29, 30, 31]),
        ("FetchPickAndPlace-v4", {}, [6, 7, 8, 15, 16, *range(26, 31)]),
        ("own_envs:Reacher", {}, [0, 1, 2, 3, 6, 7]),
        ("puck:Puck-v0", {}, []),  # It observes the finger only as an offset from the puck.
        ("Pendulum-v1", {}, []),
    ],
)
def test_the_robots_own_columns_are_found(env, arguments, own):
    task = make_task(env, arguments, home=ROOT)
    assert own_columns(task, np.eye(2, 1).repeat(task.spec.observation_size, 1)) == own


def test_a_column_that_the_demonstrations_never_move_is_left_out():
    shown = np.zeros((2, 10))
    shown[1, [1, 4, 7]] = 1
    assert own_columns(make_task("Reacher-v5"), shown) == [1, 7]


@pytest.fixture(scope="module")
def reaching(tmp_path_factory):
    demos = tmp_path_factory.mktemp("reaching") / "demos"
    task = {"env": "FetchReach-v4", "env_args": {"max_episode_steps": 10}}
    demograft.record("scripted", **task, successes=1, out=demos)
    return {"demos": demos, **task}


@pytest.mark.slow
def test_a_robot_gets_cameras_and_its_own_joints(reaching, tmp_path):
    demograft.init(tmp_path, **reaching)
    params, checked = read_params(tmp_path), demograft.check(tmp_path)
    assert (params["teacher"]["source"], params["render"]["quality"]) == ("graft", "fast")
    assert 1 <= len(checked["cameras"]["student"]) <= 2
    student, control = params["experiments"].values()
    assert control == student | {"given": "rendered_demos"}
    assert {6, 7, 8} <= set(student["state"])
    assert not {3, 4, 5} & set(student["state"])  # the goal


@pytest.mark.slow
def test_without_opengl_the_students_see_the_observation(reaching, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    demograft.init(tmp_path, **reaching)
    assert "OpenGL" in caplog.text
    checked = demograft.check(tmp_path)
    assert checked["inputs"] == {"student": ["demos", "augmentations"], "demo_only": ["demos"]}
    assert not checked["cameras"]


@pytest.mark.parametrize("shaping", [0.0, 1.0])
def test_any_task_with_a_success_signal_gets_the_study(shaping, tmp_path, caplog):
    demos = demonstrate(tmp_path, shaping=shaping)
    demograft.init(tmp_path / "p", demos=demos, env=DASH, env_args={"shaping": shaping})
    assert "its students see the whole observation" in caplog.text
    params = read_params(tmp_path / "p")
    assert params["teacher"]["graft"]["objective"] == "success"
    assert [each["given"] for each in params["experiments"].values()] == ["augmentations", "demos"]
    assert params["augment"]["min_success"] == 0.5


def test_a_weak_teacher_does_not_stop_a_study_of_many_demonstrations(tmp_path):
    with np.load(demonstrate(tmp_path, 0.95).with_name("rows.npz")) as one:
        np.savez(tmp_path / "many.npz", **{k: np.concatenate([v] * 100) for k, v in one.items()})
    demograft.init(tmp_path / "p", demos=tmp_path / "many.npz", env=DASH)
    assert read_params(tmp_path / "p")["augment"]["min_success"] == 0


class Painted(Dash):
    """Its picture shows how many steps it took, which only a closure holds."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        taken = []
        self.note, self.render = lambda: taken.append(0), lambda: picture(len(taken))
        return super().reset(seed=seed)

    def step(self, action):
        self.note()
        return super().step(action)


def picture(shade):
    return np.full((8, 8, 3), shade, np.uint8)


def test_a_task_whose_pictures_need_whole_episodes_gets_no_branches(tmp_path):
    gymnasium.register("Painted-v0", Painted, max_episode_steps=20)
    demos = demonstrate(tmp_path, 0.95, Painted, "Painted-v0")
    demograft.init(tmp_path / "p", demos=demos, env="Painted-v0")
    params = read_params(tmp_path / "p")
    assert (params["render"]["cameras"], params["augment"]["rollouts"]) == (["render"], 0)
