"""Dynamics variants: edits of a task's MuJoCo model, in named sets."""

import copy
import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any

import mujoco
from pydantic import BeforeValidator, Field, StrictInt, StrictStr, field_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import Settings

MULTIPLIERS = ("mass", "damping", "friction")
# What a variant changes in a model. MuJoCo derives further constants from these.
EDITED = (
    "body_mass", "body_inertia", "dof_damping", "geom_friction", "pair_friction", "actuator_gear",
)  # fmt: skip
MOST_VARIANTS = 1000
TRAINING = "training"  # the set that a bare list is


class Variant(Settings):
    mass: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0  # of every body, with its inertia
    damping: Annotated[float, Field(ge=0, le=1e3)] = 1.0  # of every joint
    friction: Annotated[float, Field(ge=0, le=1e3)] = 1.0  # in sliding, at every contact
    crippled: Annotated[list[StrictInt | StrictStr], Field(max_length=1000)] = []  # actuators

    @field_validator("crippled")
    @classmethod
    def _each_once(cls, actuators: list[int | str]) -> list[int | str]:
        return list(dict.fromkeys(actuators))

    @property
    def name(self) -> str:
        parts = [f"{key} ×{getattr(self, key):g}" for key in MULTIPLIERS if getattr(self, key) != 1]
        if self.crippled:
            parts.append("crippled " + " + ".join(map(str, self.crippled)))
        return ", ".join(parts) or "nominal"

    def require_effect(self, model: mujoco.MjModel) -> None:
        colliding = (model.geom_contype | model.geom_conaffinity) != 0
        rubs = model.geom_contype.any() and model.geom_condim[colliding].max() > 1
        has = {"damping": model.dof_damping.any(), "friction": rubs or (model.pair_dim > 1).any()}
        for key in (key for key in has if getattr(self, key) != 1 and not has[key]):
            raise DemograftError(f"{key}: this model has none to multiply. Leave it out.")
        for each in self.crippled:
            _actuator(model, each)

    def applied_to(self, nominal: mujoco.MjModel) -> mujoco.MjModel:
        model = copy.copy(nominal)
        model.body_mass *= self.mass
        model.body_inertia *= self.mass
        model.dof_damping *= self.damping
        model.geom_friction[:, 0] *= self.friction
        model.pair_friction[:, :2] *= self.friction
        model.actuator_gear[[_actuator(nominal, each) for each in self.crippled]] = 0
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model


def _actuator(model: mujoco.MjModel, named: int | str) -> int:
    """By its number, its name, or the name of its joint."""
    joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    names = [
        model.actuator(i).name
        or (model.joint(model.actuator_trnid[i, 0]).name if joints[i] else "")
        for i in range(model.nu)
    ]
    if named in range(model.nu) or (named and named in names):
        return named if isinstance(named, int) else names.index(named)
    known = ", ".join(
        f"{number} ({name})" if name else f"{number}" for number, name in enumerate(names)
    )
    fix = f"Choose from {known}." if known else "This model has none."
    raise DemograftError(f"crippled: there is no actuator {named!r}. {fix}")


def _as_sets(value: Any) -> Any:
    """A bare list is the training set. Lists stand for all their combinations, each once."""
    sets = {TRAINING: value} if isinstance(value, list) and value else value or {}
    if not isinstance(sets, Mapping) or not all(isinstance(e, list) and e for e in sets.values()):
        raise ValueError("should be named lists of variants, as in {training: [{mass: 0.8}]}")
    if sets.keys() & Variant.model_fields.keys():
        raise ValueError("should be a list of variants, so put this in [ ]")
    if odd := [name for name in sets if not re.fullmatch(r"\w[\w -]{0,63}", str(name))]:
        raise ValueError(f"name the set {odd[0]!r:.80} with letters, digits, spaces, _ and -")
    choices = {name: [_choices(each) for each in entries] for name, entries in sets.items()}
    counts = (math.prod(map(len, each.values())) for own in choices.values() for each in own)
    if sum(counts) > MOST_VARIANTS:
        raise ValueError(f"these are more than {MOST_VARIANTS:,} variants")
    found = {
        str(name): [
            _parse(dict(zip(each, values))) for each in own for values in product(*each.values())
        ]
        for name, own in choices.items()
    }
    return {name: [*{_edits(each): each for each in own}.values()] for name, own in found.items()}


def _edits(variant: Variant) -> tuple[Any, ...]:
    return *(getattr(variant, key) for key in MULTIPLIERS), frozenset(variant.crippled)


def _choices(entry: Any) -> dict[str, list[Any]]:
    entry = entry.model_dump() if isinstance(entry, Variant) else entry
    if not isinstance(entry, Mapping):
        raise ValueError("a variant should be like {mass: 0.8} or {crippled: [3]}")
    lists = {key: value if isinstance(value, list) else [value] for key, value in entry.items()}
    if any(lists.get(key) == [] for key in MULTIPLIERS):
        raise ValueError("a list of multipliers is empty")
    if not any(isinstance(each, list) for each in lists.setdefault("crippled", [])):
        lists["crippled"] = [lists["crippled"]]  # together, and not one after another
    return lists


def _parse(values: dict[str, Any]) -> Variant:
    try:
        return Variant.parse(values)
    except DemograftError as error:
        raise ValueError(str(error).partition("; got")[0].rstrip(".?")) from None


VariantSets = Annotated[dict[str, list[Variant]], BeforeValidator(_as_sets)]


class Varied(Settings):
    """The settings of a job that can run on variants."""

    variants: VariantSets = {}  # named sets of edits of the MuJoCo model, taken in turn

    @property
    def dynamics(self) -> list[Variant]:
        return [each for own in self.variants.values() for each in own]


def choose_sets(declared: Mapping[str, Any], chosen: Any, where: str) -> Any:
    """Where `chosen` is the names of sets, or one, those of the `declared` sets. Else itself."""
    names = [chosen] if isinstance(chosen, str) else chosen
    if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
        return chosen
    if unknown := [name for name in names if name not in declared]:
        known = (
            f"Choose from {', '.join(declared)}." if declared else "Declare it under `variants`."
        )
        raise DemograftError(f"{where}: there is no set of variants {unknown[0]!r}. {known}")
    return {name: declared[name] for name in names}
