"""Python values as numbers, and back, with their types.

An environment computes slightly different results from a float32 than from a float, and cannot
index a list with either. So each value has a `Form`, which says how to rebuild it from numbers.
"""

import re
from collections import deque
from enum import Enum
from typing import Any, NamedTuple

import numpy as np


class Absent:
    """Stands for an attribute or a key that does not exist at the moment."""


# Stored snapshots hold places in these two tuples, so only append to them.
KINDS = (Absent, type(None), float, np.generic, np.ndarray, list, tuple, deque, set, Enum)
DTYPES = ("float64", "float32", "int64", "bool", "int32", "uint8", "int8", "int16", "uint16",
          "uint32", "uint64", "float16")  # fmt: skip
ABSENT, NONE, NUMBER, SCALAR, ARRAY, LIST, TUPLE, DEQUE, SET, ENUM = range(len(KINDS))
COLLECTIONS: dict[type, int] = {list: LIST, tuple: TUPLE, deque: DEQUE, set: SET}
DTYPE_NUMBERS = {np.dtype(name): number for number, name in enumerate(DTYPES)}
PYTHON_NUMBERS = {float: 0, int: 2, bool: 3}  # their places in DTYPES
LARGEST_EXACT = 2**53  # larger integers do not survive as float64
WORD = re.compile(r"[\w -]{1,64}")
NOTHING = np.empty(0)


class Form(NamedTuple):
    kind: int
    dtype: int = 0
    item: int = NUMBER  # in a collection, the kind of its items

    @property
    def code(self) -> int:
        """The form as one number, for a value whose form changes."""
        return self.kind * 10_000 + self.item * 100 + self.dtype

    @classmethod
    def from_code(cls, code: float) -> "Form":
        kind, rest = divmod(int(code), 10_000)
        return cls(kind, rest % 100, rest // 100)


FLOAT_FORM, NONE_FORM = Form(NUMBER), Form(NONE)
NUMPY_FORMS = {  # by whether the value is an array, and by its dtype
    (kind == ARRAY, dtype): Form(kind, number)
    for kind in (SCALAR, ARRAY)
    for dtype, number in DTYPE_NUMBERS.items()
}


def words_in(value: Any) -> tuple[str, ...]:
    """The items of a collection of plain words. No path or code is one, since tables store them."""
    is_words = type(value) in COLLECTIONS and all(type(each) is str for each in value)
    return tuple(value) if is_words and all(map(WORD.fullmatch, value)) else ()


def encode(value: Any) -> tuple[Form, np.ndarray] | None:
    """The form and the numbers of `value`, or None if it is not made of numbers."""
    if value is None or value is Absent:
        return Form(NONE if value is None else ABSENT), NOTHING
    if type(value) in PYTHON_NUMBERS:
        if isinstance(value, int) and abs(value) > LARGEST_EXACT:
            return None
        return Form(NUMBER, PYTHON_NUMBERS[type(value)]), np.array(value, np.float64)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype not in DTYPE_NUMBERS:
            return None
        kind = ARRAY if isinstance(value, np.ndarray) else SCALAR
        return Form(kind, DTYPE_NUMBERS[value.dtype]), np.array(value, np.float64)
    if isinstance(value, Enum):
        members = list(type(value))
        return (Form(ENUM), np.array(float(members.index(value)))) if value in members else None
    if type(value) in COLLECTIONS:
        return _encode_collection(value)
    return None


def flatten(value: Any) -> tuple[Form, tuple[int, ...], list[float]] | None:
    """The form, the shape and the numbers that `encode` finds, with short cuts for usual values."""
    kind = type(value)
    if kind is float or value is None:
        return (FLOAT_FORM, (), [value]) if kind is float else (NONE_FORM, (0,), [])
    if (kind is np.ndarray or isinstance(value, np.generic)) and (
        form := NUMPY_FORMS.get((kind is np.ndarray, value.dtype))
    ):
        return form, value.shape, value.ravel().tolist() if kind is np.ndarray else [value.item()]
    encoded = encode(value)
    return encoded and (encoded[0], encoded[1].shape, encoded[1].ravel().tolist())


def _encode_collection(value: Any) -> tuple[Form, np.ndarray] | None:
    try:
        items = sorted(value) if isinstance(value, set) else list(value)
        array = np.array(items)
    except (TypeError, ValueError, RuntimeError):  # the items differ in their shapes or types
        return None
    first = encode(items[0]) if items else (Form(NUMBER), NOTHING)
    if array.dtype not in DTYPE_NUMBERS or first is None or first[0].kind == ENUM:
        return None
    form = Form(COLLECTIONS[type(value)], DTYPE_NUMBERS[array.dtype], first[0].kind)
    return form, array.astype(np.float64)


def decode(form: Form, numbers: np.ndarray, present: Any) -> Any:
    """The inverse of `encode`. The `present` value gives an enum's class and a deque's length."""
    if form.kind in (ABSENT, NONE):
        return None if form.kind == NONE else Absent
    if form.kind == ENUM:
        return list(type(present))[int(numbers.item())] if isinstance(present, Enum) else present
    with np.errstate(invalid="ignore", over="ignore"):
        array = numbers.astype(DTYPES[form.dtype])
    # A counter that has only ever been a whole number may come to hold a fraction.
    if array.dtype.kind != "f" and not np.array_equal(array, numbers):
        array = numbers.copy()
    if form.kind in (NUMBER, SCALAR, ARRAY):
        return _rebuilt(form.kind, array)
    items = [_rebuilt(form.item, np.asarray(each)) for each in array]
    if form.kind == DEQUE:
        return deque(items, getattr(present, "maxlen", None))
    return {LIST: list, TUPLE: tuple, SET: set}[form.kind](items)


def _rebuilt(kind: int, array: np.ndarray) -> Any:
    if kind == ARRAY:
        return array.copy()
    if kind == SCALAR:
        return array[()]
    return tuple(array.tolist()) if kind == TUPLE else array.tolist()
