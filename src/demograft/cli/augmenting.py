"""The command that rolls a teacher out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import demograft
from demograft.cli.options import (
    EnvArgs,
    OutFolder,
    Scheduler,
    Seed,
    VariantSet,
    VariantsFile,
    Workers,
    values,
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
    rollouts: Annotated[int, Option(help="Rollouts from each state.")] = 10,
    horizon: Annotated[str, Option(metavar="N|episode", help="Steps in each rollout.")] = "50",
    stride: Annotated[int, Option(help="Start from every Nth row.")] = 1,
    first_action: Annotated[
        str, Option(metavar="demo|policy", help="Whose action comes first.")
    ] = "demo",
    exact_starts: Annotated[
        bool, Option(help="Leave out the rows whose state is approximate.")
    ] = True,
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
    """Roll a policy out from every demonstration state."""
    counts = demograft.augment(
        demos,
        policy=policy,
        out=out,
        env=env,
        env_args=values(env_arg, "--env-arg") or None,
        rollouts=rollouts,
        horizon=horizon,
        stride=stride,
        first_action=first_action,
        exact_starts=exact_starts,
        reward=reward,
        variants=variant_sets(variants, variant_set),
        seed=seed,
        workers=workers,
        scheduler=scheduler,
    )
    print("{}: {rollouts:,} rollouts from {states:,} states, {steps:,} steps".format(out, **counts))
