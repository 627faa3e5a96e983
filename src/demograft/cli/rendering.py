"""The commands that draw."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import demograft
from demograft.base.printing import diverted
from demograft.cli.options import (
    EnvArgs,
    OutFolder,
    Scheduler,
    Success,
    Workers,
    arguments,
    episode_names,
)


def render(
    table: Annotated[Path, Argument(metavar="DIR", help="Episodes, demonstrations or rollouts.")],
    camera: Annotated[
        list[str],
        Option(
            metavar="NAME",
            help="`render` for the environment's own, or a MuJoCo camera, as in corner:fovy=30, or "
            "a free one, as in front:pos=1/0/1:lookat=0/0/0.2. Repeat it for more.",
        ),
    ],
    out: OutFolder,
    size: Annotated[int, Option(help="A frame's height and width, in pixels.")] = 84,
    quality: Annotated[
        str, Option(metavar="full|fast", help="As the environment draws itself, or cheaply.")
    ] = "full",
    random_lights: Annotated[float, Option(help="How much, 0 to 1, in each episode.")] = 0.0,
    random_colors: Annotated[float, Option(help="How much, 0 to 1, in each episode.")] = 0.0,
    random_cameras: Annotated[float, Option(help="How much, 0 to 1, in each episode.")] = 0.0,
    seed: Annotated[int, Option(help="Of that randomisation.")] = 0,
    env: Annotated[str | None, Option(metavar="ID", help="Default: the table's own.")] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Copy a table, with camera frames of its stored states."""
    with diverted():
        counts = demograft.render(**arguments(locals(), "camera"), cameras=camera)
    print("{}: {frames:,} frames of {rows:,} rows".format(out, **counts))


def video(
    context: Context,
    table: Annotated[Path, Argument(metavar="DIR", help="Episodes, demonstrations or rollouts.")],
    out: Annotated[Path, Option(metavar="FILE", help="The MP4 file to write.")],
    env: Annotated[str | None, Option(metavar="ID", help="Default: the table's own.")] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    episodes: Annotated[
        list[str] | None,
        Option(
            metavar="N|ID...",
            help="How many, side by side (default 4). Or which: ids or names, as in 3,7 or 3,",
        ),
    ] = None,
    state: Annotated[
        int | None, Option(help="Of rollouts: their start state's number. Default: the middle.")
    ] = None,
    seconds: Annotated[float, Option(help="The most that is shown of an episode.")] = 5.0,
    width: Annotated[int, Option(help="Of each episode, in pixels.")] = 320,
    camera: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="As for `render`. Default: the table's, or one that sees all."),
    ] = None,
) -> None:
    """Draw stored episodes, or a demonstration state with its rollouts."""
    flags = arguments(locals(), "context", "episodes", "camera")
    named = episode_names(episodes, context.args, "--episodes")
    is_count = episodes == named and len(named) == 1 and named[0].lstrip("-").isdecimal()
    chosen = int(named[0]) if is_count else named if episodes else 4
    with diverted():
        counts = demograft.video(**flags, episodes=chosen, cameras=camera or [])
    print("{}: {frames:,} frames of {episodes} episodes".format(out, **counts))
