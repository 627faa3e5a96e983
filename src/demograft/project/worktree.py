"""A revision checked out away from the user's files, with their DVC cache and remotes."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from dvc.config import Config
from dvc.exceptions import CheckoutError

from demograft.base.errors import DemograftError
from demograft.base.params_file import PARAMS_FILE, editing_yaml
from demograft.base.progress import log
from demograft.base.temporary import PREFIX, temporary_folder
from demograft.project.git import commit_all, git
from demograft.project.graph import open_repo, read_graph
from demograft.project.launcher import Echo, Launcher, stage_environment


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
            self._share_storage()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _share_storage(self) -> None:
        with open_repo(self._project) as main:
            cache, settings = main.cache.local_cache_dir, main.config.read()
        self.remote = settings.get("core", {}).get("remote")
        with Config(str(self.root / ".dvc")).edit("local") as local:
            # DVC keeps a database for each repository, and would never remove this one's.
            local["core"]["site_cache_dir"] = str(self.scratch / "site")
            local["cache"]["dir"] = cache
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
        Launcher(stage_environment(self.root)).run_dvc([command], self.root, echo, {})

    def override(self, overrides: Mapping[str, Any]) -> None:
        """Set dotted keys of params.yaml. The revision's own check stage judges the result."""
        yaml = editing_yaml()
        params = yaml.load(self.root / PARAMS_FILE)
        for key, value in overrides.items():
            *sections, name = key.split(".")
            place = params
            for section in sections:
                place = place.get(section)
                if not isinstance(place, dict):
                    raise DemograftError(
                        f"{key}: params.yaml has no section {section!r} there. Check the key."
                    )
            place[name] = value
        yaml.dump(params, self.root / PARAMS_FILE)

    def publish(self, branch: str, message: str, echo: Echo = log.info) -> str:
        """Commit the results on a new branch, and push their data to the DVC remote, if any."""
        commit = commit_all(self.root, message)
        git(self._project, "branch", "--", branch, commit)
        if self.remote:
            self._dvc("push", echo)
        return commit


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
