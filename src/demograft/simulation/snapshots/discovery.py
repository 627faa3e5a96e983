"""Finding an environment's snapshot layout, by watching what changes as episodes are played.

A snapshot holds MuJoCo's integration state, the rows of the model that change, and the attributes
that change and are numbers or collections of words: in the environment, its wrappers and the
objects that they hold. It leaves out random generators, which a branch seeds anew; the counts of
time limits, which start afresh; and readings of the clock and lists that grow at every step, which
are logs. Other text, closures, globals and compiled libraries' memory cannot be held, and are
restored by replay. So are the `engines`, of which only the bodies are held.
"""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from demograft.simulation.snapshots import engines, places, values
from demograft.simulation.snapshots.layout import NOTHING, Attribute, Bodies, Layout
from demograft.simulation.snapshots.mujoco_fields import MujocoWatch
from demograft.simulation.snapshots.places import Key, Path
from demograft.simulation.snapshots.watching import MISSING, MOST_NUMBERS, Node, Walk

# The steps of each episode that is watched, whose seeds count from 0. The first is then repeated.
EPISODE_STEPS = (4, 24, 4, 1, 1, 1, 1, 1)
SPARE_ITEMS = 16  # the room, beyond the most that was seen, in a collection that changes length
LEAST_ADDRESS = 2**20  # A multiple of 8 from here on may be a pointer.
# Counters of time limits: Gymnasium's TimeLimit's, and Meta-World's own.
TIMERS = ("_elapsed_steps", "curr_path_length")

# Takes a seed and a number of steps. Yields the first observation, and then each step's with its
# reward.
Play = Callable[[int, int], Iterator[np.ndarray]]


class Moment(NamedTuple):
    seed: int
    age: int
    observation: np.ndarray
    tree: Node


def discover(
    env: gymnasium.Env,
    play: Play,
    state_methods: bool,
    shown: Iterable[tuple[int, np.ndarray]] = (),
) -> Layout:
    """The layout of `env`, which `play` resets and steps at random.

    Iterating over `shown` plays a further episode, such as a demonstration, and yields its age and
    its observation at each moment that is to be watched.
    """
    roots, moments, watch, data = places.layers(env), [], None, None
    generators: dict[Path, None] = {}
    module = sys.modules.get(type(roots[0]).__module__)
    is_foreign = any(map(engines.is_foreign, getattr(module, "__dict__", {}).values()))
    shared_random, draws = _shared_random(), []  # the ages at which it drew from those
    plan = [*enumerate(EPISODE_STEPS), (0, EPISODE_STEPS[0])]
    for seed, episode in [*((seed, enumerate(play(seed, n))) for seed, n in plan), (-1, shown)]:
        for age, observation in episode:
            if shared_random != (shared_random := _shared_random()):
                draws.append(age)
            walk = Walk(roots)
            moments.append(Moment(seed, age, observation, walk.tree))
            generators |= dict.fromkeys(walk.generators)
            is_foreign |= walk.is_foreign
            if walk.data and data is None:
                data = min(walk.data, key=len)
                watch = MujocoWatch(places.read(roots, data))
            if watch and data:
                watch.look(places.read(roots, data), age == 0)

    search = _Search(roots, moments, is_foreign := is_foreign and data is None)
    search.visit((), [each.tree for each in moments])
    fields = dict(watch.fields()) if watch else {}
    if not (fields or search.attributes):
        search.attributes[NOTHING] = np.zeros(NOTHING.size, bool)
    held = fields | search.attributes | ({} if state_methods else search.bodies)
    moved = {each.name: mask for each, mask in held.items()}
    if watch:
        moved |= {name: watch.moved(name) for name in ("qpos", "qvel")}
        search.unsaved += ["the MuJoCo model's sizes"] * watch.rebuilt
    return Layout(
        data=data,
        held=tuple(held),
        needs_replay=bool(search.bodies) and not state_methods,
        constants=(*search.constants, *(watch.whole_fields() if watch else ())),
        holders=frozenset(search.holders) - {()},
        moved=moved,
        shared=frozenset(search.shared),
        generators=tuple(generators),
        timers=tuple(search.timers),
        counters=tuple(search.counters),
        unsaved=tuple(search.unsaved),
        reset_simulates=bool(watch and watch.reset_simulates),
        global_random=bool(draws),
        steps_share_random=any(draws),
        state_methods=state_methods,
        is_foreign=is_foreign,
        renews=search.keeps_its_world,
    )


def _shared_random() -> Any:
    """The states of the generators that all code in a process shares."""
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(keys).tobytes(), position


class _Search:
    """Goes through the attributes, each with its value at every moment, and sorts them."""

    def __init__(self, roots: list[Any], moments: list[Moment], is_foreign: bool) -> None:
        self._roots, self._moments, self._is_foreign = roots, moments, is_foreign
        self.bodies: dict[Bodies, np.ndarray] = {}  # with the entries that resets move
        self.keeps_its_world = False  # from one episode to the next, and its contacts with it
        self.attributes: dict[Attribute, np.ndarray] = {}  # with the entries that resets move
        self.shared: list[Path] = []
        self.timers: list[Path] = []
        self.counters: list[Path] = []
        self.unsaved: list[str] = []
        self.constants: list[Attribute] = []
        self.holders: list[Path] = []
        self._words: dict[Path, tuple[str, ...]] = {}  # in all the collections of each holder
        first = [place for place, each in enumerate(moments) if each.seed == 0]
        pairs = list(zip(first, first[len(first) // 2 :]))
        same = all(np.array_equal(moments[a].observation, moments[b].observation) for a, b in pairs)
        self._repeats = pairs if same else []  # the same moments of an episode played twice

    def visit(self, path: Path, nodes: list[Node]) -> None:
        name = next((key.name for key in reversed(path) if key.attribute), None)
        if name in TIMERS:
            self.timers.append(path)
            return
        present = [each for each in nodes if each is not MISSING and each.value is not None]
        if present and all(each.is_view for each in present):
            return
        if any(each.engine for each in nodes):
            return self._add_bodies(path, nodes)
        parts = [part for each in nodes for part in (each.children or {}).values()]
        if _is_shared(nodes) and not any(part.is_foreign or part.engine for part in parts):
            self.shared.append(path)
        if _has_fixed_parts(nodes):
            self.holders.append(path)
            self._words[path] = tuple(sorted({word for part in parts for word in part.words}))
            keys = {key: None for each in nodes for key in each.children or ()}
            for key in sorted(keys, key=_order):
                below = [(each.children or {}).get(key, MISSING) for each in nodes]
                self.visit((*path, key), below)
        elif self._is_foreign and self._may_be_handle(nodes):
            self.unsaved.append(places.name_of(path, self._roots))
        elif len({each.digest for each in nodes}) > 1:
            self._add(path, nodes)
        elif constant := _attribute(places.name_of(path, self._roots), path, nodes[:1]):
            self.constants.append(constant)

    def _add_bodies(self, path: Path, nodes: list[Node]) -> None:
        starts = [each for each, when in zip(nodes, self._moments) if when.age == 0]
        arrays = [each.encoded[1] for each in starts if each.encoded]
        engine = next(each.engine for each in nodes if each.engine)
        if self._is_foreign and (size := min(map(len, arrays), default=0)):
            bodies = Bodies(f"{places.name_of(path, self._roots)}.bodies", path, size, engine)
            self.bodies[bodies] = np.ptp([each[:size] for each in arrays], axis=0) > 0
            is_kept = starts[0].value is starts[-1].value
            self.keeps_its_world |= is_kept and engine != engines.PyBullet.__name__

    def _may_be_handle(self, nodes: list[Node]) -> bool:
        """Whether these whole numbers may be pointers or ids, which mean nothing to another copy
        and can crash it."""
        encoded = [each.encoded for each in nodes if each.encoded and each.encoded[1].size]
        if not encoded or any("int" not in values.DTYPES[form.dtype] for form, _ in encoded):
            return False
        numbers = np.concatenate([array for _, array in encoded], axis=None)
        is_address = numbers.max() >= LEAST_ADDRESS and not (numbers % 8).any()
        return bool(is_address) or self._differs_on_repeat(nodes)

    def _add(self, path: Path, nodes: list[Node]) -> None:
        name = places.name_of(path, self._roots)
        if self._is_clock(nodes):
            return
        # Words move between an object's collections, as from what is to do to what is done.
        words = self._words[path[:-1]] if any(each.words for each in nodes) else ()
        nodes = [_numbered(each, words) if each.words else each for each in nodes]
        attribute = None if self._is_log(nodes) else _attribute(name, path, nodes)
        if attribute is None or attribute.size > MOST_NUMBERS:
            self.unsaved.append(name)
            return
        first = [each.encoded for each, when in zip(nodes, self._moments) if when.age == 0]
        moved = np.zeros(attribute.size, bool)
        arrays = [each[1].ravel() for each in first if each]
        if len({each.size for each in arrays}) == 1 and not self._differs_on_repeat(nodes):
            spread = (np.array(arrays) != arrays[0]).any(axis=0) & ~np.isnan(arrays[0])
            moved[attribute.header : attribute.header + len(spread)] = spread
        self.attributes[replace(attribute, words=words)] = moved
        counted = zip(nodes, self._moments)
        if all(
            isinstance(each.value, int | np.integer) and each.value == at.age
            for each, at in counted
        ):
            self.counters.append(path)

    def _differs_on_repeat(self, nodes: list[Node]) -> bool:
        return any(nodes[a].digest != nodes[b].digest for a, b in self._repeats)

    def _is_clock(self, nodes: list[Node]) -> bool:
        """Whether these are readings of the wall clock, which would make equal work give other
        bytes. They differ at each step of an episode that is otherwise repeated exactly."""
        steps = [(nodes[a], nodes[b]) for a, b in self._repeats if self._moments[a].age]
        floats = all(type(each.value) is float for pair in steps for each in pair)
        return bool(steps) and floats and all((a.value - b.value) % 1 for a, b in steps)

    def _is_log(self, nodes: list[Node]) -> bool:
        """Whether this is a list that grows at every step, without a bound."""
        steps = [pair for pair, when in zip(pairwise(nodes), self._moments[1:]) if when.age]
        if not all(each.children is not None for pair in steps for each in pair):
            return False
        grows = all(len(new.children or ()) > len(old.children or ()) for old, new in steps)
        return grows and getattr(nodes[-1].value, "maxlen", None) is None


def _numbered(node: Node, words: tuple[str, ...]) -> Node:
    return replace(node, encoded=values.encode(type(node.value)(map(words.index, node.words))))


def _order(key: Key) -> tuple[int, str]:
    return (key.name, "") if isinstance(key.name, int) else (0, str(key.name))


def _has_fixed_parts(nodes: list[Node]) -> bool:
    """Whether this is always an object, a dict with text for its new keys, or a sequence of one
    length."""
    if any(each.children is None for each in nodes):
        return False
    keys = {frozenset(each.children or ()) for each in nodes}
    if isinstance(nodes[0].value, list | tuple | deque):
        return len(keys) == 1 and bool(nodes[0].children)
    named = len(keys) == 1 or all(isinstance(key.name, str) for each in keys for key in each)
    return named and len({type(each.value) for each in nodes}) == 1


def _is_shared(nodes: list[Node]) -> bool:
    """Whether the environment replaces this value, and never changes it in place. It may then be
    one of its constants, as after `self.goal = self.goals[i]`."""
    pairs = list(pairwise(nodes))
    replaced = any(old.value is not new.value for old, new in pairs)
    edited = any(old.value is new.value and old.digest != new.digest for old, new in pairs)
    return replaced and not edited


def _attribute(name: str, path: Path, nodes: list[Node]) -> Attribute | None:
    """The part that has room for all of these values, if they are numbers of one kind."""
    encoded = [each.encoded for each in nodes if each.encoded]
    if len(encoded) < len(nodes):
        return None
    forms = {form for form, _ in encoded}
    kinds = {form.kind for form in forms}
    if values.ENUM in kinds and len(kinds) > 1:
        return None
    arrays = [array for form, array in encoded if form.kind >= values.ARRAY and array.ndim]
    shapes = {array.shape for array in arrays}
    collection = bool(kinds & set(values.COLLECTIONS.values()))
    if len(shapes) > 1 or (collection and shapes == {(0,)}):
        items = {array.shape[1:] for array in arrays if array.size} or {()}
        if len(items) > 1 or kinds & {values.NUMBER, values.SCALAR}:
            return None
        most = getattr(nodes[-1].value, "maxlen", None) or max(map(len, arrays)) + SPARE_ITEMS
        return Attribute(name, path, None, (most, *items.pop()), True)
    shape = shapes.pop() if shapes else ()
    settled = len(forms) == 1 and not kinds & {values.ABSENT, values.NONE}
    # A first column that is NaN would be stored as a missing state, and a code never is NaN.
    settled &= not any(np.isnan(array).any() for _, array in encoded)
    return Attribute(name, path, forms.pop() if settled else None, shape)
