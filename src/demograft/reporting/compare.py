"""`compare`: several projects' results in one table and one figure."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from demograft.base.errors import DemograftError
from demograft.base.outputs import output_folder
from demograft.base.paths import as_paths, readable
from demograft.reporting import result_plots
from demograft.reporting.gathering import gather
from demograft.reporting.pages import number, render
from demograft.reporting.results import Experiment, Results, improvements
from demograft.reporting.tables import Column
from demograft.rollouts.success import RATES, percent

STARTS = {"episodes": "{:,} in all", "distinct_starts": "{:,} distinct", "seen_starts": "{:,} seen"}


def compare(
    projects: Sequence[Path | str], *, out: Path | str = "comparison"
) -> dict[str, dict[str, dict[str, Any]]]:
    """Write a page, its figures and a table (Markdown and CSV) to the folder `out`.

    Returns the metrics of each experiment of each project.
    """
    folders = as_paths(projects, "projects")
    studies = _named(folders, [gather(each) for each in folders])
    for folder, study in zip(folders, studies.values()):
        if not study.has_returns:
            raise DemograftError(f"{folder}: has no returns to compare. See its own report.")
    metrics = {
        name: {each.name: each.metrics() for each in study.experiments}
        for name, study in studies.items()
    }
    table = _table(studies)
    images = {}
    if telling := {name: study for name, study in studies.items() if study.returns_tell_more}:
        images["comparison"] = result_plots.side_by_side(telling)
    if succeeding := {name: study for name, study in studies.items() if study.rates}:
        images["success"] = result_plots.side_by_side(succeeding, by_success=True)
    chances = improvements(list(studies.values()))
    columns = [Column(heading, "", cells) for heading, *cells in zip(*_table(studies, brief=True))]
    page = render("compare.html", images, studies=studies, columns=columns, chances=chances)
    records = [
        {"project": name, "env": study.env, "experiment": each.name, **each.metrics()}
        for name, study in studies.items()
        for each in study.experiments
    ]
    sheet = pd.json_normalize(records)
    leading = ["project", "env", "experiment", *(key for key in RATES if key in sheet)]
    sheet = sheet[[*leading, *(key for key in sheet if key not in leading)]]
    # A spreadsheet would run a name that starts like a formula.
    sheet = sheet.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    with output_folder(Path(out), "comparison") as draft:
        (draft.folder / "index.html").write_bytes(page)
        for name, image in images.items():
            (draft.folder / f"{name}.png").write_bytes(image)
        (draft.folder / "table.md").write_text(_markdown(table), "utf-8")
        sheet.to_csv(draft.folder / "table.csv", index=False, lineterminator="\n")
    return metrics


def _named(folders: list[Path], studies: list[Results]) -> dict[str, Results]:
    """By task, else by folder name, else by path: whichever tells them apart."""
    whole = [each.resolve() for each in folders]
    if twice := [given for given, each in zip(folders, whole) if whole.count(each) > 1]:
        raise DemograftError(f"{twice[-1]}: is listed twice. Name each project once.")
    choices = ([each.env for each in studies], [each.name for each in whole], map(str, folders))
    names = next(each for each in map(list, choices) if len(set(each)) == len(studies))
    return dict(zip(map(readable, names), studies))


def _table(studies: Mapping[str, Results], brief: bool = False) -> list[list[str]]:
    """A header and a row for each experiment. One that was given other things is another row.

    A project has a column for its returns, and before that one for each of its success rates, and
    for the counts of its starts unless all of those were new. A `brief` table leaves out the
    columns that only repeat another.
    """
    header: dict[tuple[str, str], str] = {}
    cells: dict[tuple[str, str], dict[tuple[str, str], str]] = defaultdict(dict)
    for name, study in studies.items():
        rates = study.distinct_rates if brief else study.rates
        header |= {(name, key): f"{name}: success {words}" for key, words in rates.items()}
        if study.repeats_starts:
            header[name, "starts"] = f"{name}: starts"
        if study.returns_tell_more or not brief or study.experiments[0].by_set:
            header[name, "return"] = name + ": return" * bool(study.rates or study.repeats_starts)
        for each in study.experiments:
            given = ", ".join(each.given)
            row = cells[each.name, given]
            row |= {(name, key): percent(seeds.mean()) for key, seeds in each.success.items()}
            counts = (form.format(n) for k, form in STARTS.items() if (n := each.starts.get(k)))
            row[name, "starts"] = ", ".join(counts)
            row[name, "return"] = _cell(each)
            for group, returns in each.by_set.items():
                on_set = replace(each, name=f"{each.name}, on {group}", returns=returns)
                cells[on_set.name, given][name, "return"] = _cell(on_set)
    for name, study in studies.items():
        for level in study.levels[:1]:
            cells[level.name, ""][name, "return"] = number(level.value)
        average = study.levels[-1].name if study.levels else "all demonstrations"
        for key in study.rates.keys() & study.demonstrated_success.keys():
            cells[average, ""][name, key] = percent(study.demonstrated_success[key])
    rows = [[*key, *(found.get(column, "") for column in header)] for key, found in cells.items()]
    return [["Experiment", "Given", *header.values()], *rows]


def _cell(experiment: Experiment) -> str:
    bounds = experiment.interval
    return number(experiment.iqm) + (" [{}, {}]".format(*map(number, bounds)) if bounds else "")


def _markdown(table: list[list[str]]) -> str:
    plain = [[re.sub(r"([|<>&\\`*]|\](?=\())", r"\\\1", cell) for cell in row] for row in table]
    widths = [max(3, *map(len, column)) for column in zip(*plain)]
    plain.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in plain)
