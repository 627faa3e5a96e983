"""Observations that hold images: those are cameras, and the rest is the state."""

import pickle
import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from image_envs import ENVS, picture

import demograft
from demograft import DemograftError
from demograft.base import spaces
from demograft.base.images import observed_cameras, part_at
from demograft.rendering.cameras import open_cameras
from demograft.rendering.framing import choose_cameras
from demograft.rendering.view import View
from demograft.simulation.tasks import make_task
from demograft.trajectories.frames import open_frames
from demograft.trajectories.reader import Table

NESTED, SIDE = "image_envs:Nested-v0", 16
CAMERAS = {"Nested-v0": "top", "Paired-v0": "0", "Wrapped-v0": "wrist_image"}


def logged(name, episodes=3):
    """Episodes of the plain environment, with its own observations."""
    env, found = gymnasium.make(name), []
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        env.action_space.seed(seed)
        steps, ended = [], False
        while not ended:
            following, reward, _, ended, _ = env.step(action := env.action_space.sample())
            steps.append((observation, action, reward))
            observation = following
        found.append(dict(zip(("observations", "actions", "rewards"), map(list, zip(*steps)))))
    return found


def frames_in(table, camera):
    return np.array(list(open_frames(table).stream(camera, 0, Table(table).rows)))


def assert_shows_its_states(table, camera):
    places = np.stack(pd.read_parquet(table)["observation"])
    np.testing.assert_array_equal(frames_in(table, camera), [picture(each) for each in places])


@pytest.fixture(scope="module", params=ENVS)
def demos(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    (folder / "log.pkl").write_bytes(pickle.dumps(logged(request.param)))
    env = f"image_envs:{request.param}"
    demograft.load(folder / "log.pkl", env=env, out=folder / "demos")
    demograft.train("bc", env=env, demos=folder / "demos", out=folder / "bc", steps=2)
    return folder, env, CAMERAS[request.param]


def test_a_log_of_the_environments_own_observations_loads_with_states_and_frames(demos):
    table = demos[0] / "demos"
    rows = pd.read_parquet(table)
    assert np.stack(rows["observation"]).shape == (18, 2)
    assert rows["state_exact"].all()
    assert_shows_its_states(table, demos[2])
    assert choose_cameras(make_task(demos[1]), Table(table)) == [demos[2]]


def test_branches_are_drawn_with_the_observed_images(demos, tmp_path):
    folder, _, camera = demos
    given = {"policy": folder / "bc", "rollouts": 1, "horizon": 2, "stride": 4, "workers": 1}
    demograft.augment(folder / "demos", out=tmp_path / "more", **given)
    demograft.render(tmp_path / "more", cameras=[camera], size=SIDE, out=tmp_path / "r", workers=1)
    assert_shows_its_states(tmp_path / "r", camera)


def test_make_env_gives_whole_observations_from_stored_starts(demos):
    folder, name, camera = demos
    env = demograft.make_env(name, folder / "demos", cameras=[camera], size=SIDE)
    for seen in (env.reset(seed=1)[0], env.step(np.float32([1, 1]))[0]):
        assert env.observation_space.contains(seen)
        place = spaces.flatten(env.observation_space["state"], seen["state"])
        np.testing.assert_array_equal(seen["pixels"][camera], picture(place))


@pytest.mark.slow
def test_policies_act_alike_on_the_environments_own_observations(demos, tmp_path):
    folder, name, camera = demos
    demograft.render(folder / "demos", cameras=[camera], size=20, out=tmp_path / "r", workers=1)
    settings = {"cameras": [camera], "state": [0], "steps": 2, "batch_size": 4, "workers": 1}
    demograft.train("bc", demos=tmp_path / "r", out=tmp_path / "student", **settings)
    for trained in (folder / "bc", tmp_path / "student"):
        policy, out = demograft.load_policy(trained), tmp_path / f"played-{trained.name}"
        demograft.evaluate(trained, env=name, episodes=1, seed=5000, out=out, workers=1)
        env = gymnasium.make(name.partition(":")[2])
        seen, _ = env.reset(seed=5000)
        for due in pd.read_parquet(out)["action"]:
            np.testing.assert_allclose(policy.predict(seen)[0], due, atol=1e-6)
            seen = env.step(due)[0]
    paired = demograft.make_env(name, cameras=[camera], size=20).reset(seed=0)[0]
    assert np.array_equal(policy.predict(paired)[0], policy.predict(paired["state"])[0])


def test_images_that_no_method_gives_are_replayed_from_seeds():
    name, task = "image_envs:Inline-v0", make_task("image_envs:Inline-v0")
    simulator, one = task.simulator(1), np.arange(1)
    simulator.reset(one, [4])
    with open_cameras(task, View(cameras=["top"], size=SIDE)) as cameras:
        for _ in range(3):
            frame = cameras(simulator, one)["top"][0]
            np.testing.assert_array_equal(frame, picture(simulator.observation[0]))
            simulator.step(one, np.float32([[2, -1]]))
    with pytest.raises(DemograftError, match=f"{name}: has no method that gives its images"):
        choose_cameras(task, None)


@pytest.mark.parametrize("name", ["Nested-v0", "Paired-v0"])
def test_minaris_own_dataset_of_images_loads(name, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, actions = gymnasium.make(name), np.float32([[1, -0.5]] * 6)
    seen = [env.reset(seed=0)[0], *(env.step(each)[0] for each in actions)]
    space, ends = env.observation_space, np.arange(6) == 5
    joined = concatenate(space, seen, create_empty_array(space, len(seen)))
    columns = {"rewards": np.zeros(6), "terminations": ends & False, "truncations": ends}
    episode = minari.data_collector.EpisodeBuffer(observations=joined, actions=actions, **columns)
    with warnings.catch_warnings(action="ignore"):  # of the descriptions that it lacks
        minari.create_dataset_from_buffers("dot-v0", [episode], env)
    demograft.load(tmp_path / "dot-v0", env=f"image_envs:{name}", out=tmp_path / "demos")
    assert pd.read_parquet(tmp_path / "demos")["state_exact"].all()
    assert open_frames(tmp_path / "demos").cameras == {CAMERAS[name]: (SIDE, SIDE)}


def test_a_wrong_camera_is_refused_with_the_images_that_there_are():
    with pytest.raises(DemograftError, match="Use top, or render"):
        demograft.make_env(NESTED, cameras=["front"])


@pytest.mark.parametrize("shape", [(16, 24, 3), (3, 16, 24), (1, 16, 16), (16, 16, 4), (16, 24)])
def test_images_have_no_columns_and_keep_their_places(shape):
    image, state = Box(0, 255, shape, np.uint8), Box(-1, 1, (2,))
    space = Dict(left=Dict(rgb=image), right=Tuple([Dict(rgb=image), state]), top=image)
    assert spaces.from_json(spaces.to_json(space)) == space
    assert (spaces.width(space), spaces.leaf_names(space)) == (2, ["right.1"])
    cameras = observed_cameras(space)
    assert list(cameras) == ["left.rgb", "right.0.rgb", "top"]
    assert all(part_at(space, keys) == image for keys in cameras.values())


@pytest.mark.parametrize("grid", [Box(0, 255, (7, 7, 3), np.uint8), Box(0, 9, (9, 9), np.uint8)])
def test_a_small_grid_or_one_of_few_values_is_state(grid):
    assert spaces.width(Dict(grid=grid)) == np.prod(grid.shape)


def test_an_image_that_was_stored_as_columns_keeps_them():
    stored = {"type": "Dict", "subspaces": {"a": spaces.to_json(Box(0, 255, (8, 8, 3), np.uint8))}}
    assert spaces.width(spaces.from_json(stored)) == 192
    assert spaces.to_json(spaces.from_json(stored)) == stored


def test_images_alone_are_refused():
    with pytest.raises(DemograftError, match="holds only images"):
        spaces.require_supported(Dict(top=Box(0, 255, (16, 16, 3), np.uint8)), Box(-1, 1, (1,)))
