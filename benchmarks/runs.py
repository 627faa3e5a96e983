"""Many runs, one to a core. Each is a row of a CSV file, so the same command continues them."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from demograft.base.outputs import write_bytes

Job = tuple[str, str, int]
KEYS = ["task", "method", "seed"]


def add_options(options: argparse.ArgumentParser) -> argparse.ArgumentParser:
    options.add_argument("work", type=Path, help="a folder for the runs")
    options.add_argument("--results", type=Path, help="default: a CSV file in WORK")
    options.add_argument("--only", default="*", help="a pattern for TASK/METHOD/SEED")
    options.add_argument("--jobs", type=int, help="runs at once (default: one for each core)")
    return options


def results_file(args: argparse.Namespace, name: str) -> Path:
    return args.results or args.work / f"{name}.csv"


def complete(
    args: argparse.Namespace,
    name: str,
    jobs: Sequence[Job],
    run: Callable[..., dict[str, Any]],
    prepare: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Do the `jobs` that have no row yet, after `prepare` for each of their tasks."""
    path = results_file(args, name)
    rows = _rows_in(path)
    jobs = [j for j in jobs if j not in rows and fnmatch("{}/{}/{}".format(*j), args.only)]
    with ProcessPoolExecutor(args.jobs, get_context("spawn"), logging.disable) as pool:
        if prepare:
            list(pool.map(prepare, dict.fromkeys(task for task, _, _ in jobs)))
        started = {pool.submit(run, args.work, *job): job for job in jobs}
        for each in as_completed(started):
            rows = _rows_in(path)  # which another command may have changed
            rows[started[each]] = dict(zip(KEYS, started[each])) | each.result()
            print("{}/{}/{}:".format(*started[each]), each.result(), file=sys.stderr)
            table = pd.DataFrame(rows.values()).sort_values(KEYS).convert_dtypes()
            write_bytes(path, table.to_csv(index=False).encode())
    if not rows:
        sys.exit(f"--only {args.only}: matches no run.")
    return pd.DataFrame(rows.values())


def _rows_in(path: Path) -> dict[Job, dict[str, Any]]:
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    return {tuple(row[key] for key in KEYS): row for row in rows}
