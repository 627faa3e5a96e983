"""`evaluate --render`: each episode in a window, at the speed at which it happened."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from demograft.base.errors import DemograftError
from demograft.rendering.framing import overview
from demograft.rendering.habits import habits
from demograft.rendering.lenses import Lens
from demograft.rendering.puppet import Puppet
from demograft.rendering.view import Camera
from demograft.simulation.steps import row_of
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

FIX = "Leave it out, and make a video of the episodes with `demograft video`."

Window = Callable[[Rows], None]


@contextmanager
def open_window(task: Task) -> Iterator[Window]:
    """Yield a function that plays an episode. If the window is closed, the evaluation goes on."""
    if task.model is None or "qpos" not in task.state_widths:
        raise DemograftError(
            f"--render: shows a MuJoCo model in its qpos, and {task.spec.env} gives none. {FIX}"
        )
    _require_window()
    from mujoco.viewer import launch_passive

    puppet, before = Puppet(task), set(threading.enumerate())
    viewer = launch_passive(puppet.model, puppet.data, show_left_ui=False, show_right_ui=False)
    own = set(threading.enumerate()) - before
    seconds, is_aimed = task.simulator(1).substeps * task.model.opt.timestep, False

    def play(episode: Rows) -> None:
        nonlocal is_aimed
        if not is_aimed:  # only once, since the user may then move the camera
            camera = Camera.parse(overview(task, [episode]))
            aimed = Lens(puppet.model, camera, task.spec.env, habits(task).camera).abstract
            with viewer.lock():
                for field in ("type", "fixedcamid", "lookat", "distance", "azimuth", "elevation"):
                    setattr(viewer.cam, field, getattr(aimed, field))
            is_aimed = True
        start, step = time.monotonic(), 0
        while step < len(episode["step"]) and viewer.is_running():
            with viewer.lock():
                puppet.pose(row_of(episode, step))
            viewer.sync()
            time.sleep(seconds)
            step = int((time.monotonic() - start) / seconds)

    try:
        yield play
    finally:
        viewer.close()
        for thread in own:  # which crashes if Python ends while it draws
            thread.join(10)


def _require_window() -> None:
    """Try to open a window first, since MuJoCo's viewer ends the process if it cannot."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        raise DemograftError(f"--render: there is no display. {FIX}")
    import glfw

    reporting, glfw.ERROR_REPORTING = glfw.ERROR_REPORTING, "raise"
    try:
        glfw.init()
        glfw.window_hint(glfw.VISIBLE, False)
        glfw.destroy_window(glfw.create_window(1, 1, "", None, None))
        glfw.default_window_hints()
    except glfw.GLFWError:
        raise DemograftError(f"--render: no OpenGL window opens on this display. {FIX}") from None
    finally:
        glfw.ERROR_REPORTING = reporting
