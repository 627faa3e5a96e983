"""Keeping an unsolved run, so that the same command with more steps continues it.

What is kept is the last checkpoint on which the number of steps had no influence. So the longer run
ends with the bytes that it would have had from the start, and what is kept can be deleted at any
time. It lies in the user's cache, since DVC removes a stage's output before it runs again.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from demograft.base.hashing import hash_json
from demograft.base.outputs import Draft, atomic, write_json
from demograft.base.progress import log

MOST_KEPT = 8  # runs, of about 100 MB each
ABOUT, OUTPUT = "about.json", "output"


class Continuation:
    """`key` stands for all that decides the run that writes `out`, except for its steps."""

    def __init__(self, out: Path, draft: Draft, key: str) -> None:
        self._draft, self._key, self._staged = draft, key, draft.scratch / "kept"
        self._cached = user_cache_path("demograft") / "runs" / hash_json(str(out.resolve()))[:16]
        self._about: dict[str, Any] = {}

    def restore(self, checkpoint: Path, beginning: Any, budget: int) -> bool:
        """Bring back a run that had the same `beginning`, and a smaller `budget` of steps."""
        self._about = {"key": self._key, "beginning": hash_json(beginning), "budget": budget}
        if checkpoint.exists():  # of this run itself, which was interrupted
            return False
        with suppress(OSError, ValueError, KeyError):
            kept = json.loads((self._cached / ABOUT).read_bytes())
            if kept["key"] != self._key or kept["budget"] >= budget:
                return False
            if kept["beginning"] != self._about["beginning"]:
                log.info("The shorter run had to cut its first trials, so this one starts again.")
                return False
            shutil.copytree(self._cached / OUTPUT, self._draft.folder, dirs_exist_ok=True)
            with atomic(checkpoint) as copy:
                shutil.copy(self._cached / checkpoint.name, copy)
            return True
        return False

    def stage(self) -> Path | None:
        """Return the folder for the checkpoint to keep, unless an earlier one is there."""
        if any(self._staged.glob("*.safetensors")):
            return None
        shutil.rmtree(self._staged, ignore_errors=True)
        shutil.copytree(self._draft.folder, self._staged / OUTPUT)
        return self._staged

    def finish(self, is_solved: bool) -> None:
        """A cache that cannot be written only makes a longer run start again."""
        if not self._about:
            return
        shutil.rmtree(self._cached, ignore_errors=True)
        if is_solved or not self._staged.exists():
            return
        with suppress(OSError):
            self._cached.parent.mkdir(parents=True, exist_ok=True)
            others = sorted(self._cached.parent.iterdir(), key=lambda each: -each.stat().st_mtime)
            for each in others[MOST_KEPT - 1 :]:
                shutil.rmtree(each)
            write_json(self._staged / ABOUT, self._about)
            shutil.move(self._staged, self._cached)
