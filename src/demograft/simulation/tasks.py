"""From an environment id and its arguments to a task that can be simulated."""

import difflib
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.spec import TaskSpec, family_of
from demograft.simulation import packages, user_code
from demograft.simulation.batched.task import BATCHED, BatchedTask, register_task
from demograft.simulation.gym.making import make_env
from demograft.simulation.gym.probing import probe
from demograft.simulation.mujoco_state import state_fields, state_of
from demograft.simulation.restoring.agreement import changed_arguments, rewards_in_both
from demograft.simulation.robosuite import arguments as robosuite
from demograft.simulation.robots import planar, robotics, spatial
from demograft.simulation.robots.robot import Robot
from demograft.simulation.simulator import random_actions
from demograft.simulation.snapshots.places import layers
from demograft.simulation.success import FLAGS, InfoSuccess, load_success, remembered_success
from demograft.simulation.task import SUCCESS_SEARCH_STEPS, Task
from demograft.trajectories.reader import Table

ROBOTS: dict[str, type[Robot]] = {
    "Swimmer-v4": planar.Swimmer,
    "Swimmer-v5": planar.Swimmer,
    "Hopper-v4": planar.HopperV4,
    "Hopper-v5": planar.Hopper,
    "HalfCheetah-v4": planar.HalfCheetah,
    "HalfCheetah-v5": planar.HalfCheetah,
    "Walker2d-v4": planar.Walker2dV4,
    "Walker2d-v5": planar.Walker2d,
    "Ant-v4": spatial.AntV4,
    "Ant-v5": spatial.Ant,
    "Humanoid-v4": spatial.HumanoidV4,
    "Humanoid-v5": spatial.Humanoid,
}
for _id, _robot in ROBOTS.items():
    register_task(_id, _robot)

MODEL_ARGUMENTS = {"xml_file", "main_body"}  # with these, a robot is left to Gymnasium
RENDERING_ARGUMENTS = (
    "render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config",
    "max_geom", "visual_options",
)  # fmt: skip


def make_task(
    env: str,
    env_args: Mapping[str, Any] | None = None,
    described: TaskSpec | None = None,
    home: Path = Path(),
    success: str | None = None,
) -> Task:
    """The task that the user named. Its module, if any, is imported from near `home`.

    `described` is a dataset's account of its task, which stands in if `env` is not installed.
    """
    return define_success(_find_task(env, env_args, described, home), success, home)


def define_success(task: Task, success: str | None, home: Path = Path()) -> Task:
    """The task with the user's definition of success, if there is one, which is tried at once."""
    if success is None or success == task.spec.success:
        return task
    task.require_installed()
    judge, spec = load_success(success, home), task.spec
    if task.batched and judge.needs_gymnasium:
        if task.source is None:
            raise DemograftError(
                f"success: {success}: {spec.env} is only a batched task, which has no info and no "
                "env. Write a function of observation, reward and action."
            )
        task = gymnasium_task(spec.env, spec.env_args, task.source)
    plain, spec = task, task.spec.model_copy(update={"success": success})
    task = replace(plain, spec=spec, verdicts={})
    if task.spec.success_function:
        user_code.remember(success, {}, home)
    if isinstance(judge, InfoSuccess):
        _require_key(plain, judge)
    with task.instances(1) as (instance,), user_code.blaming(spec.env):
        instance.reset(0)
        instance.step(next(random_actions(spec))[0])
    return task


def _require_key(task: Task, judge: InfoSuccess) -> None:
    """Refuse a key that the info never has in an episode of random actions."""
    keys: set[str] = {*FLAGS} if task.batched and task.reports_success else set()
    if not task.batched:
        steps = min(task.spec.step_limit, SUCCESS_SEARCH_STEPS)
        with task.instances(1) as (instance,), user_code.blaming(task.spec.env):
            instance.reset(0)
            for row in islice(random_actions(task.spec), steps):
                *_, ended, cut, info = instance.env.step(
                    spaces.unflatten(task.spec.actions, row[0])
                )
                keys.update(info or ())
                if ended or cut or judge.key in keys:
                    break
    if judge.key not in keys:
        raise DemograftError(
            f"success: {judge.name}: the info of {task.spec.env} had no {judge.key!r} in an "
            f"episode of random actions, only {sorted(map(str, keys))}. Check the key. If it is "
            f"there only on success, name a function that returns info.get({judge.key!r}, False)."
        )


def _find_task(
    env: str, env_args: Mapping[str, Any] | None, described: TaskSpec | None, home: Path
) -> Task:
    require_name(env)
    args = json.loads(json.dumps(dict(env_args or {}), sort_keys=True, default=str))
    module, _, name = env.rpartition(":")
    if robosuite.is_named(env):
        return _robosuite_task(env, args, described)
    packages.register(env)
    imported = user_code.import_module(env, home) if module else None
    if _reads_users_files(env, args):
        user_code.remember(env, args, home)
    source, member = gymnasium.registry.get(name), getattr(imported, name, None)
    if name in BATCHED and not (name in ROBOTS and MODEL_ARGUMENTS & args.keys()):
        return _batched_task(env, args, BATCHED[name], source)
    if isinstance(member, type) and issubclass(member, BatchedTask):
        return _batched_task(env, args, member, None)
    if source and (form := robotics.batched_form(source, args)):
        return _batched_task(env, args, form[0], source, form[1])
    if source is None and isinstance(member, type) and issubclass(member, gymnasium.Env):
        source = EnvSpec(name, getattr(imported, name))
    if not module and name not in ROBOTS and f"{family_of(env)}-v5" in ROBOTS:
        raise DemograftError(
            f"{env}: this version cannot be simulated. Use {family_of(env)}-v4 or "
            f"{family_of(env)}-v5; for files from older versions, `demograft audit` says which "
            "fits better."
        )
    if source is not None:
        return gymnasium_task(env, args, source)
    if described is not None and described.env == env:
        return Task(described)
    raise _unknown(env)


def require_name(env: object) -> None:
    """Refuse an environment object, or anything else that is given in the place of an id."""
    if isinstance(env, str):
        return
    known = getattr(getattr(env, "spec", env), "id", None)
    example = f"env={known!r}" if isinstance(known, str) else 'env="module:Class"'
    raise DemograftError(
        f"env: should be an environment's id, and this is an object of type {type(env).__name__}. "
        f"demograft makes its own copies, so give a name, as in {example}, and the constructor's "
        "arguments as env_args. To keep wrappers, register a function that applies them with "
        "gymnasium.register."
    )


def is_registered(env: str) -> bool:
    """Whether `env` can be made, as far as its name tells."""
    require_name(env)
    packages.register(env)
    return env in gymnasium.registry or ":" in env


def task_for(
    table: Table, env: str | None, env_args: Mapping[str, Any] | None, success: str | None = None
) -> Task:
    """The task that the user names for a `table`, or else its own."""
    if env_args is not None and env is None:
        raise DemograftError("env_args: these go with --env. Give it too.")
    if env is None:
        task = task_of(table.task, table.path)
    else:
        task = make_task(env, table.task.env_args if env_args is None else env_args)
        table.task.require_fit(task.spec, table.path)
    success = success or remembered_success(task.spec.env, {table.path: table.task})
    return define_success(task, success).with_state_layout(table.metadata.state_layout)


def require_same_rewards(table: Table, task: Task) -> None:
    """Refuse a `table` that was made under arguments with which the task pays other rewards.

    Call this wherever the table's rewards will meet the task's. Arguments that differ without
    changing any reward that is tried get a warning. Versions of one task count as the same.
    """
    made, given = table.task, task.spec
    changed, same_family = changed_arguments(made, given), made.family == given.family
    if not task.installed or (same_family and not changed):
        return
    difference = (
        f"{table.path}: was made for {made.env} with the arguments {made.env_args}, and is used "
        f"with {given.env} and {given.env_args}"
    )
    # A task with the same id and other arguments isolates the effect of those arguments.
    spec = made.model_copy(update={"env": given.env}) if same_family else made
    try:
        own, other = rewards_in_both(table, task_of(spec, table.path), task)
    except DemograftError:  # the table's own task cannot be made here
        own = other = np.zeros(0)
    if not np.allclose(own, other, rtol=1e-4, atol=1e-6):
        raise DemograftError(
            f"{difference}. Those pay different rewards ({own.mean():.3g} against "
            f"{other.mean():.3g} a step), which would be mixed. Give the same environment and "
            "--env-arg values to both commands."
        )
    log.warning("%s. Check that both mean the same task.", difference)


def task_of(spec: TaskSpec, file: Path) -> Task:
    """The task that `file` names. A file must not choose what code runs, so its module is imported
    only if the user has named the same before."""
    env, args = spec.env, spec.env_args
    if _reads_users_files(env, args) and not user_code.was_named(env, args, Path()):
        raise DemograftError(
            f"{file}: was made for {env!r} with arguments {args}, and a file may not choose what "
            "code runs. If you trust those, name the environment with --env."
        )
    return make_task(env, args, spec)


def _reads_users_files(env: str, args: dict[str, Any]) -> bool:
    names_files = any(name.endswith(("_file", "_path", "env_id")) for name in args)
    return (":" in env or names_files) and not robosuite.is_named(env)


def _robosuite_task(env: str, args: dict[str, Any], described: TaskSpec | None) -> Task:
    """Its robot and controller come from the user's files, so nobody has to name them again."""
    args = described.env_args | args if described and described.env == env else args
    if not (install := packages.install_advice(env)):
        with user_code.blaming(env):
            return gymnasium_task(env, args, robosuite.source(env, args))
    if described is None or described.env != env:
        raise DemograftError(f"{env}: is not installed. {install}")
    return Task(described)


def _batched_task(
    env: str,
    args: dict[str, Any],
    kind: type[BatchedTask],
    twin: EnvSpec | None,
    all_args: dict[str, Any] | None = None,
) -> Task:
    if issubclass(kind, Robot):
        _refuse(env, args, *RENDERING_ARGUMENTS, *["frame_skip"] * env.endswith("-v4"))
    with user_code.blaming(env):
        task = kind.parse(all_args or args, f"{env} argument ")
        data = mujoco.MjData(task.model)
        mujoco.mj_forward(task.model, data)
        observations, actions = task.spaces()
        if observations is None:
            blank = {k: getattr(data, k)[None] for k in (*state_fields(data), *task.derived)}
            shape = np.shape(task.observe(blank))[1:]
            observations = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float64)
        if actions is None:
            if not np.ptp(task.model.actuator_ctrlrange, axis=1).all():
                raise DemograftError("an actuator has no ctrlrange. Add it, or set action_space.")
            actions = gymnasium.spaces.Box(*task.model.actuator_ctrlrange.astype(np.float32).T)
        spec = _spec(env, args, task.max_episode_steps, observations, actions)
    return Task(
        spec, task, twin, {name: len(each) for name, each in state_of(data, task.derived).items()}
    )


def gymnasium_task(env: str, args: dict[str, Any], source: EnvSpec) -> Task:
    _refuse(env, args, "render_mode")
    limit = args.get("max_episode_steps", source.max_episode_steps)
    if limit is not None and not (type(limit) is int and limit > 0):
        raise DemograftError(f"{env} argument max_episode_steps: should be a whole number from 1.")
    with user_code.blaming(env):
        made = make_env(source, args)
        spec = _spec(
            env, args, limit or _own_limit(made), made.observation_space, made.action_space
        )
        made.reset(seed=0)
        with closing(probe(made, env)) as instance:
            instance.reset_plainly(0)
            widths = {name: len(each) for name, each in instance.save().items()}
            seconds = instance.time_steps()
    return Task(spec, None, source, widths, instance.layout, instance.has_state_methods, seconds)


def _own_limit(env: gymnasium.Env) -> int | None:
    """The time limit of a wrapper that the environment's entry point applied."""
    wrappers = [each for each in layers(env) if isinstance(each, gymnasium.wrappers.TimeLimit)]
    return min((each._max_episode_steps for each in wrappers), default=None)


def _refuse(env: str, args: dict[str, Any], *names: str) -> None:
    if refused := [name for name in args if name in names]:
        raise DemograftError(f"{env} argument {refused[0]}: is not supported. Leave it out.")


def _spec(
    env: str,
    args: dict[str, Any],
    limit: int | None,
    observations: gymnasium.Space,
    actions: gymnasium.Space,
) -> TaskSpec:
    spaces.require_supported(observations, actions)
    return TaskSpec(
        env=env,
        env_args=args,
        max_episode_steps=limit,
        observation_space=spaces.to_json(observations),
        action_space=spaces.to_json(actions),
    )


def _unknown(env: str) -> DemograftError:
    module, colon, name = env.rpartition(":")
    if install := packages.install_advice(env):
        return DemograftError(f"{env}: unknown environment. {install}")
    known = {each.lower(): each for each in (*gymnasium.registry, *BATCHED)}
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.75)
    hint = (
        f"Did you mean {module}{colon}{known[close[0]]}?"
        if close
        else f"Register that id in {module}."
        if module
        else "Use an id that Gymnasium knows, or module:Id for your own."
    )
    return DemograftError(f"{env}: unknown environment. {hint}")
