"""Saving and restoring all the arrays on which the rest of a run depends."""

import json
from collections.abc import Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from demograft.base.outputs import write_bytes
from demograft.learning.networks.functions import asarray, to_numpy
from demograft.simulation.simulator import Simulator


class Stateful:
    """A part of a run that changes as the run goes on.

    `checkpointed` names the attributes that change. Each is an array, a tensor, a simulator,
    anything else with a `state_dict`, a list or dict of those, or None. They are restored in place.
    """

    checkpointed: tuple[str, ...] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: attrgetter(name)(self) for name in self.checkpointed}


def save_checkpoint(path: Path, state: Any, progress: Any) -> None:
    """Write the arrays in `state`, and beside them `progress`, which is any JSON value."""
    tensors = {}
    for prefix, leaf in _leaves(state):
        arrays = leaf.state_dict() if isinstance(leaf, Simulator) else {"": leaf}
        for name, array in arrays.items():
            tensors[prefix + name] = np.array(to_numpy(array), order="C")
    write_bytes(path, safetensors.numpy.save(tensors, {"progress": json.dumps(progress)}))


def load_checkpoint(path: Path, state: Any) -> Any:
    """Copy the saved arrays into `state`, and return the progress that was saved with them.
    A run with more steps has longer buffers, of which they fill the beginning."""
    with safetensors.safe_open(path, "np") as file:
        for prefix, leaf in _leaves(state):
            if isinstance(leaf, Simulator):
                names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
                leaf.load_state_dict({n[len(prefix) :]: file.get_tensor(n) for n in names})
            else:
                saved = file.get_tensor(prefix)
                leaf[(*map(slice, saved.shape), ...)] = asarray(saved, leaf)
        return json.loads(file.metadata()["progress"])


def _leaves(state: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every array, tensor and simulator within `state`, with the path that leads to it."""
    if hasattr(state, "state_dict") and not isinstance(state, Simulator):
        state = state.state_dict()
    if isinstance(state, Mapping | list | tuple):
        for key, part in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _leaves(part, f"{prefix}{key}/")
    elif state is not None:
        yield prefix, state
