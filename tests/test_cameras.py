"""What the cameras show, of states and of running environments."""

import ctypes.util
import os
import sys

import gymnasium
import mujoco
import numpy as np
import pytest
from drawn_envs import dot_at
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, run
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.rendering.cameras import open_cameras
from demograft.rendering.meshes import simplify
from demograft.rendering.view import Camera, View
from demograft.simulation.opengl import GraphicsThread, require_opengl
from demograft.simulation.tasks import make_task

draws = pytest.mark.skipif(
    not (os.environ.get("CI") or ctypes.util.find_library("OSMesa")), reason="needs OSMesa"
)
RING, SIZE = "drawn_envs:DrawnRing-v0", 64


def colored(frame, channel):
    frame = frame.astype(int)
    return frame[..., channel] - np.delete(frame, channel, -1).max(axis=-1) > 60


def place_of(frame, channel, height):
    """Where the red, green or blue thing at this height is, by the camera `above`."""
    row, column = np.argwhere(colored(frame, channel)).mean(axis=0) + 0.5
    half = (1.6 - height) * np.tan(np.radians(45 / 2))
    return np.array([2 * column / len(frame) - 1, 1 - 2 * row / len(frame)]) * half


def assert_shows(frame, observation):
    found = [place_of(frame, channel, height) for channel, height in enumerate((0.05, 0, 0.2))]
    np.testing.assert_allclose(np.ravel(found), observation, atol=0.02)


def after_resets(task, count):
    simulator, ids = task.simulator(count), np.arange(count)
    simulator.reset(ids, ids + 1)
    return simulator, simulator.states(ids) | {"observation": simulator.observation}


points = st.tuples(*[st.integers(-999, 999).map(lambda each: each / 100)] * 3)


@given(
    st.from_regex(r"\A\w[\w :/-]*\Z").filter(str.isprintable), points, points, st.integers(1, 170)
)
def test_a_cameras_spelling_gives_it_back(name, pos, lookat, fovy):
    if pos != lookat and name != "render":
        camera = Camera(name, pos, lookat, "robot0:hand", fovy)
        assert Camera.parse(str(camera)) == camera


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cameras": ["a:pos=1/2/3"]}, "has a pos and another point"),
        ({"cameras": ["a:pos=1/2:lookat=0/0/0"]}, "pos should be x/y/z"),
        ({"cameras": ["a:fov=30"]}, "and no fov"),
        ({"cameras": ["a:fovy=nan"]}, "should be a number"),
        ({"cameras": ["a", "a:fovy=30"]}, "the same name"),
        ({"cameras": ["render:fovy=30"]}, "takes no options"),
        ({"cameras": ["above"], "size": 10**5}, "size: input should be less"),
        ({"cameras": ["abov"]}, "Its cameras are above, robot0:eye, render"),
        ({"cameras": ["a:body=paw:pos=0/0/1:lookat=0/0/0"]}, "Its bodies are world, roof, hand"),
    ],
)
def test_a_wrong_camera_is_refused_with_what_there_is(settings, message, ring):
    with pytest.raises(DemograftError, match=message):
        open_cameras(ring, View.parse(settings))


@pytest.fixture(scope="module")
def ring():
    return make_task(RING)


@draws
@pytest.mark.parametrize(
    ("env", "quality"), [(RING, "full"), (RING, "fast"), ("drawn_envs:DrawnSavedRing-v0", "fast")]
)
def test_every_scene_is_drawn_with_its_things_in_their_places(env, quality):
    simulator, rows = after_resets(task := make_task(env), 3)
    free = "free:pos=0/0/1.6:lookat=0/0/0"
    riding = "riding:body=hand:pos=0/0/1.2:lookat=0/0/0"
    view = View(cameras=["above", free, "robot0:eye", riding], size=SIZE, quality=quality)
    with open_cameras(task, view) as cameras:
        pixels, live = cameras.draw(rows), cameras(simulator, np.array([0, 2]))
    for frame, observation in zip(pixels["above"], rows["observation"]):
        assert_shows(frame, observation)
    for first, second in (("above", "free"), ("robot0:eye", "riding")):
        assert np.abs(pixels[first].astype(int) - pixels[second]).mean() < 0.2
    assert all(np.array_equal(live[name], pixels[name][[0, 2]]) for name in view.names)


@draws
@pytest.mark.oldest
def test_fast_keeps_thin_shapes_and_what_hides_them(ring):
    _, rows = after_resets(ring, 2)
    rows["qpos"][1] = rows["observation"][1, 4:] + [0.12, 0]  # partly under the roof
    found = []
    for quality in ("full", "fast"):
        view = View(cameras=["above:fovy=50"], size=SIZE, quality=quality)
        with open_cameras(ring, view) as cameras:
            found.append([colored(cameras.draw(rows)["above"], each) for each in range(3)])
    full, fast = np.array(found)
    shared = (full & fast).sum(axis=(2, 3)) / (full | fast).sum(axis=(2, 3))
    assert shared.min() > 0.5
    assert not (full[2] & fast[0]).any()


def test_a_simplified_ring_is_still_a_ring(ring):
    model = mujoco.MjModel.__copy__(ring.model)
    simplify(model, 0, pixel=0.02)
    corners = model.mesh_vert[model.mesh_face[: model.mesh_facenum[0]]]
    assert len(corners) < ring.model.mesh_facenum[0] / 10
    assert np.abs(np.linalg.norm(corners.mean(axis=1), axis=1) - 0.12).max() < 0.03


def own_frames(env, task, cameras):
    """The environment's frame after a few steps, and ours of that state. It shares the thread on
    which ours are asked for, as in a user's program."""
    require_opengl()
    env.reset(seed=0)
    env.render()
    env.reset(seed=3)
    (instance := task.instance()).reset(3)
    for _ in range(3):
        env.step(action := np.full(env.action_space.shape, 0.5, np.float32))
        seen = instance.step(action).observation
    mujoco.mj_forward(env.unwrapped.model, env.unwrapped.data)  # whose places lag a step
    rows = {name: each[None] for name, each in (instance.save() | {"observation": seen}).items()}
    with open_cameras(task, View(cameras=cameras, size=48)) as ours:
        found = [frames[0] for frames in ours.draw(rows).values()]
    due = env.render()
    env.unwrapped.mujoco_renderer.viewer.con.free()
    return due, found


@draws
@pytest.mark.slow
@pytest.mark.parametrize(("env", "camera"), [("Hopper-v5", "track"), ("FetchReach-v4", None)])
def test_full_equals_gymnasiums_own_frames(env, camera, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    task, named = make_task(env), {"camera_name": camera} if camera else {}
    own = gymnasium.make(env, render_mode="rgb_array", width=48, height=48, **named)
    due, (found,) = GraphicsThread().call(own_frames, own, task, [camera or "render"])
    assert due.std() > 10
    # Fetch's states keep the faint axes of its mocap body at the wrist, and not at their target.
    np.testing.assert_allclose(found.astype(int), due, atol=20 * env.startswith("Fetch"))


@draws
@pytest.mark.slow
@pytest.mark.simulator("metaworld")
def test_full_equals_meta_worlds_own_frames(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    task = make_task("meta_world:Sparse-v0", {"env_name": "pick-place-v3"})
    own = sys.modules["meta_world"].make("pick-place-v3", "rgb_array")
    renderer = own.unwrapped.mujoco_renderer
    renderer.width, renderer.height, renderer.camera_id = (
        48,
        48,
        renderer.model.camera("corner2").id,
    )
    due, found = GraphicsThread().call(own_frames, own, task, ["corner2"])
    np.testing.assert_array_equal(found, [due])


@pytest.mark.parametrize("name", ["Dot", "Engine"])
def test_an_environments_own_render_follows_running_simulations(name, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    simulator, _ = after_resets(task := make_task(f"drawn_envs:Drawn{name}-v0"), 2)
    with open_cameras(task, View(cameras=["render"], size=32)) as cameras:
        assert cameras.by_route == (name == "Engine")
        for ids in (np.arange(2), np.array([1]), np.arange(2)):
            simulator.step(np.arange(2), np.array([[1, 1], [-1, 1]], np.float32))
            due = [dot_at(each) for each in simulator.observation[ids]]
            np.testing.assert_array_equal(cameras(simulator, ids)["render"], due)


def test_what_cannot_be_drawn_says_why():
    for name, camera, message in (("Blind", "render", "no render"), ("Dot", "top", "no MuJoCo")):
        with pytest.raises(DemograftError, match=message):
            demograft.make_env(f"drawn_envs:Drawn{name}-v0", cameras=[camera])


@pytest.mark.parametrize("name", ["Dot", "Engine"])
def test_make_env_observes_pixels(name):
    env = demograft.make_env(f"drawn_envs:Drawn{name}-v0", cameras=["render"], size=32)
    env.reset()
    seen = env.step(np.ones(2, np.float32))[0]
    np.testing.assert_array_equal(seen["pixels"]["render"], dot_at(seen["state"]))
    assert seen in env.observation_space


@draws
@pytest.mark.filterwarnings("ignore")
def test_make_env_with_mujocos_cameras_passes_gymnasiums_checks():
    env = demograft.make_env(RING, cameras=["above"], size=SIZE, quality="fast")
    check_env(env)
    seen, _ = env.reset(seed=4)
    assert_shows(seen["pixels"]["above"], seen["state"])


@draws
@pytest.mark.slow
def test_make_env_shows_what_a_table_gets_though_one_asks_gymnasium():
    _, rows = after_resets(task := make_task("Hopper-v5"), 1)
    with open_cameras(task, View(cameras=["render"], size=32)) as cameras:
        due = cameras.draw(rows)["render"][0]
    with demograft.make_env("Hopper-v5", cameras=["render"], size=32) as env:
        np.testing.assert_array_equal(env.reset(seed=1)[0]["pixels"]["render"], due)


@draws
@pytest.mark.slow
def test_it_draws_headless_after_torch_and_ends_quietly():
    code = (
        "import mujoco, torch, demograft, os\n"
        f"env = demograft.make_env({RING!r}, cameras=['above'], quality='fast')\n"
        "print(env.reset()[0]['pixels']['above'].std() > 5, repr(os.environ.get('MUJOCO_GL')))"
    )
    unset = ["env", "-u", "MUJOCO_GL", "-u", "PYOPENGL_PLATFORM", "-u", "DISPLAY"]
    done = run(*unset, sys.executable, "-c", code, cwd=ROOT / "tests")
    assert (done.stdout, done.stderr) == ("True None\n", "")
