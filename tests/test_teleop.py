"""`teleop` without a browser: the session, the controls, the table, and who may connect."""

import io
import json
import shlex
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import drawn_envs
import gymnasium
import httpx
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import matrix, policy_for, random_policy
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import demograft
from demograft import DemograftError
from demograft.base.outputs import growing_folder
from demograft.base.params_file import parse_yaml
from demograft.rollouts.windows import true_observation
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task
from demograft.teleoperation import controls, server
from demograft.teleoperation.messages import MESSAGES
from demograft.teleoperation.recording import KIND, Recording
from demograft.teleoperation.screen import Screen
from demograft.teleoperation.session import Session
from demograft.teleoperation.take import Take
from demograft.teleoperation.teleop import _study_command

DOT, ENGINE, LIMIT = "DrawnDot-v0", "DrawnEngine-v0", {"max_episode_steps": 12}


class Operator:
    """Sends messages to a session, on a clock of its own."""

    def __init__(self, task, out, resources):
        resources.enter_context(growing_folder(out, KIND))
        recording, self.now = Recording(task, out), 0.0
        screen = Screen(recording.task, [], 32, resources)
        takes = partial(Take, recording.task.simulator(1), policy=None, sensor=true_observation)
        self.session = Session(recording, screen, takes, 5)

    def send(self, kind, **fields):
        self.session.handle(MESSAGES.validate_python({"type": kind, **fields}), self.now)

    def wait(self, seconds):
        for _ in range(round(100 * seconds)):
            self.now += 0.01
            self.session.advance(self.now)

    def tap(self, *action, steps=1):
        self.send("drive", action=action, change=[0, 0], held=True, tapped=steps)
        self.send("drive", action=[0, 0], change=[0, 0], held=False)
        self.wait(0.1 * steps + 0.01)


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module", params=[DOT, ENGINE])
def task(request):
    return make_task(request.param, LIMIT)


MOVES = st.tuples(st.sampled_from([-1, 0.5, 3]), st.sampled_from([-0.25, 1]))


@settings(max_examples=6)
@given(events=st.lists(MOVES | st.integers(0, 9), max_size=10), last=MOVES)
def test_a_kept_episode_is_what_is_left_after_rewinds_and_replays_from_its_seed(
    task, tmp_path_factory, events, last
):
    out, due, moment = tmp_path_factory.mktemp("kept") / "demos", [], 0
    with ExitStack() as resources:
        operator = Operator(task, out, resources)
        for event in (*events, last):
            if isinstance(event, int):
                operator.send("scrub", moment=event)
                moment = min(event, len(due))
            else:
                operator.tap(*event)
                due, moment = [*due[:moment], event], moment + 1
            picture = np.array(Image.open(io.BytesIO(operator.session.picture())), float)
            start = gymnasium.make(DOT).reset(seed=5)[0]
            place = start + np.clip(due[:moment], -1, 1).sum(0)
            assert abs(picture - drawn_envs.dot_at(place)).mean() < 3
        operator.send("keep")
    rows = pd.read_parquet(out)
    np.testing.assert_array_equal(matrix(rows["action"]), np.clip(due, -1, 1))
    np.testing.assert_allclose(rows["final_observation"].iloc[-1], place, 1e-6)
    assert rows["truncated"].tolist() == [False] * (len(due) - 1) + [True]
    assert rows["state_exact"].all()


def test_time_runs_while_a_key_is_held_or_by_the_clock_and_a_replay_loses_nothing(
    tmp_path, resources
):
    operator = Operator(make_task(DOT, LIMIT), tmp_path / "demos", resources)
    take = operator.session.take
    operator.tap(1, 0)
    operator.wait(5)
    assert len(take) == 1
    operator.send("drive", action=[None, 1], change=[-0.5, 0], held=True, tapped=1)
    operator.wait(0.25)
    assert [each.choice.action[0].tolist() for each in take.steps[1:]] == [
        [0.5, 1],
        [0, 1],
        [-0.5, 1],
    ]
    operator.send("drive", action=[0, 0], change=[0, 0], held=False)
    operator.send("clock", speed=0.1, waits=False)
    operator.wait(2.5)
    assert len(take) == 7
    operator.wait(4.8)
    assert (len(take), operator.session.mode) == (12, "replaying")
    operator.tap(1, 1)
    operator.wait(5)
    assert (len(take), operator.session.moment, operator.session.mode) == (12, 12, "paused")
    operator.send("discard")
    assert (len(operator.session.take), operator.session.take.seed) == (0, 5)
    assert not (tmp_path / "demos").exists()


def keep_one(task, out):
    with ExitStack() as resources:
        (operator := Operator(task, out, resources)).tap(1, 0, steps=3)
        operator.send("keep")


def test_the_same_command_adds_to_the_table_and_no_other_replaces_it(tmp_path):
    task, out = make_task(DOT), tmp_path / "demos"
    for _ in range(3):
        keep_one(task, out)
    (out / "part-000001.parquet").unlink()
    keep_one(task, out)
    rows = pd.read_parquet(out).query("step == 0")
    assert (rows["episode_id"].tolist(), rows["seed"].tolist()) == ([0, 2, 3], ["5", "7", "6"])
    assert [each["length"] for each in demograft.episodes(out)] == [3, 3, 3]
    assert [each.name for each in tmp_path.iterdir()] == ["demos"]

    with pytest.raises(DemograftError, match=r"was recorded with .*Give the same task"):
        keep_one(make_task(DOT, LIMIT), out)
    with pytest.raises(DemograftError, match="this command did not make"):
        demograft.record(random_policy(DOT, tmp_path / "policy"), env=DOT, episodes=1, out=out)
    demograft.load(out, env=DOT, out=tmp_path / "loaded")
    assert set(pd.read_parquet(tmp_path / "loaded")["driver"]) == {"operator"}
    with pytest.raises(DemograftError, match="this command did not make"):
        keep_one(task, tmp_path / "loaded")
    with growing_folder(out, KIND), pytest.raises(DemograftError, match="another run is writing"):
        keep_one(task, out)


@pytest.mark.parametrize(
    ("actions", "kinds"),
    [
        (Box(-1, 1, (4,)), ["velocity"] * 3 + ["toggle"]),
        (Box(-np.inf, np.inf, (12,)), ["velocity"] * 12),
        (Box(0, 512, (2,)), ["position"] * 2),
        (Discrete(6, start=3), ["choice"]),
        (MultiDiscrete([2, 3, 5]), ["choice"] * 3),
        (Dict(arm=Box(-1, 1, (6,)), grip=Discrete(2)), ["velocity"] * 6 + ["toggle"]),
    ],
)
def test_each_action_has_keys_of_its_own(actions, kinds):
    found = controls.default_controls(Task(policy_for(actions).task))
    assert [each.kind for each in found] == kinds
    for device in ("keys", "pad"):
        bound = [name for each in found for name in getattr(each, device) if name]
        assert len(set(bound)) == len(bound)
    assert all(np.isfinite([each.low, each.high]).all() for each in found)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Humanoid-v5", {}, "has 17 actions, which are too many for the keys"),
        ("DrawnBlind-v0", {}, "cannot be drawn"),
        (DOT, {"cameras": ["top"]}, "no camera 'top'"),
        (DOT, {"port": 70_000}, "port"),
    ],
)
def test_what_cannot_be_driven_is_refused_at_once(tmp_path, env, options, message):
    with pytest.raises(DemograftError, match=message):
        demograft.teleop(env=env, out=tmp_path / "demos", **{"port": 0} | options)
    assert not [*tmp_path.iterdir()]


@given(
    st.one_of(
        st.text("a-b 0.e1'{:", max_size=6),
        st.sampled_from(["No", "null", "True", 3, [1, "a"], None]),
    )
)
def test_the_last_command_repeats_the_arguments(value):
    words = shlex.split(_study_command(Path("my demos"), DOT, {"key": value}, "info:a>=1"))
    assert words[2:5] == ["my demos-study", "--demos", "my demos"]
    assert parse_yaml(words[8].removeprefix("key="), "") == value
    assert words[9:11] == ["--success", "info:a>=1"]


def test_only_the_page_with_the_token_connects_and_only_once(tmp_path, resources, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    session = Operator(make_task(DOT), tmp_path / "demos", resources).session
    address = resources.enter_context((own := server.Server()).listening(0))
    threading.Thread(target=own.run, args=(session, {}), daemon=True).start()
    origin, token = address.split("/?")
    assert origin.startswith("http://127.0.0.1:")
    for path in ("/", "/?token=", "/?token=é", "/socket", f"/?{token}x", f"/other?{token[:-1]}"):
        assert httpx.get(origin + path, trust_env=False).status_code == 403
    page = httpx.get(address, trust_env=False)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    with pytest.raises(DemograftError, match="is in use"):
        resources.enter_context(server.Server().listening(int(origin.rpartition(":")[2])))

    opened = partial(connect, f"ws{origin[4:]}/socket?{token}", proxy=None)
    for other in (None, "null", "http://example.org", origin + "0"):
        with pytest.raises(InvalidStatus, match="403"), opened(origin=other):
            pass
    with opened(origin=origin) as first:
        assert json.loads(first.recv())["setup"]["cameras"] == ["render"]
        with opened(origin=origin) as second, pytest.raises(ConnectionClosed, match="4001"):
            second.recv()
        for wrong, words in (
            ("{", "not understood"),
            ('{"type": "look", "camera": "x"}', "no camera"),
        ):
            first.send(wrong)
            while words not in str(first.recv(30)):
                pass
        first.send(
            json.dumps(
                {"type": "drive", "action": [1, 0], "change": [0, 0], "held": False, "tapped": 1}
            )
        )
        while '"steps": 1' not in str(first.recv(30)):
            pass
    with opened(origin=origin) as again:
        again.recv()
        assert json.loads(again.recv())["state"]["steps"] == 1
