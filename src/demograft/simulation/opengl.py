"""OpenGL without a display, on a thread of its own."""

import gc
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module, reload
from queue import SimpleQueue
from typing import Any, TypeVar

import mujoco

from demograft.base.errors import DemograftError, MissingProgram

INSTALL = "On Debian or Ubuntu: apt install libosmesa6"
HEADLESS = {"linux": "osmesa", "darwin": "cgl"}  # by platform; any other has only GLFW
WINDOWED = ("glx", "wgl", "enable", "enabled", "on", "true", "1")  # MuJoCo's other words for GLFW
NOTHING = '<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual></mujoco>'

Result = TypeVar("Result")


def back_end() -> str:
    """The one that the user has set, or that PyOpenGL is bound to, or else the platform's own."""
    named = os.environ.get("MUJOCO_GL") or os.environ.get("PYOPENGL_PLATFORM") or ""
    named = named.lower().strip() or HEADLESS.get(sys.platform, "glfw")
    return "glfw" if named in WINDOWED else named


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set those of these environment variables that are unset, and only for now: with MUJOCO_GL,
    a child process could not import MuJoCo on a machine that lacks that back end."""
    unset = [name for name in values if not os.environ.get(name)]
    os.environ.update({name: values[name] for name in unset})
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def new_context(threads: bool = True) -> Any:
    """A context that is current on this thread. Mesa's threads cost a small, cheap frame more time
    than they save."""
    name, without = back_end(), {} if threads else {"LP_NUM_THREADS": "0"}
    try:
        with warnings.catch_warnings(action="ignore"), variables(**without):
            return _current(_quiet(import_module(f"mujoco.{name}").GLContext)(1, 1))
    except Exception as error:  # A missing library shows as any of several types.
        fix = INSTALL if name == "osmesa" else f"Unset MUJOCO_GL. {INSTALL}"
        raise MissingProgram(
            f"MuJoCo's cameras need OpenGL ({name}), which does not start. {fix}"
        ) from error


def require_opengl() -> None:
    GraphicsThread().call(lambda: new_context().free())


@cache
def start_renderers() -> None:
    """Have `mujoco.Renderer` use the same back end. MuJoCo reads MUJOCO_GL when it is imported, and
    without it chooses one that needs a display."""
    require_opengl()
    with variables(MUJOCO_GL=back_end()):
        reload(sys.modules[mujoco.Renderer.__module__].gl_context)


def _quiet(kind: Any) -> Any:
    """MuJoCo's finaliser prints a traceback for a context that has failed to start."""

    class Context(kind):
        def __del__(self) -> None:
            with suppress(Exception):
                self.free()

    return Context


def _current(context: Any) -> Any:
    """The frame that imports PyOpenGL lives for ever, so none of its names may hold the context."""
    context.make_current()
    mujoco.MjrContext(mujoco.MjModel.from_xml_string(NOTHING), 50).free()  # which proves it
    return context


class GraphicsThread:
    """Each thread has one current OpenGL context, and Gymnasium takes it that this is its own. So
    whatever draws for us does so on a thread of its own, where it meets no other context."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future] | None] = SimpleQueue()
        # An executor's thread would end before Python's last steps, in which this is closed.
        self._thread = threading.Thread(target=_serve, args=(self._calls,), daemon=True)
        self._thread.start()
        weakref.finalize(self, self._calls.put, None).atexit = False

    def close(self, function: Callable[[], object]) -> None:
        """End the thread, after it has called `function`."""
        self._calls.put((function, Future()))
        self._calls.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if not self._thread.is_alive():
            raise DemograftError(
                "cameras: these are closed, or were opened before this process forked. Make the "
                "environment in the process that uses it."
            )
        self._calls.put((partial(function, *arguments), answer := Future[Result]()))
        return answer.result()


def _serve(calls: SimpleQueue) -> None:
    """The collector waits, since an MjrContext that it finds deletes the shapes of whichever
    context is current."""
    for function, answer in iter(calls.get, None):
        collects = gc.isenabled()
        gc.disable()
        try:
            result = partial(answer.set_result, function())
        except BaseException as error:
            result = partial(answer.set_exception, error)
        if collects:
            gc.enable()
        result()
        del function, answer, result  # which would keep their owner from being collected
