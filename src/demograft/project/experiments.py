"""`experiments`: the settings that were varied between a project's runs, beside their results."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demograft.base.errors import DemograftError
from demograft.base.params_file import PARAMS_FILE, flatten, parse_yaml, read_params
from demograft.project.git import git

METRICS_FILE = "data/report/metrics.json"
RESULTS = ("success_rate", "iqm_return", "imitation_error")  # The first found is shown.
# `dvc exp run` keeps its commits under the first of these, and the flows under the second.
RUNS = ("refs/exps/??/*/*", "refs/heads/runs")


def experiments(project: Path | str = ".", *, all_commits: bool = False) -> list[dict[str, Any]]:
    """List the working tree, HEAD, and the runs that `dvc exp run` or a flow made from HEAD, or
    from any commit. Each has its `name`, the `params` that are not the same in all of them, and
    as `results` one figure for each experiment."""
    project = Path(project)
    metrics = project / METRICS_FILE
    found = {"workspace": (read_params(project), metrics.read_bytes() if metrics.exists() else "")}
    for name, commit in _commits(project, all_commits):
        params = parse_yaml(_stored(project, commit, PARAMS_FILE), f"{name}: {PARAMS_FILE}")
        found[name] = params, _stored(project, commit, METRICS_FILE)
    flat = {
        name: {".".join(path): each for path, each in flatten(params or {})}
        for name, (params, _) in found.items()
    }
    keys = dict.fromkeys(key for each in flat.values() for key in each)
    varied = [key for key in keys if len({repr(each.get(key)) for each in flat.values()}) > 1]
    return [
        {
            "name": name,
            "params": {key: flat[name].get(key) for key in varied},
            "results": dict(_results(name, text)),
        }
        for name, (_, text) in found.items()
    ]


def _commits(project: Path, all_commits: bool) -> Iterator[tuple[str, str]]:
    yield "HEAD", (head := git(project, "rev-parse", "HEAD"))
    form = "--format=%(refname) %(objectname) %(parent)"
    for line in git(project, "for-each-ref", "--sort=committerdate", form, *RUNS).splitlines():
        ref, commit, *parents = line.split()
        if all_commits or head in parents:
            yield ref.split("/", 4 if ref.startswith("refs/exps") else 2)[-1], commit


def _stored(project: Path, commit: str, path: str) -> str:
    """Return a file's text at a commit, or nothing if the commit has no such file."""
    listed = git(project, "ls-tree", commit, "--", path)
    return listed and git(project, "show", f"{commit}:./{path}")


def _results(name: str, text: str | bytes) -> Iterator[tuple[str, float]]:
    try:
        metrics = json.loads(text or "{}")
    except ValueError as error:
        raise DemograftError(f"{name}: {METRICS_FILE} is not valid JSON ({error}).") from None
    for experiment, figures in metrics.items():
        if key := next(filter(figures.__contains__, RESULTS), None):
            yield f"{experiment}.{key}", figures[key]
