"""Make the demonstrations by running policies."""

import demograft
from stages import DEMOS, params, stage, task

with stage():
    demograft.record(out=DEMOS, **task(), **params("record"))
