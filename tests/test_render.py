"""`render`, which copies a table with frames."""

import shutil
from queue import SimpleQueue

import numpy as np
import pandas as pd
import pytest
from drawn_envs import dot_at
from helpers import ROOT, contents, random_policy
from test_cameras import RING, SIZE, assert_shows, colored, draws

import demograft
from demograft import DemograftError, MissingProgram
from demograft.rendering import shards
from demograft.rendering.cameras import open_cameras
from demograft.rendering.episodes import Replayer, stored_episodes
from demograft.rendering.framing import choose_cameras
from demograft.rendering.view import View
from demograft.simulation.tasks import task_for
from demograft.trajectories.frames import open_frames
from demograft.trajectories.reader import Table

FAST = {"cameras": ["above"], "size": SIZE, "quality": "fast", "workers": 1}
RANDOM = {"random_lights": 1, "random_colors": 0.3, "random_cameras": 1}


def recorded(folder, env, episodes=3, **env_args):
    policy = random_policy(env, folder / "policy")
    played = {"env": env, "env_args": env_args, "episodes": episodes, "stochastic": True}
    demograft.record(policy, **played, out=folder / "demos")
    return folder / "demos"


def branched(demos, **settings):
    out, policy = demos.with_name("rollouts"), demos.with_name("policy")
    demograft.augment(demos, policy=policy, out=out, rollouts=2, horizon=5, stride=6, **settings)
    return out


def frames_of(table, camera="above"):
    return open_frames(table).read(camera, 0, Table(table).rows)


def observations(table):
    return Table(table).read(["observation"])["observation"]


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("ring"), RING)


@pytest.fixture
def small_shards(monkeypatch):
    """Of four rows, so that episodes are cut too."""
    monkeypatch.setattr(shards, "KEY_INTERVAL", 4)
    monkeypatch.setattr(shards, "SHARD_PIXELS", 1)


@draws
@pytest.mark.parametrize("scenes", [0, 2])
def test_rollouts_keep_their_rows_and_side_files_and_get_true_frames(
    demos, scenes, tmp_path, small_shards
):
    table, out = branched(demos, scenes=scenes, variants=[{"mass": [0.5, 8]}]), tmp_path / "out"
    counts = demograft.render(table, out=out, **FAST)
    pd.testing.assert_frame_equal(pd.read_parquet(out), pd.read_parquet(table))
    beside = {k: v for k, v in contents(table).items() if k.startswith("_s")}
    assert beside.items() <= contents(out).items()
    assert counts["frames"] == len(observations(table)) == 30 + 6 * scenes
    for frame, observation in zip(frames_of(out), observations(table)):
        assert_shows(frame, observation)


@draws
def test_a_replay_that_is_not_what_happened_is_refused(tmp_path):
    table = branched(recorded(tmp_path, RING, episodes=1, noise=3.0))
    with pytest.raises(DemograftError, match=r"episode \d has to be replayed .* with --scenes"):
        demograft.render(table, out=tmp_path / "out", **FAST)
    assert not (tmp_path / "out").exists()


def test_a_scene_that_the_states_lack_is_replayed_from_its_seed_or_refused(demos):
    table = Table(demos)
    task = task_for(table, None, None)
    whole, replayer = next(stored_episodes(task, table)), Replayer(task, table.metadata, "demos")
    (roof,) = (place for field, place in task.mujoco_fields if field.field == "body_pos")
    episode = whole | {"simulator_state": whole["simulator_state"].copy()}
    episode["simulator_state"][:, roof] = np.nan
    found = replayer.complete(episode)["simulator_state"]
    np.testing.assert_array_equal(found[:, roof], whole["simulator_state"][:, roof])
    del episode["seed"]
    with pytest.raises(DemograftError, match=r"has no model.body_pos\[roof\], and no seed"):
        replayer.complete(episode)


@pytest.mark.parametrize("name", ["Dot", "Engine"])
def test_an_environments_own_render_needs_no_opengl(name, tmp_path, monkeypatch, small_shards):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    demos = recorded(tmp_path, env := f"drawn_envs:Drawn{name}-v0")
    demograft.evaluate(tmp_path / "policy", env=env, episodes=2, seed=5, out=tmp_path / "played")
    assert choose_cameras(task_for(Table(demos), None, None), Table(demos)) == ["render"]
    for table in (demos, tmp_path / "played"):
        out = tmp_path / f"drawn-{table.name}"
        demograft.render(table, out=out, cameras=["render"], size=32, workers=1)
        np.testing.assert_array_equal(frames_of(out, "render"), [*map(dot_at, observations(table))])
        for each in (table, out):
            counts = demograft.video(each, out=tmp_path / "v.mp4", episodes=2, width=64)
            assert counts == {"episodes": 2, "frames": 6}
    with pytest.raises(DemograftError, match="cannot be randomised"):
        demograft.render(demos, out=tmp_path / "no", cameras=["render"], random_lights=1)


@draws
@pytest.mark.parametrize("kind", RANDOM)
def test_each_episode_has_a_look_of_its_own(demos, kind):
    task = task_for(Table(demos), None, None)
    episode = next(stored_episodes(task, Table(demos)))
    rows = {name: each[[0, 0, 0]] for name, each in episode.items()} | {"episode_id": [0, 1, 0]}
    settings = demograft.RenderSettings(cameras=["above"], size=32, quality="fast", **{kind: 1})
    with open_cameras(task, settings) as cameras:
        first, second, again = cameras.draw(rows)["above"].astype(int)
    assert np.abs(first - second).mean() > 1
    np.testing.assert_array_equal(first, again)


@draws
@pytest.mark.slow
def test_bytes_depend_on_the_seed_and_not_on_workers_or_interruptions(
    demos, tmp_path, small_shards, monkeypatch
):
    def render(name, **settings):
        demograft.render(demos, out=tmp_path / name, **FAST | RANDOM | settings)
        return contents(tmp_path / name)

    due, paint, painted = render("whole"), shards.Painter.paint, []
    assert render("other", seed=1) != due

    def failing(painter, shard):
        if shard.index == 2 and 2 not in painted:
            painted.append(2)
            raise KeyboardInterrupt
        painted.append(shard.index)
        return paint(painter, shard)

    with monkeypatch.context() as patch:
        patch.setattr(shards.Painter, "paint", failing)
        patch.setattr("demograft.simulation.sharding.SHARDS_PER_THREAD", 1)
        with pytest.raises(KeyboardInterrupt):
            render("resumed")
        assert render("resumed") == due
    assert painted.count(1) == 1

    def only_samples(painter, shard):  # so that another process has to draw the rest
        assert len(shard.rows) == 1
        return paint(painter, shard)

    monkeypatch.setattr(shards.Painter, "paint", only_samples)
    monkeypatch.setattr("demograft.rendering.workers.SimpleQueue", WithoutFirst)
    assert render("shared", workers=2) == due


class WithoutFirst(SimpleQueue):
    """The idle painters, without the one of this process."""

    def put(self, item):
        if not isinstance(getattr(item, "__self__", None), shards.Painter):
            super().put(item)


@draws
def test_cameras_that_were_drawn_alike_stay(demos, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    demograft.render(demos, out=first, **FAST)
    demograft.render(first, out=second, **FAST | {"cameras": ["robot0:eye:fovy=60"]})
    assert open_frames(second).view["cameras"] == ["above", "robot0:eye:fovy=60"]
    np.testing.assert_array_equal(frames_of(second), frames_of(first))
    demograft.render(second, out=second, **FAST | {"size": 16})
    assert open_frames(second).cameras == {"above": (16, 16)}


def test_nothing_else_is_replaced_or_read_and_a_lack_of_opengl_is_named(
    demos, tmp_path, monkeypatch
):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.raises(DemograftError, match="a table that render did not make"):
        demograft.render(demos, out=demos, **FAST)
    with pytest.raises(MissingProgram, match=r"apt install libosmesa6$"):
        demograft.render(demos, out=tmp_path / "out", **FAST)
    assert not list(tmp_path.iterdir())
    (shutil.copytree(demos, tmp_path / "linked") / "_notes.json").symlink_to(ROOT / "LICENSE")
    with pytest.raises(DemograftError, match="link to outside"):
        demograft.render(tmp_path / "linked", out=tmp_path / "out", **FAST)


@draws
def test_chosen_cameras_see_every_scene_from_this_side_of_the_screen(demos):
    task = task_for(Table(demos), None, None)
    view = View(cameras=choose_cameras(task, Table(demos)), size=SIZE, quality="fast")
    assert view.names == ["scene", "robot0:eye"]
    simulator, ids = task.simulator(8), np.arange(8)
    simulator.reset(ids, ids + 100)
    with open_cameras(task, view) as cameras:
        frames = cameras(simulator, ids)["scene"]
    assert min(colored(frames, each).sum(axis=(1, 2)).min() for each in range(3)) >= 3


@draws
@pytest.mark.parametrize("name", ["demos", "rollouts"])
def test_the_first_releases_tables_are_drawn(name, tmp_path):
    table = ROOT / "tests/released/1" / name
    demograft.render(table, out=tmp_path / "out", **FAST | {"cameras": ["render"]})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), pd.read_parquet(table))
    assert len(np.unique(frames_of(tmp_path / "out", "render"), axis=0)) > 1
