"""Commands on trajectories: audit, load, augment, score, video and export."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import demograft
from demograft.base.params_file import parse_yaml
from demograft.base.printing import diverted
from demograft.cli.options import (
    AcceptMismatch,
    AsJson,
    EnvArgs,
    Keys,
    OptionalEnv,
    OutFile,
    OutFolder,
    Seed,
    Success,
    Workers,
    arguments,
    pairs,
    print_json,
    values,
)

PRINTED_EPISODES = 50

Files = Annotated[list[Path], Argument(metavar="FILE...", help="Files or datasets, in any format.")]
Demos = Annotated[Path, Argument(help="The folder that load or record wrote.")]


def audit(
    files: Files,
    env: OptionalEnv = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    key: Keys = None,
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Check the structure of demonstration files and, with --env, replay them."""
    with diverted():
        report = demograft.audit(**arguments(locals(), "key", "as_json"), keys=pairs(key, "--key"))
    if as_json:
        print_json(report)
        return
    for figures in report["files"]:
        print(f"{figures['file']}: {figures['format']}, {figures['rows']:,} rows")
        for finding in figures["findings"]:
            print(f"  {'!' if finding['level'] == 'warning' else '-'} {finding['text']}")
        _print_episodes(figures["episode_reports"])


def _print_episodes(episodes: list[dict[str, Any]]) -> None:
    """A line for each episode, unless they would all only say where their states are from."""
    origins = {each["state_from"] for each in episodes}
    if (
        origins <= {"observations", "none"}
        and len(origins) < 2
        and all(each["success"] is None for each in episodes)
    ):
        return
    episodes, more = episodes[:PRINTED_EPISODES], len(episodes) > PRINTED_EPISODES
    names = [json.dumps(each["name"], ensure_ascii=False)[1:-1] for each in episodes]
    width = max(len(name) for name in ("episode", *names))
    print(f"  {'episode':>{width}}   rows  exact    drift   succeeds  first state")
    for name, each in zip(names, episodes):
        drift = "" if each["drift"] is None else f"{each['drift']:.2g}"
        success = {None: "", False: "no", True: f"at {each['success_step']}"}[each["success"]]
        counts = f"{name:>{width}} {each['rows']:>6} {each['exact_rows']:>6}"
        print(f"  {counts} {drift:>8} {success:>10}  {each['state_from']}")
    if more:
        print("  --json lists the other episodes.")


def load(
    files: Files,
    out: OutFolder,
    env: OptionalEnv = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    confidence: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A label from 0 to 1 for each row, or a CSV of episode ratings."
        ),
    ] = None,
    shift_actions: Annotated[
        list[str] | None,
        Option(metavar="N", help="Row i+N holds row i's action. NAME=N shifts one file."),
    ] = None,
    key: Keys = None,
    accept_mismatch: AcceptMismatch = False,
    workers: Workers = None,
) -> None:
    """Audit demonstration files and merge them into one table."""
    flags = arguments(locals(), "shift_actions", "key")
    with diverted():
        report = demograft.load(
            **flags, shift_actions=_shifts(shift_actions), keys=pairs(key, "--key")
        )
    print(
        f"{out}: {report['rows']:,} {report['ordering']} rows read, {report['distinct_rows']:,} "
        f"distinct; episodes: {report['episodes']:,}"
    )


def _shifts(items: list[str] | None) -> Any:
    if items and len(items) == 1 and "=" not in items[0]:
        return parse_yaml(items[0], "--shift-actions")
    from demograft.base.paths import readable  # imports pyarrow, which `--help` does without

    return {readable(name): n for name, n in values(items, "--shift-actions").items()} or None


def score(
    demos: Demos,
    out: OutFile,
    augmentations: Annotated[
        Path | None, Option(metavar="DIR", help="The folder that augment wrote.")
    ] = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME",
            help="From the reward: rollouts or rewards. From labels: labels, classifier or "
            "classifier_rollouts. From neither: agreement.",
        ),
    ] = "rollouts",
    gamma: Annotated[float, Option(help="The discount on later rows' returns.")] = 0.99,
    seed: Seed = 0,
) -> None:
    """Give each demonstration row a confidence from 0 to 1."""
    summary = demograft.score(
        demos, augmentations=augmentations, out=out, method=method, gamma=gamma, seed=seed
    )
    print(f"{out}: {summary['rows']:,} rows, {summary['confident_rows']:,} of them above 0.5")


def export(
    table: Annotated[Path, Argument(metavar="DIR", help="A table of demonstrations or rollouts.")],
    format: Annotated[
        str, Option(metavar="NAME", help="minari, d4rl, csv, npz-per-state, robomimic or lerobot.")
    ],
    out: Annotated[Path, Option(metavar="PATH", help="The file or folder to write.")],
    values: Annotated[
        str,
        Option(
            metavar="recorded|simulated",
            help="What the files recorded, or what learners get: replays and clipped actions.",
        ),
    ] = "recorded",
    scores: Annotated[
        Path | None, Option(metavar="FILE", help="From score. Written as each row's confidence.")
    ] = None,
    source: Annotated[
        Path | None,
        Option(metavar="FILE", help="robomimic: copy this file, and add a filter key to the copy."),
    ] = None,
    mask: Annotated[
        str | None,
        Option(
            metavar="NAME", help="robomimic: that filter key. Default with --source: demograft."
        ),
    ] = None,
    fps: Annotated[
        int | None, Option(help="lerobot: the frame rate. Default: the source's or the task's.")
    ] = None,
    state: Annotated[
        str | None,
        Option(
            metavar="0,1,2",
            help="lerobot, robomimic: the observation's columns that a robot would know.",
        ),
    ] = None,
    keep_failed: Annotated[
        bool, Option("--keep-failed", help="Also write the simulated episodes that failed.")
    ] = False,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Go on without the cameras that lack frames.")
    ] = False,
) -> None:
    """Write a table in another tool's format."""
    options: dict[str, Any] = {"scores": scores, "source": source, "mask": mask, "fps": fps}
    options |= {"keep_failed": keep_failed, "allow_missing": allow_missing}
    if state is not None:
        options["state"] = parse_yaml(f"[{state.strip('[] ')}]", "--state")
    demograft.export(table, format=format, out=out, values=values, **options)
    print(out)
