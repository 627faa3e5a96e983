"""How frames are drawn: the cameras, their size and the quality."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from demograft.base.settings import Settings

OWN = "render"  # the camera that is the environment's own `render()`
MOST_CAMERAS, LARGEST_SIZE = 16, 2048
EXAMPLE = "corner:fovy=30 or front:pos=1/0/1:lookat=0/0/0.2"

Quality = Literal["full", "fast"]
Point = tuple[float, ...]


class Camera(NamedTuple):
    """One of the model's cameras, or with `pos` and `lookat` a free one."""

    name: str
    pos: Point | None = None
    lookat: Point | None = None
    body: str | None = None  # which a free camera rides on, and in whose frame its points are
    fovy: float | None = None  # the vertical field of view, in degrees

    @classmethod
    def parse(cls, spelling: str) -> "Camera":
        """From NAME and any :KEY=VALUE. Names may hold colons, as in robot0:head."""
        name, *options = re.split(r":(?=\w+=)", spelling)
        given = dict(each.split("=", 1) for each in options)
        if not name.strip() or not name.isprintable():
            raise ValueError(f"a camera begins with its name, as in {EXAMPLE}")
        if unknown := sorted(given.keys() - set(cls._fields[1:])):
            raise ValueError(f"a camera has pos, lookat, body and fovy, and no {unknown[0]}")
        if name == OWN and given:
            raise ValueError(f"the camera {OWN} is the environment's own, and takes no options")
        pos, lookat = (_numbers(given, key, 3) for key in ("pos", "lookat"))
        if given.keys() - {"fovy"} and (not (pos and lookat) or pos == lookat):
            raise ValueError(f"a free camera has a pos and another point, lookat, as in {EXAMPLE}")
        (fovy,) = _numbers(given, "fovy", 1) or (None,)
        if fovy is not None and not 1 <= fovy <= 170:
            raise ValueError("fovy is in degrees, from 1 to 170")
        return cls(name, pos, lookat, given.get("body"), fovy)

    def __str__(self) -> str:
        """The spelling that `parse` reads, with four digits in each number."""
        numbers = {"pos": self.pos, "lookat": self.lookat, "fovy": self.fovy and (self.fovy,)}
        options = [f"body={self.body}"] * bool(self.body) + [
            f"{key}={'/'.join(f'{round(each, 4) + 0:.4g}' for each in values)}"
            for key, values in numbers.items()
            if values
        ]
        return ":".join([self.name, *options])


def _numbers(given: dict[str, str], key: str, count: int) -> Point | None:
    if key not in given:
        return None
    try:
        numbers = tuple(map(float, re.split("[/,]", given[key])))
    except ValueError:
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{key} should be {'a number' if count == 1 else 'x/y/z'}")
    return numbers


class View(Settings):
    """What the cameras show."""

    # Each is `render`, for the environment's own, or an observed image's or MuJoCo camera's name,
    # or a free camera as in `front:pos=1/0/1:lookat=0/0/0.2`. `:fovy=30` sets the field of view.
    cameras: Annotated[list[str], Field(min_length=1, max_length=MOST_CAMERAS)]
    size: Annotated[int, Field(ge=8, le=LARGEST_SIZE)] = 84  # A frame's height and width.
    # `full` equals the environment's own frames. `fast` has no shadows and coarser shapes.
    quality: Quality = "full"

    @field_validator("cameras")
    @classmethod
    def _well_spelt(cls, cameras: list[str]) -> list[str]:
        names = [Camera.parse(each).name for each in cameras]
        if len(set(names)) < len(names):
            raise ValueError("two cameras have the same name")
        return cameras

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "View":
        """From the `view` of a table's frames, which also says how they were randomised."""
        return View.parse({name: stored[name] for name in View.model_fields if name in stored})

    @property
    def names(self) -> list[str]:
        """The cameras' names, by which their frames are found."""
        return [Camera.parse(each).name for each in self.cameras]

    def only(self, names: list[str]) -> "View":
        """The same view through these of its cameras."""
        spellings = dict(zip(self.names, self.cameras))
        return View(
            cameras=[spellings[each] for each in names], size=self.size, quality=self.quality
        )
