"""A revision checked out away from the user's files, with their DVC cache and remotes."""

import shlex
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from dvc.config import Config
from dvc.exceptions import CheckoutError

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json
from demograft.base.launcher import Echo, Launcher
from demograft.base.outputs import is_unfinished
from demograft.base.params_file import PARAMS_FILE, editing_yaml
from demograft.base.progress import log
from demograft.base.temporary import PREFIX, temporary_folder
from demograft.project.git import commit_all, git
from demograft.project.graph import open_repo, read_graph
from demograft.project.template import made_by_earlier

UNFINISHED = ".dvc/tmp/unfinished"  # where the checkpoints of a cancelled or failed run wait
# The switch under `stages` without which a section of params.yaml is not read.
SWITCHES = {name: name for name in ("load", "record", "render", "video")} | dict.fromkeys(
    ("teacher", "augment", "profile"), "augment"
)


class Worktree:
    """In a `with` block, `root` holds the project at `revision`, and its cached outputs."""

    def __init__(self, project: Path | str, revision: str) -> None:
        self._project = Path(project).resolve()
        self._prefix = git(self._project, "rev-parse", "--show-prefix")
        try:
            self.commit = git(
                self._project, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
            )
        except DemograftError:
            raise DemograftError(
                f"{revision}: is no commit, branch or tag here. See `git log`."
            ) from None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(_forget_removed, self._project)
            self.scratch = cleanup.enter_context(temporary_folder())
            _forget_removed(self._project)
            git(
                self._project,
                "worktree",
                "add",
                "--detach",
                str(self.scratch / "tree"),
                self.commit,
            )
            self.root = self.scratch / "tree" / self._prefix
            if not (self.root / "dvc.yaml").exists():
                raise DemograftError(
                    f"{self.commit[:12]}: has no dvc.yaml. Choose a later revision."
                )
            if version := made_by_earlier(self.root):
                raise DemograftError(
                    f"{self.commit[:12]}: was made with demograft {version}. Install that version "
                    "to run it, or choose a commit that follows `demograft upgrade` and a run."
                )
            self._share_storage()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _share_storage(self) -> None:
        with open_repo(self._project) as main:
            self._cache, settings = main.cache.local_cache_dir, main.config.read()
        self.remote = settings.get("core", {}).get("remote")
        with Config(str(self.root / ".dvc")).edit("local") as local:
            # DVC keeps a database for each repository, and would never remove this one's.
            local["core"]["site_cache_dir"] = str(self.scratch / "site")
            local["cache"]["dir"] = self._cache
            local["remote"].update(settings.get("remote", {}))
            local["core"].update({"remote": self.remote} if self.remote else {})

    def restore_outputs(self, echo: Echo = log.info) -> None:
        """Bring in whatever the cache or the remote has of this revision's data."""
        if self.remote:
            try:
                self._dvc("fetch", echo=lambda line: None)
            except ChildProcessError:
                echo(f"The remote {self.remote} lacks some of this revision's data.")
        with open_repo(self.root) as repo, suppress(CheckoutError):
            read_graph(repo)  # This names a mistake in params.yaml, which DVC would not.
            repo.checkout(allow_missing=True, force=True)

    def _dvc(self, command: str, echo: Echo) -> None:
        """A transfer has a process of its own, since DVC is not written for threads."""
        with Launcher(self.root, {}) as launcher:
            # Without the flag, DVC gives up when another command holds its lock for 3 s.
            launcher.run_line(f"python -m dvc --wait-for-lock {command}", echo)

    def override(self, overrides: Mapping[str, Any]) -> None:
        """Set dotted keys of params.yaml. The revision's own check stage judges the result.

        If a run with these overrides was cut short, this one continues from its checkpoints.
        """
        yaml = editing_yaml()
        params = yaml.load(self.root / PARAMS_FILE)
        for key in sorted(overrides, key=lambda key: not key.startswith("stages")):
            *sections, name = key.split(".")
            place, switch = params, SWITCHES.get(key.partition(".")[0])
            if switch and isinstance(params["stages"], dict) and not params["stages"].get(switch):
                raise DemograftError(
                    f"{key}: would change nothing, since stages.{switch} is off. Leave it out."
                )
            for section in sections:
                place = place.get(section)
                if not isinstance(place, dict):
                    raise DemograftError(
                        f"{key}: params.yaml has no section {section!r} there. Check the key."
                    )
            place[name] = overrides[key]
        yaml.dump(params, self.root / PARAMS_FILE)
        kept = self._project / UNFINISHED / hash_json(dict(overrides))[:16]
        _move_unfinished(kept, self.root)
        shutil.rmtree(kept, ignore_errors=True)
        self._cleanup.callback(_move_unfinished, self.root, kept)

    def publish(self, branch: str, message: str, echo: Echo = log.info) -> str:
        """Commit the results on a new branch, and push their data to the DVC remote, if any."""
        commit = commit_all(self.root, message)
        git(self._project, "branch", "--", branch, commit)
        if self.remote:
            try:
                self._dvc("push", echo)
            except ChildProcessError as error:
                raise DemograftError(
                    f"The result is on {branch}, but not on the remote {self.remote}: {error}"
                ) from error
        return commit

    def commands_to_open(self, branch: str) -> str:
        """Return shell commands that show a published result beside the project. The project's own
        branch, which later runs start from, stays as it is."""
        top = Path(git(self._project, "rev-parse", "--show-toplevel"))
        folder = top.with_name(f"{top.name}-{branch.rpartition('/')[2]}")
        commands = (
            ["git", "-C", str(top), "worktree", "add", "--detach", str(folder), branch],
            ["cd", str(folder / self._prefix)],
            ["dvc", "cache", "dir", "--local", self._cache],
            ["dvc", "checkout"],
        )
        return " &&\n".join(map(shlex.join, commands))


def _move_unfinished(source: Path, target: Path) -> None:
    for folder in filter(is_unfinished, sorted(source.glob("data/**/.*.partial"))):
        with suppress(OSError):  # The work is then done anew.
            (moved := target / folder.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(moved, ignore_errors=True)
            shutil.move(folder, moved)


def _forget_removed(project: Path) -> None:
    """Tell git of each of our worktrees whose temporary folder is gone. That is this run's when it
    ends, and those of killed runs, which `temporary_folder` has cleared."""
    for line in git(project, "worktree", "list", "--porcelain").splitlines():
        tree = Path(line.removeprefix("worktree "))
        if (
            line.startswith("worktree ")
            and tree.match(f"{PREFIX}*/files/tree")
            and not tree.exists()
        ):
            with suppress(DemograftError):  # another run may have done so just now
                git(project, "worktree", "remove", "--force", str(tree))
