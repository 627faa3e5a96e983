"""Commands on projects: init, run, experiments, report, compare, reproduce and upgrade."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import demograft
from demograft.base.errors import DemograftError
from demograft.base.wording import return_text
from demograft.cli.options import (
    AcceptMismatch,
    AsJson,
    EnvArgs,
    Keys,
    OutFolder,
    Scheduler,
    Success,
    Workers,
    arguments,
    pairs,
    print_json,
)


def init(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    recipe: Annotated[str | None, Option(metavar="NAME", help="The study to start from.")] = None,
    demos: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Your demonstrations.")
    ] = None,
    env: Annotated[str | None, Option(metavar="ID", help="Their Gymnasium id, if any.")] = None,
    env_arg: EnvArgs = None,
    success: Success = None,
    confidence: Annotated[
        Path | None, Option(metavar="FILE", help="Their labels, or episode ratings.")
    ] = None,
    key: Keys = None,
    accept_mismatch: AcceptMismatch = False,
) -> None:
    """Make a project: a git repository in which `demograft run` runs the pipeline."""
    if context.args and not demos:
        raise DemograftError(f"{context.args[0]}: demonstration files go after --demos.")
    flags = arguments(locals(), "context", "demos", "key")
    demograft.init(**flags, demos=[*(demos or ()), *context.args], keys=pairs(key, "--key"))
    print(f"Made {folder}. Next: cd {shlex.quote(str(folder))} && demograft run")


def run(
    stages: Annotated[
        list[str] | None,
        Argument(metavar="[STAGE]...", help="Only these, such as train, and what they need."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Annotated[bool, Option("--force", help="Also rerun what DVC has cached.")] = False,
) -> None:
    """Bring this project up to date, as `dvc repro` does, with its stages side by side."""
    ran = demograft.run(stages=stages or (), workers=workers, scheduler=scheduler, force=force)
    print(f"{sum(ran.values())} of {len(ran)} stages ran, and the others were up to date.")
    if "report" in ran and (metrics := Path("data/report/metrics.json")).exists():
        _print_results(json.loads(metrics.read_bytes()))


def experiments(
    all_commits: Annotated[
        bool, Option("--all-commits", help="Also list the runs of commits other than HEAD.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the runs of `dvc exp run` and of the flows: what was varied, beside the results."""
    runs = demograft.experiments(all_commits=all_commits)
    if as_json:
        print_json(runs)
        return
    rows = [{"run": each["name"], **each["params"], **each["results"]} for each in runs]
    names = list(dict.fromkeys(key for row in rows for key in row))
    cells = [names, *([_cell(row.get(key)) for key in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def report() -> None:
    """Draw this project's plots and HTML page from its finished stages."""
    _print_results(demograft.report())


def _print_results(experiments: dict[str, Any]) -> None:
    from demograft.rollouts.success import starts_text, success_text  # slow to import

    for name, metrics in experiments.items():
        found = [f"return {return_text(metrics['iqm_return'])}"] if "iqm_return" in metrics else []
        if "imitation_error" in metrics:
            found.append(f"imitation error {metrics['imitation_error']:.4f}")
        found += [starts_text(metrics)] if "distinct_starts" in metrics else []
        print(f"{name}: {success_text(metrics)}{'; '.join(found)}")
    print("data/report/index.html")


def compare(
    projects: Annotated[list[Path], Argument(metavar="PROJECT...", help="Finished projects.")],
    out: OutFolder = Path("comparison"),
) -> None:
    """Put several projects' results in one table and one figure."""
    demograft.compare(projects, out=out)
    print((out / "table.md").read_text("utf-8"), out / "index.html", sep="\n")


def reproduce(
    revision: Annotated[
        str | None,
        Argument(metavar="[REV]", help="Default: the last commit that changed dvc.lock."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rerun a commit from scratch, elsewhere, and compare. Exits 1 on a real difference."""
    result = demograft.reproduce(revision)
    if as_json:
        print_json(result)
    else:
        for output in result["outputs"]:
            detail = f": {output['detail']}" if output["detail"] else ""
            print(f"{output['verdict']:<24} {output['stage']:<24} {output['path']}{detail}")
        print(*result["notes"], result["summary"], sep="\n")
    raise Exit(0 if result["reproduced"] else 1)


def upgrade() -> None:
    """Bring this project's stages, flows and params.yaml up to the installed version."""
    result = demograft.upgrade()
    for name in result["updated"]:
        print(f"updated {name}")
    for name, difference in result["kept"].items():
        print(f"kept {name}, whose edits clash with the installed version:\n{difference}")
    if not any(result.values()):
        print("Everything is up to date.")
