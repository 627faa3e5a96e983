"""Telling images from other arrays by their names and shapes, before any of them is read."""

import math
import re

import numpy as np

from demograft.base.errors import DemograftError
from demograft.formats.names import shown
from demograft.formats.source import Request, Stored

IMAGE_WORDS = re.compile(  # the last are the matrices of ManiSkill's cameras
    r"image|img|rgb|depth|pixel|segmentation|video|point_?cloud|(sensor|camera)_param", re.I
)
LARGEST_MATRIX = 256  # values in a row that is a matrix of numbers, such as a list of poses


def is_image(name: str, array: Stored, by_size: bool = True) -> bool:
    """Whether an array with a row for each step holds pictures, depth maps or point clouds."""
    shape, dtype, _ = array
    if len(shape) == 3:
        is_large = by_size and math.prod(shape[1:]) > LARGEST_MATRIX
        return dtype == np.uint8 or is_large or bool(IMAGE_WORDS.search(name))
    is_encoded = dtype.kind in "OSV" or (dtype == np.uint8 and len(shape) == 2)  # such as JPEG
    return len(shape) > 3 or (is_encoded and bool(IMAGE_WORDS.search(name)))


def only_images(request: Request, role: str, names: list[str]) -> DemograftError:
    return request.refuse(
        f"has only images or videos for the {role} ({shown(names)}), and those are not read. "
        f"Name a vector of numbers with --key {role}=NAME."
    )
