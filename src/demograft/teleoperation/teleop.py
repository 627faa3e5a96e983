"""`teleop`: demonstrations that a person gives in a browser."""

import json
import shlex
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from demograft.base.outputs import growing_folder
from demograft.base.printing import diverted
from demograft.base.progress import log
from demograft.base.rounding import one_blas_thread
from demograft.base.settings import Seed, Settings
from demograft.policies.scripted import open_actor
from demograft.rendering.sight import sensor_for
from demograft.rollouts.judging import task_of_policies
from demograft.rollouts.settings import MOST_EPISODES
from demograft.rollouts.windows import true_observation
from demograft.teleoperation.controls import default_controls
from demograft.teleoperation.recording import KIND, Recording
from demograft.teleoperation.screen import Screen
from demograft.teleoperation.server import Server
from demograft.teleoperation.session import Session
from demograft.teleoperation.take import Take


class TeleopSettings(Settings):
    port: Annotated[int, Field(ge=0, le=65535)] = 8765  # 0 takes any that is free.
    cameras: list[str] = []  # By default it frames one itself, and offers the task's own.
    size: int = 400  # The picture's height and width.
    seed: Seed = MOST_EPISODES  # Of the first scene, which no evaluation from seed 0 reaches.


def teleop(
    *,
    env: str,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    policy: Path | str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Print the page's address, serve it until Ctrl-C, and add each kept episode to `out`.

    `settings` are `port`, `cameras`, `size` and `seed`. A `policy` drives until the operator takes
    over. Returns the table's number of `episodes`, and the `command` that makes a study of it.
    """
    options, out, server = TeleopSettings.parse(settings), Path(out), Server()
    with ExitStack() as resources:
        resources.enter_context(growing_folder(out, KIND))
        resources.enter_context(one_blas_thread())
        address = resources.enter_context(server.listening(options.port))
        with diverted():
            task = task_of_policies(env, env_args, success, *filter(None, [policy]))
            recording = Recording(task, out)
            session = _open_session(recording, policy, options, resources)
        command = _study_command(out, env, env_args or {}, task.spec.success)
        with suppress(KeyboardInterrupt):
            log.info("Open this address in a browser, and end with Ctrl-C:")
            print(address, flush=True)
            with diverted():
                server.run(session, {"command": command})
    return {"episodes": recording.episodes, "command": command}


def _open_session(
    recording: Recording, policy: Path | str | None, options: TeleopSettings, resources: ExitStack
) -> Session:
    task = recording.task
    default_controls(task)  # which refuses too many actions, before the slower work
    actor = open_actor(policy, task) if policy else None
    screen = Screen(task, options.cameras, options.size, resources)
    sensor = resources.enter_context(sensor_for(task, actor)) if actor else true_observation
    failed = recording.failures(actor, sensor, options.seed) if actor else None
    takes = partial(Take, task.simulator(1), policy=actor, sensor=sensor)
    return Session(recording, screen, takes, options.seed, failed)


def _study_command(out: Path, env: str, env_args: Mapping[str, Any], success: str | None) -> str:
    study = f"{out}-study"
    words = ["demograft", "init", study, "--demos", str(out), "--env", env]
    for key, value in env_args.items():
        is_word = isinstance(value, str) and value.replace("-", "_").isidentifier()
        is_plain = is_word and value.lower() not in ("true", "false", "null")
        words += ["--env-arg", f"{key}={value if is_plain else json.dumps(value, default=str)}"]
    words += ["--success", success] if success else []
    return f"{shlex.join(words)} && cd {shlex.quote(study)} && demograft run"
