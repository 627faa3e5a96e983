"""A camera student from the teacher's scenes to its evaluation, on a task that draws itself."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box

import demograft
from demograft import DemograftError
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy
from demograft.rendering.cameras import Cameras
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table

ENV, STEPS, SIZE = "Chase-v0", 8, 16
TASK = {"env": ENV, "workers": 1}


class Chase(gymnasium.Env):
    """Move to a goal on a line. It observes its place and the goal, and draws only the goal."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = Box(-9, 9, (2,), np.float64), Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.restore_state([0, self.np_random.choice([-1, 1]) * self.np_random.uniform(0.4, 1)])
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 0.3 * action[0]
        near = bool(abs(self.state[0] - self.state[1]) < 0.15)
        return self.state.copy(), float(near), False, False, {"success": near}

    def render(self):
        lit = np.clip(SIZE / 2 * (self.state[1] + 1) - np.arange(SIZE), 0, 1)
        return np.tile(np.uint8(255 * lit)[:, None], (SIZE, 1, 3))

    def save_state(self):
        return self.state.copy()

    def restore_state(self, state):
        self.state = np.array(state, float)


gymnasium.register(ENV, Chase, max_episode_steps=STEPS)


@pytest.fixture(scope="module")
def chase(tmp_path_factory):
    """A folder with a `teacher`, `demos` and `scenes`, both `drawn` too, and a `student`."""
    folder = tmp_path_factory.mktemp("chase")
    teacher = Policy.new(make_task(ENV, None).spec, [], -1, np.random.default_rng(0))
    teacher.weights["weight.0"][:, 0] = [-2, 2]
    save_policy(teacher, folder / "teacher")
    demograft.record(folder / "teacher", **TASK, episodes=1, out=folder / "demos")
    options = {"policy": folder / "teacher", "scenes": 40, "noise": 0.3, "rollouts": 0}
    demograft.augment(folder / "demos", **TASK, **options, out=folder / "scenes")
    view = {"cameras": ["render"], "size": SIZE}
    for name in ("demos", "scenes"):
        demograft.render(folder / name, **TASK, **view, out=folder / f"drawn_{name}")
    given = {"demos": folder / "drawn_demos", "augmentations": folder / "drawn_scenes"}
    options = {"cameras": ["render"], "state": [0], "chunk": 2, "hidden": [32], "steps": 150}
    options |= {"batch_size": 15, "learning_rate": 0.01, "curve_points": 1}
    demograft.train("bc", **TASK, **given, **options, out=folder / "student")
    return folder


def test_a_student_succeeds_and_is_drawn_only_when_its_chunk_is_over(chase, tmp_path, monkeypatch):
    drawn, draw = [], Cameras.draw
    monkeypatch.setattr(
        Cameras, "draw", lambda self, rows: drawn.extend(rows["observation"]) or draw(self, rows)
    )
    metrics = demograft.evaluate(chase / "student", **TASK, episodes=10, out=tmp_path / "out")
    assert metrics["success_rate_any_step"] >= 0.9
    assert len(drawn) == 10 * STEPS // 2
    assert Table(tmp_path / "out").metadata.settings["view"]["cameras"] == ["render"]
    assert (chase / "student/best.safetensors").exists()


def test_evaluate_record_and_make_env_give_the_same_episode(chase, tmp_path):
    options = {"episodes": 1, "seed": 5}
    noisy = {"observation_noise": [0.1], "quality": "fast"}
    demograft.evaluate(chase / "student", **TASK, **options, **noisy, out=tmp_path / "evaluated")
    demograft.record(chase / "student", **TASK, **options, out=tmp_path / "recorded")
    policy = demograft.load_policy(chase / "student")
    env = demograft.make_env(ENV, cameras=["render"], size=SIZE)
    assert env.observation_space == policy.observation_space
    seen, state, actions = env.reset(seed=5)[0], None, []
    for _ in range(STEPS):
        action, state = policy.predict(seen, state)
        seen = env.step(action)[0]
        actions.append(action)
    for name in ("evaluated", "recorded"):
        assert np.array_equal(np.stack(pd.read_parquet(tmp_path / name)["action"]), actions)
    disturbed = pd.read_parquet(tmp_path / "evaluated/_noise")
    assert not np.array_equal(np.stack(disturbed["action"]), actions)


def test_what_a_camera_student_cannot_do_is_refused(chase, tmp_path):
    student, out = chase / "student", tmp_path / "out"
    with pytest.raises(DemograftError, match="a teacher acts on the observation alone"):
        demograft.augment(chase / "demos", **TASK, policy=student, out=out)
    with pytest.raises(DemograftError, match="is a student, which no run continues"):
        demograft.train("ppo", **TASK, policy=student, out=out)
    with pytest.raises(DemograftError, match="quality: is for cameras"):
        demograft.evaluate(chase / "teacher", **TASK, quality="fast")


def test_a_student_without_cameras_can_be_a_teacher(chase, tmp_path):
    given = {"demos": chase / "demos", "augmentations": chase / "scenes"}
    demograft.train("bc", **TASK, **given, chunk=2, hidden=[32], steps=200, out=tmp_path / "bc")
    options = {"scenes": 10, "rollouts": 1, "horizon": 3, "min_success": 0.9}
    demograft.augment(
        chase / "demos", **TASK, **options, policy=tmp_path / "bc", out=tmp_path / "a"
    )


@pytest.mark.parametrize("rollouts", [0, 2])
def test_every_reader_of_augmentations_takes_scenes(rollouts, chase, tmp_path):
    demos, table, scores = chase / "demos", tmp_path / "table", tmp_path / "scores"
    options = {"policy": chase / "teacher", "scenes": 3, "noise": 0.1, "horizon": 4}
    demograft.augment(demos, **TASK, **options, rollouts=rollouts, out=table)
    confidence = np.linspace(0.2, 1, STEPS)
    pd.DataFrame({"episode_id": 0, "step": range(STEPS), "confidence": confidence}).to_parquet(
        scores
    )
    rows = pd.read_parquet(table)
    due = rows["source_step"].map(dict(enumerate(confidence))).fillna(confidence.mean())
    np.testing.assert_allclose(demograft.transitions(table, scores)["weights"], due, rtol=1e-6)
    given = {"demos": demos, "augmentations": table, "scores": scores, "curve_points": 0}
    for algorithm in ("bc", "td3_bc", "sac"):
        training = demograft.train(algorithm, **TASK, **given, steps=8, out=tmp_path / "out")
        assert training["augmentation_steps"] == len(rows)
