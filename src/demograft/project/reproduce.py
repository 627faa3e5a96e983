"""`reproduce`: rerun a commit from scratch, and compare with what it recorded."""

import json
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from demograft.base.environment import differences
from demograft.base.errors import DemograftError
from demograft.base.launcher import Echo
from demograft.base.progress import log
from demograft.base.rounding import has_avx2
from demograft.project.comparison import first_difference, outside_tolerance
from demograft.project.git import git
from demograft.project.graph import open_repo, read_graph, stage_graph
from demograft.project.run import run
from demograft.project.versions import ENVIRONMENT, VERSIONS, library_of
from demograft.project.worktree import Worktree

SAME_BYTES, SAME_CONTENTS = "same bytes", "same contents"
WITHIN_TOLERANCE, DIFFERENT = "metrics within tolerance", "different"
DRAWING_STAGES = ("render", "video", "report")  # Their names begin so.
Differences = dict[str, tuple[str, str]]


class Output(NamedTuple):
    stage: str
    digest: str | None
    is_metric: bool


def reproduce(
    revision: str | None = None, *, project: Path | str = ".", echo: Echo = log.info
) -> dict[str, Any]:
    """Rerun `revision` in a worktree with an empty cache. `echo` gets the stages' output.

    The default is the last commit that changed dvc.lock, since later ones have no results.
    Returns a verdict for each of the `outputs`, `notes` on the CPU and packages, the stages where
    the differences start (`origins`), those that may differ here (`by_tolerance`), a `summary`, and
    whether the commit was `reproduced`.
    """
    last_run = ("log", "-1", "--format=%H", "--", "dvc.lock")
    revision = revision or git(Path(project), *last_run) or "HEAD"
    with Worktree(project, revision) as tree:
        if not (tree.root / "dvc.lock").exists():
            raise DemograftError(
                f"{revision}: has no dvc.lock to compare with. Run `demograft run`, and commit."
            )
        tree.restore_outputs(echo)
        expected, stored = _outputs(tree.root), tree.scratch / "stored"
        notes = _stale_notes(tree.root) + _pin_notes(tree.root)
        for path in (path for path in expected if (tree.root / path).exists()):
            (stored / path).parent.mkdir(parents=True, exist_ok=True)
            (tree.root / path).rename(stored / path)
        _rerun(tree, echo)
        found = _outputs(tree.root)
        machine = _machine_differences(stored, tree.root)
        outputs = [
            {
                "path": path,
                "stage": old.stage,
                **_judge(old, found[path], stored / path, tree.root / path),
            }
            for path, old in expected.items()
            if path
            not in (ENVIRONMENT, VERSIONS)  # These are no results, and the notes cover them.
        ]
        with open_repo(tree.root) as repo:
            graph = stage_graph(read_graph(repo))
        tolerated = _tolerated(graph, found, machine, tree.root)
    notes += [f"{name} was {then} and is {now}." for name, (then, now) in machine.items()]
    metrics = {path for path, each in expected.items() if each.is_metric}
    conclusion = _conclude(outputs, graph, metrics, tolerated)
    return {"revision": tree.commit, **conclusion, "notes": notes, "outputs": outputs}


def _outputs(root: Path) -> dict[str, Output]:
    """By the stages of dvc.yaml, since dvc.lock also keeps stages that were removed."""
    with open_repo(root) as repo:
        stages = {getattr(stage, "name", None): stage for stage in repo.index.stages}
        metrics = {path for paths in repo.index._metrics.values() for path in paths}
        return {
            out.def_path: Output(
                name, out.hash_info.value, bool(out.metric) or out.def_path in metrics
            )
            for name in stage_graph(read_graph(repo))
            for out in stages[name].outs
        }


def _rerun(tree: Worktree, echo: Echo) -> None:
    """Every stage is forced, and runs on this machine, whose CPU is the one that is compared. It
    has a cache of its own, so that it adds nothing to the user's."""
    with open_repo(tree.root) as repo, repo.config.edit("local") as local:
        local["cache"]["dir"] = str(tree.scratch / "cache")
    try:
        run(tree.root, scheduler="", force=True, echo=echo)
    except DemograftError as error:
        raise DemograftError(
            f"{tree.commit[:12]}: does not run to its end here. {error}"
        ) from error


def _judge(old: Output, new: Output, stored: Path, made: Path) -> dict[str, str]:
    if old.digest == new.digest:
        return {"verdict": SAME_BYTES, "detail": ""}
    if old.digest is None:
        return {"verdict": DIFFERENT, "detail": "dvc.lock does not record it"}
    if not stored.exists():
        return {
            "verdict": DIFFERENT,
            "detail": "its hash differs, and no cache or remote has the recorded one",
        }
    if old.is_metric and stored.read_bytes() == made.read_bytes():
        return {
            "verdict": SAME_CONTENTS,
            "detail": "as committed, though dvc.lock has another hash",
        }
    if (detail := first_difference(stored, made)) is None:
        return {"verdict": SAME_CONTENTS, "detail": ""}
    if old.is_metric and (detail := outside_tolerance(stored, made)) is None:
        return {"verdict": WITHIN_TOLERANCE, "detail": ""}
    return {"verdict": DIFFERENT, "detail": detail}


def _tolerated(
    graph: dict[str, list[str]], outputs: dict[str, Output], machine: Differences, root: Path
) -> set[str]:
    """The stages that may give other bytes here. Among CPUs with AVX2, those are the ones that
    draw or use torch, and what follows from them."""
    if not machine:
        return set()
    if not has_avx2() or "CPU avx2" in machine or any(not k.startswith("CPU ") for k in machine):
        return set(graph)
    trainings = ((each.stage, root / path / "training.json") for path, each in outputs.items())
    first = {k for k, file in trainings if file.exists() and _read(file).get("uses_torch")}
    first |= {stage for stage in graph if stage.startswith(DRAWING_STAGES)}
    return first | _downstream(graph, first)


def _downstream(graph: dict[str, list[str]], stages: set[str]) -> set[str]:
    later = set[str]()
    for stage, upstream in graph.items():
        if (stages | later).intersection(upstream):
            later.add(stage)
    return later


def _conclude(
    outputs: list[dict[str, str]],
    graph: dict[str, list[str]],
    metrics: set[str],
    tolerated: set[str],
) -> dict[str, Any]:
    different = [each for each in outputs if each["verdict"] == DIFFERENT]
    stages = {each["stage"] for each in different}
    origins = [stage for stage in graph if stage in stages - _downstream(graph, stages)]
    are_near = bool(metrics) and not any(each["path"] in metrics for each in different)
    excused, by_tolerance = are_near and stages <= tolerated, [k for k in graph if k in tolerated]
    where = f"{len(different)} of {len(outputs)} outputs differ, first in {', '.join(origins)}"
    if not different:
        exact = sum(each["verdict"] == SAME_BYTES for each in outputs)
        summary = f"Reproduced: {exact} of {len(outputs)} outputs have the same bytes."
    elif excused:
        summary = (
            f"The metrics are reproduced within tolerance. On this other CPU or packages, {where}."
        )
    else:
        summary = f"Not reproduced: {where}."
    if by_tolerance and len(by_tolerance) < len(graph):
        summary += (
            f" Equal bytes were demanded of every stage but {', '.join(by_tolerance)}, which were "
            "compared by the metrics' tolerances."
        )
    verdict = {"reproduced": not different or excused, "summary": summary}
    return verdict | {"origins": origins, "by_tolerance": by_tolerance}


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes())


def _machine_differences(stored: Path, root: Path) -> Differences:
    if not (stored / ENVIRONMENT).exists():
        return {}
    found = differences(*(_read(top / ENVIRONMENT) for top in (stored, root)))
    if library_of(root).is_relative_to(root):  # the library is then part of the commit
        found.pop("demograft", None)
    return found


def _stale_notes(root: Path) -> list[str]:
    with open_repo(root) as repo:
        changes = [
            change for each in repo.status().values() for change in each if isinstance(change, dict)
        ]
    paths = {path for each in changes for path in each.get("changed deps", ())}
    edited = sorted(
        path for path in paths if not path.startswith("data/") or path.startswith("data/raw")
    )
    return [f"dvc.lock is older than this commit's {', '.join(edited)}."] if edited else []


def _pin_notes(root: Path) -> list[str]:
    """A worktree restores the code, not the packages."""
    pins = root / "constraints.txt"
    pinned = re.findall(r"^([\w.-]+)==([^\s;]+)", pins.read_text() if pins.exists() else "", re.M)
    installed = {_canonical(each.name): each.version.split("+")[0] for each in distributions()}
    off = [
        f"{name} {installed[_canonical(name)]} (pinned: {wanted})"
        for name, wanted in pinned
        if installed.get(_canonical(name), wanted) != wanted
    ]
    return [f"Installed, against this commit's constraints.txt: {', '.join(off)}."] if off else []


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
