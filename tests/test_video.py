import ctypes.util
import gc
import os
import sys
from types import SimpleNamespace

import av
import filmed
import numpy as np
import pytest
from helpers import random_policy
from PIL import Image
from typer.testing import CliRunner

import demograft
from demograft import DemograftError, MissingProgram
from demograft.cli import app
from demograft.simulation.opengl import new_context
from demograft.trajectories.frames import open_frames

draws = pytest.mark.skipif(
    not (os.environ.get("CI") or ctypes.util.find_library("OSMesa")), reason="needs OSMesa"
)


def decoded(file, width, height):
    with av.open(file) as container:
        frames = np.array([each.to_ndarray(format="gray") for each in container.decode()], int)
    assert frames.shape[1:] == (height, width)
    return frames


@pytest.fixture
def captions(monkeypatch):
    """Those of each video, which is not drawn."""
    found = []

    def tiled(tiles, *_):
        found.append([caption for caption, _ in tiles])
        return iter([Image.new("RGB", (16, 16))])

    monkeypatch.setattr("demograft.evaluation.video._tiled", tiled)
    return found


@draws
@pytest.mark.slow
def test_a_video_decodes_to_the_right_number_of_differing_frames(tmp_path):
    run = {"env": "PointMaze_UMaze-v3", "episodes": 1, "variants": [{"mass": [0.5, 2]}]}
    demograft.evaluate("scripted", **run, out=tmp_path / "out")
    for _ in range(2):  # its own file may be replaced
        counts = demograft.video(tmp_path / "out/_variants", out=tmp_path / "v.mp4", seconds=0.8)
    frames = decoded(tmp_path / "v.mp4", 640, 240)
    assert counts == {"episodes": 2, "frames": 20}  # of 25 a second
    assert len(frames) == 20
    assert (np.abs(np.diff(frames, axis=0)).max(axis=(1, 2))[3:] > 8).all()


@draws
@pytest.mark.slow
def test_rollouts_are_replayed_beside_their_state_which_stays_still(hopper, tmp_path):
    counts = demograft.video(hopper / "rollouts", out=tmp_path / "v.mp4", state=0, width=160)
    frames = decoded(tmp_path / "v.mp4", 320, 240)
    assert counts == {"episodes": 3, "frames": 3} and len(frames) == 3  # noqa: PT018
    moved = (np.abs(frames[-1] - frames[0]) > 30).reshape(2, 120, 2, 160).sum(axis=(1, 3)).ravel()
    assert moved[0] == 0 < moved[1:].min()


@draws
def test_a_replay_that_is_not_the_rollout_says_so(hopper, tmp_path, captions):
    for arguments in (None, {"frame_skip": 8}):
        task = {"env": "Hopper-v5", "env_args": arguments}
        demograft.video(hopper / "rollouts", out=tmp_path / "v.mp4", state=0, **task)
    assert ["differs" in each[1] for each in captions] == [False, True]


@draws
def test_named_episodes_are_drawn_and_a_lone_number_is_still_a_count(hopper, tmp_path, captions):
    command = ["video", str(hopper / "demos"), "--out", str(tmp_path / "v.mp4"), "--episodes"]
    for named in ("3 1", "3,1", "2,", "2"):
        CliRunner().invoke(app, command + named.split(), catch_exceptions=False)
    drawn = [[int(caption.split()[1]) for caption in each] for each in captions]
    assert drawn == [[3, 1], [3, 1], [2], [0, 1]]
    with pytest.raises(DemograftError, match="there is no episode '4'"):
        demograft.video(hopper / "demos", out=tmp_path / "v.mp4", episodes=[4])


@draws
@pytest.mark.slow
def test_each_episode_is_drawn_in_its_own_scene(tmp_path):
    env, limit = "AdroitHandDoorSparse-v1", {"max_episode_steps": 1}
    policy = random_policy(env, tmp_path / "policy")
    demograft.record(policy, env=env, env_args=limit, episodes=2, out=tmp_path / "demos")
    demograft.video(tmp_path / "demos", out=tmp_path / "v.mp4", width=160)
    first, second = np.hsplit(decoded(tmp_path / "v.mp4", 320, 120)[0], 2)
    # The hand starts in one place, and the door is what differs, right of the captions.
    assert (np.abs(first - second)[:, 70:] > 30).sum() > 50
    assert (np.abs(first - second)[90:] > 30).sum() < 10


@draws
@pytest.mark.slow
def test_without_gl_the_message_says_what_to_install(hopper, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.raises(MissingProgram, match=r"OpenGL .* apt install libosmesa6"):
        demograft.video(hopper / "demos", out=tmp_path / "v.mp4")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_library_that_is_missing_only_when_called_leaves_no_traceback(monkeypatch):
    class GLContext:
        def __init__(self, *size):
            raise OSError("no such library")

        def free(self):
            del self.handle

        __del__ = free

    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setitem(sys.modules, "mujoco.osmesa", SimpleNamespace(GLContext=GLContext))
    with pytest.raises(MissingProgram, match="apt install libosmesa6"):
        new_context()
    gc.collect()


def test_mistakes_are_refused_before_anything_is_drawn(hopper, tmp_path):
    (tmp_path / "holiday.mp4").write_bytes(b"mine")
    for table, name, options, message in (
        ("demos", "holiday.mp4", {}, "already exists"),
        ("demos", "v.gif", {}, r"end its name with \.mp4"),
        ("demos", "v.mp4", {"state": 1}, "is for rollouts"),
        ("rollouts", "v.mp4", {"state": 10**6}, "has states 0 to"),
        ("demos", "v.mp4", {"cameras": ["side"]}, "Its cameras are track, render"),
    ):
        with pytest.raises(DemograftError, match=message):
            demograft.video(hopper / table, out=tmp_path / name, **options)
    assert (tmp_path / "holiday.mp4").read_bytes() == b"mine"


def test_a_files_own_frames_are_shown_without_a_simulator(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    filmed.robomimic(filmed.episodes_of([5, 3]), tmp_path / "file.hdf5")
    demograft.load(tmp_path / "file.hdf5", out=tmp_path / "demos")
    camera = [*open_frames(tmp_path / "demos").cameras][:1]
    counts = demograft.video(tmp_path / "demos", out=tmp_path / "v.mp4", width=64, cameras=camera)
    frames = decoded(tmp_path / "v.mp4", 128, 48)
    assert counts["episodes"] == 2
    assert (frames[0] != frames[-1]).any()


def test_render_needs_a_display(hopper, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(DemograftError, match="there is no display"):
        demograft.evaluate(hopper / "policy", env="Hopper-v5", render=True)
