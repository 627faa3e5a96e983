"""Finding out, by playing it, how a new environment is to be reset and restored."""

import bisect
from contextlib import closing, suppress
from dataclasses import replace

import gymnasium
import numpy as np

from demograft.base import spaces
from demograft.base.progress import log
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import another, connection_of, seeded_globals
from demograft.simulation.headless import lagging_fields
from demograft.simulation.packages import package_of
from demograft.simulation.snapshots import places
from demograft.simulation.snapshots.layout import Bodies, Layout

STATE_METHODS = ("save_state", "restore_state")  # which take the place of snapshots
LONGEST_LIMIT = 2**17  # steps, up to which an environment's own time limit is looked for
REPEATED_STEPS = 30


def probe(env: gymnasium.Env, name: str) -> Instance:
    """An instance of `env`, which has been reset, with the layout that it turns out to need."""
    if (known := getattr(env.unwrapped, "snapshot_layout", None)) is not None:  # an adapter's own
        return Instance(env, known)
    instance = Instance(env, Layout(state_methods=_has_state_methods(env, name)))
    try:
        with seeded_globals(0):
            instance.layout = replace(instance.discover(), learned=lagging_fields(env))
        instance.layout = replace(instance.layout, counter_limit=_counter_limit(instance))
        if instance.layout.is_foreign and not instance.layout.renews:
            instance.layout = _kept_apart(instance)
    except Exception as error:  # Its demonstrations can be cloned even so, and may replay.
        log.warning("demograft could not watch the state of %s (%r).", name, error)
    return Instance(env, instance.layout)


def _has_state_methods(env: gymnasium.Env, name: str) -> bool:
    """Libraries use these two names for other things too, such as ids of states or files."""
    if not all(map(env.has_wrapper_attr, STATE_METHODS)):
        return False
    save, restore = map(env.get_wrapper_attr, STATE_METHODS)
    with suppress(Exception):
        first, second = (np.array(save(), np.float64) for _ in range(2))
        if first.ndim == 1 and first.size and np.array_equal(first, second):
            restore(first)
            return True
    if not package_of(name):  # The user may have written them for demograft.
        log.info(
            "%s: snapshots take the place of its save_state and restore_state, which do not pass "
            "its state as a flat array of numbers.", name,
        )  # fmt: skip
    return False


def _counter_limit(instance: Instance) -> int | None:
    """The number of steps at which the environment truncates by a counter of its own."""
    counters, idle = instance.layout.counters, np.zeros(spaces.width(instance.env.action_space))

    def truncates(steps: int) -> bool:
        instance.reset(0)
        for path in counters:
            places.write(instance.roots, path, steps - 1, ())
        return instance.step(idle).truncated

    # A foreign library may take the counter for an index, and check no bounds.
    if counters and not instance.layout.is_foreign:
        with suppress(Exception):
            if truncates(LONGEST_LIMIT) and not truncates(1):
                return bisect.bisect(range(LONGEST_LIMIT), False, lo=1, key=truncates)
    return None


def _kept_apart(used: Instance) -> Layout:
    """Its layout, with what keeps other episodes and other copies from changing an episode."""
    layout = used.layout
    with closing(Instance(another(used.env), layout)) as other:
        new = _episode(other)
        list(used.play(1, REPEATED_STEPS))
        if not np.array_equal(_episode(used), new):
            with closing(Instance(another(used.env), layout)) as third:
                return replace(layout, renews=np.array_equal(_episode(third), new))
        if not (layout.steps_share_random or np.array_equal(_episode(used, other), new)):
            own = tuple(each for each in layout.held if not isinstance(each, Bodies))
            other.layout = replace(layout, held=own, shares_state=True, needs_replay=True)
        return other.layout


def _episode(instance: Instance, other: Instance | None = None) -> np.ndarray:
    """All that one seed and one series of actions give, with any `other` copy at work meanwhile."""
    seen = []
    for step, outcome in enumerate(instance.play(0, REPEATED_STEPS)):
        seen.append(outcome)
        # What is left over may show in pictures alone, as PushT's last action does. A new copy
        # of PyBullet costs as much as an episode, which is too much to pay for that.
        if step == 0 and instance.layout.engine and not connection_of(instance.env):
            seen += instance.save().values()
        if other and step == 0:
            list(other.play(1, 2))
    # A sum over a set, such as PushT's coverage, differs in its last bits from run to run.
    return np.hstack(seen).astype(np.float32)
