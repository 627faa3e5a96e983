"""What playing a file's actions from the task's resets shows, where no state can be fitted to its
rows: each observation may come after its action, or lack parts that the task observes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import progress
from demograft.demonstrations.check import OTHER_VERSION
from demograft.demonstrations.columns import WideColumn, columns_of, mapped_array, unrecorded_parts
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recording import RECORDED_OBSERVATION, Recording
from demograft.demonstrations.recovery.environment import running
from demograft.demonstrations.recovery.starts import REPLAYED_START, as_seed
from demograft.demonstrations.repairs import Repair, units
from demograft.demonstrations.repairs.rewards import is_sparse
from demograft.formats.names import shown
from demograft.simulation.gym.instance import Instance
from demograft.simulation.restoring.outcomes import ROUNDING, distance

TRIED_EPISODES, TRIED_STEPS = 3, 6
STILL = 1e-3  # is added to each column's deviation, or rounding would count in one that is at rest


class Errors(NamedTuple):
    """Mean distances between a file's observations and those of its replay."""

    before: float  # if a row's observation comes before its action
    after: float
    first: float  # of the first one alone, from the reset's


def replay_from_resets(file: Inspection) -> tuple[Inspection, float | None]:
    """Also returns the error as stored, if each observation proves to follow its row's action."""
    task, recording = file.task, file.recording
    lacked = unrecorded_parts(task, recording.mapped_from)
    if lacked and not file.consecutive:
        raise _cannot_fill(recording, lacked, "its rows are not consecutive")
    if task.state_is_whole or not (task.installed and file.consecutive) or file.scan.fault:
        return file, None
    try:
        with running(task), task.instances(1) as (instance,):
            player = _Player(file, instance, lacked)
            file = units.convert_actions(file, lambda scale: min(player.errors(file, scale)[:2]))
            before, after, first = player.errors(file)
            is_late = after < min(OTHER_VERSION, units.MUCH_LESS * min(before, first) - ROUNDING)
            if is_late and not any(map(recording.has, task.state_widths)):
                file = player.with_first_states(file)
            filled = player.filled(file, is_late) if lacked else file
    except DemograftError:
        if lacked:
            raise
        return file, None  # The recovery of states says why the task does not run.
    if filled is None:
        cause = f"replays from the resets of {task.spec.env} do not follow it"
        if not player.resets_decide:
            cause = f"{task.spec.env} draws that anew at each reset, and the file has no seeds"
        raise _cannot_fill(recording, lacked, cause)
    return filled, before if is_late else None


def move_outcomes(file: Inspection) -> Inspection:
    """Where each observation follows its row's action, the reward and success go with that."""
    recording, at = file.recording, file.recording.in_episode(1)
    reward = np.where(at < 0, np.float32(np.nan), recording.reward[at])
    labels = {k: v[at] if k == "success" else v for k, v in recording.labels.items()}
    by_position = np.array(recording.file_reward)
    by_position[recording.position] = reward
    return file.repaired(replace(recording, reward=reward, file_reward=by_position, labels=labels))


class _Player:
    def __init__(self, file: Inspection, instance: Instance, lacked: list[str]) -> None:
        recording, space = file.recording, file.task.spec.observations
        self._instance, self._lacked, firsts = instance, lacked, recording.firsts
        self._spans = [*map(slice, firsts, np.append(firsts[1:], recording.rows))]
        is_lacked = columns_of(space, lacked)
        self._std = (file.std + STILL) * ~is_lacked
        given = recording.labels["seed"][firsts] if "seed" in recording.labels else None
        given = recording.source.episode_seeds if given is None else given
        seeds = [*map(as_seed, () if given is None else given)]
        has_seeds = len(seeds) == len(firsts) and None not in seeds
        self._seeds = [each or 0 for each in seeds] if has_seeds else [0] * len(firsts)
        seen = file.first_observations() if lacked else None
        self.resets_decide = has_seeds or not (
            seen is None or np.ptp(seen, axis=0)[is_lacked].any()
        )

    def _play(self, number: int, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One observation more than there are `actions`, and the rewards."""
        first = self._instance.reset(self._seeds[number])
        steps = [self._instance.step(each) for each in actions]
        seen = np.array([first, *(each.observation for each in steps)])
        return seen, np.array([each.reward for each in steps])

    def _error(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(np.nan_to_num(distance(first, second, self._std), nan=np.inf).mean())

    def errors(self, file: Inspection, scale: np.ndarray | float = 1.0) -> Errors:
        """Over the first steps of a few episodes, with their actions multiplied by `scale`."""
        recording, found = file.recording, []
        for number in np.unique(np.linspace(0, len(self._spans) - 1, TRIED_EPISODES).astype(int)):
            rows = np.r_[self._spans[number]][:TRIED_STEPS]
            seen, _ = self._play(number, recording.clipped(scale * file.actions(rows)))
            own = recording.fetch("observation", rows)
            pairs = (seen[:-1], own), (seen[1:], own), (seen[:1], own[:1])
            found.append([self._error(*each) for each in pairs])
        return Errors(*np.mean(found, axis=0).tolist())

    def with_first_states(self, file: Inspection) -> Inspection:
        """Each first row gets the state that its action leads to from the reset."""
        recording, states = file.recording, []
        for number, action in enumerate(recording.actions(recording.firsts)):
            self._play(number, action[None])
            states.append(self._instance.save())
        at = np.full(recording.rows, -1, np.int32)
        at[recording.firsts] = np.arange(len(states))
        columns = {name: np.array([each[name] for each in states]) for name in states[0]}
        wide = {name: WideColumn(each, slice(None), at) for name, each in columns.items()}
        started = replace(recording, wide={**recording.wide, **wide})
        return file.repaired(started.with_mark(REPLAYED_START, at >= 0))

    def filled(self, file: Inspection, is_late: bool) -> Inspection | None:
        """The file with the whole observations of those replays that follow it, if most do."""
        if not self.resets_decide:
            return None
        recording, lost, drift = file.recording, [], 0.0
        path = recording.request.temporary_folder() / "rows"
        whole = mapped_array(path, (recording.rows, file.task.spec.observation_size))
        with progress(f"Completing {recording.name} (rows)", recording.rows) as advance:
            for number, rows in enumerate(np.r_[each] for each in self._spans):
                seen, rewards = self._play(number, recording.actions(rows))
                whole[rows], own = seen[1:] if is_late else seen[:-1], recording.reward[rows]
                is_judged = np.isfinite(own).all() and is_sparse(own) and is_sparse(rewards)
                earns_else = is_judged and not np.isclose(own.sum(), rewards.sum())
                error = self._error(whole[rows], recording.fetch("observation", rows))
                if error > OTHER_VERSION or earns_else:
                    lost.append(rows)
                else:
                    drift = max(drift, error)
                if 2 * len(lost) > len(self._spans):
                    return None
                advance(len(rows))
        whole += spaces.first_choices(file.task.spec.observations)
        column, every_row = WideColumn(whole, slice(None)), np.ones(recording.rows, bool)
        wide = {k: v for k, v in recording.wide.items() if k != "next_observation"}
        wide |= {"observation": column, RECORDED_OBSERVATION: column}
        recording = replace(recording, wide=wide).with_mark("observation_simulated", every_row)
        text = (
            f"The file does not record {shown(self._lacked)}, which {file.task.spec.env} observes. "
            f"Replays from the task's resets follow what it does record in "
            f"{len(self._spans) - len(lost):,} of {len(self._spans):,} episodes, to within "
            f"{drift:.2g} standard deviations. The table holds those replays, marked "
            "observation_simulated, and recorded_observation keeps the file's."
        )
        if lost:
            text += f" The others are left out, the first at {recording.place(lost[0][0])}."
            recording = recording.without(recording.mask(np.concatenate(lost)))
        return file.repaired(recording, Repair("fill_observations", recording.rows, text))


def _cannot_fill(recording: Recording, lacked: list[str], cause: str) -> DemograftError:
    spec = recording.task.spec
    return recording.refuse(
        f"a row has the wrong width: {recording.mapped_from} observation values, where {spec.env} "
        f"has {spec.observation_size}. It seems to lack {shown(lacked)}, which cannot be known, "
        f"since {cause}. Check --env and --env-arg, or leave --env out and clone it."
    )
