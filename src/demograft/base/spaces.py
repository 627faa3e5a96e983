"""Gymnasium spaces as JSON, and their values as flat rows. A discrete choice is its index.

An image inside a Tuple or Dict is a camera, and has no place in a row.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from demograft.base.errors import DemograftError
from demograft.base.limits import MAX_WIDTH

Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete
Keys = tuple[Any, ...]  # that lead to a part of a space
CHANNELS = (1, 3, 4)
SMALLEST_IMAGE, LARGEST_IMAGE = 8, 4 * 4096**2  # pixels along a side, and values in all


class Numbers(spaces.Box):
    """A Box that was stored with a column for each value, even if it looks like an image."""


def is_image(space: spaces.Space) -> bool:
    """Whether it holds all bytes, as a grey picture or with its channels first or last."""
    if space.dtype != np.uint8 or not isinstance(space, spaces.Box) or isinstance(space, Numbers):
        return False
    sides = sorted(space.shape)
    if len(sides) == 3 and sides[0] in CHANNELS and space.shape[1] != sides[0]:
        del sides[0]
    is_picture = len(sides) == 2 and sides[0] >= SMALLEST_IMAGE
    return is_picture and (space.low.flat[0], space.high.flat[0]) == (0, 255)


def images(space: spaces.Space) -> list[Keys]:
    """The images inside `space`."""
    found: list[Keys] = []
    for key, part in () if isinstance(space, Leaf) else all_parts(space):
        found += [(key,)] if is_image(part) else [(key, *keys) for keys in images(part)]
    return found


def without_images(space: spaces.Space) -> spaces.Space:
    if isinstance(space, Leaf):
        return space
    kept = {key: without_images(part) for key, part in parts(space)}
    is_dict = isinstance(space, spaces.Dict)
    return spaces.Dict([*kept.items()]) if is_dict else spaces.Tuple(kept.values())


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
            return {"type": "Tuple", "subspaces": [_part_json(each) for each in space]}
        case spaces.Dict() if not all(isinstance(key, str) for key in space):
            raise DemograftError("a Dict with keys that are not text is not supported. Name them.")
        case spaces.Dict():
            return {"type": "Dict", "subspaces": {k: _part_json(v) for k, v in space.items()}}
    raise _unsupported(type(space).__name__)


def _part_json(part: spaces.Space) -> dict[str, Any]:
    return {"type": "Image", "shape": list(part.shape or ())} if is_image(part) else to_json(part)


def from_json(value: dict[str, Any]) -> spaces.Space:
    match value["type"]:
        case "Image" if math.prod(value["shape"]) <= LARGEST_IMAGE:
            return spaces.Box(0, 255, tuple(value["shape"]), np.uint8)
        case "Box":
            low, high = (np.array(value[key], value["dtype"]) for key in ("low", "high"))
            kind = Numbers if low.dtype == np.uint8 else spaces.Box
            return kind(low, high, tuple(value["shape"]), value["dtype"])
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
    """The inverse of `flatten`. A Dict lacks its images, and a Tuple has None in their places."""
    if isinstance(space, Leaf):
        value = rows.reshape(rows.shape[:-1] + (space.shape or ())).astype(space.dtype)
        return value if isinstance(space, spaces.Box) else value + space.start
    values, start = {}, 0
    for key, part in parts(space):
        values[key] = unflatten(part, rows[..., start : start + width(part)])
        start += width(part)
    return tuple(map(values.get, range(len(space)))) if isinstance(space, spaces.Tuple) else values


def to_action(space: spaces.Space, rows: np.ndarray) -> Any:
    """`unflatten`, within the bounds of a float64 Box too, which float32 rounds outwards."""
    return unflatten(space, rows.clip(*bounds(space, np.float64)))


def require_supported(observations: spaces.Space, actions: spaces.Space) -> None:
    for role, space in (("observation", observations), ("action", actions)):
        try:
            to_json(space)
        except DemograftError as error:
            raise DemograftError(f"in its {role} space, {error}") from None
        if (images(space) and not width(space)) or (is_image(space) and width(space) > MAX_WIDTH):
            raise DemograftError(
                f"its {role} space holds only images, and a teacher learns from numbers. Observe "
                "the state too, in a Dict beside the images, which are then cameras."
            )
        if not 1 <= width(space) <= MAX_WIDTH:
            raise DemograftError(
                f"its {role} space, a {type(space).__name__}, has {width(space):,} values, and "
                f"from 1 to {MAX_WIDTH:,} are supported. Use a state vector. Images beside it "
                "should be uint8 from 0 to 255."
            )
    for leaf in leaves(actions):
        if isinstance(leaf, spaces.Box) and not np.issubdtype(leaf.dtype, np.floating):
            raise DemograftError(
                f"in its action space, a Box of {leaf.dtype} is not supported. Use MultiDiscrete."
            )


def parts(space: spaces.Space) -> list[tuple[Any, spaces.Space]]:
    """Those that hold more than images, with their keys or places."""
    return [(key, part) for key, part in all_parts(space) if not _is_only_images(part)]


def _is_only_images(space: spaces.Space) -> bool:
    return not parts(space) if isinstance(space, spaces.Dict | spaces.Tuple) else is_image(space)


def all_parts(space: spaces.Space) -> list[tuple[Any, spaces.Space]]:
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


def column_names(space: spaces.Space, whole: str = "observation") -> list[str]:
    """A name for each column of a flat observation, such as desired_goal[1]."""
    named = zip(leaf_names(space), map(width, leaves(space)))
    return [f"{name or whole}[{n}]" for name, count in named for n in range(count)]
