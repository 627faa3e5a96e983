"""What the page sends."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

MOST_TAPPED = 100


class Drive(BaseModel):
    """What the controls ask for. Where `action` has none, a column is as at the step before, plus
    its `change`."""

    type: Literal["drive"]
    action: list[FiniteFloat | None]
    change: list[FiniteFloat]
    held: bool  # whether any control is
    # The steps that a control which was just pressed is due, even if it is let go before them.
    tapped: Annotated[int, Field(ge=0, le=MOST_TAPPED)] = 0


class Clock(BaseModel):
    type: Literal["clock"]
    speed: Annotated[float, Field(ge=0.01, le=10)]  # as a share of real time
    waits: bool  # whether time runs only while a control is held


class Scrub(BaseModel):
    type: Literal["scrub"]
    moment: int


class Look(BaseModel):
    type: Literal["look"]
    camera: str


class Remember(BaseModel):
    type: Literal["remember"]
    choices: dict[str, Any] | None


class Command(BaseModel):
    type: Literal["seen", "pause", "go", "policy", "replay", "keep", "discard", "skip"]


Message = Drive | Clock | Scrub | Look | Remember | Command
MESSAGES: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])
