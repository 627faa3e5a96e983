"""Files that keep their episodes apart: in groups, list items, table rows or files of their own."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from demograft.base.errors import reading
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.formats.layouts import by_step
from demograft.formats.names import action_group, role_of, shown
from demograft.formats.parts import is_image, named_columns, only_images
from demograft.formats.source import Column, Group, Request, Source, is_optional, is_wide, spool
from demograft.trajectories.schema import Rows

# The request that a refusal should name, the episode's name, and its arrays by role, if any
Episode = tuple[Request, str, Rows]


def read_groups(
    request: Request,
    source: Source,
    groups: Iterable[tuple[str, Group]],
    align: Callable[[str, Rows], Rows] = lambda name, arrays: arrays,
) -> Source:
    """Fill `source` from each episode's name and arrays. One without a name gets its number."""

    def episodes() -> Iterator[Episode]:
        for number, (name, group) in enumerate(groups):
            here, arrays = replace(request, episode=name or str(number)), {}
            if not is_empty(request, group):
                with reading(request.path, f"{source.format}, in the episode {here.episode!r}"):
                    arrays = align(name, _by_role(here, source, group))
                if not name and (own := np.ravel(arrays.get("episode", ()))).size:
                    name = str(own[0]).removesuffix(".0")
            yield here, name or str(number), arrays

    return join_episodes(request, source, episodes())


def is_empty(request: Request, group: Group) -> bool:
    """Whether an episode was saved before its first step, with at most what its reset gave."""
    rows = {name: (*each.shape, 1)[0] for name, each in group.items()}
    actions = [rows[name] for name in group if action_group(name, request.keys) == ""]
    return not any(actions) if actions else max(rows.values(), default=0) <= 1


def _by_role(request: Request, source: Source, group: Group) -> Rows:
    for name, each in group.items() if request.task is None else ():
        if is_image(name, each, by_size=False) and role_of(name, request.keys) == "observation":
            raise only_images(request, "observation", [name])
    named = named_columns(request, group)
    take_names(request, source, named)
    return in_memory(request, named.columns)


def take_names(request: Request, source: Source, episode: Source) -> None:
    """Add what one `episode` calls its arrays to the `source` that it is a part of."""
    odd = sorted(episode.observation_parts.items() ^ source.observation_parts.items())
    if source.names and odd:
        raise request.refuse(
            f"the episodes differ in the observation's part {odd[0][0]!r}. Name the parts that "
            "all of them have with --key observation=NAME,NAME."
        )
    source.names, source.observation_parts = episode.names, episode.observation_parts
    source.missing |= episode.missing
    source.models |= episode.models
    for listed in ("ignored", "images", "notes", "warnings"):
        both = getattr(source, listed) + getattr(episode, listed)
        setattr(source, listed, list(dict.fromkeys(both)))


def in_memory(request: Request, columns: dict[str, Column]) -> Rows:
    size = 8 * sum(math.prod(each.shape) for each in columns.values())
    require_within(request.name, size, MAX_IN_MEMORY, "bytes in one episode")
    return {role: np.asarray(each[:] if each.shape else each[()]) for role, each in columns.items()}


def join_episodes(request: Request, source: Source, episodes: Iterable[Episode]) -> Source:
    """Give `source` the columns and names of these episodes. Those without a step are left out."""
    empty: list[str] = []

    def blocks() -> Iterator[Rows]:
        due: dict[str, int] = {}
        for number, (here, name, arrays) in enumerate(episodes):
            source.episode_names.append(name)
            arrays.pop("episode", None)
            if not (rows := arrays and by_step(here, arrays)):
                empty.append(name)
                continue
            size = len(next(iter(rows.values())))
            widths = {role: math.prod(each.shape[1:]) for role, each in rows.items()}
            due = due or widths
            for role in sorted({role for role, _ in due.items() ^ widths.items()}):
                if not is_optional(role):
                    raise here.refuse(
                        f"has {widths.get(role, 'no')} {role} values in a step, and the first "
                        f"episode has {due.get(role, 'none')}. Give all episodes the same arrays."
                    )
                if is_wide(role):  # only the first episode's scenes are kept, and in its widths
                    rows.pop(role, None)
                    rows |= {role: np.full((size, due[role]), np.nan)} if role in due else {}
            yield rows | {"episode": np.full(size, number)}

    source.columns = spool(request, blocks())
    if empty:
        source.notes.append(f"Episodes without a step, which are left out: {shown(empty)}.")
    return source


def end_on_last_rows(columns: dict[str, Column]) -> None:
    """For formats that name every episode, and whose flags may be set from success onwards.

    Only a flag on an episode's last row is kept. Their `done` does not say why an episode ended,
    so it is a termination only where the task was solved.
    """
    if "episode" not in columns:
        return
    episode = columns["episode"].ravel()
    last = np.append(episode[1:] != episode[:-1], True)
    for role in columns.keys() & {"terminated", "truncated", "end"}:
        columns[role] = np.where(last, columns[role].ravel(), 0)
    if columns.keys() >= {"end", "success"} and not columns.keys() & {"terminated", "truncated"}:
        columns["terminated"] = (columns["end"] == 1) & (columns["success"].ravel() == 1)


def separate_timeouts(request: Request, source: Source) -> None:
    """imitation's `terminal`, in any container, says only that an episode was recorded to its end.

    No time limit has cut an episode that is shorter than another, so that one terminated. The
    longest are time-outs, unless there is only one and it is short of the task's limit.
    """
    columns, names = source.columns, [source.names.get(role) for role in ("action", "terminated")]
    if names != ["acts", "terminal"] or not source.episode_names or "truncated" in columns:
        return
    counts = np.bincount(columns["episode"])
    limit = request.task and request.task.max_episode_steps
    if not (limit and counts.max() < limit and np.count_nonzero(counts == counts.max()) == 1):
        columns.setdefault("end", columns["terminated"])
        columns["terminated"] = columns["terminated"] * (counts[columns["episode"]] < counts.max())


def at_first_row(values: np.ndarray, size: int) -> np.ndarray:
    """A column for an episode of `size` rows that is known only at its start."""
    column = np.full((size, values.size), np.nan)
    column[:1] = values.ravel()
    return column
