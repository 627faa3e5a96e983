"""The images in an environment's own observations, as the frames of cameras."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple
from PIL import Image

from demograft.base import spaces

Shape = tuple[int, int]  # height, width


def observed_cameras(space: Space) -> dict[str, spaces.Keys]:
    """Each image is called by its own key or place, or by all its keys if another has the same."""
    found = spaces.images(space)
    counts = Counter(keys[-1] for keys in found)
    named = (keys[-1:] if counts[keys[-1]] == 1 else keys for keys in found)
    return {".".join(map(str, words)): keys for words, keys in zip(named, found)}


def part_at(whole: Any, keys: spaces.Keys) -> Any:
    """The part of a space, or of one of its values, that `keys` lead to."""
    return reduce(getitem, keys, whole)


def as_frame(image: np.ndarray, shape: Shape) -> np.ndarray:
    """One grey or colour image, with its channels first or last, as (*shape, 3)."""
    image = np.atleast_3d(image)
    image = image if image.shape[2] in spaces.CHANNELS else np.moveaxis(image, 0, 2)
    image = np.broadcast_to(image[..., :3], (*image.shape[:2], 3))
    if image.shape[:2] == shape:
        return image
    resized = Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR)
    return np.asarray(resized)


def is_whole(space: Space, value: Any) -> bool:
    """Whether `value` has all the outermost parts of `space`, as the environment's own does."""
    if isinstance(space, Dict):
        return isinstance(value, Mapping) and value.keys() >= space.keys()
    return isinstance(value, tuple | list)


def frames_of(space: Space, observation: Any, shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
    """The frames of these cameras, from one observation or from a batch."""
    frames, cameras = {}, observed_cameras(space)
    for name, shape in shapes.items():
        images = np.asarray(part_at(observation, cameras[name]), np.uint8)
        axes = len(part_at(space, cameras[name]).shape)
        each = [as_frame(one, shape) for one in images.reshape(-1, *images.shape[-axes:])]
        frames[name] = np.reshape(each, (*images.shape[:-axes], *shape, 3))
    return frames


def with_images(space: Space, state: Any, images: Mapping[spaces.Keys, np.ndarray]) -> Any:
    """The whole observation, from its `images` and the rest as `spaces.unflatten` gives it."""

    def whole(keys: spaces.Keys) -> Any:
        if isinstance(part := part_at(space, keys), Dict):
            return {key: whole((*keys, key)) for key in part}
        if isinstance(part, Tuple):
            return tuple(whole((*keys, place)) for place in range(len(part)))
        return images[keys] if keys in images else part_at(state, keys)

    return whole(())
