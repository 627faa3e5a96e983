"""`init`: a new project, with the pipeline's files and a first commit."""

import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.outputs import MANIFEST, is_unfinished, output_folder
from demograft.base.params_file import PARAMS_FILE, editing_yaml
from demograft.base.paths import as_paths, readable, short_names
from demograft.base.progress import log
from demograft.base.temporary import temporary_folder
from demograft.demonstrations.load import ShiftedActions, load
from demograft.demonstrations.marks import read_marks
from demograft.demonstrations.opening import PUSHT, open_recordings
from demograft.demonstrations.settings import LoadSettings
from demograft.formats.minari import data_folder
from demograft.formats.registry import files_beside
from demograft.project.git import commit_all, git, ignored
from demograft.project.graph import open_repo
from demograft.project.sizing import fit_sizes, fit_variants
from demograft.project.students import fit_students
from demograft.project.template import TEMPLATE, write_managed
from demograft.rollouts.judging import with_stages
from demograft.rollouts.signal import find_signal
from demograft.rollouts.success import row_success
from demograft.simulation.restoring.verification import missing_states
from demograft.simulation.robosuite import arguments as robosuite
from demograft.simulation.task import Task
from demograft.simulation.tasks import define_success, make_task, require_name
from demograft.simulation.user_code import ENVS, locate
from demograft.simulation.user_files import imported_files, used_files
from demograft.trajectories.reader import Table

DEFAULT_RECIPE = "puck"  # the study of the repository itself
OWN_DATA_RECIPE, NO_ENV_RECIPE, SPARSE_RECIPE = "own_data", "no_reward", "sparse"
RECIPES_OF_ONE_TASK = ("door",)  # which take the user's files, and need no --env
COPIED = (
    ".gitignore",
    ".gitattributes",
    ".dvcignore",
    ".dvc/config",
    ".dvc/.gitignore",
    "constraints.txt",
)
MOST_BYTES_IN_GIT = 50 * 10**6
SHORTEST_HORIZON = 200  # of a robosuite task, which otherwise gets twice its usual demonstration
PROFILE_SCENES = 8  # in the place of branches, where none can be made


class Trial(NamedTuple):
    """What loading the user's files shows, by the rules that the stages will apply."""

    audit: dict[str, Any]
    demos: Table
    is_sparse: bool = False
    succeeds: bool = False  # whether an episode reaches what the task calls success
    can_branch: bool = False


def init(
    folder: Path | str,
    *,
    recipe: str | None = None,
    demos: Sequence[Path | str] | Path | str = (),
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    confidence: Path | str | None = None,
    keys: Mapping[str, str] | None = None,
    accept_mismatch: bool = False,
) -> None:
    """Make a project in `folder`, which must be new or empty, from a recipe or for `demos`.

    `confidence`, `keys` and `accept_mismatch` become the settings of the project's `load` stage.
    """
    folder, files = Path(folder), as_paths(demos, "demos") if demos else []
    if folder.exists() and (not folder.is_dir() or not all(map(is_unfinished, folder.iterdir()))):
        raise DemograftError(f"{folder}: exists and is not an empty folder. Choose another.")
    if readable(folder.resolve()) != str(folder.resolve()):
        raise DemograftError(
            f"{readable(folder.resolve())}: DVC cannot work under a name that is not UTF-8. Choose "
            "another folder."
        )
    if env is not None:
        require_name(env)
    if files and (env or recipe not in (NO_ENV_RECIPE, *RECIPES_OF_ONE_TASK)):
        env, env_args = _as_the_files_say(files, env, env_args, keys)
    name = recipe or ((OWN_DATA_RECIPE if env else NO_ENV_RECIPE) if files else DEFAULT_RECIPE)
    source, yaml = _recipe_folder(name), editing_yaml()
    params = yaml.load(source / PARAMS_FILE)
    _require_fit(name, params, files, env, bool(confidence or keys or accept_mismatch))
    home = source if env in (None, params["env"]) else Path()  # of the environment's module
    env, env_args = env or params["env"], {**params["env_args"], **(env_args or {})}
    if success and not env:
        raise DemograftError("success: is judged in the simulator. Give --env too.")
    task = define_success(make_task(env, env_args, home=home), success) if env else None
    if files:
        with temporary_folder() as scratch:
            trial = _try_loading(files, task, keys, scratch)
            if (trial.is_sparse or trial.succeeds) and not recipe:
                log.info("The task has a success signal, so the recipe is %s.", SPARSE_RECIPE)
                params = yaml.load(_recipe_folder(SPARSE_RECIPE) / PARAMS_FILE)
            params["load"]["accept_mismatch"] = accept_mismatch
            _fit_to(params, task, trial)
    params["env"] = env
    params["env_args"].update(env_args)
    if success:
        params.insert(list(params).index("env_args") + 1, "success", success)
    if task and params.get("variants"):
        fit_variants(params, task, name)

    raw: dict[str, Path] = {}
    if files:
        given = [_whole(each) for each in files] + ([Path(confidence)] if confidence else [])
        if not given[-1].exists():
            raise DemograftError(f"{given[-1]}: no such file. Check the path.")
        raw = {f"data/raw/{name}": path for name, path in zip(short_names(given), given)}
        params["load"]["files"][:] = list(raw)[: len(files)]
        params["load"]["confidence"] = list(raw)[-1] if confidence else None
        params["load"]["keys"].update(keys or {})
        for place, path in list(raw.items()):
            raw |= {Path(place).with_suffix(k.suffix).as_posix(): k for k in files_beside(path)}
        if confidence and params.get("score", {}).get("method") == "agreement":
            params["score"]["method"] = "labels"
    elif params["stages"]["load"]:
        raw = {name: source / name for name in params["load"]["files"]}

    code = _recipe_code(source)
    if task and home != source:
        code |= _users_code(env, used_files(env, params["env_args"]))
    if task and (function := task.spec.success_function):
        code |= _users_code(function, imported_files(function))

    # An empty folder may be somebody's working directory, so it is filled and not replaced.
    target = folder / "new" if folder.exists() else folder
    with output_folder(target, "project") as draft:
        git(draft.folder, "init", "--quiet")
        yaml.dump(params, draft.folder / PARAMS_FILE)
        _write(draft.folder, raw, code)
        commit_all(draft.folder, "Start a demograft project")
    (target / MANIFEST).unlink()
    if target != folder:
        for each in list(target.iterdir()):
            each.rename(folder / each.name)
        target.rmdir()


def _as_the_files_say(
    files: list[Path],
    env: str | None,
    env_args: Mapping[str, Any] | None,
    keys: Mapping[str, str] | None,
) -> tuple[str | None, Mapping[str, Any] | None]:
    """robosuite's files name their task and its arguments, which params.yaml then states. PushT's
    show their `obs_type`."""
    is_pusht = bool(env and env.endswith(PUSHT))
    if is_pusht or (robosuite.is_named(env) if env else all(map(h5py.is_hdf5, files))):
        with ExitStack() as resources:
            checked = LoadSettings.parse({"keys": keys or {}}).keys
            opened = open_recordings(files, env, env_args, checked, resources)
        if is_pusht:
            return env, opened[0].task.spec.env_args
        if (spec := opened[0].task.spec).is_named:
            # robosuite ends no episode early, so its long default would be most of a study's time.
            ends = (np.flatnonzero(read_marks(each).ends) for each in opened)
            usual = np.median(np.concatenate([np.diff(each, prepend=-1) for each in ends]))
            horizon = max(SHORTEST_HORIZON, 100 * math.ceil(2 * usual / 100))
            own = {"horizon": horizon} | spec.env_args
            log.info("The task is %s, with a horizon of %d steps.", spec.env, own["horizon"])
            return spec.env, own
    return env, env_args


def _try_loading(
    files: list[Path], task: Task | None, keys: Mapping[str, str] | None, out: Path
) -> Trial:
    settings: dict[str, Any] = {"keys": keys or {}, "accept_mismatch": True}
    if task is None:
        return Trial(load(files, out=out, **settings), Table(out))
    named = task.spec.model_dump(include={"env", "env_args", "success"})
    try:
        audit = load(files, out=out, **named, **settings)
    except ShiftedActions:
        audit = load(files, out=out, shift_actions=0, **named, **settings)
    demos = Table(out)
    signal = find_signal(with_stages(task, demos), demos)
    rows = demos.read(["step", "reward"])
    succeeds = rows["step"].any() and signal.of_step(rows["reward"], row_success(demos)).any()
    return Trial(audit, demos, signal.is_sparse, bool(succeeds), not missing_states(task, demos))


def _recipe_folder(name: str) -> Path:
    folders = sorted(each.parent for each in TEMPLATE.glob(f"recipes/*/{PARAMS_FILE}"))
    recipes = {each.name: each for each in folders} | {DEFAULT_RECIPE: TEMPLATE}
    if name not in recipes:
        raise DemograftError(f"recipe: {name!r} is unknown. Choose from {', '.join(recipes)}.")
    return recipes[name]


def _recipe_code(source: Path) -> dict[str, Path]:
    """Return a recipe's scripts and the files of its `envs`, by their paths in a project."""
    files = [*source.glob("*.py"), *source.glob(f"{ENVS}/**/*")]
    return {
        each.relative_to(source).as_posix(): each
        for each in sorted(files)
        if each.is_file() and "__pycache__" not in each.parts
    }


def _users_code(env: str, used: dict[str, Path]) -> dict[str, Path]:
    """Return the files `used` by the user's environment or function, except ignored ones."""
    if not used:
        return {}
    left_out = ignored(locate(env, Path()).parent, list(used))  # type: ignore[union-attr]
    if code := [name for name in left_out if name.endswith(".py")]:
        raise DemograftError(
            f"{used[code[0]]}: is ignored by git, so it is not copied into a project, and {env} "
            "cannot do without it. Move it to a folder that is not ignored, or add it to git."
        )
    if left_out:
        log.warning(
            "Left out, because git ignores them: %s. The environment opens these, so copy those "
            "that may be shared to the project's %s folder.", ", ".join(left_out)[:500], ENVS,
        )  # fmt: skip
    copied = {f"{ENVS}/{name}": path for name, path in used.items() if name not in left_out}
    log.info("Copied to the project, where you edit it from now on: %s", ", ".join(copied)[:500])
    return copied


def _require_fit(
    recipe: str, params: Any, files: list[Path], env: str | None, about_files: bool
) -> None:
    loads = bool(params["stages"]["load"])
    if files and not env and params["env"] and recipe not in RECIPES_OF_ONE_TASK:
        raise DemograftError(
            f"env: say which task the demonstrations are of, with --env, or take --recipe "
            f"{NO_ENV_RECIPE}."
        )
    if files and not loads:
        raise DemograftError(f"recipe: {recipe} takes no demonstration files. Leave out --demos.")
    if not files and (
        about_files or (loads and (not params["load"]["files"] or env not in (None, params["env"])))
    ):
        raise DemograftError(
            f"recipe: {recipe} needs your files for this. Give --demos, or --recipe scratch."
        )


def _fit_to(params: Any, task: Task | None, trial: Trial) -> None:
    """Fit the recipe to the user's files."""
    for figures in trial.audit["files"]:
        if figures["action_shift"] != figures["shift_applied"]:
            log.warning(
                "%s: the actions are shifted. The pipeline will stop until load.shift_actions "
                "is set in params.yaml; %d fits best.", figures["file"], figures["action_shift"],
            )  # fmt: skip
        elif figures["mismatch"] and not params["load"]["accept_mismatch"]:
            log.warning(
                "%s: %s The pipeline will stop until that is mended, or load.accept_mismatch is "
                "set in params.yaml.", figures["file"], figures["mismatch"],
            )  # fmt: skip
    if task is None:
        for name, each in list(params["experiments"].items()):
            if each["algorithm"] != "bc":
                log.info("With no --env, the experiment %s is left out.", name)
                del params["experiments"][name]
        return
    for each in params["experiments"].values():
        if trial.is_sparse and each["algorithm"] == "graft":  # which then reads no scores
            each["given"] = each["given"].replace("scores", "demos")
    has_scenes = bool(params["stages"]["augment"] and params["augment"].get("scenes"))
    if params["stages"]["render"]:
        fit_students(params, task, trial.demos, trial.can_branch)
    if has_scenes and not trial.can_branch:
        log.warning(
            "%s cannot be restored from these rows, so the teacher learns and plays from resets "
            "alone. `demograft audit` says why.", task.spec.env,
        )  # fmt: skip
        params["augment"]["rollouts"] = 0
        params["profile"].update(rollouts=0, scenes=PROFILE_SCENES)
    elif not trial.can_branch:
        log.warning(
            "%s cannot be restored from these rows, so this project neither augments nor branches. "
            "`demograft audit` says why.", task.spec.env,
        )  # fmt: skip
        params["stages"]["augment"].clear()
        for name, each in list(params["experiments"].items()):
            if each["algorithm"] == "graft" and each.get("reset_share") == 1:
                del params["experiments"][name]  # a control, which would now repeat its experiment
            elif each["algorithm"] == "graft":
                each.update(given="demos", reset_share=1)
            elif each["algorithm"] == "2iwil":
                each.update(reset_share=1)
            elif each["given"] == "scores":
                del params["experiments"][name]
    fit_sizes(params, task, trial.audit)


def _whole(path: Path) -> Path:
    """A Minari dataset is its folder, whichever of its files was named."""
    data = data_folder(path)
    if data is None:
        return path
    return (data.parent if data.name == "data" else data).resolve()


def _write(project: Path, raw: dict[str, Path], code: dict[str, Path]) -> None:
    write_managed(project)
    for name, source in ({name: TEMPLATE / name for name in COPIED} | raw | code).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        for each in sorted(source.rglob("*")) if source.is_dir() else [source]:
            # A dataset may be a clone. Only contents are copied, so that nothing is read-only.
            if each.is_file() and ".git" not in each.relative_to(source).parts:
                copy = project / name / readable(each.relative_to(source))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(each, copy)
    (project / "data/raw").mkdir(parents=True, exist_ok=True)
    if not raw:
        (project / "data/raw/.gitkeep").touch()
    if sum(each.stat().st_size for each in (project / "data/raw").rglob("*")) > MOST_BYTES_IN_GIT:
        log.info("data/raw is large, so DVC keeps it instead of git.")
        with open_repo(project) as repo:
            repo.add(str(project.resolve() / "data/raw"))
    else:  # also where the user's global settings ignore such files
        git(project, "add", "--force", "data/raw")
