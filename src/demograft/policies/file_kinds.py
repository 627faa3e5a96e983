"""What a file is, judged by how it starts, so that a sound file of the wrong kind is named as such
and is not called damaged."""

import zipfile
from pathlib import Path

from demograft.base.errors import DemograftError

SAFETENSORS = "a safetensors file"
SB3_ZIP = "a Stable-Baselines3 model"
TORCH_FILE = "a file of torch.save"
PICKLE = "a pickle"
NUMPY_ARCHIVE = "a NumPy archive"
TEXT = "a text file"
DATA_SIGNATURES = {
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"PAR1": "a Parquet file",
}
# An old torch file starts with a pickle of this number, as little-endian bytes.
LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
START_BYTES = 4096


def kind_of(path: Path) -> str:
    """Raises an error, which `reading` reports as damage, if the file is cut too short to tell."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    # safetensors starts with the length of its JSON header, in eight bytes.
    if start[4:9] == b"\0\0\0\0{":
        return SAFETENSORS
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return _kind_of_archive(path)
    if LEGACY_TORCH_MAGIC.to_bytes(10, "little") in start[:32]:
        return TORCH_FILE
    for signature, kind in DATA_SIGNATURES.items():
        if start.startswith(signature):
            return kind
    if len(start) < 16 and path.suffix in (".safetensors", ".zip", ".pt", ".pth", ".pkl", ""):
        raise ValueError(f"it has only {len(start)} bytes")
    if start.startswith(b"\x80"):
        return PICKLE
    return "a file of an unknown kind" if b"\0" in start else TEXT


def _kind_of_archive(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if "policy.pth" in names:
        return SB3_ZIP
    if any(name.endswith("/data.pkl") for name in names):
        return TORCH_FILE
    if "parameters" in names and "data" in names:
        return "a model of the older, TensorFlow-based Stable Baselines"
    return NUMPY_ARCHIVE if names and names[0].endswith(".npy") else "a zip archive of other files"


def policy_kind(path: Path) -> str:
    """`kind_of`, for a file that has to be a policy of one of the tools that demograft reads."""
    if (kind := kind_of(path)) in (SAFETENSORS, SB3_ZIP, TORCH_FILE):
        return kind
    holds_data = kind in (*DATA_SIGNATURES.values(), NUMPY_ARCHIVE, PICKLE, TEXT)
    advice = (
        " If it holds demonstrations, `demograft load` reads them, and `demograft train bc` "
        "clones a policy from them."
    )
    raise DemograftError(
        f"{path}: is {kind}, not a policy. Give one that demograft, Stable-Baselines3 or Spinning "
        f"Up saved.{advice if holds_data else ''}"
    )
