"""The command that rolls a teacher out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import demograft
from demograft.base.printing import diverted
from demograft.cli.options import (
    EnvArgs,
    OutFolder,
    Scheduler,
    Seed,
    Success,
    VariantSet,
    VariantsFile,
    Workers,
    arguments,
    variant_sets,
)

Demos = Annotated[Path, Argument(help="The folder that load or record wrote.")]


def augment(
    demos: Demos,
    policy: Annotated[Path, Option(metavar="FILE", help="The policy to roll out.")],
    out: OutFolder,
    env: Annotated[
        str | None, Option(metavar="ID", help="Default: the demonstrations' own.")
    ] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    rollouts: Annotated[int, Option(help="Branches from each state.")] = 10,
    horizon: Annotated[str, Option(metavar="N|episode", help="Steps in each branch.")] = "50",
    stride: Annotated[int, Option(help="Start from every Nth row.")] = 1,
    first_action: Annotated[
        str, Option(metavar="demo|policy", help="Whose action comes first.")
    ] = "demo",
    exact_starts: Annotated[
        bool, Option(help="Leave out the rows whose state is approximate.")
    ] = True,
    scenes: Annotated[int, Option(help="Whole episodes from new scenes, beside the branches.")] = 0,
    noise: Annotated[
        str | None,
        Option(metavar="X|auto", help="Execute actions with this noise, and keep those meant."),
    ] = None,
    hold: Annotated[
        str, Option(metavar="N|null", help="End a scene after this many successful steps.")
    ] = "10",
    min_success: Annotated[
        float, Option(help="Stop with a diagnosis if a smaller share of the scenes succeeds.")
    ] = 0.0,
    reward: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="Your own reward, in the place of the task's."),
    ] = None,
    variants: VariantsFile = None,
    variant_set: VariantSet = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Roll a policy out from the demonstrations' states, and from new scenes."""
    flags = arguments(locals(), "variant_set")
    flags["hold"] = None if hold.lower() == "null" else hold
    with diverted():
        counts = demograft.augment(**flags | {"variants": variant_sets(variants, variant_set)})
    made = ["{rollouts:,} rollouts from {states:,} states"] if rollouts else []
    if scenes:
        failed = " of which {failed_scenes:,} failed" if counts["failed_scenes"] else ""
        made.append("{scenes:,} scenes" + failed)
    print(f"{out}:", ", ".join([*made, "{steps:,} steps"]).format_map(counts))
