"""The command that serves the page for giving demonstrations."""

from pathlib import Path
from typing import Annotated

from typer import Option

import demograft
from demograft.base.wording import counted
from demograft.cli.options import Env, EnvArgs, Success, arguments


def teleop(
    env: Env,
    out: Annotated[Path, Option(metavar="DIR", help="The table to make, or to add to.")],
    env_arg: EnvArgs = None,
    success: Success = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="It drives, until you take over.")
    ] = None,
    camera: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="As for render. Repeatable. Default: all, and an overview."),
    ] = None,
    size: Annotated[int, Option(help="The picture's height and width, in pixels.")] = 400,
    port: Annotated[int, Option(help="On loopback. 0 takes any that is free.")] = 8765,
    seed: Annotated[int, Option(help="Of the first scene, past evaluate's.")] = 1_000_000,
) -> None:
    """Give demonstrations in a browser, with the keyboard, the mouse or a gamepad."""
    done = demograft.teleop(**arguments(locals(), "camera"), cameras=camera or [])
    if done["episodes"]:
        print(f"{out}: {counted(done['episodes'], 'episode')}. To make a study:\n{done['command']}")
    else:
        print("No episode was kept.")
