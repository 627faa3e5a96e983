"""Lists of input paths, and names for them that say nothing about this machine."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from demograft.base.errors import DemograftError

# Python gives each byte of a name that is not UTF-8 as a surrogate, which no file can hold as text.
AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def readable(name: object) -> str:
    """A file's name as valid text. Bytes that are not UTF-8 are read as Latin-1."""
    return str(name).translate(AS_LATIN_1)


def natural_order(name: object) -> str:
    """A sorting key under which `demo_10` follows `demo_9`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def for_arrow(path: Path, mode: str = "rb") -> Path | pa.NativeFile:
    """What to give pyarrow for the file `path`. It opens only UTF-8 paths by itself."""
    return path if readable(path) == str(path) else pa.OSFile(os.fsencode(path), mode)


def as_paths(paths: Sequence[Path | str] | Path | str, what: str) -> list[Path]:
    listed = [paths] if isinstance(paths, Path | str) else list(paths)
    if not listed:
        raise DemograftError(f"{what}: none was given. Name at least one.")
    return [Path(each) for each in listed]


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, with as many folders as tell it from its namesakes; a repeat gets "#2"."""
    full = [(path.parent.resolve() / path.name).parts[1:] for path in paths]
    seen: Counter[str] = Counter()
    names = []
    for parts in full:
        depth = 1
        while any(other != parts and other[-depth:] == parts[-depth:] for other in full):
            depth += 1
        name = readable("/".join(parts[-depth:]))
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names
