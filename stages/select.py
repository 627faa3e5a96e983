"""Select from the demonstrations, by their scores if they have any. Argument: a name."""

import shutil
import sys

import demograft
from stages import DEMOS, SCORES, params, stage

with stage():
    (name,) = sys.argv[1:]
    out, scores = DEMOS.with_name(f"demos.{name}"), DEMOS.with_name(f"scores.{name}")
    given = SCORES if SCORES.exists() else None
    notes = demograft.select(DEMOS, out=out, scores=given, **params("select")[name])
    scores.mkdir(exist_ok=True)
    shutil.copyfile(out / "_scores.parquet", scores / SCORES.name)
    print("{}: {kept_episodes:,} of {episodes:,} episodes".format(out, **notes))
