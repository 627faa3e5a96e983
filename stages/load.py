"""Audit the demonstration files, and write them as a table."""

import demograft
from stages import DEMOS, params, stage, task

with stage():
    demograft.load(out=DEMOS, **task(), **params("load"))
