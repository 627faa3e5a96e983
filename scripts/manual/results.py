"""The tables of docs/benchmarks.md, from the files that the benchmarks and the pipeline wrote."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
from tables import table

from demograft.reporting.statistics import interval, iqm

ROOT = Path(__file__).parents[2]
OTHER_TASKS, GOOD = ("door", "relocate", "can", "square", "pusht"), 0.9
Cell = Callable[[pd.DataFrame], str]


def _runs(name: str) -> pd.DataFrame:
    return pd.read_csv(ROOT / f"benchmarks/{name}.csv").sort_values("seed")


def _each_seed(column: str, spec: str, scale: float = 1) -> Cell:
    return lambda runs: "/".join(format(value * scale, spec) for value in runs[column].dropna())


def _mean(column: str, spec: str) -> Cell:
    return lambda runs: format(runs[column].mean(), spec)


def _range(column: str) -> Cell:
    return lambda runs: f"{runs[column].min():,.0f}–{runs[column].max():,.0f}"


def _by(key: str, runs: pd.DataFrame, cells: Mapping[str, Cell]) -> str:
    """A row for each value of `key`."""
    rows = ([name, *(cell(own) for cell in cells.values())] for name, own in runs.groupby(key))
    return table([key.capitalize(), *cells], rows)


def _of(key: str, name: str, cell: Cell) -> Cell:
    """The `cell` of only those runs whose `key` is `name`."""
    return lambda runs: cell(own) if len(own := runs[runs[key] == name]) else ""


def _manipulation(meta_world: bool) -> pd.DataFrame:
    runs = _runs("manipulation")
    return runs[runs["task"].isin(OTHER_TASKS) != meta_world]


def _teachers(runs: pd.DataFrame) -> str:
    cells = {
        "At the end, %": _each_seed("success", ".0f", 100),
        "At any step, %": _each_seed("success_any_step", ".0f", 100),
        "Guide, %": _each_seed("guide", ".0f", 100),
        "Steps, thousands": _each_seed("steps", ".0f", 1e-3),
    }
    return _by("task", runs, cells)


def meta_world() -> str:
    runs = _manipulation(meta_world=True).query("method == 'graft'")
    cells = {
        "Tasks at 90% or more": f"{(runs['success'] >= GOOD).sum()} of {len(runs)}",
        "Mean success": f"{runs['success'].mean():.1%}",
        "Median steps": f"{runs['steps'].median():,.0f}",
        "Median jerk": f"{runs['jerk'].median():.2f}",
        "Tasks with a jerk above 1": str((runs["jerk"] > 1).sum()),
        "Median drift, mm": f"{runs['drift_mm'].median():.1f}",
    }
    return table([*cells], [[*cells.values()]])


def meta_world_failures() -> str:
    return _teachers(
        _manipulation(meta_world=True).query(f"method == 'graft' and success < {GOOD}")
    )


def meta_world_controls() -> str:
    runs = _manipulation(meta_world=True)
    runs = runs[runs["task"].isin(runs.query("method != 'graft'")["task"])]
    success, methods = _each_seed("success", ".0f", 100), sorted({*runs["method"]} - {"graft"})
    cells = {f"{name}, %": _of("method", name, success) for name in ("graft", *methods)}
    return _by("task", runs, cells)


def other_teachers() -> str:
    return _teachers(_manipulation(meta_world=False))


def returns() -> str:
    def cell(runs: pd.DataFrame) -> str:
        values = runs["return"].to_numpy()
        return "{:,.0f} [{:,.0f}–{:,.0f}]".format(iqm(values), *interval(values))

    runs = _runs("results")
    cells = {"Seeds": lambda own: str(own["seed"].nunique())}
    return _by("method", runs, cells | {k: _of("task", k, cell) for k in sorted({*runs.task})})


def guard() -> str:
    cells = {
        "Seeds": lambda runs: str(len(runs)),
        "Clones": _range("clone"),
        "Saved policies": _range("return"),
        "Seeds that improve": lambda runs: str((runs["return"] > runs["clone"]).sum()),
        "Worst change": lambda runs: f"{(runs['return'] / runs['clone']).min() - 1:+.1%}",
    }
    return _by("task", _runs("guard"), cells)


def walker() -> str:
    cells = {
        "Returns": _each_seed("return", ",.0f"),
        "Falls": lambda runs: str(runs["falls"].sum()),
        "Value error": _mean("value_error", ".0%"),
        "Symmetry": _mean("symmetry", ".2f"),
        "Human likeness": _mean("human_likeness", ".2f"),
    }
    return _by("method", _runs("walker"), cells)


def goals() -> str:
    runs, success = _runs("goals"), _each_seed("success", ".0f", 100)
    return _by("method", runs, {name: _of("task", name, success) for name in sorted({*runs.task})})


def robustness() -> str:
    cells = {name: _each_seed(name, ",.0f") for name in ("training", "moderate", "extreme")}
    return _by("method", _runs("robustness"), cells | {"probe, %": _each_seed("probe", ".0f", 100)})


def students() -> str:
    def both(runs: pd.DataFrame) -> str:
        return "{:.0%} ({:.0%})".format(*runs[["success_at_end", "success"]].mean())

    methods = ("teacher", "student", "demonstration alone", "noisy replays")
    return _by("task", _runs("students"), {k.capitalize(): _of("method", k, both) for k in methods})


def students_costs() -> str:
    def of_student(column: str, spec: str) -> Cell:
        return _of("method", "student", _mean(column, spec))

    cells = {
        "Teacher's steps": _of("method", "teacher", _mean("steps", ",.0f")),
        "Noise": of_student("noise", "g"),
        "Failed scenes": of_student("failed_scenes", ".0f"),
        "Rows": of_student("rows", ",.0f"),
        "Teacher, s": _of("method", "teacher", _mean("train_seconds", ".0f")),
    }
    cells |= {
        f"`{k}`, s": of_student(f"{k}_seconds", ".0f") for k in ("augment", "render", "train")
    }
    return _by("task", _runs("students"), cells)


def simulators() -> str:
    success, methods = _each_seed("success", ".0f", 100), ("teacher", "clone")
    cells = {f"{name.capitalize()}, %": _of("method", name, success) for name in methods}
    cells["Teacher's steps, thousands"] = _of("method", "teacher", _each_seed("steps", ".0f", 1e-3))
    return _by("task", _runs("simulators"), cells)


def default_study() -> str:
    metrics = json.loads((ROOT / "data/report/metrics.json").read_text())
    rows = (
        [f"`{name}`", *(f"{own[key]:.0%}" for key in ("success_rate", "success_rate_any_step"))]
        for name, own in metrics.items()
    )
    return table(["Experiment", "Success at the end", "At any step"], rows)
