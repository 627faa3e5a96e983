"""Fingerprints of episodes' starts, by which a policy file remembers those of its demonstrations.

A fingerprint is three numbers for the first observation, and three for each named part of the
state. Starts that differ only by rounding have nearly the same, which hashes would not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demograft.policies.policy import Policy
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import STATE_COLUMNS, Rows, concatenate, take
from demograft.trajectories.sidecars import ORIGINAL_STEP

MOST_STARTS = 10_000  # of one table, since more would outweigh the policy in its file
UNIT = 0.1  # Values above it are compared relatively, and those below it absolutely.
TOLERANCE = 2e-5  # It covers float32, and text with six digits or six decimals.


def fingerprint(starts: Rows, layout: Sequence[Mapping[str, Any]] | None) -> Rows:
    """A matrix (starts, 3) for each part, which is NaN where some of that part is unknown.

    `layout` has the names and sizes of the parts of `simulator_state`, if it has named ones.
    """
    parts = {name: starts[name] for name in ("observation", *STATE_COLUMNS) if name in starts}
    if layout and "simulator_state" in parts:
        names, ends = (each["name"] for each in layout), np.cumsum([e["size"] for e in layout])
        parts |= zip(names, np.hsplit(parts.pop("simulator_state"), ends))
    return {name: _projected(values) for name, values in parts.items() if values.shape[1]}


@np.errstate(over="ignore")
def _projected(values: np.ndarray) -> np.ndarray:
    # Stored fingerprints depend on these directions, so they come from no random generator.
    width = values.shape[1]
    directions = np.sin(np.outer(np.sqrt([2, 3, 5]), np.arange(1, width + 1) ** 2)) / np.sqrt(width)
    scaled = np.arcsinh(values.astype(np.float32).astype(np.float64) / UNIT)
    return (np.where(np.isfinite(scaled), scaled, np.nan)[:, None] * directions).sum(axis=2)


def starts_learned_from(demos: Table | None, earlier: Policy | None = None) -> list[Rows]:
    """The fingerprints of the starts of `demos`, after those of the policy that a run continues.

    It is empty, and so says nothing, if the starts are too many or `select` has trimmed them off.
    """
    known = list(earlier.demonstrated_starts) if earlier else []
    if demos is None:
        return known
    steps = first_rows(demos, [ORIGINAL_STEP])
    if len(steps["step"]) > MOST_STARTS or np.any(steps.get(ORIGINAL_STEP, 0)):
        return []
    starts = _first_states(demos)
    found = fingerprint(starts, demos.metadata.state_layout)
    for name in found.keys() - {"observation"}:
        found[name][starts.get("state_exact", True) != 1] = np.nan
    return known if to_json(found) in map(to_json, known) else [*known, found]


def _first_states(demos: Table) -> Rows:
    """A batch of the table in which a state column is null throughout gives it no width."""
    wanted = ("step", "observation", *STATE_COLUMNS, "state_exact")
    batches = demos.batches([name for name in wanted if name in demos.columns])
    firsts = [take(batch, batch["step"] == 0) for batch in batches]
    for name in firsts[0].keys() & STATE_COLUMNS:
        width = max(each[name].shape[1] for each in firsts)
        for each in firsts:
            if not each[name].size:
                each[name] = np.full((len(each["step"]), width), np.nan)
    return concatenate(firsts)


def to_json(starts: Rows) -> dict[str, list[list[float | None]]]:
    return {k: np.ma.masked_invalid(each.round(6)).tolist() for k, each in starts.items()}


def from_json(stored: Mapping[str, Any]) -> Rows:
    shape = len(stored["observation"]), 3
    return {name: np.array(each, np.float64).reshape(shape) for name, each in stored.items()}
