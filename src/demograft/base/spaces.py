"""Gymnasium spaces as JSON, and their values as flat rows. A discrete choice is its index."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from demograft.base.errors import DemograftError
from demograft.base.limits import MAX_WIDTH

Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete


def to_json(space: spaces.Space) -> dict[str, Any]:
    """Describe `space`, with the spellings that Minari uses."""
    match space:
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": str(space.dtype), "shape": list(space.shape), **bounds}
        case spaces.Discrete():
            choices = {"start": int(space.start), "n": int(space.n)}
            return {"type": "Discrete", "dtype": "int64", **choices}
        case spaces.MultiDiscrete():
            lists = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": "int64", **lists}
        case spaces.Tuple():
            return {"type": "Tuple", "subspaces": [to_json(each) for each in space]}
        case spaces.Dict() if not all(isinstance(key, str) for key in space):
            raise DemograftError("a Dict with keys that are not text is not supported. Name them.")
        case spaces.Dict():
            return {"type": "Dict", "subspaces": {k: to_json(v) for k, v in space.items()}}
    raise _unsupported(type(space).__name__)


def from_json(value: dict[str, Any]) -> spaces.Space:
    match value["type"]:
        case "Box":
            low, high = (np.array(value[key], value["dtype"]) for key in ("low", "high"))
            return spaces.Box(low, high, tuple(value["shape"]), value["dtype"])
        case "Discrete":
            return spaces.Discrete(value["n"], start=value["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(value["nvec"], start=value.get("start"))
        case "Tuple":
            return spaces.Tuple([from_json(each) for each in value["subspaces"]])
        case "Dict":
            return spaces.Dict([(k, from_json(v)) for k, v in value["subspaces"].items()])
    raise _unsupported(value["type"])


def leaves(space: spaces.Space) -> list[Leaf]:
    """The simple spaces inside `space`, in the order of a flat row."""
    if isinstance(space, Leaf):
        return [space]
    return [leaf for _, part in parts(space) for leaf in leaves(part)]


def leaf_names(space: spaces.Space, separator: str = ".") -> list[str]:
    """Each leaf's keys or places, joined; "" for a space that is its own leaf."""
    if isinstance(space, Leaf):
        return [""]
    inner = ((key, name) for key, part in parts(space) for name in leaf_names(part, separator))
    return [f"{key}{separator}{name}" if name else str(key) for key, name in inner]


def width(space: spaces.Space) -> int:
    return sum(math.prod(leaf.shape or ()) for leaf in leaves(space))


def bounds(space: spaces.Space, dtype: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each column."""
    pairs = [
        (leaf.low, leaf.high)
        if isinstance(leaf, spaces.Box)
        else (0 * sizes(leaf), sizes(leaf) - 1)
        for leaf in leaves(space)
    ]
    with np.errstate(over="ignore"):  # a bound beyond float32 is as good as none
        both: np.ndarray = np.array([np.concatenate(side, None) for side in zip(*pairs)], dtype)
    return both[0], both[1]


def discrete_columns(space: spaces.Space) -> np.ndarray:
    masks = [np.full(width(leaf), not isinstance(leaf, spaces.Box)) for leaf in leaves(space)]
    return np.concatenate(masks)


def first_choices(space: spaces.Space) -> np.ndarray:
    """The value that has index 0 in each discrete column, and 0 in the others."""
    starts = [getattr(leaf, "start", np.zeros(width(leaf))) for leaf in leaves(space)]
    return np.concatenate(starts, axis=None, dtype=np.float64)


def sizes(leaf: spaces.Discrete | spaces.MultiDiscrete) -> np.ndarray:
    return np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)


def flatten(space: spaces.Space, value: Any) -> np.ndarray:
    """One value as (width,), or a batch as (n, width)."""
    if not isinstance(space, Leaf):
        return np.concatenate([flatten(part, value[key]) for key, part in parts(space)], axis=-1)
    array = np.asarray(value, np.float64)
    batch = array.shape[: array.ndim - len(space.shape or ())]
    if array.shape != batch + (space.shape or ()):
        raise DemograftError(f"Expected values of shape {space.shape}; got {array.shape}.")
    if not isinstance(space, spaces.Box):
        array = array - space.start
    return array.reshape(*batch, width(space))


def unflatten(space: spaces.Space, rows: np.ndarray) -> Any:
    """The inverse of `flatten`."""
    if isinstance(space, Leaf):
        value = rows.reshape(rows.shape[:-1] + (space.shape or ())).astype(space.dtype)
        return value if isinstance(space, spaces.Box) else value + space.start
    values, start = {}, 0
    for key, part in parts(space):
        values[key] = unflatten(part, rows[..., start : start + width(part)])
        start += width(part)
    return values if isinstance(space, spaces.Dict) else tuple(values.values())


def to_action(space: spaces.Space, rows: np.ndarray) -> Any:
    """`unflatten`, within the bounds of a float64 Box too, which float32 rounds outwards."""
    return unflatten(space, rows.clip(*bounds(space, np.float64)))


def require_supported(observations: spaces.Space, actions: spaces.Space) -> None:
    for role, space in (("observation", observations), ("action", actions)):
        try:
            to_json(space)
        except DemograftError as error:
            raise DemograftError(f"in its {role} space, {error}") from None
        if not 1 <= width(space) <= MAX_WIDTH:
            raise DemograftError(
                f"its {role} space, a {type(space).__name__}, has {width(space):,} values, and "
                f"from 1 to {MAX_WIDTH:,} are supported. Use a state vector, not an image."
            )
    for leaf in leaves(actions):
        if isinstance(leaf, spaces.Box) and not np.issubdtype(leaf.dtype, np.floating):
            raise DemograftError(
                f"in its action space, a Box of {leaf.dtype} is not supported. Use MultiDiscrete."
            )


def parts(space: spaces.Space) -> list[tuple[Any, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space))
    raise _unsupported(type(space).__name__)


def _unsupported(name: str) -> DemograftError:
    return DemograftError(
        f"{name} spaces are not supported. Use Box, Discrete, MultiDiscrete, or a Tuple or Dict "
        "of those."
    )
