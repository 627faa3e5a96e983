"""Lists of input paths, and names for them that say nothing about this machine."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from demograft.base.errors import DemograftError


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
        name = "/".join(parts[-depth:])
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names
