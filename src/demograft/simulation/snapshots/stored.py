"""A layout as a table's metadata describes it, and stored states in another layout.

Each part has a name and a size. One that was learned from demonstrations also says where it is and
how its numbers are to be read, since random play would not find that out again.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from demograft.simulation.mujoco_state import DERIVED
from demograft.simulation.snapshots.layout import Attribute, Held, Layout, MujocoField
from demograft.simulation.snapshots.places import Key
from demograft.simulation.snapshots.values import Form, words_in
from demograft.simulation.snapshots.watching import MOST_NUMBERS

Described = Sequence[Mapping[str, Any]]
BY_REPLAY = {"name": "replay", "size": 0}  # ends the layout of snapshots that do not suffice
SHARED = {"name": "shared", "size": 0}  # and that of copies which share some state


def describe(layout: Layout) -> list[dict[str, Any]]:
    described: list[dict[str, Any]] = [{"name": k.name, "size": k.size} for k, _ in layout.placed]
    for entry, part in zip(described[len(layout.held) :], layout.learned):
        if part in layout.constants:  # its name says it all
            continue
        if isinstance(part, MujocoField):
            entry["field"] = [part.owner, part.field, part.rows and list(part.rows)]
        elif isinstance(part, Attribute):
            entry["path"] = [list(key) for key in part.path]
            entry["form"] = [part.form and part.form.code, list(part.shape), part.resizes]
            entry |= {"words": list(part.words)} if part.words else {}
            entry["is_new"] = part.name not in {k.name for k in (*layout.constants, *layout.held)}
            depths = range(len(part.path) + 1)
            entry["shared"] = [each for each in depths if part.path[:each] in layout.shared]
    return described + marks(layout)


def marks(layout: Layout) -> list[dict[str, Any]]:
    return [SHARED] * layout.shares_state + [BY_REPLAY] * layout.needs_replay


def with_described(layout: Layout, described: Described) -> Layout:
    """`layout`, with those of the `described` parts that it lacks and the environment has."""
    own = describe(layout)
    for entry in (each for each in described if each not in own):
        with suppress(LookupError, TypeError, ValueError):  # the table's states are then checked
            if (part := _part(layout, entry)) and 0 < part.size == entry["size"] <= MOST_NUMBERS:
                path = part.path if isinstance(part, Attribute) else ()
                shared = layout.shared | {path[:depth] for depth in entry.get("shared", ())}
                layout = replace(layout, learned=(*layout.learned, part), shared=shared)
    own = marks(layout) * layout.is_foreign  # which no table's demonstrations can disprove
    known = [*described, *own]
    return replace(layout, needs_replay=BY_REPLAY in known, shares_state=SHARED in known)


def _part(layout: Layout, entry: Mapping[str, Any]) -> Held | None:
    """A file must not choose what runs, so it can only name what the environment plainly holds."""
    if "field" in entry:
        owner, field, rows = entry["field"]
        known = {(k.owner, k.field) for k in layout.constants if isinstance(k, MujocoField)}
        known |= {("data", name) for name in DERIVED if layout.data}
        part = MujocoField(entry["name"], owner, field, rows and tuple(rows), entry["size"])
        return part if (owner, field) in known else None
    if "path" not in entry:
        return {each.name: each for each in layout.constants}.get(entry["name"])
    path, (code, shape, resizes) = tuple(Key(*each) for each in entry["path"]), entry["form"]
    if path[:-1] not in layout.holders or str(path[-1].name).startswith("__"):
        return None
    form = None if code is None else Form.from_code(code)
    return Attribute(entry["name"], path, form, tuple(shape), resizes, words_in(entry.get("words")))


def merged(layouts: Sequence[Described | None]) -> list[dict[str, Any]] | None:
    """The layout that has every part of these."""
    entries = [dict(entry) for each in layouts for entry in each or ()]
    return [entry for place, entry in enumerate(entries) if entry not in entries[:place]] or None


def rearranged(stored: np.ndarray, described: Described, wanted: Described) -> np.ndarray:
    """Rows of the layout `described` in the layout `wanted`, with NaN in the parts they lack."""
    if described == wanted:
        return stored
    parts = np.hsplit(stored, np.cumsum([each["size"] for each in described]))
    return np.hstack(
        [
            parts[described.index(each)]
            if each in described
            else np.full((len(stored), each["size"]), np.nan)
            for each in wanted
        ]
    )
