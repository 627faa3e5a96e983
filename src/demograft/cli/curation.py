"""Commands that curate a table: episodes and select."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import demograft
from demograft.base.wording import return_text
from demograft.cli.options import AsJson, OutFolder, episode_names

Scores = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="From score, or a CSV of episode ratings. Default: a quality that needs no reward.",
    ),
]
MOST_SOURCE_WIDTH = 48
RETURNS = ("return", "recorded_return")
# The key of each column, its heading, and how a value is written.
COLUMNS = {
    "episode_id": ("episode", "{}"),
    "length": ("length", "{}"),
    "return": ("return", "{}"),
    "recorded_return": ("recorded", "{}"),
    "success": ("success", "{}"),
    "replay_drift": ("drift", "{:.2g}"),
    "idle_share": ("idle", "{:.0%}"),
    "saturated_share": ("saturated", "{:.0%}"),
    "quality": ("quality", "{:.2f}"),
}


def episodes(
    table: Annotated[Path, Argument(metavar="TABLE", help="The folder that load or record wrote.")],
    scores: Scores = None,
    as_json: AsJson = False,
) -> None:
    """List a table's episodes, with the quality of each and the reasons for a low one."""
    from demograft.curation.listing import Listing  # whose records are streamed
    from demograft.trajectories.reader import Table

    listing = Listing(Table(table), scores)
    if as_json:
        for place, each in enumerate(listing.records()):
            print(",\n " if place else "[\n ", json.dumps(each), end="")
        print("\n]")
        return
    width = min(max(len(_source(each)) for each in listing.records()), MOST_SOURCE_WIDTH)
    shown = dict(COLUMNS)
    if all(each["recorded_return"] is None for each in listing.records()):
        del shown["recorded_return"]
    print(*(f"{heading:>9}" for heading, _ in shown.values()), f" {'source':<{width}}  reasons")
    for each in listing.records():
        if each["success"] is not None:
            each["success"] = f"at {each['success_step']}" if each["success"] else "no"
        each |= {k: return_text(each[k]) for k in RETURNS if each[k] is not None}
        cells = ("" if each[k] is None else form.format(each[k]) for k, (_, form) in shown.items())
        words = f" {_source(each):<{width}}  {'; '.join(each['reasons'])}"
        print(" ".join(f"{cell:>9}" for cell in cells), words.rstrip())


def _source(episode: dict[str, Any]) -> str:
    """A file's text must not pass for a line break or for a terminal's control code."""
    text = " ".join(filter(None, (episode["source_file"], episode["source_episode"])))
    return text if text.isprintable() else repr(text)


def select(
    context: Context,
    table: Annotated[Path, Argument(metavar="TABLE", help="The folder that load or record wrote.")],
    out: OutFolder,
    scores: Scores = None,
    min_quality: Annotated[
        float | None, Option(metavar="Q", help="Drop episodes whose quality is below this.")
    ] = None,
    best: Annotated[
        int | None,
        Option(metavar="N", help="Keep the best N of those that pass the other filters."),
    ] = None,
    successful: Annotated[
        bool, Option("--successful", help="Keep only episodes that succeed at any step.")
    ] = False,
    drop: Annotated[
        list[str] | None,
        Option(metavar="ID...", help="Episode ids or names; id:4 or name:4 where those differ."),
    ] = None,
    trim_idle: Annotated[
        bool, Option("--trim-idle", help="Cut the idle rows off each episode's start and end.")
    ] = False,
    until_success: Annotated[
        bool, Option("--until-success", help="Cut each episode after its first success.")
    ] = False,
    held_out: Annotated[
        float, Option(metavar="SHARE", help="Of the sound episodes, which go to DIR/_held_out.")
    ] = 0.0,
    seed: Annotated[int, Option(help="Of the draw for --held-out.")] = 0,
) -> None:
    """Write a new table of some of the episodes, and note what was dropped and why."""
    named = episode_names(drop, context.args, "--drop")
    notes = demograft.select(**context.params | {"drop": named})
    counts = "{kept_episodes:,} of {episodes:,} episodes, {kept_rows:,} of {rows:,} rows"
    print(f"{out}: {counts.format(**notes)}")
    for reason, count in notes["reasons"].items():
        print(f"  {count:,} dropped: {reason}")
