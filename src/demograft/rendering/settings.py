"""The settings of `render`."""

from typing import Any

from demograft.base.settings import Seed, Share
from demograft.rendering.view import View


class RenderSettings(View):
    """Drawing a table's stored states."""

    # From 0 to 1, how much each episode's lights differ in brightness, tint and direction.
    random_lights: Share = 0.0
    random_colors: Share = 0.0  # From 0 to 1, how much each episode's surfaces differ in colour.
    random_cameras: Share = 0.0  # From 0 to 1, how far each episode's cameras are moved and turned.
    seed: Seed = 0  # Of the random lights, colours and cameras.

    @property
    def randomizes(self) -> bool:
        return bool(self.random_lights or self.random_colors or self.random_cameras)

    def stored(self) -> dict[str, Any]:
        """The `view` of the frames that it draws."""
        view, rest = set(View.model_fields), self.model_dump(exclude=set(View.model_fields))
        return self.model_dump(include=view) | ({"randomized": rest} if self.randomizes else {})
