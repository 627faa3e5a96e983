"""The episodes of robosuite's, robomimic's and MimicGen's files as a table's rows, and back."""

import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.simulation.gym.copies import stacked
from demograft.simulation.gym.instance import Instance
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

JUDGED_ROWS = 6  # on which the controllers' posture is chosen


class Recorded(NamedTuple):
    states: Rows  # before each action
    observations: np.ndarray  # and one more, after the last
    rewards: np.ndarray
    successes: np.ndarray
    drift: np.ndarray  # the absolute differences in qpos between each step's end and the next row


def read_episode(
    task: Task, states: np.ndarray, actions: np.ndarray, model_file: str | None
) -> Recorded:
    """Take each action from its row of `states`, which holds the time, `qpos` and `qvel`.

    What those leave out, such as the gripper's command, carries over from the step before. An
    observation holds accelerations, which no state gives, so it is that step's too.
    """
    width, size = 1 + task.state_widths["qpos"] + task.state_widths["qvel"], task.spec.action_size
    for name, rows, due in (("states", states, width), ("actions", actions, size)):
        if rows.shape != (len(actions), due) or not len(rows) or not np.isfinite(rows).all():
            raise DemograftError(
                f"its {name} have the shape {rows.shape}, and {task.spec.env} needs a row of {due} "
                "finite numbers for each step. Check the task, the robot and the controller."
            )
    try:
        root = ElementTree.fromstring(model_file or "<mujoco/>")
    except (ElementTree.ParseError, ValueError) as error:
        raise DemograftError(f"its model_file is not XML ({error}). Get the file again.") from None
    actions = np.clip(actions, *spaces.bounds(task.spec.actions, np.float64)).astype(np.float32)
    with task.instances(1) as (copy,):
        # robosuite's recorder makes the controllers anew in the robot's nominal posture, which
        # they then hold to. After a plain reset they hold to the episode's first.
        tries = [
            _play(copy, states[:JUDGED_ROWS], actions[:JUDGED_ROWS], root, nominal).drift[1:].sum()
            for nominal in (False, True)
        ]
        return _play(copy, states, actions, root, nominal=tries[1] < tries[0])


def _play(
    copy: Instance, states: np.ndarray, actions: np.ndarray, root: Any, nominal: bool
) -> Recorded:
    env: Any = copy.env.unwrapped
    data, size = env.data, env.model.nq
    copy.reset(0)
    env.scene.read(root)
    env.scene.settle()
    saved, steps, drift = list[Rows](), [], []
    for row, action in zip(states, actions):
        if saved:
            drift.append(np.abs(data.qpos - row[1 : 1 + size]))
        data.time, data.qpos, data.qvel = row[0], row[1 : 1 + size], row[1 + size :]
        if not saved:
            first = env.begin_here(nominal)
        saved.append(copy.save())
        steps.append(copy.step(action))
    return Recorded(
        stacked(saved),
        np.array([first, *(each.observation for each in steps)]),
        np.array([each.reward for each in steps]),
        np.array([each.success == 1 for each in steps]),
        np.reshape(drift, (-1, size)),
    )


def model_file(task: Task, state: Rows) -> str:
    """The model with the sizes and places of a row. robosuite's `edit_model_xml` completes the
    paths of its meshes and textures."""
    with task.instances(1) as (copy,):
        copy.branch(state, 0)
        return re.sub(r'file="[^"]*/robosuite/', 'file="robosuite/', copy.env.unwrapped.model_xml())


def observation_parts(task: Task) -> dict[str, slice]:
    with task.instances(1) as (copy,):
        copy.reset(0)
        return dict(copy.env.unwrapped.observation_parts)
