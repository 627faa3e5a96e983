"""Finding the parts of a MuJoCo simulation, beyond qpos and qvel, that a snapshot has to hold."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from demograft.simulation.mujoco_state import EXTRAS, MEMORIES
from demograft.simulation.snapshots.layout import MujocoField

# With qpos and qvel, these two make up mjSTATE_INTEGRATION. Applied forces are wide and nearly
# always zero, so they are held only where the environment sets them.
ALWAYS = (*EXTRAS, "time", "ctrl", "qacc_warmstart", "eq_active", *MEMORIES)
APPLIED = ("qfrc_applied", "xfrc_applied")
NO_SCENE = ("time", "ctrl", "qacc_warmstart")  # a reset that simulates moves these in passing
ASSETS = ("mesh_", "tex_", "skin_", "bvh_", "oct_", "name", "paths")  # large, and never edited
MOST_NAMED_ROWS = 32  # beyond this many, a field is held whole
OBJECTS = {
    "body": "BODY", "geom": "GEOM", "site": "SITE", "jnt": "JOINT", "actuator": "ACTUATOR",
    "cam": "CAMERA", "light": "LIGHT", "eq": "EQUALITY", "tendon": "TENDON", "mat": "MATERIAL",
    "pair": "PAIR", "xfrc": "BODY",
}  # fmt: skip

Place = tuple[str, str]  # an owner and its field


class MujocoWatch:
    """Compares the simulation, at each moment that it is shown, with the first such moment."""

    def __init__(self, data: mujoco.MjData) -> None:
        self._model = data.model
        self._places = [("data", name) for name in ("qpos", "qvel", *ALWAYS, *APPLIED)]
        for owner, holder in (("model", data.model), ("opt", data.model.opt)):
            kinds = np.ndarray if owner == "model" else np.ndarray | float
            self._places += [
                (owner, name)
                for name in dir(holder)
                if not name.startswith(("_", *ASSETS)) and isinstance(getattr(holder, name), kinds)
            ]
        self._first = {place: array.copy() for place, array in self._arrays(data)}
        self._changed = {place: np.zeros(each.shape, bool) for place, each in self._first.items()}
        self._moved = {place: each.copy() for place, each in self._changed.items()}
        self.reset_simulates = data.time > 0
        self.rebuilt = False  # whether a reset made a model of another size

    def look(self, data: mujoco.MjData, after_reset: bool) -> None:
        for place, array in self._arrays(data):
            first = self._first[place]
            if array.shape != first.shape:
                self.rebuilt = True
            elif array.tobytes() != first.tobytes():
                self._changed[place] |= array != first
                self._moved[place] |= (array != first) & after_reset

    def moved(self, name: str) -> np.ndarray:
        return self._moved["data", name].ravel()

    def fields(self) -> Iterator[tuple[MujocoField, np.ndarray]]:
        """Each field to hold, and which of its entries resets move."""
        for place, changed in self._changed.items():
            (owner, name), moved = place, self._moved[place]
            label = _label(place)
            rows = np.flatnonzero(changed.reshape(len(changed), -1).any(axis=1))
            if name in ("qpos", "qvel"):
                continue
            whole = owner == "opt" or name in APPLIED or len(rows) > MOST_NAMED_ROWS
            if name in ALWAYS or (len(rows) and whole):
                field = MujocoField(label, owner, name, None, changed.size)
                yield field, moved.ravel() & (name not in NO_SCENE)
                continue
            for row in rows.tolist():
                named = f"{label}[{self._row_name(name, row)}]"
                yield MujocoField(named, owner, name, (row,), moved[row].size), moved[row].ravel()

    def whole_fields(self) -> list[MujocoField]:
        return [MujocoField(_label(at), *at, None, each.size) for at, each in self._first.items()]

    def _arrays(self, data: mujoco.MjData) -> Iterator[tuple[Place, np.ndarray]]:
        owners: dict[str, Any] = {"data": data, "model": data.model, "opt": data.model.opt}
        for owner, name in self._places:
            if (array := np.atleast_1d(getattr(owners[owner], name))).size:
                yield (owner, name), array

    def _row_name(self, field: str, row: int) -> str | int:
        if (kind := OBJECTS.get(field.partition("_")[0])) is None:
            return row
        return mujoco.mj_id2name(self._model, getattr(mujoco.mjtObj, f"mjOBJ_{kind}"), row) or row


def _label(place: Place) -> str:
    return ".".join(("model", *place) if place[0] == "opt" else place)
