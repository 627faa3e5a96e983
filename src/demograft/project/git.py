"""Running git."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from demograft.base.errors import DemograftError
from demograft.base.temporary import temporary_folder

# A hook, such as the ones that `dvc install` adds, is for the user's own checkouts and commits.
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


def git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *NO_HOOKS, *arguments],
            cwd=folder,
            capture_output=True,
            errors="surrogateescape",  # as Python reads file names that are not UTF-8
            check=False,
        )
    except FileNotFoundError:
        raise DemograftError("git: is not installed, and projects need it. Install it.") from None
    if done.returncode:
        raise DemograftError(f"git {arguments[0]}: {(done.stderr or done.stdout).strip()}")
    return done.stdout.strip()


def ignored(folder: Path, names: Sequence[str]) -> list[str]:
    """Return those of these files in `folder` that git ignores. A `.gitignore` also counts where
    there is no repository."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *names)
    try:
        found = git(folder, "--literal-pathspecs", *listing)
    except DemograftError:
        with temporary_folder() as empty:
            git(empty, "init", "--quiet")
            elsewhere = (f"--git-dir={empty}/.git", "--work-tree=.")
            found = git(folder, *elsewhere, "--literal-pathspecs", *listing)
    return [name for name in names if name in found.split("\0")]


def commit_all(folder: Path, message: str) -> str:
    """Commit every change, as the user or, where git knows none, as "demograft"."""
    try:
        git(folder, "var", "GIT_COMMITTER_IDENT")
        git(folder, "var", "GIT_AUTHOR_IDENT")
        identity = []
    except DemograftError:
        identity = ["-c", "user.name=demograft", "-c", "user.email=demograft@localhost"]
    git(folder, "add", "--all")
    git(folder, *identity, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(folder, "rev-parse", "HEAD")
