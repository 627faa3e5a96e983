"""`evaluate --render`: each episode in a window, at the speed at which it happened."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mujoco

from demograft.base.errors import DemograftError
from demograft.evaluation.scene import aim, framed, pose, poses_of, scene_of
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

Window = Callable[[Rows], None]


@contextmanager
def open_window(task: Task) -> Iterator[Window]:
    """Yield a function that plays an episode. If the window is closed, the evaluation goes on."""
    scene = scene_of(task, "--render")
    _require_window()
    from mujoco.viewer import launch_passive

    data, before = mujoco.MjData(scene.model), set(threading.enumerate())
    viewer = launch_passive(scene.model, data, show_left_ui=False, show_right_ui=False)
    own = set(threading.enumerate()) - before
    aim(viewer.cam, scene)
    unframed = scene.unframed

    def play(episode: Rows) -> None:
        nonlocal unframed
        poses = poses_of(task, scene, episode)
        if unframed:  # only once, since the user may then move the camera
            with viewer.lock():
                aim(viewer.cam, framed(scene, [poses]))
            unframed = False
        start, step = time.monotonic(), 0
        while step < len(episode["step"]) and viewer.is_running():
            with viewer.lock():
                pose(scene, data, poses, step)
            viewer.sync()
            time.sleep(scene.step_seconds)
            step = int((time.monotonic() - start) / scene.step_seconds)

    try:
        yield play
    finally:
        viewer.close()
        for thread in own:  # which crashes if Python ends while it draws
            thread.join(10)


def _require_window() -> None:
    """Try to open a window first, since MuJoCo's viewer ends the process if it cannot."""
    fix = "Leave it out, and make a video of the episodes with `demograft video`."
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        raise DemograftError(f"--render: there is no display. {fix}")
    import glfw

    reporting, glfw.ERROR_REPORTING = glfw.ERROR_REPORTING, "raise"
    try:
        glfw.init()
        glfw.window_hint(glfw.VISIBLE, False)
        glfw.destroy_window(glfw.create_window(1, 1, "", None, None))
        glfw.default_window_hints()
    except glfw.GLFWError:
        raise DemograftError(f"--render: no OpenGL window opens on this display. {fix}") from None
    finally:
        glfw.ERROR_REPORTING = reporting
