"""The layout of a snapshot: which numbers it holds, in which order, and under which names."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np

from demograft.simulation.mujoco_state import DERIVED
from demograft.simulation.snapshots import places, values
from demograft.simulation.snapshots.engines import engine_of
from demograft.simulation.snapshots.places import Key, Path
from demograft.simulation.snapshots.values import Form
from demograft.trajectories.schema import Rows

COLUMN = "simulator_state"
UNSAVED = -1  # in the place of a form's code, for a value that did not fit its part


class StatePart(NamedTuple):
    """A named run of numbers in one of the table's state columns."""

    name: str
    column: str
    place: slice
    moved: np.ndarray  # which of its entries differ from one reset to another


@dataclass(frozen=True)
class MujocoField:
    """An array of the MjData or the MjModel, or some rows of one."""

    name: str
    owner: str  # "data", "model" or "opt"
    field: str
    rows: tuple[int, ...] | None
    size: int

    @property
    def lags(self) -> bool:
        """Whether it is derived from the rest of the state, as that was a substep ago."""
        return self.owner == "data" and self.field in DERIVED

    def get(self, owners: dict[str, Any]) -> np.ndarray:
        array = np.asarray(getattr(owners[self.owner], self.field))
        return (array if self.rows is None else array[list(self.rows)]).ravel()

    def set(self, owners: dict[str, Any], numbers: np.ndarray) -> None:
        owner = owners[self.owner]
        array = getattr(owner, self.field)
        if not isinstance(array, np.ndarray):
            setattr(owner, self.field, type(array)(numbers[0]))
        elif self.rows is None:
            array[...] = numbers.reshape(array.shape)
        else:
            array[list(self.rows)] = numbers.reshape(-1, *array.shape[1:])


@dataclass(frozen=True)
class Attribute:
    """A Python value. Its numbers are its form's code if the form changes, then its length if
    that changes, and then its entries, padded with zeros to the `shape`."""

    name: str
    path: Path
    form: Form | None  # None where it changes
    shape: tuple[int, ...]
    resizes: bool = False
    words: tuple[str, ...] = ()  # in a collection of words, each entry is a place among these
    lags = False

    @cached_property
    def header(self) -> int:
        return (self.form is None) + self.resizes

    @cached_property
    def size(self) -> int:
        return self.header + math.prod(self.shape)

    def encode(self, value: Any) -> list[float] | None:
        """None for a value that does not fit. Lists are quicker than arrays at these sizes."""
        if self.words and (words := values.words_in(value)) and set(words) <= set(self.words):
            value = type(value)(map(self.words.index, words))
        if (flat := values.flatten(value)) is None:
            return None
        form, shape, numbers = flat
        if self.form is not None:
            return numbers if len(numbers) == self.size else None
        header = [form.code, shape[0] if shape else 0] if self.resizes else [form.code]
        spare = self.size - self.header - len(numbers)
        if self.resizes:
            alike = len(shape) == len(self.shape) and shape[1:] == self.shape[1:]
            fits = not numbers or (alike and spare >= 0)
        else:
            fits = not spare or form.kind < values.ARRAY
        return header + numbers + [0.0] * spare if fits else None

    def decode(self, numbers: np.ndarray, present: Any) -> Any:
        if self.form is None and numbers[0] == UNSAVED:
            return present
        form = self.form or Form.from_code(numbers[0])
        array = numbers[self.header :].reshape(self.shape)
        if form.kind in (values.NUMBER, values.SCALAR):
            array = array.ravel()[:1].reshape(())
        elif self.resizes:
            array = array[: int(numbers[1])]
        elif form.kind > values.ARRAY and not array.ndim:
            array = array.reshape(1)
        value = values.decode(form, array, present)
        if self.words and form.kind in values.COLLECTIONS.values():
            words = [self.words[int(place) % len(self.words)] for place in value]
            return deque(words, value.maxlen) if type(value) is deque else type(value)(words)
        return value


@dataclass(frozen=True)
class Bodies:
    """The bodies of another engine's world, one after another, as far as the `size` has room."""

    name: str
    path: Path
    size: int
    engine: str
    lags = False

    def get(self, roots: list[Any]) -> list[float]:
        engine = engine_of(places.read(roots, self.path))
        numbers = [number for body in (engine.read() if engine else ()) for number in body]
        return (numbers + [0.0] * self.size)[: self.size]

    def set(self, roots: list[Any], numbers: np.ndarray) -> None:
        """A body that is in its place is left alone, since moving one rounds its numbers."""
        if engine := engine_of(places.read(roots, self.path)):
            for index, body in enumerate(engine.read()):
                own, numbers = numbers[: len(body)].tolist(), numbers[len(body) :]
                if len(own) == len(body) and own != body:
                    engine.write(index, own)


Held = MujocoField | Attribute | Bodies
# A table cannot tell an empty state from an unknown one, so this is held where nothing else is.
NOTHING = Attribute("nothing", (Key(0, False), Key("_no_state")), None, ())


@dataclass(frozen=True)
class Layout:
    """How to save and restore every copy of one environment. `discover` finds it."""

    data: Path | None = None  # where the MjData is, if there is one
    held: tuple[Held, ...] = (NOTHING,)  # what random play changes
    learned: tuple[Held, ...] = ()  # what demonstrations have shown to change too; it comes last
    needs_replay: bool = False  # whether they have shown that no snapshot suffices
    # Whether its copies share some state, such as a global, so that a copy has to play its episode
    # again whenever another has been at work.
    shares_state: bool = False
    constants: tuple[Held, ...] = ()  # what random play leaves as it is
    holders: frozenset[Path] = frozenset()  # the objects and containers that it always has
    moved: dict[str, np.ndarray] = field(default_factory=dict)  # as in StatePart, by its name
    shared: frozenset[Path] = frozenset()  # as `places.write` takes them
    generators: tuple[Path, ...] = ()  # the random generators
    timers: tuple[Path, ...] = ()  # counters of time limits, which start afresh in a branch
    counters: tuple[Path, ...] = ()  # attributes that count the episode's steps, and are saved
    counter_limit: int | None = None  # the count from which on the environment truncates
    unsaved: tuple[str, ...] = ()  # the names of what changes and cannot be held as numbers
    reset_simulates: bool = False  # whether a reset steps the physics, which makes it slow
    global_random: bool = False  # whether it draws from the generators that a process shares
    steps_share_random: bool = False  # whether it does so in `step` too
    state_methods: bool = False  # whether its own save_state and restore_state are used instead
    is_foreign: bool = False  # whether it runs on a compiled library other than MuJoCo
    renews: bool = False  # whether each episode needs a new copy, since a reset leaves traces

    @cached_property
    def engine(self) -> str | None:
        """The engine whose bodies it holds. Its snapshots only serve to begin episodes."""
        return next((each.engine for each in self.held if isinstance(each, Bodies)), None)

    @cached_property
    def parts(self) -> list[StatePart]:
        names = ("qpos", "qvel") if self.data else ()
        parts = [StatePart(k, k, slice(0, len(self.moved[k])), self.moved[k]) for k in names]
        for each, place in self.placed:
            moved = self.moved[each.name] if each in self.held else np.zeros(each.size, bool)
            parts.append(StatePart(each.name, COLUMN, place, moved))
        return parts

    @cached_property
    def placed(self) -> list[tuple[Held, slice]]:
        both = [*self.held, *self.learned]
        ends = np.cumsum([each.size for each in both], dtype=int).tolist()
        return [(each, slice(end - each.size, end)) for each, end in zip(both, ends)]

    @cached_property
    def widths(self) -> dict[str, int]:
        return {part.column: part.place.stop for part in self.parts}

    @property
    def is_whole(self) -> bool:
        """Whether a snapshot holds all that episodes are known to change."""
        return not (self.unsaved or self.needs_replay or self.global_random)

    def mujoco_data(self, roots: list[Any]) -> mujoco.MjData | None:
        return places.read(roots, self.data) if self.data else None

    def save(self, roots: list[Any]) -> Rows:
        """The state columns of the environment whose `places.layers` are `roots`."""
        data, numbers = self.mujoco_data(roots), []
        owners = _owners(data)
        for each, _ in self.placed:
            if isinstance(each, MujocoField):
                own = each.get(owners).tolist()
            elif isinstance(each, Bodies):
                own = each.get(roots)
            elif (fitted := each.encode(places.read(roots, each.path))) is not None:
                own = fitted
            else:
                own = [UNSAVED if each.form is None else np.nan] * each.size
            numbers += own
        state = {} if data is None else {"qpos": data.qpos.copy(), "qvel": data.qvel.copy()}
        return state | {COLUMN: np.array(numbers, np.float64)}

    def restore(self, roots: list[Any], state: Rows) -> None:
        """A column that is missing, or an entry that is NaN, keeps its present value."""
        data, lagging = self.mujoco_data(roots), []
        owners = _owners(data)
        if data is not None:
            data.qacc_warmstart[:] = 0
            for name in {"qpos", "qvel"} & state.keys():
                np.copyto(getattr(data, name), state[name], where=~np.isnan(state[name]))
        vector = state.get(COLUMN, values.NOTHING)
        lacks_some = np.isnan(vector).any()
        for each, place in self.placed:
            numbers = vector[place]
            if not numbers.size or (lacks_some and np.isnan(numbers).all()):
                continue
            if lacks_some and np.isnan(numbers).any():
                numbers = np.where(np.isnan(numbers), self.save(roots)[COLUMN][place], numbers)
            if isinstance(each, Attribute):
                value = each.decode(numbers, places.read(roots, each.path))
                places.write(roots, each.path, value, self.shared)
            elif isinstance(each, Bodies):
                each.set(roots, numbers)
            elif each.lags:
                lagging.append((each, numbers))
            else:
                each.set(owners, numbers)
        if data is not None:
            warm_start = data.qacc_warmstart.copy()  # which older releases overwrite here
            mujoco.mj_forward(data.model, data)
            data.qacc_warmstart = warm_start
        for each, numbers in lagging:
            each.set(owners, numbers)


def _owners(data: mujoco.MjData | None) -> dict[str, Any]:
    return {} if data is None else {"data": data, "model": data.model, "opt": data.model.opt}
