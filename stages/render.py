"""Draw a table's states with the study's cameras. Arguments: the table, an output folder."""

import sys

import demograft
from stages import params, stage, task

with stage():
    table, out = sys.argv[1:]
    demograft.render(table, out=out, **task(), **params("render"))
