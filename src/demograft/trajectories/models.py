"""The MuJoCo models that a robomimic file keeps for its episodes.

Each is a gzipped file in the table's `_models` folder, which the column `model_file` names.
"""

import gzip
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from demograft.base.errors import reading
from demograft.base.limits import MAX_IN_MEMORY

MODELS, MODEL_FILE = "_models", "model_file"
MAX_MODEL_BYTES = MAX_IN_MEMORY // 32


def pack(xml: bytes) -> tuple[str, bytes]:
    """A model's file name and content."""
    return _name(xml), gzip.compress(xml, 6, mtime=0)


def _name(xml: bytes) -> str:
    return f"{hashlib.sha256(xml).hexdigest()[:16]}.xml.gz"


def stored_models(table: Path) -> dict[str, Path]:
    return {each.name: each for each in (table / MODELS).glob("*.xml.gz")}


def read_model(path: Path | bytes) -> str:
    """From a table's file, or from the content that `pack` gave."""
    if isinstance(path, bytes):
        return gzip.decompress(path).decode(errors="replace")
    with reading(path, "a model"), gzip.open(path) as file:
        if _name(xml := file.read(MAX_MODEL_BYTES)) != path.name:
            raise ValueError("it is not the model that its name says")
        return xml.decode(errors="replace")


def write_models(table: Path, models: Mapping[str, bytes | Path], names: Iterable[str]) -> None:
    """Write those of the `models` that have these `names`."""
    for name in models.keys() & set(names):
        (table / MODELS).mkdir(exist_ok=True)
        if isinstance(model := models[name], Path):
            read_model(model)
            model = model.read_bytes()
        (table / MODELS / name).write_bytes(model)
