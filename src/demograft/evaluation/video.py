"""`video`: stored episodes, or a demonstration state with its rollouts, side by side as an MP4."""

import math
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from demograft.base.errors import DemograftError, MissingProgram
from demograft.base.outputs import check_file, output_file
from demograft.base.settings import Settings
from demograft.evaluation.scene import framed, poses_of, scene_of
from demograft.simulation.restoring.table_states import stored_states
from demograft.simulation.task import Task
from demograft.simulation.tasks import task_for
from demograft.simulation.variants import Varied
from demograft.trajectories.naming import find_episodes, first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

MARK = b"made by demograft"  # in the file's header, so that it may be replaced
INSTALL = "On Debian or Ubuntu: apt install libosmesa6 ffmpeg"
MOST_EPISODES = 64
CAPTIONED = ("variant_set", "variant", "source_episode_id", "source_step")


class VideoSettings(Settings):
    """Drawing stored episodes side by side."""

    episodes: int | list[int | str] = 4  # How many episodes, or a list of their ids or names.
    # Of rollouts, the start state whose branches are drawn. Null is the middle one.
    state: Annotated[int, Field(ge=0)] | None = None
    seconds: Annotated[float, Field(gt=0, le=600)] = 5.0  # The most that is shown of an episode.
    width: Annotated[int, Field(ge=64, le=1920, multiple_of=8)] = 320  # An episode's, in pixels.

    @field_validator("episodes")
    @classmethod
    def _few(cls, episodes: int | list[int | str]) -> int | list[int | str]:
        if not 1 <= (episodes if isinstance(episodes, int) else len(episodes)) <= MOST_EPISODES:
            raise ValueError(f"give from 1 to {MOST_EPISODES} episodes; one id is a list of one")
        return episodes


def video(
    table: Path | str,
    *,
    out: Path | str,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Draw episodes of `table` to the MP4 file `out`. `settings` are those of `VideoSettings`.

    Of rollouts, they are those of one demonstration state, beside that state. Of variants, they are
    the first of variants from all sets. A list in `episodes` names them instead. Returns the
    counts of `episodes` and `frames`.
    """
    options, out, stored = VideoSettings.parse(settings), Path(out), Table(table)
    if out.suffix.lower() != ".mp4":
        raise DemograftError(f"{out}: the video is an MP4, so end its name with .mp4.")
    check_file(out, _require_own)
    task = task_for(stored, env, env_args)
    scene, episodes = scene_of(task, "video"), _read(task, stored, _chosen(stored, options))
    steps = math.ceil(options.seconds / scene.step_seconds)
    tiles = [(_caption(each), take(each, slice(steps))) for each in episodes]
    if stored.metadata.kind == "rollouts":
        tiles = [_replayed(task, stored, *each) for each in tiles]
        origin = "demonstration {source_episode_id[0]}, step {source_step[0]}".format(**episodes[0])
        tiles.insert(0, (origin, take(tiles[0][1], slice(1))))
    if any(np.isnan(rows["qpos"]).any() for _, rows in tiles):
        raise DemograftError(f"{table}: these episodes have rows with no qpos to draw.")
    if shutil.which("ffmpeg") is None:
        raise MissingProgram(f"video: needs ffmpeg and OpenGL. {INSTALL}")
    with output_file(out, _require_own) as temporary:
        posed = [(caption, poses_of(task, scene, rows)) for caption, rows in tiles]
        scene = framed(scene, [poses for _, poses in posed])
        frames = _draw(scene, posed, options.width, temporary, MARK.decode())
    return {"episodes": len(episodes), "frames": frames}


def _draw(*job: Any) -> int:
    """Draw the video in another process, and return its number of frames.

    MuJoCo chooses its OpenGL back end as it is imported, and a faulty one can crash the process.
    """
    gl = os.environ.get("MUJOCO_GL") or ("osmesa" if sys.platform == "linux" else "")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "demograft.evaluation.frames"],
        input=pickle.dumps(job),
        env=os.environ | {"MUJOCO_GL": gl},
        capture_output=True,
        check=False,
    )
    said, cause = done.stdout.split(), done.stderr.decode(errors="replace").strip().split("\n")[-1]
    if done.returncode and not said:
        raise MissingProgram(f"video: OpenGL ({gl}) does not start: {cause[:200]}. {INSTALL}")
    if done.returncode:
        raise DemograftError(f"video: drawing or encoding failed: {cause[:200]}")
    return int(said[-1])


def _require_own(path: Path) -> None:
    with path.open("rb") as file:
        if MARK not in file.read(2**20):
            raise DemograftError(f"{path}: is another program's.")


def _chosen(table: Table, options: VideoSettings) -> np.ndarray:
    """The ids of the episodes to draw."""
    about, ids = table.metadata, first_rows(table, ["episode_id"])["episode_id"]
    if isinstance(options.episodes, list):
        if options.state is not None:
            raise DemograftError("state: cannot go with named episodes. Leave one of them out.")
        return ids[find_episodes(table, options.episodes, "episodes")]
    if about.kind == "rollouts":
        states = ids.reshape(-1, about.settings["rollouts"])
        if (state := len(states) // 2 if options.state is None else options.state) >= len(states):
            raise DemograftError(f"state: {table.path} has states 0 to {len(states) - 1:,}.")
        return states[state, : max(1, options.episodes - 1)]
    if options.state is not None:
        raise DemograftError(f"state: is for rollouts, and {table.path} has none. Leave it out.")
    if "variant" not in table.columns:
        return ids[: options.episodes]
    firsts = ids[:: about.settings["episodes"]]
    return firsts[np.unique(np.linspace(0, len(firsts) - 1, options.episodes).round().astype(int))]


def _read(task: Task, table: Table, ids: np.ndarray) -> list[Rows]:
    wanted = ("episode_id", "observation", "action", "reward", *CAPTIONED)
    found: dict[int, list[Rows]] = {each: [] for each in ids}
    for batch in stored_states(task, table, wanted):
        for each in np.intersect1d(ids, batch["episode_id"]):
            found[each].append(take(batch, batch["episode_id"] == each))
    return [concatenate(parts) for parts in found.values()]


def _caption(episode: Rows) -> str:
    name = f"{'rollout' if 'source_step' in episode else 'episode'} {episode['episode_id'][0]}"
    if "variant" in episode:
        name = "{variant_set[0]}: {variant[0]}".format(**episode).replace("×", "x")
    total = episode["reward"].sum(dtype=np.float64)
    return name if np.isnan(total) else f"{name}\nreturn {total:,.1f}"


def _replayed(task: Task, table: Table, caption: str, rollout: Rows) -> tuple[str, Rows]:
    """Every state of a rollout, found by replaying its actions from its first state.

    The caption says so if that is not what happened, as where the task is random or the stored
    state lacks something.
    """
    simulator, ids, seen = task.simulator(1), np.arange(1), []
    sets = Varied.parse({"variants": table.metadata.settings.get("variants")}, f"{table.path}: ")
    simulator.vary(sets.dynamics, rollout["episode_id"][:1] % max(1, len(sets.dynamics)))
    simulator.restore(ids, take(rollout, ids), len(rollout["action"]), np.random.default_rng(0))
    for action in rollout["action"]:
        seen.append(simulator.states(ids) | {"observation": simulator.observation[ids]})
        if simulator.running().size:
            simulator.step(ids, action[None])
    states = concatenate(seen)
    repeats = np.allclose(states["observation"], rollout["observation"], 0.01, 0.01)
    return caption if repeats else f"{caption}\nthis replay differs from it", states
