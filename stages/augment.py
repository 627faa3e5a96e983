"""Roll the teacher out. Arguments: a params section, an output folder."""

import sys

import demograft
from stages import DEMOS, TEACHER, params, stage, task, with_variants

# A teacher that fails in most scenes stops the study, before any student is trained on it.
DEFAULTS = {"min_success": 0.5}

with stage():
    section, out = sys.argv[1:]
    settings = DEFAULTS | with_variants(params(section))
    demograft.augment(DEMOS, policy=TEACHER, out=out, **task(), **settings)
