"""Success as the user defines it, with `success=` or `--success`."""

import sys

import numpy as np
import pytest
from helpers import flat, make_episodes, random_policy

import demograft
from demograft import DemograftError
from demograft.rollouts.judging import judged_rows
from demograft.simulation.restoring.table_states import restoring
from demograft.simulation.tasks import task_for
from demograft.trajectories.reader import Table

MODULE = """
import gymnasium
import numpy as np

class Slide(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(place=gymnasium.spaces.Box(-99, 99, (1,)))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.2, 0.2)
        return {"place": np.float32([self.place])}, {}

    def step(self, action):
        self.place += float(action[0]) / 4
        info = {"place": self.place, "is_far": self.place > 1, "success": self.place > 50}
        return {"place": np.float32([self.place])}, -abs(self.place - 2), False, False, info

class Hidden(Slide):
    # Its place is in a closure, so its rows are restored by replay.
    place = property(lambda self: self.get(), lambda self, to: setattr(self, "get", lambda: to))

gymnasium.register("Slide-v0", Slide, max_episode_steps=12)
gymnasium.register("Slide-v1", Hidden, max_episode_steps=12)

def by_observation(obs): return obs["place"] > 1
def by_info(info, bound=1): return info["place"] > bound
def by_env(reward, env): return env.place > 1
def by_all(**given): return given["observation"]["place"][0] > 1 and given["action"].shape == (1,)
def leans(observation): return observation[1] < -0.03
def unknown(state): return True
def raises(info): return info["plaec"]
def forgets(info): pass
def measures(info): return info["place"]
"""
ENV, FAR = "slide:Slide-v0", "info:place>1"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The current folder, with the module, a `policy`, and a file in which the first of two
    episodes passes the place 1, though the file and the task both deny any success."""
    folder = tmp_path_factory.mktemp("slide")
    (folder / "slide.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        env, rows = demograft.make_env(ENV), []
        for seed, speed in enumerate((0.9, 0.1)):
            seen, _ = env.reset(seed=seed)
            for step in range(12):
                action = np.float32([speed - step / 100])
                after, reward, *_ = env.step(action)
                rows.append((seen["place"], action, reward, step == 11, False))
                seen = after
        names = "observations", "actions", "rewards", "timeouts", "success"
        np.savez("log.npz", **dict(zip(names, map(np.array, zip(*rows)))))
        random_policy(ENV, folder / "policy")
        demograft.load("log.npz", env=ENV, out="plain")
        demograft.load("log.npz", env=ENV, success="slide:by_info", out="judged")
        yield folder
    del sys.modules["slide"]


def column(table, name):
    return Table(table).read([name])[name]


@pytest.mark.parametrize(
    "success",
    [FAR, "info:is_far", *(f"slide:by_{k}" for k in ("observation", "info", "env", "all"))],
)
def test_each_spelling_judges_a_file(success, home, tmp_path):
    audit = demograft.load("log.npz", env=ENV, success=success, out=tmp_path / "demos")
    assert [each["success"] for each in audit["files"][0]["episode_reports"]] == [True, False]
    due = column("plain", "reward") > -1
    assert column(tmp_path / "demos", "success").tolist() == due.tolist()
    assert column(tmp_path / "demos", "state_exact").all()
    assert not column("plain", "success").any()


@pytest.mark.parametrize(
    ("success", "message"),
    [
        ("info:place", r"is no flag.*'info:place>=0.9'"),
        ("info:plaec", r"had no 'plaec'.*'is_far', 'place'"),
        ("info:place=>1", "is not understood"),
        ("by_info", "is not understood"),
        (
            "slide:unknown",
            r"'state'.*observation \(or obs\), info, reward, action, terminated and env",
        ),
        ("slide:raises", r"KeyError at slide.py, line \d+"),
        ("slide:forgets", "returned None"),
        ("slide:measures", "True or False"),
        ("slide:missing", "no such function"),
        ("nowhere:f", "no module 'nowhere'"),
    ],
)
def test_a_mistake_gets_one_message(success, message, home):
    with pytest.raises(DemograftError, match=message):
        demograft.audit("log.npz", env=ENV, success=success)


def test_rows_that_do_not_replay_are_judged_by_what_they_recorded(home, tmp_path):
    log = dict(np.load("log.npz"))
    np.savez(tmp_path / "other.npz", **log | {"actions": -log["actions"]})
    judged = {"env": ENV, "success": "slide:by_observation", "accept_mismatch": True}
    demograft.load(tmp_path / "other.npz", out=tmp_path / "demos", **judged)
    assert not column(tmp_path / "demos", "state_exact").any()
    listed, due = (demograft.episodes(each) for each in (tmp_path / "demos", "judged"))
    assert [each["success_step"] for each in listed] == [each["success_step"] for each in due]


def test_the_task_says_nothing_of_a_definition_that_it_lacks(home):
    assert "success" not in Table("plain").task.model_dump()


def test_a_file_cannot_choose_the_function(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(DemograftError, match=r"may not choose what code runs.*--success"):
        demograft.augment("judged", env=ENV, policy="policy", out=tmp_path / "out")
    monkeypatch.delitem(sys.modules, "slide")
    demograft.load("judged", out=tmp_path / "again")
    assert "slide" not in sys.modules
    assert column(tmp_path / "again", "success").tolist() == column("judged", "success").tolist()


def test_a_table_is_judged_again_by_another_or_an_edited_definition(home, tmp_path):
    place = 2 + column("plain", "reward")  # or as far short of 2 as it is beyond
    demograft.load("log.npz", env="slide:Slide-v1", out=tmp_path / "replayed")
    for table in map(Table, ("plain", "judged", tmp_path / "replayed")):
        task = task_for(table, None, None, "info:place>0.5")
        assert judged_rows(task, table).tolist() == (place > 0.5).tolist()
    assert restoring(task, table).routes is not None
    (home / "edited.py").write_text("def far(info): return info['place'] > 9")
    demograft.load("log.npz", env=ENV, success="edited:far", out=tmp_path / "demos")
    (home / "edited.py").write_text("def far(info): return info['place'] > 1.0")
    del sys.modules["edited"]
    demos = Table(tmp_path / "demos")
    assert not column(demos.path, "success").any()
    again = judged_rows(task_for(demos, None, None), demos)
    assert again.tolist() == column("judged", "success").tolist()


def test_make_env_reports_it(home):
    env = demograft.make_env(ENV, success=FAR)
    env.reset(seed=0)
    said = [env.step(np.ones(1, np.float32))[4] for _ in range(8)]
    assert [each["is_success"] for each in said] == [each["place"] > 1 for each in said]
    assert said[-1]["is_success"]


@pytest.mark.slow
def test_tables_and_policies_remember_it(home, tmp_path):
    """The reward is dense, and `graft` learns to succeed all the same."""
    small = {"steps": 300, "clone_steps": 100, "hidden": [16], "simulations": 4, "workers": 1}
    training = demograft.train("graft", demos="judged", out=tmp_path / "graft", **small)
    assert training["settings"]["objective"] == "success"
    metrics = demograft.evaluate(tmp_path / "graft", env=ENV, episodes=4)
    assert metrics["success_rate"] > 0
    other = demograft.evaluate(tmp_path / "graft", env=ENV, episodes=4, success="info:place>9")
    assert other["success_rate"] == 0
    scenes = {"policy": tmp_path / "graft", "scenes": 3, "rollouts": 1, "stride": 6, "hold": 2}
    assert demograft.augment("judged", out=tmp_path / "more", **scenes)["failed_scenes"] < 3


def test_the_batched_path_judges_observations_and_leaves_info_to_gymnasium(home, tmp_path):
    np.savez("hopper.npz", **flat(make_episodes("Hopper-v5", 2, 30, scale=0.5)))
    demograft.load("hopper.npz", env="Hopper-v5", success="slide:leans", out=tmp_path / "demos")
    rows = Table(tmp_path / "demos").read(["step", "observation", "success"])
    goes_on = rows["step"][1:] > 0
    due = rows["observation"][1:, 1][goes_on] < -0.03
    assert rows["success"][:-1][goes_on].tolist() == due.tolist()
    assert 0 < due.mean() < 1
    for success, path in (("slide:leans", "batched"), ("info:x_position>1", "gymnasium")):
        assert demograft.check_env("Hopper-v5", success=success, steps=40)["path"] == path


@pytest.mark.slow
def test_init_writes_it_and_copies_the_module(home, tmp_path):
    (home / "bound.py").write_text("BOUND = 1\n")
    (home / "far.py").write_text("import bound\ndef far(env): return env.place > bound.BOUND\n")
    demograft.init(tmp_path, demos="log.npz", env=ENV, success="far:far", recipe="quick")
    assert {"far.py", "bound.py", "slide.py"} <= {each.name for each in tmp_path.glob("envs/*")}
    assert demograft.check(tmp_path)["task"]["success"] == "far:far"
