"""Environments that have no save_state are saved and restored unaided."""

import json
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import contents, matrix
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from own_envs import Errands
from test_own_envs import augmented, recorded

import demograft
from demograft import DemograftError
from demograft.simulation.restoring.exactness import verify
from demograft.simulation.restoring.replays import replayed
from demograft.simulation.restoring.verification import in_random_play
from demograft.simulation.snapshots import values
from demograft.simulation.steps import Route
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table

ERRANDS, CRANE = "own_envs:Errands-v0", "own_envs:Crane-v0"
NUMBERS = (st.booleans(), st.integers(-(2**53), 2**53), st.floats(allow_nan=False))
VALUES = st.one_of(
    st.none(),
    *NUMBERS,
    *(st.lists(each).map(kind) for each in NUMBERS for kind in (list, tuple, deque, set)),
    st.lists(st.tuples(NUMBERS[1], NUMBERS[1])),
    st.floats(width=32, allow_nan=False).map(np.float32),
    arrays.arrays(st.sampled_from(["float32", "int32", "bool", "uint8"]), (2, 3)),
)


@given(VALUES)
def test_a_value_comes_back_from_its_numbers_with_its_type(value):
    form, numbers = values.encode(value)
    again = values.decode(values.Form.from_code(form.code), numbers, None)
    if isinstance(value, set):
        assert again == value
    else:
        assert repr(again) == repr(value)


def played(env, actions, seed=7):
    env.reseed(seed)
    return np.array([np.hstack(env.step(np.float32(each))[:3]) for each in actions])


@pytest.mark.parametrize(
    "env",
    [
        ERRANDS, "own_envs:WrappedErrands-v0", CRANE, "Pendulum-v1", "MountainCarContinuous-v0",
        pytest.param("Pusher-v5", marks=pytest.mark.oldest), "AdroitHandRelocateSparse-v1",
        "AntMaze_UMaze-v5",
    ],
)  # fmt: skip
def test_a_used_copy_continues_from_a_snapshot_to_the_last_bit(env):
    task, rng = in_random_play(make_task(env)).task, np.random.default_rng(0)
    first, second = task.instance(), task.instance()
    actions = rng.uniform(-1, 1, (3, 10, task.spec.action_size))
    for seed, steps in ((100, 0), (101, 1), (102, 10)):
        first.reset(seed)
        second.reset(seed + 100)
        played(first, actions[0, :steps])
        played(second, actions[1])
        second.restore(state := first.save())
        np.testing.assert_equal(second.save(), state)
        due, found = played(first, actions[2]), played(second, actions[2])
        np.testing.assert_array_equal(found, due)


def test_state_that_random_play_never_reaches_is_learned_and_constants_are_not():
    task, shops = make_task(ERRANDS), Errands.SHOPS.copy()
    task = verify(task, [replayed(task.instance(), Route(5, {}, np.ones((12, 1))))]).task
    first, second = task.instance(), task.instance()
    first.reset(1)
    second.reset(2)
    played(first, np.ones((9, 1)))
    second.restore(first.save())
    assert (second.env.unwrapped.has_key, second.env.unwrapped.keys) == (True, [8])
    np.testing.assert_array_equal(Errands.SHOPS, shops)
    names = {part.name for part in task.state_parts}
    assert {"env.cart.motion", "env.counts['paid'][1]", "env.weather.wind"} <= names
    assert not names & {"env.terrain", "env.when", "env.log", "env._np_random_seed"}


def test_the_scene_is_named_and_a_restored_state_can_be_observed():
    task = make_task(CRANE)
    scene = {part.name: part.moved.tolist() for part in task.state_parts if part.moved.any()}
    assert scene == {
        "model.body_pos[tower]": [True, False, False],
        "model.opt.gravity": [False, False, True],
    }
    observe = task.observer(env := task.instance())
    seen, state = env.reset(3), env.save()
    env.reset(4)
    env.restore(state)
    np.testing.assert_array_equal(observe(), seen)


def test_a_divergence_is_reported_once():
    env = make_task(CRANE).instance()
    env.reset(0)
    env.restore({"qvel": np.array([1e300])})
    assert [env.step(np.zeros(2)).diverged for _ in range(2)] == [True, False]


def test_of_what_lags_in_mujoco_only_that_is_learned_which_a_step_reads():
    found = in_random_play(make_task(CRANE))
    assert ([each.name for each in found.task.layout.learned], found.miss) == (
        ["data.site_xpos"],
        None,
    )


def test_an_environment_is_restored_by_replay_where_snapshots_fail():
    assert demograft.check_env("own_envs:Secretive")["restored_by"] == "replay"
    assert demograft.check_env(ERRANDS)["restored_by"] == "snapshot"


def test_a_wrappers_time_limit_is_the_tasks_and_starts_afresh_in_a_branch():
    task = make_task("own_envs:WrappedErrands-v0")
    assert task.spec.max_episode_steps == 30
    env = task.instance()
    env.reset(0)
    played(env, np.zeros((29, 1)))
    env.restore(env.save())
    assert [env.step(np.zeros(1)).truncated for _ in range(30)] == [False] * 29 + [True]


@pytest.mark.parametrize(("age", "length"), [(57, 3), (59, 1), (60, 9), (75, 9)])
def test_a_branch_from_beyond_the_environments_own_limit_goes_on(age, length):
    task, ids, rng = make_task(ERRANDS), np.arange(1), np.random.default_rng(0)
    env, simulator = task.instance(), task.simulator(1)
    env.reset(0)
    seen = played(env, np.zeros((age, 1)))[-1:, :-2]
    start = {"simulator_state": env.save()["simulator_state"][None], "observation": seen}
    simulator.restore(ids, start, 9, rng)
    while simulator.running().size:
        simulator.step(ids, np.zeros((1, 1)))
    assert simulator.age[0] == length


def test_an_approximate_start_observes_what_is_there():
    task, ids = make_task(CRANE), np.arange(1)
    env, simulator = task.instance(), task.simulator(1)
    seen = env.reset(3)
    start = {name: each[None] for name, each in env.save().items()}
    start |= {"observation": 1 + seen[None], "state_exact": np.zeros(1, bool)}
    simulator.restore(ids, start, 1, np.random.default_rng(0))
    np.testing.assert_array_equal(simulator.observation[0], seen)


def rewritten(folder, change, layout):
    """The table in `folder`, with `change` applied to its states, under another `layout`."""
    (part,) = folder.glob("*.parquet")
    table = pq.read_table(part)
    about = json.loads(table.schema.metadata[b"demograft"]) | {"state_layout": layout}
    states = change(matrix(table["simulator_state"].to_pandas()))
    table = table.drop_columns("simulator_state")
    if states.size:
        table = table.append_column("simulator_state", pa.array(list(states)))
    pq.write_table(table.replace_schema_metadata({"demograft": json.dumps(about)}), part)


def test_a_table_names_its_layout_and_is_read_by_those_names(tmp_path):
    assert recorded(tmp_path, ERRANDS, 1)["state_exact"].all()
    recorded(again := tmp_path / "again", ERRANDS, 1)
    assert contents(again / "demos") == contents(tmp_path / "demos")
    due, layout = augmented(tmp_path), Table(tmp_path / "demos").metadata.state_layout
    assert layout == Table(tmp_path / "rollouts").metadata.state_layout
    moved = layout[0]["size"]
    rewritten(tmp_path / "demos", lambda x: np.roll(x, -moved, axis=1), [*layout[1:], layout[0]])
    pd.testing.assert_frame_equal(augmented(tmp_path, "second"), due)
    rewritten(tmp_path / "demos", lambda x: x[:, :3], None)
    with pytest.raises(DemograftError, match="demos: its simulator_state has 3 values"):
        augmented(tmp_path, "third")


def test_a_table_from_before_layouts_still_branches(tmp_path):
    demos = recorded(tmp_path, "Reacher-v5", 1)
    rewritten(tmp_path / "demos", lambda x: x[:, :0], None)
    rows = augmented(tmp_path, rollouts=1).query("step == 1")
    following = demos["observation"][rows["source_step"] + 1]
    np.testing.assert_allclose(matrix(rows["observation"]), matrix(following), atol=1e-6)

    task = make_task(CRANE)  # Those tables held act, mocap_pos and mocap_quat, in that order.
    adapted = task.adapt_state(np.arange(8.0)[None])[0]
    parts = {part.name: adapted[part.place].tolist() for part in task.state_parts[2:]}
    assert (parts["data.act"], parts["data.mocap_pos"]) == ([0], [1, 2, 3])
    assert np.isnan(parts["model.body_pos[tower]"]).all()


@pytest.mark.slow
@pytest.mark.simulator("metaworld")
def test_meta_world_restores_and_its_copies_agree():
    arguments = {"env_name": "pick-place-v3"}
    task = make_task("metaworld:Meta-World/MT1", arguments)
    first, second, actions = task.instance(), task.instance(), np.full((5, 4), 0.5)
    np.testing.assert_array_equal(first.reset(1), second.reset(1))
    second.reset(2)
    played(first, actions)
    second.branch(first.save(), 0)
    np.testing.assert_array_equal(played(second, -actions), played(first, -actions))
    assert task.spec.max_episode_steps == 500
