"""The settings of `load`."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from demograft.base.settings import Settings
from demograft.formats.names import NAMES

MAX_SHIFT = 3
LAGS = sorted(range(-MAX_SHIFT, MAX_SHIFT + 1), key=abs)  # of any column; a tie goes to the least
Shift = Annotated[int, Field(ge=-MAX_SHIFT, le=MAX_SHIFT, strict=True)]


class LoadSettings(Settings):
    # n: row i + n holds the action of row i. One number, or one for each file by its name.
    # Null stops at a file whose actions look shifted; 0 takes it as it is.
    shift_actions: dict[str, Shift] | Shift | None = None
    keys: dict[str, str] = {}  # role → the file's name for it; "" leaves that role out
    # Take files as they are, with their own rewards, even if the simulator does not reproduce them,
    # their episodes' ends are in doubt, or their units differ.
    accept_mismatch: bool = False

    @field_validator("shift_actions", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(f"should be a whole number from {-MAX_SHIFT} to {MAX_SHIFT}") from None

    @field_validator("keys")
    @classmethod
    def _known_roles(cls, keys: dict[str, str]) -> dict[str, str]:
        if unknown := sorted(keys.keys() - NAMES.keys()):
            raise ValueError(f"{unknown[0]} is no role; choose from {', '.join(NAMES)}")
        return keys
