"""The task of files that come without an environment, as far as the files themselves show it."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from demograft.base import spaces
from demograft.base.errors import reading
from demograft.base.limits import MAX_WIDTH
from demograft.base.spec import UNNAMED, TaskSpec
from demograft.demonstrations.columns import count_rows, fitting_robots
from demograft.formats.source import BLOCK_ROWS, Request, Source

MOST_CHOICES = 64  # whole numbers that go higher are taken for positions, such as pixels
CONSTANT_MARGIN = 1e-3  # around an action that never changes, as a share of its size

Files = Sequence[tuple[Request, Source]]


def task_of_files(files: Files) -> TaskSpec:
    """Our own tables keep their task. Other files get one with no name, and only spaces."""
    widths = [_widths(*each) for each in files]
    (first, lead), described = files[0], files[0][1].task
    for (request, source), own in zip(files, widths):
        if own != widths[0]:
            raise request.refuse(
                f"has {own[0]} observation and {own[1]} action values, and {first.path} has "
                f"{widths[0][0]} and {widths[0][1]}. Keep one task to a table."
            )
        parts, due = list(observation_parts(source)), list(observation_parts(lead))
        if parts and due not in ([], parts):
            raise request.refuse(
                f"has the observation parts {parts}, and {first.path} has {due}. Choose the same "
                "with --key observation=NAME,NAME."
            )
    if described and (described.observation_size, described.action_size) != widths[0]:
        described = None  # the user has changed a table's columns
    if described and all(source.task == described for _, source in files):
        if all(source.is_own for _, source in files):
            return described
        observations, actions = described.observations, described.actions
    else:
        observations, actions = _observation_space(lead, widths[0][0]), _action_space(files)
    return TaskSpec(
        env=UNNAMED,
        env_args={},
        max_episode_steps=described.max_episode_steps if described else None,
        observation_space=spaces.to_json(observations),
        action_space=spaces.to_json(actions),
    )


def observation_parts(source: Source) -> dict[str, int]:
    """The name and the width of each, in order."""
    if source.task and not isinstance(space := source.task.observations, spaces.Leaf):
        return dict(zip(spaces.leaf_names(space), map(spaces.width, spaces.leaves(space))))
    return source.observation_parts


def _widths(request: Request, source: Source) -> tuple[int, ...]:
    with reading(request.path, source.format):
        count_rows(request, source)
    if "state_action" in source.columns:
        total = math.prod(source.columns["state_action"].shape[1:])
        fitting = fitting_robots(total)
        raise request.refuse(
            f"has rows of {total} values with no names, so only the environment can tell where the "
            f"action begins. Give --env{f': that width fits {fitting}' if fitting else ''}."
        )
    shapes = {role: source.columns[role].shape[1:] for role in ("observation", "action")}
    for role, shape in shapes.items():
        if math.prod(shape) > MAX_WIDTH:
            raise request.refuse(
                f"each {role} has shape {shape}, and the limit is {MAX_WIDTH:,} values. Images can "
                f"only be cameras: name a state vector with --key {role}=NAME."
            )
    return tuple(math.prod(shape) for shape in shapes.values())


def _observation_space(source: Source, width: int) -> Space:
    parts = [(name, Box(-np.inf, np.inf, (n,))) for name, n in source.observation_parts.items()]
    return Dict(parts) if parts else Box(-np.inf, np.inf, (width,))


def _action_space(files: Files) -> Space:
    """The smallest space that holds every action, so that loading changes none of them."""
    width = math.prod(files[0][1].columns["action"].shape[1:])
    low, high = np.full(width, np.inf, np.float32), np.full(width, -np.inf, np.float32)
    whole_numbers = True
    for request, source in files:
        column = source.columns["action"]
        with reading(request.path, source.format), np.errstate(over="ignore"):
            for start in range(0, column.shape[0], BLOCK_ROWS):
                block = np.float32(column[start : start + BLOCK_ROWS]).reshape(-1, width)
                block = block[np.isfinite(block).all(axis=1)]
                low = np.minimum(low, block.min(axis=0, initial=np.inf))
                high = np.maximum(high, block.max(axis=0, initial=-np.inf))
                whole_numbers = whole_numbers and not (block % 1).any()
    if (low > high).any():  # no action is a number, which the audit goes on to report
        return Box(-np.inf, np.inf, (width,))
    if whole_numbers and low.min() >= 0 and high.max() < MOST_CHOICES:
        return Discrete(int(high[0]) + 1) if width == 1 else MultiDiscrete(high.astype(int) + 1)
    margin = np.float32(CONSTANT_MARGIN) * np.maximum(1, np.abs(low)) * (low == high)
    return Box(low - margin, high + margin)
