"""The commands that draw."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import demograft
from demograft.cli.options import (
    EnvArgs,
    episode_names,
    values,
)


def video(
    context: Context,
    table: Annotated[Path, Argument(metavar="DIR", help="Episodes, demonstrations or rollouts.")],
    out: Annotated[Path, Option(metavar="FILE", help="The MP4 file to write.")],
    env: Annotated[str | None, Option(metavar="ID", help="Default: the table's own.")] = None,
    env_arg: EnvArgs = None,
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
    named = episode_names(episodes, context.args, "--episodes")
    is_count = episodes == named and len(named) == 1 and named[0].lstrip("-").isdecimal()
    counts = demograft.video(
        table,
        out=out,
        env=env,
        env_args=values(env_arg, "--env-arg") or None,
        episodes=int(named[0]) if is_count else named if episodes else 4,
        state=state,
        seconds=seconds,
        width=width,
        cameras=camera or [],
    )
    print("{}: {frames:,} frames of {episodes} episodes".format(out, **counts))
