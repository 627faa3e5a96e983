"""Reading pickles without running them.

No name in a pickle is ever imported or called. An allowed name becomes an inert `Stub` that records
its arguments, and NumPy arrays are rebuilt from those records afterwards.
"""

import io
import math
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.limits import MAX_IN_MEMORY, require_within

NUMPY_NAMES = (
    "numpy.dtype", "numpy.ndarray", "numpy.*core.multiarray._reconstruct",
    "numpy.*core.multiarray.scalar", "numpy.*core.numeric._frombuffer", "_codecs.encode",
    "__builtin__.bytes",
)  # fmt: skip


class Stub:
    """What a pickle asked for: `name(*args)`, and then `state`."""

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def short_name(self) -> str:
        return self.name.rsplit(".", 1)[-1]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, source: object, allowed: Sequence[str]) -> None:
        super().__init__(file, encoding="latin1")
        self._source, self._allowed = source, (*NUMPY_NAMES, *allowed)

    def find_class(self, module: str, name: str) -> type:
        full = f"{module}.{name}"
        if full == "collections.OrderedDict":
            return OrderedDict
        if not any(fnmatchcase(full, pattern) for pattern in self._allowed):
            raise DemograftError(
                f"{self._source}: this pickle names {full!r:.100}, which is outside the "
                "allow-list, so it was not opened. Save it again as plain arrays."
            )
        return type("Stub", (Stub,), {"name": full})

    def persistent_load(self, reference: Any) -> Any:
        """torch refers to a storage or, in old files, to a class as ("module", class, source)."""
        return reference[1] if reference[0] == "module" else reference


def unpickle(file: io.BytesIO, source: object, allowed: Sequence[str] = ()) -> Any:
    """The next pickle in `file`. `allowed` holds patterns of names beyond NumPy's."""
    start, size = file.tell(), file.getbuffer().nbytes
    # The unpickler allocates what a length or an index claims before it looks for the data.
    for operation, argument, _ in pickletools.genops(file):
        if operation.name in ("PUT", "LONG_BINPUT", "FRAME") and argument > size:  # type: ignore[operator]
            raise ValueError("it claims more than it holds")
    file.seek(start)
    return _Unpickler(file, source, allowed).load()


class Arrays:
    """Turns the numbers, lists and NumPy stubs of one pickle into arrays.

    A pickle can mention one value any number of times, so the total is limited too.
    """

    def __init__(self, source: object, size: int) -> None:
        self._source, self._spent = source, 0
        self._limit = min(MAX_IN_MEMORY, 64 * size + 2**20)

    def __call__(self, value: Any) -> np.ndarray:
        value = self.plain(value)
        if isinstance(value, list | tuple):
            self.spend(8 * len(value))
            if not all(isinstance(each, int | float) for each in value):
                value = [self(np.nan if each is None else each) for each in value]
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"a {type(value).__name__} stands where numbers are due")
        return array

    def plain(self, value: Any) -> Any:
        """A NumPy stub as an array, or as a list if it held objects. Anything else as it is."""
        match value:
            case Stub(short_name="_reconstruct"):
                _, shape, dtype, fortran, data = value.state
                if isinstance(data, list):
                    return _nested(data, shape)
                return self._array(data, dtype).reshape(shape, order="F" if fortran else "C")
            case Stub(short_name="_frombuffer"):
                data, dtype, shape, order, *axes = value.args
                array = self._array(data, dtype).reshape(shape, order="C" if axes else order)
                return array.transpose(*axes) if axes else array
            case Stub(short_name="scalar"):
                return self._array(value.args[1], value.args[0]).reshape(())
        return value

    def _array(self, data: Any, dtype: Stub) -> np.ndarray:
        if not re.fullmatch(r"[biuf]\d", dtype.args[0]):
            raise ValueError(f"an array of type {dtype.args[0]!r:.20} stands where numbers are due")
        if isinstance(data, Stub):  # protocol 2 spells bytes as text
            data = data.args[0] if data.args else ""
        self.spend(len(data))
        content = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(content, np.dtype(dtype.args[0]).newbyteorder(dtype.state[1]))

    def spend(self, amount: int) -> None:
        """Count these bytes towards the limit."""
        self._spent += amount
        require_within(self._source, self._spent, self._limit, "unpacked bytes")


def _nested(items: list[Any], shape: tuple[int, ...]) -> Any:
    """The items of an object array, which NumPy pickles flat, as lists within lists."""
    if math.prod(shape) != len(items):
        raise ValueError(f"an array of shape {shape} has {len(items)} items")
    for size in reversed(shape[1:] if items else ()):
        items = [items[start : start + size] for start in range(0, len(items), size)]
    return items if shape else items[0]
