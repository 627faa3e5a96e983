"""The tables of docs/settings.md, from the settings models and the comments on their fields."""

import ast
import inspect
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from tables import table

from demograft.learning.algorithms.graft import OBJECTIVES
from demograft.learning.cloning_settings import StudentSettings
from demograft.learning.registry import LEARNERS
from demograft.project.params import Params

HEADER = ("Key", "Default", "Meaning")
MODELS = {f"graft ({name})": model for name, model in OBJECTIVES.items()}
MODELS |= {name: each.settings for name, each in LEARNERS.items() if name != "graft"}
MODELS["bc (student)"] = StudentSettings


@cache
def _comments(model: type) -> dict[str, str]:
    """For each field that the class itself declares, the comment after it or above it."""
    source = textwrap.dedent(inspect.getsource(model))
    lines, found = source.splitlines(), {}
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.AnnAssign):
            comment = lines[node.end_lineno - 1].partition("  # ")[2]
            words = ["" if comment.startswith("type:") else comment]
            for line in map(str.strip, reversed(lines[: node.lineno - 1])):
                if words[-1] or not line.startswith("# "):
                    break
                words.insert(0, line.removeprefix("# "))
            found[node.target.id] = " ".join(words).strip()
    return found


def _meaning(model: type[BaseModel], key: str) -> str:
    """The nearest comment on the field, and its choices if the comment does not name them."""
    classes = (each for each in model.__mro__ if each.__module__.startswith("demograft"))
    text = next(filter(None, (_comments(each).get(key) for each in classes)), None)
    if text is None:
        raise SystemExit(f"{model.__name__}.{key} needs a comment, which is its manual entry.")
    first = text.split()[0]
    text = (first.capitalize() if first.isascii() and first.isalpha() else first) + text[
        len(first) :
    ]
    kind = model.model_fields[key].annotation
    choices = [str(each) for each in get_args(kind)] if get_origin(kind) is Literal else []
    listed = "" if all(each in text for each in choices) else f" ({', '.join(choices)})"
    return f"{text.rstrip('.')}{listed}."


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return json.dumps(value, separators=(",", ":")).replace('"', "")


def _section(kind: Any) -> type[BaseModel] | None:
    """The model of a section, or of each entry of a section of named entries."""
    kind = get_args(kind)[1] if get_origin(kind) is dict else kind
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def project() -> str:
    sections, rows = defaultdict(list), []
    for key, field in Params.model_fields.items():
        if model := _section(field.annotation):
            is_named = get_origin(field.annotation) is dict
            sections[model].append(f"`{key}.NAME`" if is_named else f"`{key}`")
        else:
            rows.append((f"`{key}`", _default(field), _meaning(Params, key)))
    parts = [table(HEADER, rows)]
    for model, names in sections.items():
        own = model.model_fields.items()
        rows = [(f"`{key}`", _default(field), _meaning(model, key)) for key, field in own]
        parts.append(f"### {' and '.join(names)}\n\n{table(HEADER, rows)}")
    return "\n\n".join(parts)


def learners() -> str:
    """Each key once, under the learners that have it."""
    defaults = defaultdict(dict)  # (key, meaning) → learner → default
    for name, model in MODELS.items():
        for key, field in model.model_fields.items():
            defaults[key, _meaning(model, key)][name] = _default(field)
    groups = defaultdict(list)
    for (key, meaning), by_learner in defaults.items():
        groups[tuple(by_learner)].append((f"`{key}`", "; ".join(_differing(by_learner)), meaning))
    ranked = sorted(groups.items(), key=lambda group: -len(group[0]))
    return "\n\n".join(f"### {_title(names)}\n\n{table(HEADER, rows)}" for names, rows in ranked)


def _differing(by_learner: dict[str, str]) -> Iterator[str]:
    """The commonest default, and then each other one with its learners."""
    learners = defaultdict(list)
    for name, default in by_learner.items():
        learners[default].append(name)
    usual, *others = sorted(learners, key=lambda default: -len(learners[default]))
    yield usual
    yield from (f"{', '.join(learners[default])}: {default}" for default in others)


def _title(names: tuple[str, ...]) -> str:
    others = [name for name in MODELS if name not in names]
    if len(others) < len(names) - 1:
        return f"All but {', '.join(others)}" if others else "Every learner"
    return ", ".join(names)
