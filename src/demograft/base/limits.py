"""Limits on input files. They are checked against what a file claims, before it is read."""

import zipfile

from demograft.base.errors import DemograftError

MAX_ROWS = 50_000_000  # in one file
MAX_WIDTH = 10_000  # values in one observation or action
MAX_IN_MEMORY = 2 * 2**30  # bytes of a pickle, an archive or a block, which are unpacked whole
MOST_COMPRESSION = 2000  # gzip cannot pass 1,032 to 1


def require_within(name: object, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise DemograftError(
            f"{name}: claims {amount:,} {unit}, and the limit is {limit:,}. "
            "If the file is sound, split it or save it as HDF5."
        )


def check_archive(name: object, archive: zipfile.ZipFile) -> int:
    """Return its size when unpacked. `zipfile` never unpacks more than a member claims."""
    unpacked = sum(member.file_size for member in archive.infolist())
    require_within(name, unpacked, MAX_IN_MEMORY, "unpacked bytes")
    return unpacked
