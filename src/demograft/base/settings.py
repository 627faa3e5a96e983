"""Typed settings, whose mistakes are reported by key."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from demograft.base.errors import DemograftError

Count = Annotated[int, Field(ge=1, le=10**12)]
Steps = Annotated[int, Field(ge=0, le=10**12)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
Weight = Annotated[float, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**62)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Widths = Annotated[list[Annotated[int, Field(ge=1, le=4096, strict=True)]], Field(max_length=8)]
# Only the name of such a file is stored, since outputs hold no absolute path.
NamedFile = Annotated[Path | None, PlainSerializer(lambda path: path and path.name)]


def _holds_text(kind: Any) -> bool:
    (item,) = get_args(kind)
    return item is str or (get_origin(item) is Literal and len(get_args(item)) > 1)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("this is not a true-or-false setting")
        if isinstance(value, str) and get_origin(annotation) is list and _holds_text(annotation):
            return [value]  # one name, for a list of them
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Validate `values`. `where` is put before the key in a message, as in "augment."."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key also makes the right one go missing; the misspelling is the cause.
            problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise DemograftError(where + cls._explain(problem)) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = list(cls._section(problem["loc"][:-1]).model_fields)
            close = difflib.get_close_matches(str(problem["loc"][-1]).lower(), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(known)}."
            return f"{key}: unknown setting. {hint}"
        if problem["type"] == "missing":
            return f"{key}: this setting is required. Add it."
        cause = problem["msg"].removeprefix("Value error, ")
        if not key:
            return f"{cause}."
        if problem["type"] != "value_error":  # which is ours, and may begin with the user's word
            cause = cause[0].lower() + cause[1:]
        return f"{key}: {cause}; got {problem['input']!r:.80}."

    @classmethod
    def _section(cls, keys: tuple[str, ...]) -> type[BaseModel]:
        model: Any = cls
        for key in keys:
            model = model.model_fields[key].annotation
        return model
