"""Validate params.yaml, and record the task and this machine's CPU and packages."""

from pathlib import Path

import demograft
from stages import TASK, VARIANTS, stage, write_json

with stage():
    checked = demograft.check()
    write_json(TASK, checked["task"])
    write_json(VARIANTS, checked["variants"])
    write_json(Path("data/plans/_evaluate.json"), checked["evaluate"])
    write_json(Path("data/environment.json"), checked["environment"])
