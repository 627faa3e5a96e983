"""Write the hash of a folder's Parquet files. Arguments: the file to write, and any folder.

DVC has no optional dependencies. So `score` depends on a folder of these stamps, where `check`
always leaves an empty one and `augment`, if it is on, adds that of its rollouts.
"""

import hashlib
import sys
from pathlib import Path

from stages import write_json

out, *folders = map(Path, sys.argv[1:])
digest = hashlib.sha256()
for path in sorted(each for folder in folders for each in folder.glob("*.parquet")):
    with path.open("rb") as file:
        digest.update(hashlib.file_digest(file, "sha256").digest())
write_json(out, digest.hexdigest())
