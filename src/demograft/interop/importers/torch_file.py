"""Files written by `torch.save`, old and new, as stubs and NumPy arrays."""

import io
import math
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from demograft.base.limits import check_archive
from demograft.base.unpickle import Stub, unpickle
from demograft.policies.file_kinds import LEGACY_TORCH_MAGIC

TORCH_NAMES = (
    "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_parameter", "torch.*Storage",
    "builtins.set", "__builtin__.set",
)  # fmt: skip
DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}


class TorchFile:
    def __init__(self, content: bytes, source: object, allowed: Sequence[str] = ()) -> None:
        file, allowed = io.BytesIO(content), (*TORCH_NAMES, *allowed)
        if content.startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                check_archive(source, archive)
                members = {
                    name.split("/", 1)[-1]: archive.read(name) for name in archive.namelist()
                }
            self.root: Any = unpickle(io.BytesIO(members["data.pkl"]), source, allowed)
            self._storages = {name.removeprefix("data/"): data for name, data in members.items()}
            return
        # The old layout: three pickles of header, the object, the storages' keys, and their bytes.
        if unpickle(file, source) != LEGACY_TORCH_MAGIC:
            raise ValueError("it was not written by torch.save")
        _, _, self.root, keys = (unpickle(file, source, allowed) for _ in range(4))
        kinds = _storage_kinds(self.root)
        self._storages = {}
        for key in keys:
            count = int.from_bytes(file.read(8), "little")
            self._storages[key] = file.read(count * np.dtype(DTYPES[kinds[key]]).itemsize)

    def array(self, tensor: Stub) -> np.ndarray:
        if tensor.short_name == "_rebuild_parameter":
            tensor = tensor.args[0]
        (_, kind, key, *_), offset, shape, strides, *_ = tensor.args
        dtype, data = np.dtype(DTYPES[kind.name.rsplit(".", 1)[1]]), self._storages[key]
        if math.prod(shape) * dtype.itemsize > len(data):
            raise ValueError("a tensor claims more values than are stored")
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps).astype(np.float32)


def _storage_kinds(root: Any) -> dict[str, str]:
    """The class of each storage that `root` refers to, which gives the size of its items."""
    kinds, seen, waiting = {}, set(), [root]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        match value:
            case ("storage", type() as kind, str() as key, *_) if issubclass(kind, Stub):
                kinds[key] = kind.name.rsplit(".", 1)[1]
            case Stub():
                waiting += [value.args, value.state]
            case dict():
                waiting += value.values()
            case list() | tuple():
                waiting += value
    return kinds
