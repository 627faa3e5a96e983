"""Reading an environment's source for the attributes that its episodes may change.

Random play never picks up the key, so it never shows that `self.has_key` changes. The source does.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

RESIZING = {
    "append",
    "appendleft",
    "extend",
    "insert",
    "pop",
    "popleft",
    "remove",
    "add",
    "discard",
}
MUTATING = RESIZING | {"fill", "clear", "update", "sort", "reverse", "rotate", "setdefault"}
UNRELATED = ("__init__", "render", "close")  # methods whose changes are no part of an episode


class Assignments(NamedTuple):
    assigned: set[str]  # attributes that are set, or changed in place
    resized: set[str]  # those among them that are given more items, or fewer
    mentioned: set[str]  # every attribute that is named, which includes the methods called


def assignments(classes: Iterable[type]) -> Assignments:
    """What `reset`, `step` and the methods that they lead to may change in objects of `classes`.

    Attributes and methods are matched by name alone, so this errs towards too many.
    """
    owners = {base for each in classes for base in each.__mro__[:-1]}
    found, waiting, seen = Assignments(set(), set(), set()), {"reset", "step"}, set(UNRELATED)
    while waiting:
        seen.add(name := waiting.pop())
        for owner in owners:
            member: Any = vars(owner).get(name)
            member = getattr(member, "fget", member)
            if inspect.isfunction(member):
                for total, own in zip(found, _scan(member)):
                    total |= own
        waiting |= found.mentioned - seen
    return found


@cache
def _scan(function: Any) -> Assignments:
    found = Assignments(set(), set(), set())
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # it was typed at a prompt, so watching it has to do
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            found.mentioned.add(node.attr)
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            found.assigned.update(_changed(node))
        elif isinstance(node, ast.Attribute) and node.attr in MUTATING:
            found.assigned.update(_changed(node.value))
            found.resized.update(_changed(node.value) if node.attr in RESIZING else ())
    return found


def _changed(target: ast.expr) -> list[str]:
    """The attribute that assigning to `target` changes: `b` in `a.b[i][j]`."""
    while isinstance(target, ast.Subscript):
        target = target.value
    return [target.attr] if isinstance(target, ast.Attribute) else []
