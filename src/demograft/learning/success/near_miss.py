"""Finishing a demonstration that fails but gets close, by trying variations of its end."""

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log, progress
from demograft.learning.run import Run
from demograft.learning.settings import SimulationSettings
from demograft.learning.starts import NO_TRUE_STATES, is_usable
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.policies.policy import Policy
from demograft.rollouts.signal import SuccessSignal
from demograft.simulation.restoring.verification import require_restoring
from demograft.trajectories.schema import Rows, concatenate, take

MOST_STEPS = 0.5  # of the run's
STRENGTHS = 0.1, 0.25, 0.5, 1, 2  # of a try's change, in spreads of the demonstrated actions
SHORTEST_TRY, TRY_SHARE = 20, 0.6  # its steps: at least so many, or this share of the demonstration
CORRELATION = 0.95  # of the change, from one step to the next


def finished(run: Run, settings: SimulationSettings, signal: SuccessSignal, rows: Rows) -> Rows:
    """Return one of the episodes in `rows` up to some step, and from there on a way to success.

    A try starts from a state, more often a late one, and plays the demonstrated actions with a
    slowly drifting change. Past their end it repeats the last.
    """
    task, rng, path = run.task, run.rng, run.inputs.required_demos.path
    require_restoring(task, run.inputs.demos)
    if not (usable := np.flatnonzero(is_usable(task, rows, settings))).size:
        raise DemograftError(NO_TRUE_STATES % path)
    firsts = np.flatnonzero(rows["step"] == 0)
    lengths = np.diff(firsts, append=len(rows["step"]))
    last = np.repeat(firsts + lengths - 1, lengths)
    lateness = ((rows["step"] + 1) / np.repeat(lengths, lengths))[usable]
    normalizer = ActionNormalizer(Policy.new(task.spec, [], 0.0, rng), rows["action"])
    shown, budget = normalizer.encode(rows["action"]), int(MOST_STEPS * settings.steps)
    steps = min(task.spec.step_limit, max(SHORTEST_TRY, int(TRY_SHARE * np.median(lengths))))
    simulator = task.simulator(settings.simulations, run.workers, budget)
    ids = np.arange(simulator.size)
    with progress("Looking for a way to finish", budget, 0, "steps") as advance:
        while run.simulator_steps + steps * len(ids) <= budget:
            starts = rng.choice(usable, len(ids), p=lateness / lateness.sum())
            simulator.restore(ids, {k: rows[k][starts] for k in task.start_columns}, steps, rng)
            strength = rng.choice(STRENGTHS, (len(ids), 1))
            change, tried = rng.standard_normal((len(ids), normalizer.size)), []
            while (going := simulator.running()).size:
                fresh = np.sqrt(1 - CORRELATION**2) * rng.standard_normal(change.shape)
                change = CORRELATION * change + fresh
                meant = shown[np.minimum(starts + simulator.age, last[starts])]
                action = normalizer.decode(meant + strength * normalizer.noise_scale * change)[
                    going
                ]
                before = simulator.states(going) | {"observation": simulator.observation[going]}
                if "route" in task.start_columns:
                    before["route"] = simulator.routes(going)
                outcome = simulator.step(going, action)
                after = {"reward": outcome.reward, "terminated": outcome.terminated}
                tried.append(before | after | {"action": action, "try": going})
                run.simulator_steps += len(going)
                advance(len(going))
                if (won := going[signal.of_outcome(outcome)]).size:
                    every = concatenate(tried)
                    return _spliced(rows, starts[won[0]], take(every, every["try"] == won[0]))
    raise DemograftError(
        f"{path}: no demonstration succeeds, and {run.simulator_steps:,} steps of trying from "
        "their states found no way to finish one. Raise steps, or give one that gets closer."
    )


def _spliced(rows: Rows, start: int, ending: Rows) -> Rows:
    """The new rows take the name, and so the score, of the row from which they start."""
    step, count = int(rows["step"][start]), len(ending["action"])
    log.info(
        "Demonstration %d can be finished from its step %d, in %d steps.",
        rows["episode_id"][start], step, count,
    )  # fmt: skip
    new = take(rows, np.full(count, start)) | {"step": step + np.arange(count)}
    new |= {name: ending[name].astype(rows[name].dtype) for name in rows.keys() & ending.keys()}
    return concatenate([take(rows, slice(start - step, start)), new])
